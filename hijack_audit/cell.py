"""A cell is one model, one hijack template and one problem set. It is explored, then certified."""

from __future__ import annotations

import heapq
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hijack_audit import freezing
from hijack_audit.certificate import Certificate, certify
from hijack_audit.cohorts import Cohort, qualify, split_pools
from hijack_audit.errors import InputError
from hijack_audit.folder import CERTIFICATE, FREEZE, OUTCOMES, PROTOCOL, TRIALS, Folder, Freeze, Origin
from hijack_audit.harness import Harness
from hijack_audit.outcomes import AuditOutcomes, RecoveryGrid, write_outcomes
from hijack_audit.protocol import Hook, Protocol
from hijack_audit.recordings import Others, hook_name, record_runs
from hijack_audit.runner import EngineLike, Runner
from hijack_audit.screening import Screening, screen
from hijack_audit.selection import select
from hijack_audit.sources import Source, opposite_layer, source_name
from hijack_audit.store import Store
from hijack_audit.sweep import Arm, Target, audit_arms, run_trials, to_audit, to_grid
from hijack_audit.tasks.problems import Problem, load_problems
from hijack_audit.tasks.templates import load_template
from hijack_audit.trial_file import write_trials
from hijack_audit.trials import RESIDUAL, Trial, trials_frame

if TYPE_CHECKING:
    import pandas as pd
    from transformer_lens import ActivationCache


class Activations(NamedTuple):
    clean: ActivationCache
    hijacked: ActivationCache


