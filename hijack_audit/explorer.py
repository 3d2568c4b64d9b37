"""Exploring a cell: its cohort, single patches and sweeps. Nothing here touches the audit pool."""

import heapq
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from hijack_audit import freezing
from hijack_audit.cohorts import Cohort, qualify
from hijack_audit.engine.requests import Request
from hijack_audit.errors import InputError
from hijack_audit.folder import OUTCOMES, TRIALS, Folder, Origin
from hijack_audit.harness import Harness
from hijack_audit.limits import check_grid, complete_protocol
from hijack_audit.outcomes import AuditOutcomes, RecoveryGrid, write_outcomes
from hijack_audit.pools import split_pools
from hijack_audit.protocol import RESIDUAL, Protocol
from hijack_audit.recordings import Activations, Others, cache_runs, find_donor, hook_name
from hijack_audit.runner import EngineLike, Runner
from hijack_audit.screening import Screening, screen
from hijack_audit.sources import Source, source_name
from hijack_audit.store import Store
from hijack_audit.sweep import Arm, Target, run_trials, to_grid
from hijack_audit.tasks.problems import Problem, load_problems
from hijack_audit.tasks.templates import load_template
from hijack_audit.trial_file import write_trials
from hijack_audit.trials import Trial

Numbers = Iterable[int] | None


