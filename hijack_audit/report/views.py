"""The report's views one at a time, for notebooks."""

from operator import attrgetter
from typing import Any

from hijack_audit import plots, publish
from hijack_audit.certificate import Certificate
from hijack_audit.followup_results.arms import Result
from hijack_audit.outcomes import RecoveryGrid
from hijack_audit.plots.subjects import Sweep, sweep_of
from hijack_audit.report import explorer, transcripts, wording
from hijack_audit.report.markup import ENVIRONMENT
from hijack_audit.screening import Screening
from hijack_audit.trials import Trial

# Anything else is a cell or a run, which share one view.
_KINDS = {
    RecoveryGrid: "grid",
    Trial: "trial",
    Certificate: "certificate",
    Result: "followup",
    Screening: "screening",
}
_HELPERS = {
    "plots": plots,
    "publish": publish,
    "explorer": explorer,
    "transcripts": transcripts,
    "wording": wording,
    "sweep_of": sweep_of,
}


def render(template: str, **values: Any) -> str:
    return ENVIRONMENT.get_template(f"{template}.html", globals=_HELPERS).render(values)


def html(subject: Any) -> str:
    """A self-contained view of a cell, run, grid, trial, certificate, screening or follow-up result.

    >>> "Layer 2, K = 1: recovered 2 of 2" in html(RecoveryGrid("ab", (0, 2), (1,), [[[0], [1]], [[1], [1]]]))
    True
    """
    kind = next((name for each, name in _KINDS.items() if isinstance(subject, each)), "cell")
    sweep = _latest_sweep(subject) if kind == "cell" else None
    return render("view", kind=kind, subject=subject, sweep=sweep)


def _latest_sweep(cell: Any) -> Sweep | None:
    """After `certify`, a cell may have swept again: that grid has no frozen hook."""
    if cell.grid is None:
        return None
    kind = attrgetter("layers", "ks", "source", "site", "direction")
    certified = cell.certificate and kind(cell.certificate.grid) == kind(cell.grid)
    return sweep_of(cell) if certified else sweep_of(cell.grid, cell.protocol)
