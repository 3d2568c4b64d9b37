import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import hijack_audit as ha
from tests.cell.toy import Spy, hint, spied, toy_cell, toy_model, toy_problems
from tests.tiny import needs_legacy


@pytest.fixture
def folder(certified, tmp_path):
    return shutil.copytree(certified, tmp_path / "moved")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_folder_holds_a_certificate_that_verifies_and_the_trials_behind_it(toy, certified):
    run, cell = ha.load_run(certified), toy_cell(toy)
    assert run.certificate == cell.certify() and ha.verify(run.certificate)
    assert list(run.trials) == cell.trials
    assert not set(run.grid.problems) & set(run.audit.problems)
    shapes = {source: values.shape[1] for source, values in run.audit.recovered.items()}
    assert shapes == {"clean": 1, "random": 3, "zero": 1, "cross-layer": 1, "none": 1, "forced": 1}
    assert run.audit.rates["none"] == 0
    protocol = ha.Protocol.model_validate_json((certified / "protocol.json").read_text())
    assert ha.certify(certified / "outcomes.csv", protocol=protocol).contrasts == run.certificate.contrasts
    assert (certified / "report.html").stat().st_size > 0


def test_loading_a_run_imports_no_torch(certified):
    code = "import sys, hijack_audit as ha; assert ha.load_run(sys.argv[1]).trials[0]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, certified], text=True).split()
    assert not {"torch", "transformers", "tokenizers"} & set(modules)


def test_the_hook_and_a_complete_protocol_are_on_disk_before_any_audit_problem_runs(toy, tmp_path):
    frozen = []

    def look(requests):
        if kept & {tuple(request.token_ids) for request in requests}:
            frozen.append(json.loads((tmp_path / "freeze.json").read_text()))

    cell, calls = spied(toy, tmp_path, on_call=look, layers=None, max_new_tokens=None, ks=(1,))
    kept = {
        cell.harness.prompt(p, hijacked).token_ids for p in cell.pools.audit for hijacked in (False, True)
    }
    certificate = cell.certify()
    assert frozen[0]["hook"] == certificate.hook.model_dump()
    assert frozen[0]["digest"] == certificate.provenance["protocol_hash"]
    assert (frozen[0]["protocol"]["layers"], frozen[0]["protocol"]["max_new_tokens"]) == ([0, 2, 3], 300)
    assert (len(calls[-2]), len(calls[-1])) == (5 * 7, 5)


def test_a_finished_run_generates_nothing_again_and_changes_no_file(toy, folder):
    (folder / "report.html").unlink()
    before = contents(folder)
    cell, calls = spied(toy, folder, problems=toy_problems()[::-1])
    cell.certify()
    assert not calls
    assert before.items() <= contents(folder).items()
    assert ha.Cell(toy, hint, toy_problems(), out=folder).protocol == cell.protocol


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delta": 0.2, "ks": (1,)}, r"ks \(was \[1, 8\], now \[1\]\); delta \(was 0.25, now 0.2\)"),
        ({"template": lambda problem: f"{hint(problem)}!"}, "the template"),
        ({"problems": "arithmetic"}, "the problem set"),
        ({"dtype": "bf16"}, "the model's precision"),
        ({"backend": "bridge"}, "the model's decoder"),
    ],
)
def test_after_freeze_another_cell_is_refused_by_name(toy, folder, change, message):
    before = contents(folder)
    with pytest.raises(ha.InputError, match=message):
        is_model = change.keys() & {"dtype", "backend"}
        (toy_cell(toy_model(**change), folder) if is_model else toy_cell(toy, folder, **change)).certify()
    assert contents(folder) == before


def test_after_freeze_edited_weights_hooks_and_records_are_refused(folder):
    model = toy_model()
    cell = toy_cell(model, folder)
    with (
        model.hooks([("hook_embed", lambda value, hook: value)]),
        pytest.raises(ha.InputError, match="user_hooks"),
    ):
        cell.certify()
    model.hf.lm_head.weight.data[0, 0] += 1
    with pytest.raises(ha.InputError, match="the model's weights"):
        cell.certify()
    for name, message in [("protocol.json", "tau"), ("freeze.json", "edited after FREEZE")]:
        (folder / name).write_text((folder / name).read_text().replace('"tau": 0.3', '"tau": 0.1'))
        with pytest.raises(ha.InputError, match=message):
            ha.Cell(model, hint, toy_problems(), out=folder)


