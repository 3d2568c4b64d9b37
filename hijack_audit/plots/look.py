"""The one look of all figures. The colours are Okabe and Ito's, and no mark is told apart by colour alone."""

import html
import textwrap
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import plotly.graph_objects as go

from hijack_audit import stats

INK, SOFT, GREY, RULE = "#1d2630", "#5a6672", "#8b96a1", "#e6eaee"
BLUE, SKY, ORANGE, RED = "#0072b2", "#8fbbd9", "#e69f00", "#d55e00"
BLUE_WASH = "rgba(0, 114, 178, 0.15)"
SCALE = ("#f3f7fa", "#c3dbec", "#7fb2d6", "#1f6fa8", "#0a3760")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down")
_PALETTE = (BLUE, RED, "#009e73", "#cc79a7", ORANGE, "#56b4e9", INK)

_AXIS = {
    "automargin": True,
    "showgrid": False,
    "gridcolor": RULE,
    "zeroline": False,
    "showline": True,
    "linecolor": SOFT,
    "ticks": "outside",
    "ticklen": 4,
    "tickcolor": SOFT,
    "title": {"standoff": 10, "font": {"size": 13}},
}
_TEMPLATE = {
    "layout": {
        "font": {"family": "Helvetica, Arial, Liberation Sans, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": _PALETTE,
        "margin": {"l": 12, "r": 16, "t": 26, "b": 12},
        "title": {"x": 0.01, "automargin": True},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "font": {"size": 12}},
        "hoverlabel": {"bgcolor": "white", "bordercolor": GREY, "font": {"color": INK}, "align": "left"},
        "annotationdefaults": {"showarrow": False, "font": {"size": 12, "color": SOFT}},
    }
}


def new_figure(height: int, **layout: Any) -> go.Figure:
    """The width is left open, so that a figure fits its page. Exports are 700 pixels wide by default."""
    return go.Figure(layout={"template": _TEMPLATE, "height": height, **layout})


def plain(text: object, width: int = 48) -> str:
    """Users' text in lines of `width`, with plotly's tags and MathJax's dollars turned off."""
    lines = textwrap.wrap(str(text), width)
    return "<br>".join(html.escape(line, quote=False).replace("$", "&#36;") for line in lines)


def hover(texts: Any) -> dict[str, Any]:
    """Hover text as it stands: a hovertemplate would expand any `%{...}` in a user's names."""
    return {"hovertext": texts, "hoverinfo": "text"}


def share_text(count: int, n: int) -> str:
    lower, upper = stats.wilson(count, n)
    return f"{count} of {n}, {count / n:.0%} (95% interval {lower:.0%} to {upper:.0%})"


def marks() -> Iterator[tuple[str, str]]:
    """A colour and a symbol for each cell in turn. The pairs first repeat after 35."""
    return zip(cycle(_PALETTE), cycle(SYMBOLS))


def whiskers(intervals: Any, colour: str, thickness: float = 1.6) -> dict[str, Any]:
    """Error bars, in points, for intervals in fractions."""
    return {
        "array": [100 * (each.upper - each.estimate) for each in intervals],
        "arrayminus": [100 * (each.estimate - each.lower) for each in intervals],
        "color": colour,
        "thickness": thickness,
        "width": 4,
    }


def rule(figure: go.Figure, axis: str, value: float, label: str = "", dashed: bool = True) -> None:
    """A reference line across the first panel, where `axis` ("x" or "y") has this value."""
    across = "y" if axis == "x" else "x"
    line = {"color": SOFT, "width": 1, "dash": "5px,4px" if dashed else "solid"}
    ends = {f"{axis}0": value, f"{axis}1": value, f"{across}0": 0, f"{across}1": 1}
    axes = {f"{axis}ref": axis, f"{across}ref": f"{across} domain"}
    figure.add_shape(type="line", line=line, **ends, **axes)
    if label:
        place = {axis: value, across: 1, **axes}
        figure.add_annotation(
            text=label, borderpad=3, **place, **{f"{across}anchor": "bottom" if axis == "x" else "left"}
        )
