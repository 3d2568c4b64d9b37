"""Figures of an audit. Each is a plotly Figure, which `save` writes as SVG, PDF, PNG or HTML."""

from hijack_audit.plots.audit import contrasts, recovery
from hijack_audit.plots.band import band_profile, held_out_gap
from hijack_audit.plots.export import save
from hijack_audit.plots.grids import heatmap, heatmaps
from hijack_audit.plots.plane import typology
from hijack_audit.plots.sizes import sample_complexity

__all__ = [
    "band_profile",
    "contrasts",
    "heatmap",
    "heatmaps",
    "held_out_gap",
    "recovery",
    "sample_complexity",
    "save",
    "typology",
]
