"""Reading a cell's folder back, with no model, tokenizer or torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hijack_audit.certificate import Certificate
from hijack_audit.errors import InputError
from hijack_audit.folder import CELL, CERTIFICATE, OUTCOMES, TRIALS, Folder, check_format
from hijack_audit.followup_results.kinds import load_followups
from hijack_audit.outcomes import AuditOutcomes, RecoveryGrid, read_outcomes
from hijack_audit.protocol import Protocol
from hijack_audit.trial_file import TrialFile
from hijack_audit.trials import Trial, trials_frame
from hijack_audit.viewing import Viewable

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Run(Viewable):
    """A cell's results. There is no certificate before AUDIT ends, and no trial without transcripts."""

    path: Path
    protocol: Protocol
    grid: RecoveryGrid
    audit: AuditOutcomes | None = None
    certificate: Certificate | None = None
    trials: Sequence[Trial] = ()
    followups: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.name

    def to_frame(self) -> pd.DataFrame:
        """One row for each trial, with what the model wrote."""
        return trials_frame(self.trials)

    def __repr__(self) -> str:
        audited = f"{len(self.audit.problems)} audited" if self.audit else "no audit"
        state = "certified" if self.certificate else "not yet certified"
        return f"<Run {self.name!r}: {len(self.grid.problems)} problems swept, {audited}, {state}>"


def load_run(folder: str | Path) -> Run:
    """Open the folder that `Cell(..., out=folder)` or `hijack-audit run --out folder` wrote.

    >>> load_run("tests/fixtures/format-1").certificate.hook.k
    1
    """
    records = Folder(folder)
    path = Path(folder).expanduser().resolve()
    check_format(records.record.format, path / CELL)
    if (path / CERTIFICATE).exists():
        certificate = Certificate.load(path / CERTIFICATE)
        protocol, grid, audit = certificate.protocol, certificate.grid, certificate.audit
    elif (path / OUTCOMES).exists():
        certificate, protocol = None, records.protocol or Protocol()
        grid, audit = read_outcomes(path / OUTCOMES)
    else:
        raise InputError(_why_empty(path))
    trials = TrialFile(path / TRIALS) if (path / TRIALS).exists() else ()
    return Run(path, protocol, grid, audit, certificate, trials, load_followups(path))


def _why_empty(path: Path) -> str:
    if (path / CELL).exists():
        return f"{path} holds no finished sweep yet. Repeat the command that made it, and it will resume."
    if cells := sorted(file.parent.name for file in path.glob(f"*/{CELL}")):
        return f"{path} holds several cells. Name one of its folders: {', '.join(cells)}."
    state = "holds no run" if path.exists() else "does not exist"
    return f"{path} {state}. Name the folder that was given as `--out`."
