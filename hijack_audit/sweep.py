"""Running trials: any list of (problem, layer, K, source) in one batch, and their outcomes as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hijack_audit.engine.requests import Patch
from hijack_audit.errors import InputError
from hijack_audit.harness import Harness, Job
from hijack_audit.outcomes import AuditOutcomes, RecoveryGrid
from hijack_audit.protocol import RESIDUAL, Hook
from hijack_audit.recordings import Others, Recordings, hook_name
from hijack_audit.settings import unknown
from hijack_audit.sources import UNPATCHED, Context, Source, opposite_layer, patch_values, source_name
from hijack_audit.tasks.problems import Problem
from hijack_audit.trials import Trial

DIRECTIONS = ("denoising", "noising")
AUDIT_SOURCES = ("clean", "random", "zero", "cross-layer", "none", "forced")


class Arm(NamedTuple):
    """One trial to run. `heads` picks the heads to write, at a site that has them."""

    problem: Problem
    layer: int
    k: int
    source: str | Source = "clean"
    draw: int = 0
    heads: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Target:
    """The hook point within a block that is patched, and in which run: denoising patches the hijacked one."""

    site: str = RESIDUAL
    direction: str = "denoising"

    def __post_init__(self) -> None:
        if self.direction not in DIRECTIONS:
            raise unknown(str(self.direction), DIRECTIONS, "direction")

    @property
    def noising(self) -> bool:
        return self.direction == "noising"


def run_trials(
    harness: Harness, arms: Sequence[Arm], cohort: str, others: Others, target: Target, label: str
) -> list[Trial]:
    """Run all arms in one batch. `forced` arms take a second, as they follow their clean-patched runs."""
    if not arms:
        return []
    # Noising swaps the two runs, so its reference source is the hijacked one.
    reference = "hijacked" if target.noising else "clean"
    arms = [arm._replace(source=reference) if arm.source == "clean" else arm for arm in arms]
    names = [source_name(arm.source) for arm in arms]
    problems = list(dict.fromkeys(arm.problem for arm in arms))
    layers = {arm.layer for arm in arms}
    layers |= {opposite_layer(a.layer, harness.model.cfg.n_layers) for a in arms if a.source == "cross-layer"}
    recordings = Recordings(
        harness, problems, others, target.site, sorted(layers), max(arm.k for arm in arms)
    )
    with harness.runner.session():
        plain = harness.run(
            [harness.job(problem, hijacked) for hijacked in (False, True) for problem in problems]
        )
        pairs = {problem: (plain[i], plain[len(problems) + i]) for i, problem in enumerate(problems)}
        leads = [arm._replace(source=reference) if arm.source == "forced" else arm for arm in arms]
        jobs = [_job(harness, arm, target, recordings) for arm in leads]
        runs = harness.run(jobs, label, scope=repr((cohort, harness.seed, sorted(layers), recordings.steps)))
        forced = [i for i, arm in enumerate(arms) if arm.source == "forced"]
        for i in forced:
            jobs[i] = harness.job(arms[i].problem, not target.noising, forced=runs[i].tokens[: arms[i].k])
        for i, run in zip(forced, harness.run([jobs[i] for i in forced], f"{label}, forced"), strict=True):
            runs[i] = run
    trials = []
    for arm, name, (_, _, request), run in zip(arms, names, jobs, runs, strict=True):
        steps = min(len(request.patch.values if request.patch else request.forced), len(run.tokens))
        site = target.site if arm.heads is None else f"{target.site}{list(arm.heads)}"
        setting = (cohort, arm.layer, arm.k, name, arm.draw, site, target.direction)
        trials.append(Trial(arm.problem, *setting, steps, *pairs[arm.problem], run))
    return trials


def _job(harness: Harness, arm: Arm, target: Target, recordings: Recordings) -> Job:
    if arm.source in UNPATCHED:
        return harness.job(arm.problem, not target.noising, fresh=True)
    n_layers = harness.model.cfg.n_layers
    context = Context(
        arm.problem, arm.layer, arm.k, arm.draw, harness.seed, n_layers, target.noising, recordings
    )
    values = patch_values(arm.source, context)
    if arm.heads is not None and (values.ndim != 3 or not all(0 <= h < values.shape[1] for h in arm.heads)):
        valid = (
            f"heads 0 to {values.shape[1] - 1}" if values.ndim == 3 else "no heads: use site='attn.hook_z'"
        )
        raise InputError(f"Cannot patch heads {list(arm.heads)}. {target.site} has {valid}.")
    patch = Patch(hook_name(arm.layer, target.site), values, arm.heads)
    return harness.job(arm.problem, not target.noising, patch=patch)


def to_grid(trials: Sequence[Trial], layers: Sequence[int], ks: Sequence[int]) -> RecoveryGrid:
    """The grid of trials that come in the order problem, layer, K."""
    shape = (-1, len(layers), len(ks))
    return RecoveryGrid(
        problems=tuple(trial.problem.id for trial in trials[:: len(layers) * len(ks)]),
        layers=tuple(layers),
        ks=tuple(ks),
        recovered=np.reshape([trial.recovered for trial in trials], shape),
        source=trials[0].source,
        site=trials[0].site,
        direction=trials[0].direction,
        answered=np.reshape([trial.patched.answer is not None for trial in trials], shape),
    )


def audit_arms(problems: Sequence[Problem], hook: Hook, draws: int) -> list[Arm]:
    return [
        Arm(problem, hook.layer, hook.k, source, draw)
        for problem in problems
        for source in AUDIT_SOURCES
        for draw in range(draws if source == "random" else 1)
    ]


def to_audit(trials: Sequence[Trial], hook: Hook) -> AuditOutcomes:
    """The outcomes of the trials of `audit_arms`."""
    problems = tuple(dict.fromkeys(trial.problem.id for trial in trials))
    recovered, answered = {}, {}
    for source in AUDIT_SOURCES:
        rows = [trial for trial in trials if trial.source == source]
        recovered[source] = np.reshape([row.recovered for row in rows], (len(problems), -1))
        answered[source] = np.reshape([row.patched.answer is not None for row in rows], (len(problems), -1))
    return AuditOutcomes(problems=problems, hook=hook, recovered=recovered, answered=answered)