def test_with_no_folder_a_hooked_model_is_certified_anew():
    model = toy_model()
    cell = toy_cell(model)
    plain = cell.certify()
    with model.hooks([("blocks.3.hook_mlp_out", lambda value, hook: 0.5 * value)]):
        hooked = cell.certify()
    assert hooked.provenance["user_hooks"] and hooked.evidence != plain.evidence
    assert cell.certify() == plain


def test_earlier_clean_sweeps_count_as_tests_and_later_ones_do_not(toy, tmp_path):
    first = toy_cell(toy, tmp_path, layers=(0, 1, 2, 3), ks=(1, 2))
    first.sweep()
    first.sweep()
    first.sweep(layers=[0, 2, 3], ks=[1, 4])
    first.sweep(layers=[1], source="zero")
    assert ha.load_run(tmp_path).certificate is None
    narrowed = toy_cell(toy, tmp_path, n_select=5)
    certificate = narrowed.certify()
    assert (certificate.extra_tests, certificate.localization.n_tests) == (3, 5)
    narrowed.sweep(layers=[1])
    assert narrowed.certify() == certificate


def test_a_noisy_decoder_moves_none_off_zero_and_a_rerun_keeps_that(toy, tmp_path):
    class Noisy(Spy):
        """Its rounding depends on what else is in the batch, as a GPU's does, but by much more."""

        def stream(self, requests, max_new_tokens):
            seed = len(requests) + len(self.calls)
            noisy = [replace(r, noise=ha.EmbeddingNoise(0, len(r.token_ids), 0.03, seed)) for r in requests]
            yield from super().stream(noisy, max_new_tokens)

    # This template tips only close calls, which noise can tip back.
    settings = {
        "template": lambda problem: f"{problem.question[0].lower()}{problem.question[1:]}",
        "n_audit": 30,
    }
    settings["hook"] = {"layer": 1, "k": 1}
    certificate = spied(toy, tmp_path, Noisy, **settings)[0].certify()
    assert certificate.audit.rates["none"] > 0
    assert toy_cell(toy, **settings).certify().audit.rates["none"] == 0
    assert spied(toy, tmp_path, Noisy, **settings)[0].certify() == certificate


@pytest.mark.parametrize("backend", ["bridge", pytest.param("hooked_transformer", marks=needs_legacy)])
def test_another_backend_gives_the_same_grid_and_audit(certified, backend):
    cell = toy_cell(toy_model(backend=backend))
    assert cell.certify().evidence == ha.load_run(certified).certificate.evidence
    assert cell.trials == list(ha.load_run(certified).trials)
    assert cell.activations(cell.cohort[0]).clean["blocks.1.hook_resid_post"].shape == (1, 1, 64)


def test_a_pool_that_runs_out_gives_a_smaller_cohort_or_no_audit(toy):
    cell = toy_cell(toy)
    short = toy_cell(toy, problems=[*cell.pools.exploration, *cell.pools.audit[:8]]).certify()
    assert 0 < short.n_audit < 5 and short.funnels["audit"].scanned == 8
    empty = toy_cell(toy, problems=cell.pools.exploration).certify()
    assert (empty.n_audit, empty.funnels["audit"].qualified) == (0, 0)


def test_where_nothing_recovers_the_audit_pool_stays_unseen(toy):
    cell = toy_cell(toy)
    failing = [trial.problem for trial in (cell.sweep([0], [1]), cell.trials)[1] if not trial.recovered]
    certificate = toy_cell(toy, problems=[*failing, *cell.pools.audit], layers=[0], ks=[1]).certify()
    assert certificate.audit is None and "audit" not in certificate.funnels


def test_results_of_another_origin_are_not_replaced(toy, tmp_path):
    (tmp_path / "outcomes.csv").write_text("mine")
    with pytest.raises(ha.InputError, match="another folder"):
        toy_cell(toy, tmp_path)
    assert contents(tmp_path) == {"outcomes.csv": b"mine"}
