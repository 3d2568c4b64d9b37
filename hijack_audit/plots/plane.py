"""The typology plane: cells placed by their identity and magnitude contrasts."""

from typing import Any, NamedTuple

import plotly.graph_objects as go

from hijack_audit.errors import InputError
from hijack_audit.labels import Labels, label
from hijack_audit.outcomes import CONTROLS
from hijack_audit.plots.look import GREY, SYMBOLS, hover, marks, new_figure, plain, rule, whiskers
from hijack_audit.plots.subjects import audited_cells
from hijack_audit.protocol import Protocol
from hijack_audit.selection import Interval

# Table 7 of Tai, arXiv:2606.04717, in points: n, whether localization is confirmatory, then each control.
_PAPER = {
    "Qwen-FS": (22, False, (3.0, -18.2, 27.3), (4.5, -18.2, 22.7), (31.8, 13.6, 50.0)),
    "Llama-FS": (100, True, (18.0, 8.0, 28.0), (18.0, 8.0, 28.0), (58.0, 47.0, 68.0)),
    "Llama-PZ": (100, True, (2.7, -6.7, 12.0), (14.0, 3.0, 25.0), (-5.0, -16.0, 6.0)),
    "Qwen-PZ": (100, True, (-2.0, -15.0, 11.0), (20.0, 9.0, 31.0), (15.0, 3.0, 27.0)),
}


class Point(NamedTuple):
    name: str
    n: int
    contrasts: dict[str, Interval]
    labels: Labels


def paper_points() -> list[Point]:
    points = []
    for name, (n, confirmatory, *printed) in _PAPER.items():
        found = {
            source: Interval(estimate=estimate / 100, lower=lower / 100, upper=upper / 100)
            for source, (estimate, lower, upper) in zip(CONTROLS, printed, strict=True)
        }
        points.append(Point(f"{name} (paper)", n, found, label(found, Protocol().delta, confirmatory)))
    return points


def typology(subjects: Any = None, paper: bool = False) -> go.Figure:
    """Cells with their whole intervals. A filled marker is layer-sensitive; `paper` adds the paper's four.

    `subjects` is a certificate, run or cell, a list of them, or a mapping of names. A cell earns a region's
    label when its whole bar lies there or, for `moderate`, beyond 0. Cells with no audit are left out.

    >>> typology(paper=True).data[0].name
    'Qwen-FS (paper)'
    """
    cells = audited_cells(subjects)
    deltas = {certificate.protocol.delta for certificate in cells.values()} or {Protocol().delta}
    ours = [Point(name, each.n_audit, each.contrasts, each.labels) for name, each in cells.items()]
    theirs = paper_points() if paper else []
    if not ours + theirs:
        raise InputError("No cell has an audit to place. Pass certificates that have one, or `paper=True`.")
    limits = [_limits(ours + theirs, source, max(deltas)) for source in CONTROLS[:2]]
    figure = new_figure(
        490 + 20 * len(ours) + 10 * len(theirs),
        margin={"t": 48, "r": 44},
        xaxis={"title": "Identity: clean − random (points)", "range": limits[0]},
        yaxis={"title": "Magnitude: clean − zero (points)", "range": limits[1]},
        legend={"yref": "container", "y": 0, "yanchor": "bottom"},
        showlegend=True,
    )
    for point, symbol in zip(theirs, SYMBOLS, strict=False):
        _draw(figure, point, GREY, symbol, reference=True)
    for point, (colour, symbol) in zip(ours, marks(), strict=False):
        _draw(figure, point, colour, symbol, reference=False)
    key = {"mode": "markers", "marker": {"color": "rgba(0, 0, 0, 0)"}, "legendrank": 3}
    figure.add_scatter(x=[None], y=[None], name="<i>filled: layer-sensitive</i>", **key)
    for axis in "xy":
        rule(figure, axis, 0, dashed=False)
        for delta in sorted(deltas):
            rule(figure, axis, 100 * delta)
    # Cells with different margins have different regions.
    if len(deltas) == 1:
        _name_regions(figure, 100 * max(deltas), *limits)
    return figure


def _limits(points: list[Point], source: str, delta: float) -> tuple[float, float]:
    lowest, highest = (
        pick(100 * getattr(point.contrasts[source], end) for point in points)
        for pick, end in ((min, "lower"), (max, "upper"))
    )
    high = max(highest + 5, 100 * delta + 30)
    return min(lowest - 5, -0.3 * high), high


def _draw(figure: go.Figure, point: Point, colour: str, symbol: str, reference: bool) -> None:
    random, zero = (point.contrasts[source] for source in CONTROLS[:2])
    lines = [f"<b>{plain(point.name)}</b>", f"{point.labels}; {point.n} problems"]
    lines += [f"clean − {source}: {each}" for source, each in point.contrasts.items()]
    figure.add_scatter(
        x=[100 * random.estimate],
        y=[100 * zero.estimate],
        error_x=whiskers([random], colour, 0.9 if reference else 1.7),
        error_y=whiskers([zero], colour, 0.9 if reference else 1.7),
        name=plain(point.name, 40),
        legendrank=1 + reference,
        mode="markers",
        marker={
            "symbol": symbol,
            "size": 9 if reference else 12,
            "color": colour if point.labels.layer_sensitive else "white",
            "line": {"color": colour, "width": 1.7},
        },
        **hover("<br>".join(lines)),
    )


def _name_regions(figure: go.Figure, delta: float, x: tuple[float, float], y: tuple[float, float]) -> None:
    wash = {"type": "rect", "line": {"width": 0}, "layer": "below"}
    figure.add_shape(x0=x[0], x1=delta, y0=y[0], y1=y[1], fillcolor="rgba(0, 114, 178, 0.06)", **wash)
    figure.add_shape(x0=x[0], x1=x[1], y0=0, y1=delta, fillcolor="rgba(90, 102, 114, 0.06)", **wash)
    top = {"x": delta, "y": 1, "yref": "y domain", "yanchor": "bottom"}
    figure.add_annotation(text="← identity-light", xanchor="right", xshift=-4, **top)
    figure.add_annotation(text="strong advantage →", xanchor="left", xshift=4, **top)
    figure.add_annotation(text=f"moderate advantage: across δ = {delta:g}, above 0", yshift=18, **top)
    side = {"x": 1, "xref": "x domain", "xanchor": "left", "textangle": 90}
    regions = {
        "no<br>flag": (y[0], 0),
        "moderate<br>magnitude": (0, delta),
        "strong<br>magnitude": (delta, y[1]),
    }
    for name, (start, stop) in regions.items():
        figure.add_annotation(text=name, y=(start + stop) / 2, yanchor="middle", **side)
