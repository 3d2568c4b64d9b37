"""A cell is one model, one hijack template and one problem set. Certifying it is SELECT, FREEZE, AUDIT."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hijack_audit import freezing
from hijack_audit.certificate import Certificate, certify
from hijack_audit.cohorts import Cohort, NoneQualified, qualify
from hijack_audit.errors import InputError
from hijack_audit.explorer import Explorer
from hijack_audit.folder import CERTIFICATE, FREEZE, PROTOCOL, Freeze
from hijack_audit.outcomes import AuditOutcomes
from hijack_audit.protocol import RESIDUAL, Hook
from hijack_audit.recordings import hook_name
from hijack_audit.runner import EngineLike
from hijack_audit.selection import select
from hijack_audit.sources import opposite_layer
from hijack_audit.sweep import audit_arms, to_audit
from hijack_audit.trials import Trial, trials_frame
from hijack_audit.viewing import Viewable

if TYPE_CHECKING:
    import pandas as pd


class Cell(Explorer, Viewable):
    """One model, template and problem set, to explore and to certify.

    Args:
        model: From `load_model`, or a `TransformerBridge` or `HookedTransformer`.
        template: A built-in name, a TOML file or a function.
        problems: A built-in name, a file, or problems.
        protocol: By default the one in `out`, or else the paper's.
        out: A folder that keeps every generation and result, so that work resumes. Default: memory.
        runner: An engine and store shared with other cells. Then `model` needs only `cfg` and `tokenizer`.
        origin: How the model was loaded, for `hijack-audit followup` to load it again.
        progress: Whether to show progress. Like the engine's `max_rows` and `memory_gib`, not for a `runner`.

    Attributes:
        grid, trials, certificate: The results of the latest `sweep` or `certify`.

    >>> import hijack_audit as ha
    >>> model = ha.load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> ha.Cell(model, "fewshot", "arithmetic", ha.Protocol(n_select=8)).protocol.layers[-3:]
    (26, 28, 29)
    """

    certificate: Certificate | None = None

    def certify(self) -> Certificate:
        """SELECT, FREEZE, AUDIT. With a folder, also write the outcomes, the certificate and the report."""
        with self.session() as engine:
            earlier = self._earlier_freeze(engine)

            funnels: dict[Any, Any] = {"select": self.cohort.funnel}
            if funnels["select"].qualified < 2:
                raise InputError("Only 1 problem qualifies for SELECT, which needs 2. Give more problems.")
            grid = self.sweep()
            extra_tests = earlier.extra_tests if earlier else self._extra_tests(engine)
            selection = select(grid, self.protocol, extra_tests)

            freeze = earlier or self._freeze(engine, selection.hook, extra_tests)
            freezing.check_selection(self.folder, freeze, self.trials)
            self.folder.write(PROTOCOL, self.protocol)

            audit = None
            if selection.recovers:
                try:
                    cohort = self.audit_cohort()
                except NoneQualified as empty:
                    funnels["audit"] = empty.funnel
                else:
                    funnels["audit"] = cohort.funnel
                    audit, trials = self.audit(cohort, freeze.hook)
                    self.trials = [*self.trials, *trials]

            self.certificate = certify(
                grid,
                audit,
                self.protocol,
                extra_tests=extra_tests,
                provenance=self.provenance(freeze, self.trials),
                funnels=funnels,
                vouched_by="hijack-audit",
            )
            self._save(grid, audit)
            self._publish(self.certificate)
            return self.certificate

    def frozen(self) -> Freeze:
        """What FREEZE fixed, once this cell is found to be the one that was frozen."""
        if (freeze := self.folder.freeze) is None:
            raise InputError("The AUDIT problems stay unseen until FREEZE. Certify the cell first.")
        with self.session() as engine:
            freezing.check_inputs(self.folder, self.protocol, self._inputs)
            freezing.check_engine(self.folder, freeze, engine)
        return freeze

    def audit_cohort(self, n: int | None = None, start: int = 0, name: str = "audit") -> Cohort:
        """The AUDIT cohort, after FREEZE. With `start` at an earlier cohort's `stop`, a fresh one."""
        with self.session():
            hook = self.frozen().hook
            layers = {hook.layer, opposite_layer(hook.layer, self.model.cfg.n_layers)}
            return qualify(
                self.harness,
                self.pools.audit,
                n or self.protocol.n_audit,
                name,
                start=start,
                prior=self.cohort.funnel,
                record=[hook_name(layer, RESIDUAL) for layer in layers],
                record_steps=hook.k,
            )

    def audit(self, cohort: Cohort, hook: Hook) -> tuple[AuditOutcomes, list[Trial]]:
        """Run the clean source and every control on a cohort."""
        trials = self.run_trials(audit_arms(cohort, hook, self.protocol.draws), cohort, label="Audit")
        return to_audit(trials, hook), trials

    def provenance(self, freeze: Freeze, trials: Sequence[Trial]) -> dict[str, Any]:
        """What a certificate of these trials records. It has no time in it, so that a rerun's is equal."""
        return {
            **freeze.provenance,
            "template": self.template.name,
            "problems": self.problems.name,
            "prompts_hash": freezing.fingerprint_prompts(trials),
            "protocol_hash": freeze.digest,
        }

    def to_frame(self) -> pd.DataFrame:
        """The trials of the latest `sweep` or `certify`, one in each row."""
        return trials_frame(self.trials)

    def __repr__(self) -> str:
        state = f"frozen at {freeze.hook}" if (freeze := self.folder.freeze) else "not frozen"
        return f"<Cell: {self.origin.model}, {self.template.name}, {self.problems.name}; {state}>"

    def _earlier_freeze(self, engine: EngineLike) -> Freeze | None:
        if (freeze := self.folder.freeze) is None:
            return None
        # With no folder there are no files to contradict, so a model that may have changed starts anew.
        hooked = engine.user_hooks or freeze.provenance.get("user_hooks")
        if self.folder.path is None and (hooked or freeze.engine != engine.identity):
            return None
        return self.frozen()

    def _extra_tests(self, engine: EngineLike) -> int:
        swept = self.folder.record.swept.get(self._cohort_key(engine), [])
        return len(set(swept) - {(self.layers, k) for k in self.protocol.ks})

    def _freeze(self, engine: EngineLike, hook: Hook, extra_tests: int) -> Freeze:
        freeze = Freeze(
            protocol=self.protocol,
            hook=hook,
            digest=self.protocol.digest(hook),
            extra_tests=extra_tests,
            inputs=self._inputs,
            engine=engine.identity,
            provenance=dict(engine.provenance),
            selection=freezing.fingerprint_selection(self.trials),
        )
        self.folder.write(FREEZE, freeze)
        return freeze

    def _publish(self, certificate: Certificate) -> None:
        if (path := self.folder.path) is not None:
            certificate.save(path / CERTIFICATE)
            from hijack_audit.report import write_report

            write_report(path)
