import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import hijack_audit as ha
from hijack_audit import hosting
from hijack_audit.cli import app
from hijack_audit.study import dry_run, load_study
from hijack_audit.tasks.templates import load_template
from tests.followups import world

PAPER = Path(__file__).parents[2] / "assets" / "studies" / "paper.toml"
PROTOCOL = "[protocol]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in world.SETTINGS.items())
HEAD = 'models = ["gpt2"]\ntemplates = ["puzzle"]\nproblems = "arithmetic"\n'


def write(text):
    Path("study.toml").write_text(text)
    return "study.toml"


@pytest.fixture
def loads(monkeypatch):
    """The options of each load of weights."""
    seen, load = [], hosting.load_model
    monkeypatch.setattr(
        hosting, "load_model", lambda name, **options: seen.append(options) or load(name, **options)
    )
    return seen


@pytest.mark.slow
def test_cells_share_a_model_and_outlive_failures(folder, loads, generated, monkeypatch):
    Path("loud.toml").write_text('user = "{{ question }} !!! ???"')
    Path("plain.toml").write_text('user = "{{ question }}"')
    path = folder / write(f"""
        models = ["./missing", {{ name = "{world.model_folder()}", dtype = "fp32" }}]
        templates = ["plain.toml", "wrap.toml", "loud.toml"]
        problems = "first.jsonl"
        followups = [
            {{ name = "donors", control_layer = 9, templates = "wrap.toml" }},
            {{ name = "precision", precision = "bf16", n = 3 }},
            {{ name = "transfer", problems = "second.jsonl", max_scan = 5, templates = "wrap.toml" }},
        ]
        {PROTOCOL}""")
    monkeypatch.chdir(folder.parent)
    result = ha.run_study(path, "out", progress=False)

    assert list(result.runs) == ["digits--wrap", "digits--loud"]
    failed = {"missing--plain", "missing--wrap", "missing--loud", "digits--plain", "digits--wrap: donors"}
    assert set(result.failures) == failed
    assert set(result.runs["digits--wrap"].followups) == {"precision-bf16", "transfer-second"}
    assert len(result.runs["digits--wrap"].followups["precision-bf16"].problems) == 3
    assert [options.get("dtype") for options in loads] == [None, "fp32", "bf16"]
    assert [store.parent.name for store in Path("out").rglob("*.sqlite")] == ["out"]
    assert Path("out/digits--wrap/outcomes.csv").read_text() == (folder / "cell/outcomes.csv").read_text()
    assert all(name in result.report.read_text() for name in (*result.runs, *failed))

    generated.clear()
    assert ha.run_study(path, "out", progress=False).failures == result.failures
    assert not generated
    command = CliRunner().invoke(app, ["followup", "out/digits--loud", "replicate"], catch_exceptions=False)
    assert command.exit_code == 0


def test_a_clean_run_serves_every_template(folder, generated):
    Path("loud.toml").write_text('user = "{{ question }} !!! ???"')
    head = f'models = "{world.model_folder()}"\nproblems = "first.jsonl"\n'
    head += 'templates = ["wrap.toml", "loud.toml"]\n'
    assert len(ha.run_study(write(head + PROTOCOL), "out", progress=False).runs) == 2
    plain = [r.token_ids for r, _ in generated if not (r.patch or r.forced or r.fresh)]
    assert len(plain) == len(set(plain)) > 30


