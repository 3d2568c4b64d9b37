"""Which runs recovered: all that SELECT and AUDIT need to know of a model."""

from hijack_audit.outcomes.arrays import CONTROLS, AuditOutcomes, Cohort, Funnel, Outcome, RecoveryGrid
from hijack_audit.outcomes.table import assemble, read_outcomes, write_outcomes

__all__ = [
    "CONTROLS",
    "AuditOutcomes",
    "Cohort",
    "Funnel",
    "Outcome",
    "RecoveryGrid",
    "assemble",
    "read_outcomes",
    "write_outcomes",
]
