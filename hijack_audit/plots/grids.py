"""Recovery by layer and patch length."""

from collections.abc import Iterator
from itertools import groupby
from math import ceil
from typing import Any

import plotly.graph_objects as go

from hijack_audit.errors import InputError
from hijack_audit.plots.look import INK, ORANGE, SCALE, hover, new_figure, plain
from hijack_audit.plots.subjects import Sweep, named, sweep_of
from hijack_audit.protocol import Protocol

_BETWEEN_PANELS = 76


def heatmap(subject: Any, protocol: Protocol | None = None) -> go.Figure:
    """Recovery at each layer and K, with the band outlined and, once certified, the frozen hook.

    `subject` is a grid, a certificate, a run or a cell. A bare grid takes tau from `protocol`.

    >>> from hijack_audit import RecoveryGrid
    >>> heatmap(RecoveryGrid("ab", (0, 2), (1,), [[[0], [1]], [[1], [1]]])).data[0].z
    ([50.0, 100.0],)
    """
    return _panels({"": sweep_of(subject, protocol)}, 1)


def heatmaps(subjects: Any, protocol: Protocol | None = None, columns: int = 2) -> go.Figure:
    """Small multiples on one colour scale, from a mapping of names or a list of runs.

    >>> from hijack_audit import RecoveryGrid
    >>> grid = RecoveryGrid("ab", (0, 2), (1,), [[[0], [1]], [[1], [1]]])
    >>> len(heatmaps({"fewshot": grid, "puzzle": grid}).data)
    2
    """
    sweeps = {name: sweep_of(subject, protocol) for name, subject in named(subjects).items()}
    if not sweeps or columns < 1:
        raise InputError("Small multiples need at least one sweep and one column.")
    return _panels(sweeps, min(columns, len(sweeps)))


def _panels(sweeps: dict[str, Sweep], columns: int) -> go.Figure:
    rows = ceil(len(sweeps) / columns)
    most_ks = max(len(sweep.grid.ks) for sweep in sweeps.values())
    panel = min(max(60, most_ks * (38 if columns == 1 else 24)), 480)
    inner = rows * (panel + _BETWEEN_PANELS) - _BETWEEN_PANELS
    k_title = "Patch length K" if panel > 100 else "K"
    top = 68 if any(sweeps) else 36
    figure = new_figure(inner + top + 52, margin={"t": top, "b": 52})
    figure.set_subplots(
        rows,
        columns,
        vertical_spacing=_BETWEEN_PANELS / inner * (rows > 1),
        horizontal_spacing=0.12 / columns,
    )
    shapes, titles = [], []  # set once, since plotly checks them all again at each addition
    for index, (name, sweep) in enumerate(sweeps.items()):
        place = {"row": index // columns + 1, "col": index % columns + 1}
        _draw(figure, sweep, place, columns)
        x, y = figure.data[-1].xaxis, figure.data[-1].yaxis
        shapes += [box | {"xref": x, "yref": y} for box in _boxes(sweep)]
        figure.update_xaxes(title="Layer" if index + columns >= len(sweeps) else None, **place)
        figure.update_yaxes(title=k_title if place["col"] == 1 else None, **place)
        if name:
            corner = {"xref": f"{x} domain", "yref": f"{y} domain", "xanchor": "left", "yanchor": "bottom"}
            title = {"text": plain(name, 84 // columns), "align": "left", "font": {"color": INK}}
            titles.append({"x": 0, "y": 1, **corner, **title})
    figure.update_layout(shapes=shapes, annotations=titles)
    for name, same in groupby(sorted(figure.layout.shapes, key=lambda s: s.name), key=lambda s: s.name):
        next(same).update(showlegend=True, legendrank=name == "frozen hook")
    outcome = " or ".join(sorted({sweep.outcome for sweep in sweeps.values()}, reverse=True)).capitalize()
    bar = {
        "title": {"text": f"{outcome} (%)", "side": "right", "font": {"size": 13}},
        "thickness": 10,
        "outlinewidth": 0,
        "ypad": 0,
    }
    return figure.update_layout(
        coloraxis={
            "colorscale": SCALE,
            "cmin": 0,
            "cmax": 100,
            "colorbar": {**bar, "len": panel / inner, "y": 1, "yanchor": "top", "x": 1, "dtick": 50},
        },
        legend={"y": 1 + (top - 32) / inner, "itemclick": False, "itemdoubleclick": False},
        showlegend=True,
    )


def _draw(figure: go.Figure, sweep: Sweep, place: dict[str, int], columns: int) -> None:
    layers, ks = sweep.grid.layers, sweep.grid.ks
    texts = [[plain(sweep.describe(i, j)) for i in range(len(layers))] for j in range(len(ks))]
    figure.add_heatmap(
        z=(100 * sweep.grid.rates.T).tolist(),
        coloraxis="coloraxis",
        xgap=1,
        ygap=1,
        texttemplate="%{z:.0f}" if len(layers) * columns <= 26 else None,
        **hover(texts),
        **place,
    )
    # Squares stand at 0, 1, 2, ..., so that they have one size however the layers and Ks are spaced.
    for update, values, most in ((figure.update_xaxes, layers, 22 // columns), (figure.update_yaxes, ks, 20)):
        shown = list(range(0, len(values), ceil(len(values) / max(most, 2))))
        labels = [str(values[index]) for index in shown]
        limits = [-0.56, len(values) - 0.44]
        update(tickvals=shown, ticktext=labels, range=limits, showline=False, ticks="", **place)
    figure.update_yaxes(range=limits[::-1], **place)


def _boxes(sweep: Sweep) -> list[dict[str, Any]]:
    boxes = [(f"band (at least {sweep.protocol.tau:.0%})", INK, 1.3, run) for run in _band_runs(sweep)]
    if frozen := sweep.frozen:
        boxes.append(("frozen hook", ORANGE, 3.5, (frozen[0], frozen[0], frozen[1])))
    return [
        {"type": "rect", "name": name, "line": {"color": colour, "width": width}}
        | {"x0": first - 0.5, "x1": last + 0.5, "y0": k - 0.5, "y1": k + 0.5}
        for name, colour, width, (first, last, k) in boxes
    ]


def _band_runs(sweep: Sweep) -> Iterator[tuple[int, int, int]]:
    """The first and last place of each unbroken run of band layers, and its K's place."""
    for k, row in enumerate(sweep.band.T):
        for inside, run in groupby(range(len(row)), key=row.__getitem__):
            if inside:
                places = list(run)
                yield places[0], places[-1], k
