"""Which runs recovered: all that SELECT and AUDIT need to know of a model."""

from hijack_audit.outcomes.arrays import CONTROLS, AuditOutcomes, Funnel, Outcome, RecoveryGrid, Stage
from hijack_audit.outcomes.table import assemble, read_outcomes, write_outcomes

__all__ = [
    "CONTROLS",
    "AuditOutcomes",
    "Funnel",
    "Outcome",
    "RecoveryGrid",
    "Stage",
    "assemble",
    "read_outcomes",
    "write_outcomes",
]