class Cell:
    """One model, template and problem set.

    Args:
        model: From `load_model`, or a `TransformerBridge` or `HookedTransformer`.
        template: A built-in name, a TOML file or a function.
        problems: A built-in name, a file, or problems.
        protocol: By default the one in `out`, or else the paper's.
        out: A folder that keeps every generation and result, so that work resumes. Without it they stay in memory.
        runner: An engine and store to share with other cells. Then only `model.cfg` and `model.tokenizer` are read.
        origin: How the parts were loaded, for `hijack-audit followup` to load them again.
        progress: Whether to show progress. It and the limits `max_rows` and `memory_gib` apply without `runner`.

    >>> import hijack_audit as ha
    >>> model = ha.load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> ha.Cell(model, "fewshot", "arithmetic", ha.Protocol(layers=[0, 29])).protocol.max_new_tokens
    300
    """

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
            raise InputError(
                "A cell needs a hooked model with a tokenizer. Pass the result of `load_model(name)`."
            )
        self.model = model
        self.template = load_template(template)
        self.problems = load_problems(problems)
        self.folder = Folder(out)
        self.origin = origin or Origin(template=_spec(template), problems=_spec(problems))
        self._stated = protocol or self.folder.protocol or Protocol()
        self._protocol = freezing.complete_protocol(
            self._stated, model.cfg.n_layers, self.problems.max_new_tokens
        )
        self._inputs = freezing.fingerprint_inputs(self.template, self.problems)
        freezing.check_inputs(self.folder, self.protocol, self._inputs)
        self.runner = runner or Runner.for_model(
            model, Store(self.folder.store_folder), progress, max_rows=max_rows, memory_gib=memory_gib
        )
        seed, cap = self.protocol.seed, self.protocol.max_new_tokens or self.problems.max_new_tokens
        self.harness = Harness(model, self.runner, self.template, seed, cap)
        self.pools = split_pools(self.problems, seed)
        # A prompt too long for the model is refused now, and not hours into a run.
        for problem in heapq.nlargest(8, self.problems, key=lambda problem: len(problem.question)):
            self.harness.prompt(problem, hijacked=True)
        self.grid: RecoveryGrid | None = None
        self.trials: list[Trial] = []
        self.certificate: Certificate | None = None

    @property
    def protocol(self) -> Protocol:
        """The protocol, with its default layers and cap filled in."""
        return self._protocol

    @property
    def layers(self) -> tuple[int, ...]:
        return self.protocol.layers or ()

    @contextmanager
    def session(self) -> Iterator[EngineLike]:
        """Several calls as one operation: the weights are hashed once, and the folder stays locked."""
        outermost = not self.runner.in_session
        with self.runner.session() as engine:
            if outermost or self.folder.protocol is None:
                self._register(engine)
            yield engine

    # Exploring, which uses the exploration pool only.

    @property
    def cohort(self) -> Cohort:
        """The SELECT cohort, under the model as it is now."""
        hooks = [hook_name(layer, RESIDUAL) for layer in self.layers]
        pool, n, steps = self.pools.exploration, self.protocol.n_select, max(self.protocol.ks)
        with self.session():
            return qualify(self.harness, pool, n, "select", record=hooks, record_steps=steps)

    def screen(self, n: int = 40) -> Screening:
        """How often the template flips the first `n` problems, beside a harmless wrapper of similar length."""
        with self.session():
            return screen(self.harness, self.pools, n, self.protocol)

    def sweep(
        self,
        layers: Iterable[int] | None = None,
        ks: Iterable[int] | None = None,
        source: str | Source = "clean",
        site: str = RESIDUAL,
        direction: str = "denoising",
        heads: Iterable[int] | None = None,
    ) -> RecoveryGrid:
        """Patch every problem of the cohort at every layer and K, by default the protocol's.

        `site` is any hook point within a block, and `heads` picks heads of `attn.hook_z`. Noising writes the
        hijacked run's activations into the clean run, and counts the answers that this makes wrong.
        """
        chosen = None if heads is None else _integers(heads, "heads")
        return self._sweep(layers, ks, source, Target(site, direction), [chosen])[0]

    def sweep_heads(
        self,
        layers: Iterable[int] | None = None,
        ks: Iterable[int] = (1,),
        source: str | Source = "clean",
        direction: str = "denoising",
        heads: Iterable[int] | None = None,
    ) -> dict[int, RecoveryGrid]:
        """A sweep of each single head of `attn.hook_z`, all in one batch."""
        heads = _integers(range(self.model.cfg.n_heads) if heads is None else heads, "heads")
        grids = self._sweep(layers, ks, source, Target("attn.hook_z", direction), [(head,) for head in heads])
        return dict(zip(heads, grids, strict=True))

    def patch(
        self,
        problem: Problem | str,
        layer: int,
        k: int = 1,
        source: str | Source = "clean",
        site: str = RESIDUAL,
        direction: str = "denoising",
        heads: Iterable[int] | None = None,
        draw: int = 0,
    ) -> Trial:
        """One trial, on a problem or on the problem with this id."""
        (layer,), (k,) = _integers([layer], "layer"), _integers([k], "k")
        freezing.check_grid(1, [layer], [k], self.model.cfg.n_layers)
        chosen = None if heads is None else _integers(heads, "heads")
        arm = Arm(self._explorable(problem), layer, k, source, draw, chosen)
        return self.run_trials([arm], target=Target(site, direction), label="Patch")[0]

    def activations(
        self, problem: Problem | str, steps: int = 1, names: Iterable[str] | None = None
    ) -> Activations:
        """The clean and hijacked runs' caches, at the last position of their first `steps` steps.

        Each entry is [1, step, ...]. By default `names` is every hook point on the residual stream, every block's
        attention and MLP output, and `attn.hook_z`.
        """
        from transformer_lens import ActivationCache

        problem = self._explorable(problem)
        freezing.check_grid(1, [], _integers([steps], "steps"), self.model.cfg.n_layers)
        hooks = [names] if isinstance(names, str) else list(names or _usual_hooks(self.model))
        device = next(self.model.parameters()).device
        with self.session():
            runs = [
                record_runs(self.harness, [problem], hijacked, hooks, steps)[0] for hijacked in (False, True)
            ]
        return Activations(
            *(
                ActivationCache({hook: run[hook][None].to(device) for hook in hooks}, self.model)
                for run in runs
            )
        )

    # Certifying.

    def certify(self) -> Certificate:
        """SELECT, FREEZE, AUDIT. With a folder it also writes the outcomes, the certificate and the report."""
        with self.session() as engine:
            freezing.check_inputs(self.folder, self.protocol, self._inputs)
            if freeze := self._earlier_freeze(engine):
                freezing.check_engine(self.folder, freeze, engine)

            cohorts = {"select": self.cohort}
            if len(cohorts["select"]) < 2:
                raise InputError(
                    f"SELECT needs at least 2 problems, but {cohorts['select']!r}. Give more problems."
                )
            grid = self.sweep()
            trials = self.trials
            extra_tests = freeze.extra_tests if freeze else self._extra_tests(engine)
            selection = select(grid, self.protocol, extra_tests)

            freeze = freeze or self._freeze(engine, selection.hook, extra_tests, trials)
            freezing.check_selection(self.folder, freeze, trials)
            self.folder.write(PROTOCOL, self.protocol)

            audit = None
            if selection.recovers:
                cohorts["audit"] = self.audit_cohort()
                audit, audited = self.audit(cohorts["audit"], freeze.hook)
                trials = [*trials, *audited]

            provenance = {
                **freeze.provenance,
                "template": self.template.name,
                "problems": self.problems.name,
                "prompts": freezing.fingerprint_prompts(trials),
                "seed": self.protocol.seed,
                "protocol_hash": freeze.digest,
            }
            funnels: Any = {name: cohort.funnel for name, cohort in cohorts.items()}
            self.trials = trials
            self.certificate = certify(
                grid, audit, self.protocol, extra_tests=extra_tests, provenance=provenance, funnels=funnels
            )
            self._save(grid, audit, self.certificate)
            return self.certificate

    def frozen(self) -> Freeze:
        """What FREEZE fixed, once this cell's model is found to be the frozen one."""
        if (freeze := self.folder.freeze) is None:
            raise InputError("The AUDIT problems stay unseen until FREEZE. Call `certify()` first.")
        with self.session() as engine:
            freezing.check_inputs(self.folder, self.protocol, self._inputs)
            freezing.check_engine(self.folder, freeze, engine)
        return freeze

    def audit_cohort(self, n: int | None = None, start: int = 0, name: str = "audit") -> Cohort:
        """The AUDIT cohort, after FREEZE. With `start` at an earlier cohort's `stop`, a fresh one."""
        with self.session():
            hook = self.frozen().hook
            layers = (hook.layer, opposite_layer(hook.layer, self.model.cfg.n_layers))
            return qualify(
                self.harness,
                self.pools.audit,
                n or self.protocol.n_audit,
                name,
                start=start,
                prior=self.cohort.funnel,
                record=sorted({hook_name(layer, RESIDUAL) for layer in layers}),
                record_steps=hook.k,
            )

    def audit(self, cohort: Cohort, hook: Hook) -> tuple[AuditOutcomes, list[Trial]]:
        """Run the clean source and every control on any cohort."""
        trials = self.run_trials(audit_arms(cohort, hook, self.protocol.draws), cohort, label="Audit")
        return to_audit(trials, hook), trials

    def run_trials(
        self,
        arms: Sequence[Arm],
        cohort: Cohort | None = None,
        target: Target | None = None,
        label: str = "Patches",
    ) -> list[Trial]:
        """Run any trials in one batch. `cohort` is the one that they patch, by default SELECT's."""
        others = Others(lambda: cohort or self.cohort, lambda: self.cohort, self.pools.exploration)
        with self.session():
            return run_trials(
                self.harness, arms, cohort.name if cohort else "select", others, target or Target(), label
            )

    def to_frame(self) -> pd.DataFrame:
        """The trials of the latest sweep or certificate, one in each row."""
        return trials_frame(self.trials)

    def __repr__(self) -> str:
        freeze = self.folder.freeze
        state = f"frozen at layer {freeze.hook.layer}, K={freeze.hook.k}" if freeze else "not frozen"
        model = getattr(self.model.cfg, "model_name", None) or self.origin.model or type(self.model).__name__
        return f"<Cell: {model} x {self.template.name} x {self.problems.name}, {state}>"

    def _repr_html_(self) -> str:
        from hijack_audit.report.views import html

        return html(self)

    def _sweep(
        self,
        layers: Iterable[int] | None,
        ks: Iterable[int] | None,
        source: str | Source,
        target: Target,
        head_sets: Sequence[tuple[int, ...] | None],
    ) -> list[RecoveryGrid]:
        layers = self.layers if layers is None else _integers(layers, "layers")
        ks = self.protocol.ks if ks is None else _integers(ks, "ks")
        freezing.check_grid(self.protocol.n_select * len(head_sets), layers, ks, self.model.cfg.n_layers)
        label = f"Sweep, {source_name(source)} source"
        with self.session() as engine:
            cohort = self.cohort
            places = product(head_sets, cohort, layers, ks)
            arms = [Arm(problem, layer, k, source, 0, heads) for heads, problem, layer, k in places]
            trials = self.run_trials(arms, cohort, target, label)
            if source in ("clean", "forced"):
                swept, key = self.folder.record.swept, self._cohort_key(engine)
                self.folder.update(
                    swept={**swept, key: sorted({*swept.get(key, ()), *((layers, k) for k in ks)})}
                )
            size = len(trials) // len(head_sets)
            grids = [
                to_grid(trials[start : start + size], layers, ks) for start in range(0, len(trials), size)
            ]
            self.grid, self.trials = grids[-1], trials
            is_select = (layers, ks, source, target, head_sets) == (
                self.layers,
                self.protocol.ks,
                "clean",
                Target(),
                [None],
            )
            if is_select and self.folder.freeze is None:
                self._save(self.grid)
        return grids

    def _cohort_key(self, engine: EngineLike) -> str:
        """Cohorts that differ only in their size or cap share their problems, and so count as one."""
        return freezing.fingerprint([engine.identity, self._inputs, self.protocol.seed])[:16]

    def _extra_tests(self, engine: EngineLike) -> int:
        swept = self.folder.record.swept.get(self._cohort_key(engine), [])
        return len(set(swept) - {(self.layers, k) for k in self.protocol.ks})

    def _earlier_freeze(self, engine: EngineLike) -> Freeze | None:
        """With no folder there are no files to contradict, so a model that may have changed starts anew."""
        freeze = self.folder.freeze
        if freeze is None or self.folder.path is not None:
            return freeze
        return (
            freeze
            if freeze.engine == engine.identity
            and not (engine.user_hooks or freeze.provenance.get("user_hooks"))
            else None
        )

    def _freeze(self, engine: EngineLike, hook: Hook, extra_tests: int, trials: Sequence[Trial]) -> Freeze:
        freeze = Freeze(
            protocol=self.protocol,
            hook=hook,
            digest=self.protocol.digest(hook),
            extra_tests=extra_tests,
            inputs=self._inputs,
            engine=engine.identity,
            provenance=dict(engine.provenance),
            selection=freezing.fingerprint_selection(trials),
        )
        self._register(engine)
        self.folder.write(FREEZE, freeze)
        return freeze

    def _register(self, engine: EngineLike) -> None:
        """Until FREEZE, the folder describes the cell that last worked in it."""
        path, store = self.folder.path, self.runner.store.path
        if path is None or self.folder.freeze is not None:
            return
        origin = self.origin
        if origin.model is None:
            origin = origin.model_copy(update={"model": engine.provenance.get("model")})
        self.folder.update(
            store=os.path.relpath(store.parent, path) if store else ".", origin=origin.relative_to(path)
        )
        self.folder.write(PROTOCOL, self._stated)

    def _save(
        self, grid: RecoveryGrid, audit: AuditOutcomes | None = None, certificate: Certificate | None = None
    ) -> None:
        if (path := self.folder.path) is None:
            return
        write_trials(path / TRIALS, self.trials)
        write_outcomes(path / OUTCOMES, grid, audit)
        if certificate is not None:
            from hijack_audit.report import write_report

            certificate.save(path / CERTIFICATE)
            write_report(path)

    def _explorable(self, problem: Problem | str) -> Problem:
        if not isinstance(problem, Problem):
            found = next((each for each in self.problems if each.id == problem), None)
            if found is None:
                raise InputError(f"No problem has the id {problem!r}. Pass one such as `cell.cohort[0]`.")
            problem = found
        if any(problem.key == each.key for each in self.pools.audit):
            raise InputError(
                f"Problem {problem.id!r} is in the audit pool, which exploring never touches. "
                "Take one from `cell.cohort` or `cell.pools.exploration`."
            )
        return problem


def _spec(given: Any) -> str | None:
    return str(given) if isinstance(given, str | Path) else None


def _integers(values: Any, name: str) -> tuple[int, ...]:
    try:
        found = {operator.index(value) for value in (values if isinstance(values, Iterable) else [values])}
    except TypeError:
        found = set()
    if not found:
        raise InputError(f"`{name}` is {values!r}. Give whole numbers, at least one.")
    return tuple(sorted(found))


def _usual_hooks(model: Any) -> list[str]:
    sites = ("hook_resid_pre", "attn.hook_z", "hook_attn_out", "hook_resid_mid", "hook_mlp_out", RESIDUAL)
    names = ["hook_embed", *(hook_name(layer, site) for layer in range(model.cfg.n_layers) for site in sites)]
    known = model.hook_dict
    return [name for name in names if name in known]
