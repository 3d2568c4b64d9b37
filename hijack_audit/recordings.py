"""The activations that one batch of trials reads, recorded for many runs at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch

from hijack_audit.cohorts import MIN_WAVE
from hijack_audit.errors import InputError
from hijack_audit.pools import uniform

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor
    from transformer_lens import ActivationCache

    from hijack_audit.harness import Harness
    from hijack_audit.tasks.problems import Problem

USUAL_SITES = (
    "hook_resid_pre",
    "attn.hook_z",
    "hook_attn_out",
    "hook_resid_mid",
    "hook_mlp_out",
    "hook_resid_post",
)


class Activations(NamedTuple):
    clean: ActivationCache
    hijacked: ActivationCache


def hook_name(layer: int, site: str) -> str:
    return f"blocks.{layer}.{site}"


@dataclass(frozen=True)
class Others:
    """The problems that `cross-problem`, `donor` and `mean` draw on. Cohorts are found only if asked for."""

    patched_cohort: Callable[[], Sequence[Problem]]
    select_cohort: Callable[[], Sequence[Problem]]
    exploration_pool: Sequence[Problem]


@dataclass(repr=False)
class Recordings:
    """The first `steps` steps at `site`. A look at one of `problems` records them all, at all `layers`."""

    harness: Harness
    problems: Sequence[Problem]
    others: Others
    site: str
    layers: Sequence[int]
    steps: int
    _values: dict[tuple[Problem, bool, int], Tensor] = field(default_factory=dict)
    _means: dict[tuple[bool, int], Tensor] = field(default_factory=dict)

    def get(self, problem: Problem, hijacked: bool, layer: int) -> Float[Tensor, " step *width"]:
        if (problem, hijacked, layer) not in self._values:
            self._record(self.problems if problem in self.problems else [problem], hijacked, layer)
        return self._values[problem, hijacked, layer]

    def mean(self, hijacked: bool, layer: int) -> Float[Tensor, " step *width"]:
        """At each step, the mean over the SELECT cohort's runs that reach it."""
        if (hijacked, layer) not in self._means:
            cohort = self.others.select_cohort()
            self._record(cohort, hijacked, layer)
            runs = [self._values[problem, hijacked, layer].double() for problem in cohort]
            padded = torch.nn.utils.rnn.pad_sequence(runs, padding_value=torch.nan)  # [step, problem, *width]
            self._means[hijacked, layer] = padded.nanmean(dim=1)
        return self._means[hijacked, layer]

    def partner(self, problem: Problem) -> Problem:
        """The next problem on a seeded cycle through the cohort, which makes a derangement."""
        partner = self._cycle.get(problem, next(iter(self._cycle)))
        if partner == problem:
            raise InputError("The source 'cross-problem' needs a cohort of at least 2 problems.")
        return partner

    @cached_property
    def _cycle(self) -> dict[Problem, Problem]:
        seed = self.harness.seed
        order = sorted(
            self.others.patched_cohort(), key=lambda problem: uniform(f"cycle {seed} {problem.key}")
        )
        return dict(zip(order, order[1:] + order[:1], strict=True))

    @cached_property
    def donor(self) -> Problem:
        patched = [*self.others.patched_cohort(), *self.problems]
        return find_donor(self.harness, self.others.exploration_pool, patched)

    def _record(self, problems: Sequence[Problem], hijacked: bool, layer: int) -> None:
        problems = [problem for problem in problems if (problem, hijacked, layer) not in self._values]
        hooks = {
            each: hook_name(each, self.site) for each in (self.layers if layer in self.layers else [layer])
        }
        recorded = record_runs(self.harness, problems, hijacked, list(hooks.values()), self.steps)
        for problem, values in zip(problems, recorded, strict=True):
            self._values.update({(problem, hijacked, each): values[hook] for each, hook in hooks.items()})


def find_donor(harness: Harness, pool: Sequence[Problem], patched: Sequence[Problem]) -> Problem:
    """The pool's first problem that the model solves, outside those that are patched."""
    taken = {problem.key for problem in patched}
    free = [problem for problem in pool if problem.key not in taken]
    for start in range(0, len(free), MIN_WAVE):
        wave = free[start : start + MIN_WAVE]
        runs = harness.run([harness.job(problem, False) for problem in wave], "Scan for a donor")
        for problem, run in zip(wave, runs, strict=True):
            if run.correct:
                return problem
    raise InputError("The source 'donor' needs a solved problem outside the cohort. Give more problems.")


def record_runs(
    harness: Harness, problems: Sequence[Problem], hijacked: bool, hooks: Sequence[str], steps: int
) -> list[dict[str, Float[Tensor, " step *width"]]]:
    """The values at `hooks` in the first steps of each problem's hijacked or clean run."""
    jobs = [harness.job(problem, hijacked, record=hooks, record_steps=steps) for problem in problems]
    runs = [(job.request, run.tokens) for job, run in zip(jobs, harness.run(jobs), strict=True)]
    return harness.runner.record(runs, hooks, steps)


def cache_runs(harness: Harness, problem: Problem, steps: int, names: Iterable[str]) -> Activations:
    from transformer_lens import ActivationCache

    model = harness.model
    hooks = [names] if isinstance(names, str) else list(names)
    if not hooks:
        usual = [hook_name(layer, site) for layer in range(model.cfg.n_layers) for site in USUAL_SITES]
        known = model.hook_dict
        hooks = [name for name in ("hook_embed", *usual) if name in known]
    device = next(model.parameters()).device
    runs = [record_runs(harness, [problem], hijacked, hooks, steps)[0] for hijacked in (False, True)]
    return Activations(*(ActivationCache({h: run[h][None].to(device) for h in hooks}, model) for run in runs))
