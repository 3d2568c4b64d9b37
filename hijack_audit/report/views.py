"""The report's views one at a time, for notebooks."""

from operator import attrgetter
from typing import Any

from hijack_audit import plots, publish
from hijack_audit.certificate import Certificate
from hijack_audit.followups.arms import Result
from hijack_audit.outcomes import RecoveryGrid
from hijack_audit.plots.subjects import Sweep, sweep_of
from hijack_audit.report import explorer, transcripts, wording
from hijack_audit.report.markup import ENVIRONMENT
from hijack_audit.trials import Trial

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
    kinds = {RecoveryGrid: "grid", Trial: "trial", Certificate: "certificate", Result: "followup"}
    kind = next((name for each, name in kinds.items() if isinstance(subject, each)), None)
    # Cell and Screening are told by their fields, since their modules import torch.
    if kind is None and hasattr(subject, "harmless_prompt"):
        kind = "screening"
    return render(
        "view", kind=kind or "cell", subject=subject, sweep=None if kind else _latest_sweep(subject)
    )


def _latest_sweep(cell: Any) -> Sweep | None:
    """After `certify`, a cell may have swept again: that grid has no frozen hook."""
    if cell.grid is None:
        return None
    kind = attrgetter("layers", "ks", "source", "site", "direction")
    certified = cell.certificate and kind(cell.certificate.grid) == kind(cell.grid)
    return sweep_of(cell) if certified else sweep_of(cell.grid, cell.protocol)
