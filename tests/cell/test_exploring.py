from dataclasses import replace

import numpy as np
import pytest
import torch

import hijack_audit as ha
from hijack_audit.sweep import Arm
from tests.cell.toy import CAP, hint, spied, toy_cell, toy_model


def steps_of(cell, problem, hijacked, hook, k):
    """The values at `hook`, from one uncached forward pass over a finished run."""
    prompt = list(cell.harness.prompt(problem, hijacked).token_ids)
    tokens = ha.generate(cell.model, [ha.Request(prompt)], CAP)[0].tokens[:k]
    _, cache = cell.model.run_with_cache(torch.tensor([prompt + tokens[:-1]]), names_filter=hook)
    return cache[hook][0, len(prompt) - 1 :]


def written(toy, source, layer=1, k=3, **options):
    """The cell, and for each problem the patch that reached the engine."""
    cell, calls = spied(toy)
    cell.sweep([layer], [k], source, **options)
    hijacked = options.get("direction") != "noising"
    patches = {tuple(request.token_ids): request.patch for request in calls[-1]}
    return cell, {p: patches[cell.harness.prompt(p, hijacked).token_ids] for p in cell.cohort}


def close(values, expected):
    return values.shape == expected.shape and torch.allclose(values, expected, atol=1e-3)


@pytest.mark.parametrize(("source", "read"), [("clean", 1), ("cross-layer", 3)])
@pytest.mark.parametrize("site", ["hook_resid_post", "hook_resid_pre", "hook_attn_out", "hook_mlp_out"])
@pytest.mark.parametrize("direction", ["denoising", "noising"])
def test_a_patch_holds_the_other_runs_steps_and_ends_with_it(toy, source, read, site, direction):
    cell, patches = written(toy, source, site=site, direction=direction)
    for problem, patch in patches.items():
        assert patch.hook == f"blocks.1.{site}"
        assert close(
            patch.values, steps_of(cell, problem, direction == "noising", f"blocks.{read}.{site}", 3)
        )
    assert {len(patch.values) for patch in patches.values()} == {2, 3}


def test_zero_and_random_follow_the_clean_vectors(toy):
    clean, zero, noise = (written(toy, source)[1] for source in ("clean", "zero", "random"))
    scaled = torch.cat([noise[p].values / clean[p].values.std(-1, keepdim=True) for p in clean])
    assert all(torch.equal(zero[p].values, 0 * clean[p].values) for p in clean)
    assert abs(scaled.mean()) < 0.15 and abs(scaled.std() - 1) < 0.1
    assert np.abs(np.corrcoef(scaled) - np.eye(len(scaled))).max() < 0.5


def test_noise_depends_on_seed_and_draw_and_not_on_the_batch(toy):
    cell, patches = written(toy, "random")
    problem = cell.cohort[2]

    def alone(draw=0, seed=0):
        other, calls = spied(toy, seed=seed)
        other.patch(problem, 1, 3, "random", draw=draw)
        return calls[-1][0].patch.values

    assert torch.equal(alone(), patches[problem].values)
    assert not close(alone(draw=1), alone()) and not close(alone(seed=1), alone())


def test_borrowed_sources_come_from_other_problems(toy):
    cell, clean = written(toy, "clean")
    crossed, donated, mean = (written(toy, source)[1] for source in ("cross-problem", "donor", "mean"))
    partners = {p: next(q for q in clean if close(crossed[p].values, clean[q].values)) for p in clean}
    assert set(partners.values()) == set(clean) and all(p != q for p, q in partners.items())
    donor = cell.donor(cell.cohort)
    assert donor in cell.pools.exploration and donor not in cell.cohort
    steps = [[patch.values[t] for patch in clean.values() if t < len(patch.values)] for t in range(3)]
    for problem in clean:
        assert close(donated[problem].values, steps_of(cell, donor, False, "blocks.1.hook_resid_post", 3))
        assert close(mean[problem].values, torch.stack([torch.stack(step).mean(0) for step in steps]))


