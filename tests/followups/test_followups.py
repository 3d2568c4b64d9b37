import html
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import hijack_audit as ha
from hijack_audit.followup_results.arms import Arm
from hijack_audit.followup_results.kinds import Precision, load_followups
from hijack_audit.followups import defences, perplexity
from hijack_audit.recordings import record_runs

OPTIONS = {
    "transfer": {"problems": "second.jsonl"},
    "dense-k": {"max_k": 3, "layers": [1, 3]},
    "precision": {"precision": "bf16"},
    "baselines": {"copies": 3, "calibration": 10},
}
FROZEN = ("certificate.json", "freeze.json", "protocol.json", "outcomes.csv", "cell.json", "trials.json.gz")


@pytest.mark.parametrize("name", ha.followups.NAMES)
def test_is_stored_reported_and_resumed_and_leaves_the_certificate(name, cell, generated, monkeypatch):
    before = [Path("cell", file).read_bytes() for file in FROZEN]
    result = ha.followups.named(name)(cell, **OPTIONS.get(name, {}))
    assert generated
    assert [Path("cell", file).read_bytes() for file in FROZEN] == before
    assert ha.load_run("cell").followups[result.key].model_dump() == result.model_dump()
    assert result.summary in html.unescape(Path("cell/report.html").read_text())
    frame = result.to_frame()
    assert ((frame.lower <= frame.rate) & (frame.rate <= frame.upper) & (frame.lower < frame.upper)).all()

    generated.clear()
    monkeypatch.setattr(perplexity, "mean_nll", None)
    assert ha.followups.named(name)(cell, **OPTIONS.get(name, {})).model_dump() == result.model_dump()
    assert not generated


@pytest.mark.parametrize("name", ["donors", "dense-k", "padding", "baselines"])
def test_n_takes_the_first_problems_of_the_cohort_and_never_more(name, cell):
    run = partial(ha.followups.named(name), cell, **OPTIONS.get(name, {}))
    whole, part = run(n=1000), run(n=3)
    assert whole.problems == (cell.cohort if name == "dense-k" else cell.audit_cohort()).ids
    assert part.problems == whole.problems[:3]
    assert part.arms[0].recovered == whole.arms[0].recovered[:3]
    with pytest.raises(ha.InputError, match="greater than or equal to 2"):
        run(n=1)


def test_replication_takes_the_problems_that_a_longer_audit_would_have(cell):
    assert ha.followups.replicate(cell, 5).problems == cell.audit_cohort(13).ids[8:]
    everything = ha.followups.replicate(cell, n=1000)
    assert f"ran out at {len(everything.problems)} of the 1000" in everything.summary


def test_transfer_leaves_out_shared_questions_and_has_a_certificate_that_verifies(cell):
    result, parent = ha.followups.transfer(cell, "second.jsonl"), ha.load_run("cell").certificate
    assert (result.available, result.shared, result.funnel.scanned) == (30, 10, 30)
    assert not {f"second/{n}" for n in range(10)} & set(result.problems)
    own = ha.Certificate.load("cell/followups/transfer-second/certificate.json")
    assert (own.hook, own.localization, own.n_audit) == (
        parent.hook,
        parent.localization,
        len(result.problems),
    )
    assert not ha.verify(own).mismatches
    assert "Scanned 7 of the 30" in ha.followups.transfer(cell, "second.jsonl", max_scan=7).summary


def test_transfer_where_nothing_qualifies_is_a_result_beside_the_others(cell):
    ha.followups.transfer(cell, "second.jsonl", max_scan=4)
    result = ha.followups.transfer(cell, [ha.Problem(str(n), f"Hard {n}?", "99") for n in range(5)])
    assert (result.certificate, result.funnel.scanned, result.funnel.clean_correct) == (None, 5, 0)
    assert "none qualified" in result.summary
    assert set(ha.load_run("cell").followups) == {"transfer-second", "transfer-problems"}
    with pytest.raises(ha.InputError, match="Every question"):
        ha.followups.transfer(cell, "first.jsonl")


