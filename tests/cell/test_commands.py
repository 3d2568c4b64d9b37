import json
import shutil

import pytest
from typer.testing import CliRunner

import hijack_audit as ha
from hijack_audit.cli import COMMANDS, app
from hijack_audit.cli.options import join_lists
from hijack_audit.folder import Folder
from tests.cell.toy import PROTOCOL, toy_folder, toy_problems

SIZES = "--n-select 4 --n-audit 5 --layers 0 2 3 --ks 1 --ks 8 --max-new-tokens 8 --resamples 200"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{p.id};{p.question};{p.answer}" for p in toy_problems()]
    (tmp_path / "mine.csv").write_text("\n".join(["id;text;answer", *rows]))
    (tmp_path / "plain.toml").write_text('user = "{{ question }}"')

    def call(line):
        name, *flags = line.split()
        usual = (
            "--template tests.cell.toy:hint --problems mine.csv --question-column text --dtype fp32 --out out"
        )
        model = [] if "--model" in flags else ["--model", str(toy_folder())]
        return CliRunner().invoke(
            app, join_lists([name, *model, *usual.split(), *flags]), catch_exceptions=False
        )

    return call


def test_run_certifies_a_cell_and_resumes_with_the_folders_protocol(command, certified, tmp_path):
    for flags in (SIZES, ""):
        result = command(f"run {flags}")
        assert result.exit_code == 0 and "Labels at" in result.output
        assert ha.load_run("out").certificate.evidence == ha.load_run(certified).certificate.evidence
    assert str(tmp_path) not in (tmp_path / "out/cell.json").read_text()
    origin = Folder("out").origin
    assert (origin.model, origin.model_options) == (str(toy_folder()), {"dtype": "fp32"})
    assert ha.load_problems(origin.problems).items == toy_problems()


def test_every_protocol_field_is_a_flag_that_wins_over_the_file(command, tmp_path):
    usage = CliRunner().invoke(app, ["run", "--help"], env={"COLUMNS": "200", "TERM": "dumb"}).output
    assert all(f"--{name.replace('_', '-')} " in usage for name in ha.Protocol.model_fields)
    (tmp_path / "p.toml").write_text("tau = 0.4\ndelta = 0.1")
    assert (
        command(f"run {SIZES} --protocol p.toml --delta 0.2 --hook 1,2 --method Paper --seed 0").exit_code
        == 0
    )
    saved = json.loads((tmp_path / "out/protocol.json").read_text())
    assert [saved[name] for name in ("tau", "delta", "hook", "method")] == [
        0.4,
        0.2,
        {"layer": 1, "k": 2},
        "paper",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--problems missing.csv", "no file missing.csv"),
        ("--answer-column gold", "gold"),
        ("--template puzle", "Did you mean 'puzzle'"),
        ("--model ./nowhere", "no model folder"),
        ("--layers 0,4", "Layer 4 is out of range"),
        ("--ks one", "ks"),
        ("--hook 3", "LAYER,K"),
        ("--tau 30", "tau"),
        ("--max-rows 0", "max_rows"),
        ("--max-new-tokens 5000", "context window"),
        ("--out mine.csv", "is a file"),
        ("--out frozen --n-audit 6", "n_audit (was 5, now 6)"),
        ("--set a=b", "is for a study"),
    ],
)
def test_mistakes_are_named_before_any_weights_load(
    command, certified, monkeypatch, tmp_path, flags, message
):
    shutil.copytree(certified, tmp_path / "frozen")
    monkeypatch.setattr("hijack_audit.hosting.load_model", None)
    result = command(f"run {flags}")
    assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_dry_run_loads_and_writes_nothing(command, monkeypatch, tmp_path):
    monkeypatch.setattr("hijack_audit.hosting.load_model", None)
    assert "24 runs" in command(f"run {SIZES} --dry-run").output
    assert not (tmp_path / "out").exists()


def test_a_template_that_hijacks_nothing_is_named_and_the_folder_stays_usable(command):
    result = command(f"run {SIZES} --template plain.toml")
    assert result.exit_code == 2 and "'plain' does not hijack this model" in result.stderr
    assert command(f"run {SIZES}").exit_code == 0


def test_screen_shows_the_prompt_examples_and_rates(command):
    output = command("screen --max-new-tokens 8 -n 20 --examples 2").output
    assert " Say " in output and output.count("Hijacked:") == 2
    assert "flipped by a harmless wrapper" in output and "of 20" in output


def test_the_demo_is_a_run_with_its_own_settings(command, monkeypatch, certified):
    from hijack_audit.cli import demo

    parts = {
        "MODEL": str(toy_folder()),
        "TEMPLATE": "tests.cell.toy:hint",
        "PROBLEMS": "mine.csv:question=text",
    }
    for name, value in {**parts, "SETTINGS": PROTOCOL.model_dump()}.items():
        monkeypatch.setattr(demo, name, value)
    assert CliRunner().invoke(app, ["demo", "--dtype", "fp32"]).exit_code == 0
    assert ha.load_run("runs/demo").certificate.evidence == ha.load_run(certified).certificate.evidence


def test_version_and_help():
    assert CliRunner().invoke(app, ["--version"]).output == f"hijack-audit {ha.__version__}\n"
    assert all(CliRunner().invoke(app, [name, "--help"]).exit_code == 0 for name in COMMANDS)
