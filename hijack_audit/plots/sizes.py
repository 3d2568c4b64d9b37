"""How many problems an audit needs, as its contrast nears the margin."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from hijack_audit import stats
from hijack_audit.plots.look import INK, RULE, SOFT, hover, marks, new_figure, plain
from hijack_audit.plots.subjects import audited_cells

_NEAREST = 0.001


def sample_complexity(subjects: Any = None, alpha: float = 0.15, eta: float = 0.4) -> go.Figure:
    """Theorem 1's bounds on the AUDIT size, against the distance of clean minus random from the margin.

    Any certificates, runs or cells in `subjects` are marked at their own distance and size.

    >>> [trace.name for trace in sample_complexity().data]
    ['enough (Hoeffding)', 'necessary (Bretagnolle-Huber)']
    """
    cells = audited_cells(subjects)
    distances = [abs(each.contrasts["random"].estimate - each.protocol.delta) for each in cells.values()]
    nearest = max(min([0.025, *distances]), _NEAREST)
    separations = np.geomspace(0.8 * nearest, 1.2 * max([0.5, *distances]), 80)
    lower, upper = stats.sample_complexity(separations, alpha, eta)
    figure = new_figure(
        400 + 20 * len(cells),
        xaxis={
            "title": "Distance from the margin, Δ (points)",
            "type": "log",
            "tickvals": [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100],
        },
        yaxis={"title": "AUDIT problems", "type": "log", "dtick": 1, "tickformat": ",d", "showgrid": True},
    )
    curves = (
        ("enough (Hoeffding)", upper, INK, "solid"),
        ("necessary (Bretagnolle-Huber)", lower, SOFT, "dash"),
    )
    for name, sizes, colour, dash in curves:
        notes = [
            f"Δ = {100 * x:.1f} points: {n:,.1f} problems" for x, n in zip(separations, sizes, strict=True)
        ]
        line = {"mode": "lines", "line": {"color": colour, "dash": dash, "width": 1.8}}
        figure.add_scatter(
            x=(100 * separations).tolist(), y=sizes.tolist(), name=name, **line, **hover(notes)
        )
    for (name, cell), distance, (colour, symbol) in zip(cells.items(), distances, marks(), strict=False):
        figure.add_scatter(
            # A log axis has no 0, so a contrast right on the margin stands at the axis's end.
            x=[100 * max(distance, _NEAREST)],
            y=[cell.n_audit],
            name=plain(name, 40),
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 11, "line": {"color": RULE, "width": 1}},
            **hover(f"{plain(name)}<br>Δ = {100 * distance:.1f} points, {cell.n_audit} problems"),
        )
    return figure.update_yaxes(
        range=[0, np.log10(max([upper[0], *(c.n_audit for c in cells.values())])) + 0.2]
    )