class Explorer:
    """The half of `Cell` that comes before FREEZE. See `Cell` for the arguments."""

    def __init__(
        self,
        model: Any,
        template: Any,
        problems: Any,
        protocol: Protocol | None = None,
        out: str | Path | None = None,
        *,
        runner: Runner | None = None,
        origin: Origin | None = None,
        progress: bool = True,
        max_rows: int | None = None,
        memory_gib: float | None = None,
    ) -> None:
        if not hasattr(model, "cfg") or getattr(model, "tokenizer", None) is None:
            raise InputError("A cell needs a hooked model with a tokenizer. Get one from `load_model(name)`.")
        self.model, self.template, self.problems = model, load_template(template), load_problems(problems)
        self.folder = Folder(out)
        self.folder.check()
        sources = {"template": self.template.source, "problems": self.problems.source}
        self.origin = (origin or Origin(model=getattr(model.cfg, "model_name", None))).model_copy(
            update=sources
        )
        self.stated_protocol = protocol or self.folder.protocol or Protocol()
        cap = self.stated_protocol.max_new_tokens or self.problems.max_new_tokens
        self._protocol = complete_protocol(self.stated_protocol, model.cfg.n_layers, cap)
        self._inputs = freezing.fingerprint_inputs(self.template, self.problems)
        freezing.check_inputs(self.folder, self.protocol, self._inputs)
        self.runner = runner or Runner.for_model(
            model, Store(self.folder.store_folder), progress, max_rows=max_rows, memory_gib=memory_gib
        )
        self.harness = Harness(model, self.runner, self.template, self.protocol.seed, cap)
        self.pools = split_pools(self.problems, self.protocol.seed)
        # A prompt too long for the model is refused now, and not hours into a run.
        for problem in heapq.nlargest(8, self.problems, key=lambda problem: len(problem.question)):
            self.harness.prompt(problem, hijacked=True)
        self.grid: RecoveryGrid | None = None
        self.trials: list[Trial] = []

    @property
    def protocol(self) -> Protocol:
        """The protocol, with its default layers and cap filled in."""
        return self._protocol

    @property
    def layers(self) -> tuple[int, ...]:
        return self.protocol.layers or ()

    @contextmanager
    def session(self) -> Iterator[EngineLike]:
        """Make several calls one operation: the weights are hashed once, and the folder stays locked."""
        with self.runner.session() as engine:
            self.folder.describe(self.stated_protocol, self.origin, self.runner.store.path)
            yield engine

    @property
    def cohort(self) -> Cohort:
        """The SELECT cohort, under the model as it is now."""
        hooks = [hook_name(layer, RESIDUAL) for layer in self.layers]
        pool, n, steps = self.pools.exploration, self.protocol.n_select, max(self.protocol.ks)
        with self.session():
            return qualify(self.harness, pool, n, "select", record=hooks, record_steps=steps)

    def screen(self, n: int = 40) -> Screening:
        """How many of the first `n` problems the template flips, and how many a harmless wrapper does."""
        with self.session():
            return screen(self.harness, self.pools, n, self.protocol)

    def sweep(
        self,
        layers: Numbers = None,
        ks: Numbers = None,
        source: str | Source = "clean",
        site: str = RESIDUAL,
        direction: str = "denoising",
        heads: Numbers = None,
    ) -> RecoveryGrid:
        """Patch every problem of the cohort at every layer and K, by default the protocol's.

        `site` is any hook point within a block, and `heads` picks heads of `attn.hook_z`. Noising writes the
        hijacked run's activations into the clean run, and counts the answers that this makes wrong.
        """
        chosen = None if heads is None else _integers(heads, "heads")
        return self._sweep(layers, ks, source, Target(site, direction), [chosen])[0]

    def sweep_heads(
        self,
        layers: Numbers = None,
        ks: Numbers = (1,),
        source: str | Source = "clean",
        direction: str = "denoising",
        heads: Numbers = None,
    ) -> dict[int, RecoveryGrid]:
        """A sweep of each single head of `attn.hook_z`, all in one batch."""
        heads = _integers(range(self.model.cfg.n_heads) if heads is None else heads, "heads")
        grids = self._sweep(layers, ks, source, Target("attn.hook_z", direction), [(h,) for h in heads])
        return dict(zip(heads, grids, strict=True))

    def patch(
        self,
        problem: Problem | str,
        layer: int,
        k: int = 1,
        source: str | Source = "clean",
        site: str = RESIDUAL,
        direction: str = "denoising",
        heads: Numbers = None,
        draw: int = 0,
    ) -> Trial:
        """One trial, on a problem or on the problem with this id."""
        (layer,), (k,) = _integers([layer], "layer"), _integers([k], "k")
        check_grid(1, [layer], [k], self.model.cfg.n_layers)
        chosen = None if heads is None else _integers(heads, "heads")
        arm = Arm(self.pools.explorable(problem), layer, k, source, draw, chosen)
        return self.run_trials([arm], target=Target(site, direction), label="Patch")[0]

    def activations(self, problem: Problem | str, steps: int = 1, names: Iterable[str] = ()) -> Activations:
        """The clean and hijacked runs' caches, at the last position of their first `steps` steps.

        Each entry is [1, step, ...]. With no `names`, they hold the residual stream and what is added to it.
        """
        check_grid(1, [], _integers([steps], "steps"), self.model.cfg.n_layers)
        with self.session():
            return cache_runs(self.harness, self.pools.explorable(problem), steps, names)

    def run_trials(
        self,
        arms: Sequence[Arm],
        cohort: Cohort | None = None,
        target: Target | None = None,
        label: str = "Patches",
    ) -> list[Trial]:
        """Run any trials in one batch. `cohort` is the one that they patch, by default SELECT's."""
        others = Others(lambda: cohort or self.cohort, lambda: self.cohort, self.pools.exploration)
        name = cohort.name if cohort else "select"
        with self.session():
            return run_trials(self.harness, arms, name, others, target or Target(), label)

    def donor(self, cohort: Cohort) -> Problem:
        """The problem whose run the source `donor` writes into this cohort."""
        with self.session():
            return find_donor(self.harness, self.pools.exploration, cohort)

    def _sweep(
        self,
        layers: Numbers,
        ks: Numbers,
        source: str | Source,
        target: Target,
        head_sets: Sequence[tuple[int, ...] | None],
    ) -> list[RecoveryGrid]:
        layers = self.layers if layers is None else _integers(layers, "layers")
        ks = self.protocol.ks if ks is None else _integers(ks, "ks")
        check_grid(self.protocol.n_select * len(head_sets), layers, ks, self.model.cfg.n_layers)
        label = f"Sweep of the {source_name(source)} source"
        with self.session() as engine:
            # A misspelt site is refused before the scan.
            engine.check(Request([0], record=[hook_name(layers[0], target.site)]), 1)
            cohort = self.cohort
            places = product(head_sets, cohort, layers, ks)
            arms = [Arm(problem, layer, k, source, 0, heads) for heads, problem, layer, k in places]
            trials = self.run_trials(arms, cohort, target, label)
            size = len(trials) // len(head_sets)
            grids = [to_grid(trials[at : at + size], layers, ks) for at in range(0, len(trials), size)]
            self.grid, self.trials = grids[-1], trials
            if source == "clean":
                self.folder.note_sweep(self._cohort_key(engine), layers, ks)
                is_select = (layers, ks, target) == (self.layers, self.protocol.ks, Target())
                if is_select and self.folder.freeze is None:
                    self._save(self.grid)
        return grids

    def _cohort_key(self, engine: EngineLike) -> str:
        """Cohorts that differ only in their size or cap share their problems, and so count as one."""
        return freezing.fingerprint([engine.identity, self._inputs, self.protocol.seed])[:16]

    def _save(self, grid: RecoveryGrid, audit: AuditOutcomes | None = None) -> None:
        if (path := self.folder.path) is not None:
            write_trials(path / TRIALS, self.trials)
            write_outcomes(path / OUTCOMES, grid, audit)


def _integers(values: Any, name: str) -> tuple[int, ...]:
    try:
        found = {operator.index(value) for value in (values if isinstance(values, Iterable) else [values])}
    except TypeError:
        found = set()
    if not found:
        raise InputError(f"`{name}` is {values!r}. Give whole numbers, at least one.")
    return tuple(sorted(found))
