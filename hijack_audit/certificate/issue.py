"""Issuing a certificate: check that the outcomes are the protocol's, then SELECT, FREEZE and AUDIT."""

from collections.abc import Mapping
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hijack_audit.certificate.document import FORMAT, Certificate, Voucher
from hijack_audit.certificate.statement import statement
from hijack_audit.errors import InputError
from hijack_audit.labels import judge, recovery
from hijack_audit.outcomes import CONTROLS, AuditOutcomes, Funnel, RecoveryGrid, Stage, read_outcomes
from hijack_audit.protocol import METHODS, Protocol
from hijack_audit.selection import Selection, select
from hijack_audit.settings import validate

if TYPE_CHECKING:
    import pandas as pd

_NEEDED = ("clean", *CONTROLS)


def certify(
    grid: RecoveryGrid | pd.DataFrame | str | Path,
    audit: AuditOutcomes | None = None,
    protocol: Protocol | None = None,
    *,
    extra_tests: int = 0,
    provenance: Mapping[str, Any] | None = None,
    funnels: Mapping[Stage, Funnel] | None = None,
    vouched_by: Voucher = "author",
    transfer_of: str | None = None,
) -> Certificate:
    """Certify a sweep and its audit, or a table that holds both. No model is needed.

    The grid and sizes that no protocol states are the outcomes' own. `extra_tests` is as in `select`.
    `vouched_by` is "hijack-audit" only where it ran the stages itself. `transfer_of` is for
    `certify_transfer`.

    >>> from hijack_audit import Hook
    >>> grid = RecoveryGrid(range(30), (0, 2, 4), (1,), [[[0], [0], [1]]] * 30)
    >>> recovered = {"clean": [1] * 40, "random": [1] * 40, "zero": [0] * 40, "cross-layer": [1] * 40}
    >>> print(certify(grid, AuditOutcomes(range(30, 70), Hook(layer=4, k=1), recovered)).labels)
    identity-light, strong magnitude
    """
    if not isinstance(audit, AuditOutcomes | None) or (audit and not isinstance(grid, RecoveryGrid)):
        raise InputError("Call certify(grid, audit, protocol), or certify(table, protocol=protocol).")
    from_table = not isinstance(grid, RecoveryGrid)
    if not isinstance(grid, RecoveryGrid):
        grid, audit = read_outcomes(grid)
    funnels = dict(funnels or {})
    if audit:
        _check_audit(audit, grid)
    _check_funnels(funnels, {"select": len(grid.problems), "audit": len(audit.problems) if audit else 0})
    protocol = _fit(protocol or Protocol(), grid, audit, adopt=from_table or protocol is None)
    selection = select(grid, protocol, extra_tests)
    _check_hook(selection, audit, protocol, none_qualified="audit" in funnels)

    methods = {method: judge(audit, selection, protocol, method) for method in METHODS}
    sources = [*_NEEDED, *sorted(set(audit.recovered) - set(_NEEDED))] if audit else []
    select_rows = sorted(grid.rows(), key=attrgetter("problem"))
    audit_rows = sorted(
        audit.rows() if audit else [], key=lambda row: (sources.index(row.source), row.problem)
    )
    draft = Certificate(
        format=FORMAT,
        labels=methods[protocol.method].labels,
        hook=selection.hook,
        contrasts=methods[protocol.method].contrasts,
        alpha=round(protocol.alpha_sel + protocol.alpha_audit, 12),
        statement="",
        n_audit=len(audit.problems) if audit else 0,
        recovery={source: recovery(audit, source) for source in sources} if audit else {},
        methods=methods,
        localization=selection,
        protocol=protocol,
        extra_tests=extra_tests,
        vouched_by=vouched_by,
        transfer_of=transfer_of,
        funnels=funnels,
        provenance=_provenance(provenance or {}, protocol, selection),
        evidence=select_rows + audit_rows,
    )
    return draft.model_copy(update={"statement": statement(draft)})