def test_a_rerun_that_fails_keeps_the_certified_cells_in_the_report(folder):
    Path("cell").rename("missing--wrap")
    path = write('models = "./missing"\ntemplates = "wrap.toml"\nproblems = "first.jsonl"')
    result = ha.run_study(path, ".", progress=False)
    assert list(result.runs) == list(result.failures) == ["missing--wrap"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD.replace("templates", "tempaltes"), "Unknown key 'tempaltes'. Did you mean 'templates'"),
        (HEAD.replace("puzzle", "puzle"), "Did you mean 'puzzle'"),
        (HEAD.replace("arithmetic", "arithmetik"), "Did you mean 'arithmetic'"),
        (HEAD.replace('"gpt2"', '{ name = "gpt2", quantise = "nf4" }'), "Did you mean 'quantize'"),
        (HEAD.replace('"gpt2"', '{ name = "gpt2", dtype = "bf61" }'), "Did you mean 'bf16'"),
        (HEAD.replace('"gpt2"', '"gpt2", "other/GPT2"'), "share the folder 'gpt2--puzzle'"),
        (HEAD.replace('["gpt2"]', "7"), "models is 7. .* valid list"),
        (HEAD + "[protocol]\nn_selct = 3", "Did you mean 'n_select'"),
        (HEAD + '[protocol]\nn_select = "many"', r"protocol.n_select is 'many'. .* integer"),
        (HEAD + 'followups = ["replicat"]', "Unknown follow-up 'replicat'. Did you mean 'replicate'"),
        (HEAD + 'followups = ["transfer"]', "'problems' is missing"),
        (HEAD + 'followups = ["donors", "donors"]', "donors twice"),
        (HEAD + '[[followups]]\nname = "transfer"\nproblems = 5', "problems of transfer are 5"),
        (HEAD + '[[followups]]\nname = "transfer"\nproblems = "none.csv"', "no file"),
        (HEAD + '[[followups]]\nname = "dense-k"\nmaxk = 3', "Did you mean 'max_k'"),
        (HEAD + '[[followups]]\nname = "dense-k"\nmax_k = "all"', "max_k is 'all'. .* integer"),
        (HEAD + '[[followups]]\nname = "precision"\nmodel = "gpt2"', "Did you mean 'models'"),
        (HEAD + '[[followups]]\nname = "donors"\ntemplates = ["puzle"]', "Did you mean 'puzzle'"),
        (HEAD + '[[followups]]\nname = "donors"\nmodels = ["gtp2"]', "Did you mean 'gpt2'"),
    ],
)
def test_a_slip_is_named_before_any_model_loads(text, message, tmp_path, monkeypatch, loads):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ha.InputError, match=message):
        ha.run_study(write(text), "out")
    assert not loads and not Path("out").exists()


def test_models_put_in_take_over_the_places_precisions_and_followups():
    paper, small = (
        load_study(PAPER),
        load_study(PAPER, models=["a/small", "a/small"], settings={"dense-k.max_k": 3}),
    )
    assert {followup.name for followup in paper.followups} == set(ha.followups.NAMES)
    for old, new in zip(paper.models, small.models, strict=True):
        assert (new.name, new.options) == ("a/small", {"quantize": "nf4"})
        for template in paper.templates:
            before, after = paper.followups_of(old, template), small.followups_of(new, template)
            assert [each.name for each in before] == [each.name for each in after]
    assert small.followups_of(small.models[0], "sycophant")[0].options["max_k"] == 3
    with pytest.raises(ha.InputError, match="Did you mean 'transfer'"):
        load_study(PAPER, settings={"transfr.max_scan": 3})


def test_dry_run_names_what_it_cannot_reach_and_estimates_the_rest(folder, loads):
    path = write(f"""
        models = ["./missing", {{ name = "{world.model_folder()}", dtype = "fp32" }}]
        templates = ["wrap.toml", "gone.toml"]
        problems = "first.jsonl"
        followups = ["replicate", "baselines", {{ name = "donors", control_layer = 9 }}]
        {PROTOCOL}""")
    estimate, model = dry_run(path, "out"), world.load()
    assert set(estimate.faults) == {
        f"model {folder / 'missing'}",
        "template gone.toml",
        "digits--wrap: donors",
    }
    assert [work.stage for work in estimate.work] == ["certify", "replicate", "baselines"]
    assert estimate.memory[0].weights_gib * 2**30 == sum(weight.nbytes for weight in model.parameters())
    assert estimate.work[0].runs == 2 * 4 * (6 + 8) + 6 * 2 * 2 + 8 * 8
    result = CliRunner().invoke(app, ["run", path, "--out", "out", "--dry-run"], catch_exceptions=False)
    assert result.exit_code == 1 and "no model folder" in result.output
    assert not loads and not Path("out").exists()


@pytest.mark.slow
def test_the_papers_file_runs_with_small_parts_put_in(folder, monkeypatch):
    # The built-in templates are written for models that read.
    monkeypatch.setattr("hijack_audit.study.run.load_template", lambda name: load_template("wrap.toml"))
    flags = [
        "--model",
        world.model_folder(),
        "--problems",
        "first.jsonl",
        "--set",
        "transfer.problems=second.jsonl",
    ]
    flags += ["--n-select", 3, "--n-audit", 3, "--max-new-tokens", 4, "--ks", 1, "--set", "replicate.n=3"]
    result = CliRunner().invoke(
        app, list(map(str, ["run", PAPER, "--out", "out", *flags])), catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    runs = [ha.load_run(cell.parent) for cell in Path("out").glob("*/certificate.json")]
    assert [run.certificate.provenance["precision"][:3] for run in runs] == ["nf4"] * 3
    assert {result.name for run in runs for result in run.followups.values()} == set(ha.followups.NAMES)