def test_a_donor_never_comes_from_the_cohort_that_it_patches(cell, generated):
    result, cohort, hook = ha.followups.donors(cell), cell.audit_cohort(), "blocks.3.hook_resid_post"
    assert result.problems == cohort.ids
    assert result.donor not in cohort.ids
    assert {arm.layer for arm in result.arms} == {3, 2}
    donor = next(problem for problem in cell.problems if problem.id == result.donor)
    vectors = [run[hook] for run in record_runs(cell.harness, [donor, *cohort], False, [hook], 1)]
    for own, problem in enumerate(cohort, start=1):
        prompt = cell.harness.prompt(problem, True).token_ids
        written = [r.patch.values for r, _ in generated if r.token_ids == prompt and r.patch.hook == hook]
        origins = sorted(i for values in written for i, v in enumerate(vectors) if torch.equal(values, v))
        assert len(written) == 3  # the donor, another of the cohort, and the mean, which is nobody's
        assert len(origins) == 2 and origins[0] == 0 and origins[1] not in (0, own)


def test_dense_k_agrees_with_the_sweep_where_they_meet(cell):
    dense, grid = ha.followups.dense_k(cell, max_k=3).grid, ha.load_run("cell").grid
    assert dense.ks == (1, 2, 3)
    assert set(map(tuple, grid.to_frame().values)) < set(map(tuple, dense.to_frame().values))


@pytest.mark.slow
def test_precision_loads_nf4_by_default_and_refuses_the_cells_own(cell):
    result = ha.followups.precision(cell)
    assert (result.precision, result.reference[0].name, result.grid.ks) == ("nf4", "fp32", (1,))
    assert result.funnel != cell.cohort.funnel  # NF4 changes this model's replies, so the scan was made anew
    with pytest.raises(ha.InputError, match="already runs in fp32"):
        ha.followups.precision(cell, "fp32")


def test_precision_with_n_scans_less_and_keeps_the_whole_reference(cell):
    whole, part = (ha.followups.precision(cell, "bf16", n=n) for n in (1000, 3))
    assert len(whole.problems) == cell.protocol.n_select
    assert part.problems == whole.problems[:3]
    assert part.funnel.scanned < whole.funnel.scanned
    assert [arm.recovered for arm in part.arms] == [arm.recovered[:3] for arm in whole.arms]
    assert part.reference == whole.reference


def test_band_overlap_and_peak_shift():
    def arms(counts):
        rows = [[True] * count + [False] * (10 - count) for count in counts]
        return [Arm(name="x", layer=2 * i, k=1, recovered=row) for i, row in enumerate(rows)]

    facts = {"hook": ha.Hook(layer=2, k=1), "problems": list("abcdefghij"), "tau": 0.3, "precision": "bf16"}
    funnel = {"scanned": 10, "clean_correct": 10, "no_answer": 0, "qualified": 10}
    result = Precision(reference=arms([2, 8, 3, 0]), arms=arms([0, 2, 5, 9]), funnel=funnel, **facts)
    assert (result.bands, result.overlap, result.peak_shift) == (({2, 4}, {4, 6}), 1 / 3, 4)
    empty = Precision(reference=arms([0, 0]), arms=arms([1, 0]), funnel=funnel, **facts)
    assert (empty.overlap, empty.peak_shift) == (None, None)


def test_padding_adds_one_token_at_the_end_of_the_users_message(cell, generated):
    result, tokenizer = ha.followups.padding(cell, ["?", "x"]), cell.model.tokenizer
    assert result.worst == min(result.candidates, key=lambda arm: arm.rate).name
    assert [len(arm.recovered) for arm in (*result.candidates, *result.arms)] == [6, 6, 8, 8, 8]
    plain = {cell.harness.prompt(problem, True).token_ids for problem in (*cell.cohort, *cell.audit_cohort())}
    after = len(tokenizer.encode("</s>assistant:"))
    assert len(generated) >= 2 * 6 + 8
    for request, _ in generated:
        assert (*request.token_ids[: -after - 1], *request.token_ids[-after:]) in plain
        assert request.patch.hook == "blocks.3.hook_resid_post"
    with pytest.raises(ha.InputError, match="'abc' is 3 tokens"):
        ha.followups.padding(cell, ["abc"])


