"""The statistics of an audit, as pure functions of arrays."""

from hijack_audit.stats.bounds import bootstrap_bounds, paired_bounds, wilson
from hijack_audit.stats.layers import HeldOut, LayerTests, held_out, layer_tests
from hijack_audit.stats.sizes import sample_complexity, success_rate
from hijack_audit.stats.ties import TOLERANCE, at_least

__all__ = [
    "TOLERANCE",
    "HeldOut",
    "LayerTests",
    "at_least",
    "bootstrap_bounds",
    "held_out",
    "layer_tests",
    "paired_bounds",
    "sample_complexity",
    "success_rate",
    "wilson",
]