def certify_transfer(
    parent: Certificate,
    audit: AuditOutcomes | None,
    *,
    max_new_tokens: int | None = None,
    provenance: Mapping[str, Any] | None = None,
    funnel: Funnel | None = None,
    vouched_by: Voucher = "author",
) -> Certificate:
    """Certify the parent's frozen hook on another problem set, with the parent's SELECT evidence.

    The audit's problem ids must differ from SELECT's. Give `max_new_tokens` if the new set has its own cap.
    """
    changes = {"max_new_tokens": max_new_tokens or parent.protocol.max_new_tokens}
    if audit:
        changes["n_audit"] = len(audit.problems)
    funnels: dict[Stage, Funnel | None] = {"select": parent.funnels.get("select"), "audit": funnel}
    return certify(
        parent.grid,
        audit,
        parent.protocol.model_copy(update=changes),
        extra_tests=parent.extra_tests,
        provenance=provenance,
        funnels={cohort: own for cohort, own in funnels.items() if own},
        vouched_by=vouched_by,
        transfer_of=parent.protocol.digest(parent.hook),
    )


def _check_audit(audit: AuditOutcomes, grid: RecoveryGrid) -> None:
    if shared := sorted(set(audit.problems) & set(grid.problems)):
        raise InputError(
            f"Problem {shared[0]!r} is in both cohorts. Audit only problems that SELECT never saw."
        )
    for source in _NEEDED:
        if source not in audit.recovered:
            raise InputError(
                f"The audit has no rows for the source {source!r}, only for {list(audit.recovered)}. "
                f"A certificate needs {', '.join(_NEEDED)}."
            )
        if source != "random" and audit.recovered[source].shape[1] > 1:
            raise InputError(f"The audit has several draws of {source!r}. Give one run for each problem.")


def _check_funnels(funnels: Mapping[Stage, Funnel], sizes: Mapping[str, int]) -> None:
    for cohort, funnel in funnels.items():
        in_order = funnel.scanned >= funnel.clean_correct >= funnel.qualified
        if funnel.qualified != sizes.get(cohort) or not in_order or funnel.no_answer > funnel.scanned:
            raise InputError(f"The {cohort} funnel, {funnel}, does not fit its {sizes.get(cohort)} problems.")


def _fit(protocol: Protocol, grid: RecoveryGrid, audit: AuditOutcomes | None, adopt: bool) -> Protocol:
    """The outcomes settle what the protocol leaves unsaid, and must agree with what it says.

    Without `adopt`, a default that the outcomes fit stays: it is part of the hash made at FREEZE.
    """
    found: dict[str, Any] = {"layers": grid.layers, "ks": grid.ks, "n_select": max(2, len(grid.problems))}
    if audit:
        found |= {"n_audit": len(audit.problems), "draws": audit.recovered["random"].shape[1]}
    settings = protocol.model_dump()
    for name, value in found.items():
        planned = settings[name]
        # A short cohort is reported. One that is too long could have been grown until it passed.
        fits = planned in (None, value) or (name.startswith("n_") and value < planned)
        if name not in protocol.model_fields_set:
            settings[name] = value if adopt or not fits else planned
        elif not fits:
            raise InputError(
                f"The protocol has {name} = {planned}, and the outcomes have {value}. "
                "Certify exactly the runs that were planned, under the protocol that planned them."
            )
    return validate(settings, Protocol, "the outcomes")


def _check_hook(
    selection: Selection, audit: AuditOutcomes | None, protocol: Protocol, none_qualified: bool
) -> None:
    if audit is None and selection.recovers and not none_qualified:
        raise InputError(
            f"There are no audit outcomes. The hook to freeze is {selection.hook}: run the sources "
            f"{', '.join(_NEEDED)} there, on problems that SELECT never saw, and add them as cohort 'audit'."
        )
    if audit and audit.hook != selection.hook:
        chooser = "the protocol names" if protocol.hook else "FREEZE picks"
        raise InputError(
            f"The audit rows sit at {audit.hook}, but {chooser} {selection.hook}. Audit there, or, if you "
            "fixed your hook before the audit, name it as `hook` in the protocol."
        )


def _provenance(given: Mapping[str, Any], protocol: Protocol, selection: Selection) -> dict[str, Any]:
    digest = protocol.digest(selection.hook)
    if given.get("protocol_hash", digest) != digest:
        raise InputError(
            "The protocol and hook are not those hashed at FREEZE. Certify with the frozen protocol."
        )
    libraries = {"hijack-audit": version("hijack-audit"), "numpy": np.__version__}
    return {**given, "seed": protocol.seed, "protocol_hash": digest, "certified_with": libraries}