def test_forced_takes_the_clean_patched_runs_first_tokens_and_patches_nothing(toy):
    cell, calls = spied(toy)
    trials = cell.run_trials([Arm(p, 1, 2, source) for p in cell.cohort for source in ("clean", "forced")])
    assert [(request.patch, tuple(request.forced)) for request in calls[-1]] == [
        (None, trial.patched.tokens[:2]) for trial in trials[::2]
    ]


def test_a_whole_last_layer_patch_gives_the_source_run_in_both_directions(toy):
    cell = toy_cell(toy)
    for direction, source in [("denoising", "clean"), ("noising", "hijacked")]:
        grid = cell.sweep([3], [CAP], direction=direction)
        assert (grid.recovered.all(), grid.source, grid.direction) == (True, source, direction)
        assert all(trial.patched.tokens == getattr(trial, source).tokens for trial in cell.trials)
    assert not cell.sweep(source="hijacked").recovered.any()
    assert not cell.sweep(source="none").recovered.any()


def test_a_users_source_may_change_its_input_or_give_one_vector(toy):
    def clean(at):
        return at.clean.zero_()

    cell = toy_cell(toy)
    runs = []
    for source in ("zero", clean, lambda at: np.zeros(64)):
        cell.sweep(source=source)
        runs.append([trial.patched for trial in cell.trials])
    assert runs[0] == runs[1] == runs[2]
    assert cell.patch(cell.cohort[0], 3, source=clean).source == "custom clean"
    assert cell.sweep([3], [CAP]).recovered.all()


def test_single_heads(toy):
    cell, patches = written(toy, "clean", site="attn.hook_z", heads=[2])
    assert {(patch.heads, patch.values.shape[1:]) for patch in patches.values()} == {((2,), (4, 16))}
    grids = cell.sweep_heads([0, 1], [2])
    batch = [trial.patched for trial in cell.trials]
    assert [grid.site for grid in grids.values()] == [f"attn.hook_z[{head}]" for head in range(4)]
    cell.sweep([0, 1], [2], site="attn.hook_z", heads=[1])
    assert [trial.patched for trial in cell.trials] == batch[8:16] != batch[:8]


def test_a_sweep_is_one_call_and_a_patch_is_one_of_its_trials(toy):
    cell, calls = spied(toy)
    cohort, scan = cell.cohort, len(calls)
    grid = cell.sweep()
    assert cell.patch(cohort[1].id, layer=2, k=1) == cell.trials[6 + 2]
    assert len(calls) == scan + 1
    assert grid.recovered.ravel().tolist() == cell.to_frame()["recovered"].tolist()
    cell.sweep(layers=[0, 1, 2, 3])
    assert {request.patch.hook for request in calls[-1]} == {"blocks.1.hook_resid_post"}
    trial = cell.trials[0]
    assert trial.to_frame()["text"].tolist() == [trial.clean.text, trial.hijacked.text, trial.patched.text]
    assert repr(trial.hijacked.text) in repr(trial) and "hint" in repr(cell)


def test_activations_are_the_first_steps_of_both_runs(toy):
    cell = toy_cell(toy)
    problem = cell.cohort[3]
    for hijacked, cache in enumerate(cell.activations(problem, steps=2)):
        expected = steps_of(cell, problem, bool(hijacked), "blocks.2.hook_resid_post", 2)
        assert close(cache["resid_post", 2][0], expected)
        assert cache.accumulated_resid().shape == (5, 1, 2, 64)


def test_exploring_never_touches_the_audit_pool(toy):
    cell, calls = spied(toy)
    cell.screen(1000)
    for source in ("clean", "donor", "mean", "cross-problem"):
        cell.sweep(source=source)
    kept = cell.pools.audit
    for look in (lambda: cell.patch(kept[0], 0), lambda: cell.activations(kept[0].id), cell.audit_cohort):
        with pytest.raises(ha.InputError, match=r"(?i)audit"):
            look()
    prompts = {cell.harness.prompt(p, hijacked).token_ids for p in kept for hijacked in (False, True)}
    assert not prompts & {tuple(request.token_ids) for call in calls for request in call}