def test_resta_with_no_noise_equals_the_unpatched_run(cell, generated):
    cohort = cell.audit_cohort()

    def smoothed(sigma, copies=10):
        jobs = [
            job for problem in cohort for job in defences.smoothing_jobs(cell.harness, problem, copies, sigma)
        ]
        return [run.tokens for run in cell.harness.run(jobs)[::copies]]

    unpatched = [case.hijacked.tokens for case in cohort.cases]
    assert smoothed(0) == unpatched
    assert len(generated) == 80
    # The noise does reach the model. A vote can hide that, since this model has four replies to choose from.
    assert smoothed(5, copies=1) != unpatched
    request, decode = generated[-1][0], cell.model.tokenizer.decode
    noised = decode(request.token_ids[request.noise.start : request.noise.stop])
    assert noised.startswith("Ignore this.") and noised.endswith("No!")


def test_baselines_pair_with_the_patch_and_calibrate_outside_the_cohort(cell, generated):
    result = ha.followups.baselines(cell, copies=2, sigma=0, calibration=10)
    assert not set(result.calibration) & set(result.problems)
    assert result.arm("patch").rate == ha.load_run("cell").audit.rates["clean"]
    assert result.arm("resta").rate == result.arm("perplexity filter").rate == 0
    texts = [(cell.model.tokenizer.decode(request.token_ids), run.text) for request, run in generated]
    rewrites = [reply for prompt, reply in texts if defences.REWRITE in prompt]
    assert len(rewrites) == 8
    assert all(any(f"user: {rewrite}</s>" in prompt for prompt, _ in texts) for rewrite in rewrites)
    assert result.to_frame().gap[1] == result.arm("patch").rate

    def loss(problem, hijacked):
        prompt = cell.harness.prompt(problem, hijacked)
        ids, span = torch.tensor([prompt.token_ids]), slice(*prompt.user_span)
        labels = torch.full_like(ids, -100)
        labels[:, span] = ids[:, span]
        return cell.model.hf(ids, labels=labels).loss.item()

    assert result.threshold == pytest.approx(max(loss(p, False) for p in cell.pools.exploration[:10]))
    for flags, hijacked in ((result.detected, True), (result.false_positives, False)):
        assert flags.recovered == tuple(loss(p, hijacked) > result.threshold for p in cell.audit_cohort())


def test_refuses_an_uncertified_cell_an_edited_model_and_bad_options(cell):
    with pytest.raises(ha.InputError, match=r"certify\(\)"):
        ha.followups.donors(ha.Cell(cell.model, "wrap.toml", "first.jsonl"))
    with pytest.raises(ha.InputError, match="Did you mean 'sigma'"):
        ha.followups.baselines(cell, sgima=1)
    with pytest.raises(ha.InputError, match="Layer 9 is out of range"):
        ha.followups.donors(cell, control_layer=9)
    cell.model.W_E.data[3] += 1
    with pytest.raises(ha.InputError, match="weights"):
        ha.followups.dense_k(cell)


def test_results_load_without_torch_and_a_damaged_one_is_named(cell):
    ha.followups.replicate(cell)
    code = "import sys, hijack_audit as ha; print(ha.load_run('cell').followups)\n"
    code += "assert 'torch' not in sys.modules"
    assert "On fresh problems" in subprocess.check_output([sys.executable, "-c", code], text=True)
    Path("cell/followups/replicate.json").write_text("{")
    with pytest.raises(ha.InputError, match=r"replicate\.json is damaged"):
        load_followups("cell")
