"""The band at one patch length, and how well it holds on problems that did not choose it."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from hijack_audit import selection, stats
from hijack_audit.plots.look import BLUE, BLUE_WASH, INK, ORANGE, SKY, hover, new_figure, plain, rule
from hijack_audit.plots.subjects import sweep_of
from hijack_audit.protocol import Protocol


def band_profile(subject: Any, k: int | None = None, protocol: Protocol | None = None) -> go.Figure:
    """Recovery by layer with its Wilson ribbon and tau, above how often each layer is in a split's band.

    `k` is by default the frozen K, or else the smallest.

    >>> from hijack_audit import RecoveryGrid
    >>> band_profile(RecoveryGrid("abcd", (0, 2), (1,), [[[0], [1]]] * 4)).data[-1].y
    (0.0, 100.0)
    """
    sweep = sweep_of(subject, protocol)
    grid, k = sweep.grid, sweep.k_or_default(k)
    counts, column, layers = grid.at(k).sum(axis=0), grid.ks.index(k), list(grid.layers)
    lower, upper = stats.wilson(counts, len(grid.problems))
    rates = (100 * grid.rates[:, column]).tolist()
    figure = new_figure(
        400,
        margin={"r": 64},
        xaxis={"title": "Layer", "anchor": "y2", "tickformat": "d", "dtick": 2 * (layers[-1] // 26 + 1)},
        yaxis={
            "title": f"{sweep.outcome.capitalize()} at K = {k} (%)",
            "domain": [0.3, 1],
            "range": [-4, 104],
        },
        yaxis2={"title": "In band<br>(% of splits)", "domain": [0, 0.21], "range": [0, 100], "dtick": 50},
        legend={"traceorder": "normal"},
    )
    figure.add_scatter(
        x=layers + layers[::-1],
        y=(100 * np.concatenate([upper, lower[::-1]])).tolist(),
        name="95% Wilson interval",
        mode="lines",
        fill="toself",
        fillcolor=BLUE_WASH,
        line={"color": BLUE_WASH, "width": 0 if len(layers) > 1 else 12},
        hoverinfo="skip",
    )
    texts = np.array([plain(sweep.describe(place, column)) for place in range(len(layers))])
    dots = {"size": 8, "line": {"color": BLUE, "width": 1.5}}
    line = {"mode": "lines+markers", "line": {"color": BLUE}, "marker": {"color": "white", **dots}}
    figure.add_scatter(x=layers, y=rates, showlegend=False, **line, **hover(texts.tolist()))
    marked = {"band": (np.flatnonzero(sweep.band[:, column]).tolist(), {"color": BLUE, **dots})}
    if sweep.frozen and sweep.frozen[1] == column:
        ring = {"symbol": "square-open", "size": 16, "color": ORANGE, "line": {"width": 2.5}}
        marked["frozen hook"] = ([sweep.frozen[0]], ring)
    for name, (places, marker) in marked.items():
        x, y = [layers[place] for place in places], [rates[place] for place in places]
        figure.add_scatter(
            x=x, y=y, name=name, mode="markers", marker=marker, hoverinfo="skip", cliponaxis=False
        )
    rule(figure, "y", 100 * sweep.protocol.tau, f"τ = {sweep.protocol.tau:.0%}")
    shares, splits = selection.splits(grid, k, sweep.protocol).in_band, sweep.protocol.resamples
    notes = [
        f"Layer {layer}: in the band of {round(share * splits):,} of {splits:,} splits"
        for layer, share in zip(layers, shares, strict=True)
    ]
    bars = {"marker": {"color": SKY}, "yaxis": "y2", "showlegend": False}
    return figure.add_bar(x=layers, y=(100 * shares).tolist(), **bars, **hover(notes))


def held_out_gap(subject: Any, k: int | None = None, protocol: Protocol | None = None) -> go.Figure:
    """In-band minus out-of-band recovery, on the half of each split that did not choose the band.

    >>> from hijack_audit import RecoveryGrid
    >>> held_out_gap(RecoveryGrid("abcd", (0, 2), (1,), [[[0], [1]]] * 4)).data[-1].x
    (100.0, 100.0, 100.0)
    """
    sweep = sweep_of(subject, protocol)
    k, splits = sweep.k_or_default(k), sweep.protocol.resamples
    gaps = 100 * selection.splits(sweep.grid, k, sweep.protocol).gaps
    figure = new_figure(400, xaxis={"title": f"Held-out gap at K = {k} (points)"}, yaxis={"title": "Splits"})
    gap = selection.profile(sweep.grid, k, sweep.protocol).gap
    if gap is None:
        words = f"No held-out gap: the band is empty or full in {splits - len(gaps):,} of {splits:,} splits."
        figure.add_annotation(text=plain(words, 36), x=0.5, y=0.5, xref="paper", yref="paper")
        return figure.update_xaxes(visible=False).update_yaxes(visible=False)
    counts, edges = np.histogram(gaps, bins=32, range=(min(gaps.min(), 0) - 5, max(gaps.max(), 0) + 5))
    notes = [
        f"{low:+.1f} to {high:+.1f} points: {count:,} of {len(gaps):,} usable splits"
        for low, high, count in zip(edges, edges[1:], counts, strict=False)
    ]
    centres = ((edges[1:] + edges[:-1]) / 2).tolist()
    figure.add_bar(x=centres, y=counts.tolist(), marker={"color": SKY}, showlegend=False, **hover(notes))
    figure.add_scatter(
        x=[100 * gap.lower, 100 * gap.estimate, 100 * gap.upper],
        y=[1.1 * counts.max()] * 3,
        name=f"mean and central 95%: {gap}",
        mode="lines+markers",
        line={"color": INK, "width": 1.6},
        marker={"symbol": ["line-ns", "circle", "line-ns"], "size": 8, "line": {"color": INK, "width": 1.6}},
        **hover(f"{gap} points over {len(gaps):,} of {splits:,} splits"),
    )
    rule(figure, "x", 0, dashed=False)
    return figure.update_layout(bargap=0.08, showlegend=True)