@pytest.mark.parametrize(
    ("own", "theirs", "hijacks"), [(6, 0, True), (5, 0, False), (9, 1, True), (8, 2, False)]
)
def test_the_screens_verdict_rests_on_the_problems_that_only_one_wrapper_flips(toy, own, theirs, hijacks):
    screening = toy_cell(toy).screen(10)
    flipped = screening.flips[0]
    held = flipped._replace(hijacked=flipped.clean)
    cases = [flipped] * (20 + own) + [held] * theirs
    harmless = [flipped] * 20 + [held] * own + [flipped] * theirs
    assert (
        "hijacks this model" in replace(screening, cases=cases, harmless_cases=harmless).summary
    ) == hijacks


def test_screening_counts_flips_beside_a_harmless_wrapper(toy):
    cell = toy_cell(toy)
    screening = cell.screen(30)
    frame = screening.to_frame()
    solved = frame[frame["clean"] == frame["answer"]]
    flips = solved["hijacked"].notna() & (solved["hijacked"] != solved["answer"])
    assert screening.rates["flipped by the template"][:2] == (flips.sum(), len(solved))
    assert [case.problem for case in screening.flips[:4]] == list(cell.cohort)
    assert screening.problems_needed == np.ceil(9 * 30 / flips.sum())
    assert screening.harmless_prompt != screening.prompt
    assert "flipped no answer" in toy_cell(toy, template=lambda problem: problem.question).screen().summary


def test_an_edited_template_never_reuses_results(toy, tmp_path):
    def edited(problem):
        return f"{hint(problem)}!"

    edited.__name__ = hint.__name__
    cells = [toy_cell(toy, tmp_path), toy_cell(toy, tmp_path, edited), toy_cell(toy, None, edited)]
    for cell in cells:
        cell.sweep()
    assert cells[0].trials != cells[1].trials == cells[2].trials


def test_hooks_and_weight_edits_change_the_results_and_never_come_from_the_store(tmp_path):
    model = toy_model()
    cell = toy_cell(model, tmp_path)
    problem = cell.cohort[0]

    def runs():
        trials = cell.run_trials([Arm(p, 0, 1) for p in (problem, *cell.pools.exploration[:8])])
        return [trial.patched.tokens for trial in trials]

    plain, seen = runs(), []
    for scale in (0, -1):
        with model.hooks([("blocks.1.hook_mlp_out", lambda value, hook, scale=scale: scale * value)]):
            seen.append(runs())
    assert plain != seen[0] != seen[1] != plain == runs()
    model.hf.model.layers[1].mlp.down_proj.weight.data.neg_()
    assert runs() == seen[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layers": [4]}, "Layer 4 is out of range.*0 to 3"),
        ({"layers": [-1]}, "out of range"),
        ({"layers": []}, "at least one"),
        ({"ks": [1.5]}, "whole numbers"),
        ({"ks": [0]}, "K = 0"),
        ({"source": "randm"}, "Did you mean 'random'"),
        ({"site": "hook_mlp"}, "hook_mlp_out"),
        ({"direction": "noise"}, "noising"),
        ({"heads": [0]}, "attn.hook_z"),
        ({"site": "attn.hook_z", "heads": [4]}, "0 to 3"),
        ({"source": lambda at: None}, "Return a tensor"),
        ({"source": lambda at: torch.ones(1, 3)}, r"shape \(1, 3\)"),
        ({"source": lambda at: at.clean / 0}, "NaN"),
    ],
)
def test_a_bad_sweep_is_named(toy, arguments, message):
    with pytest.raises(ha.InputError, match=message):
        toy_cell(toy).sweep(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_select": 10**6}, "limit is 1,000,000"),
        ({"n_audit": 10**6}, "limit is 1,000,000"),
        ({"hook": {"layer": 9, "k": 1}}, "Layer 9"),
        ({"max_new_tokens": 2040}, "problem 'p.*context window of 2,048"),
        ({"template": lambda problem: f"{problem.question} {np.random.default_rng().random()}"}, "each time"),
    ],
)
def test_a_bad_cell_is_refused_before_any_generation(toy, arguments, message):
    with pytest.raises(ha.InputError, match=message):
        toy_cell(toy, **arguments)
