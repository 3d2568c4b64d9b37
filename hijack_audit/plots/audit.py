"""What each source recovers at the frozen hook, and how far the clean source is ahead."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from hijack_audit.errors import InputError
from hijack_audit.followup_results.arms import Result
from hijack_audit.outcomes import CONTROLS
from hijack_audit.plots.look import BLUE, GREY, INK, SKY, hover, new_figure, plain, rule, whiskers
from hijack_audit.plots.subjects import audited
from hijack_audit.protocol import METHODS
from hijack_audit.selection import Interval

_BOUNDS = {"exact": "exact (Gaffke) bounds", "paper": "the paper's bootstrap"}


def contrasts(subject: Any, both_methods: bool = False) -> go.Figure:
    """Clean minus each control with its bounds, against 0 and the margin delta.

    `both_methods` adds the bounds of the method that does not decide the labels.

    >>> from hijack_audit import load_run
    >>> len(contrasts(load_run("tests/fixtures/format-1")).data[0].x)
    3
    """
    certificate = audited(subject)
    deciding, labels, delta = (
        certificate.protocol.method,
        certificate.labels,
        100 * certificate.protocol.delta,
    )
    verdicts = (
        labels.identity,
        f"{labels.magnitude} magnitude" if labels.magnitude else "no magnitude flag",
        "layer-sensitive" if labels.layer_sensitive else "no layer flag",
    )
    rows = [f"clean − {source}<br><i>{word}</i>" for source, word in zip(CONTROLS, verdicts, strict=True)]
    figure = _rows(rows, 58, "Difference in recovery (points)")
    for method in METHODS if both_methods else [deciding]:
        found = [certificate.methods[method].contrasts[source] for source in CONTROLS]
        colour, shift, symbol = (BLUE, 0.0, "circle") if method == deciding else (GREY, 0.24, "diamond")
        notes = [
            f"clean − {source}: {each} points<br>{_BOUNDS[method]}, {certificate.n_audit} problems"
            for source, each in zip(CONTROLS, found, strict=True)
        ]
        figure.add_scatter(
            x=[100 * each.estimate for each in found],
            y=[row + shift for row in range(len(found))],
            error_x=whiskers(found, colour),
            name=_BOUNDS[method],
            mode="markers",
            marker={"color": colour, "size": 9, "symbol": symbol},
            **hover(notes),
        )
    rule(figure, "x", 0, dashed=False)
    rule(figure, "x", delta, f"δ = {delta:g}")
    figure.update_xaxes(autorangeoptions={"include": [-5, delta + 5]})
    return figure.update_layout(legend={"y": 1.12}, height=figure.layout.height + 30 * both_methods)


def recovery(subject: Any) -> go.Figure:
    """Recovery with 95% Wilson intervals: for each source of an audit, or each arm of a follow-up.

    >>> from hijack_audit import load_run
    >>> recovery(load_run("tests/fixtures/format-1")).layout.yaxis.ticktext[0]
    'clean'
    """
    if isinstance(subject, Result):
        if not subject.arms:
            raise InputError("No problem qualified in this follow-up, so it has nothing to draw.")
        several = len({arm.layer for arm in subject.arms} - {None}) > 1
        names = [f"{arm.name}, layer {arm.layer}" if several else arm.name for arm in subject.arms]
        found = [Interval(estimate=a.rate, lower=a.interval[0], upper=a.interval[1]) for a in subject.arms]
        notes = [f"{arm}<br>{arm.no_answer} with no answer" for arm in subject.arms]
    else:
        sources = audited(subject).recovery
        names, found = list(sources), list(sources.values())
        notes = [f"{each.recovered} of {each.runs} runs: {each}" for each in sources.values()]
    figure = _rows([plain(name, 28) for name in names], 32, "Recovered (%)").update_xaxes(range=[0, 101])
    return figure.add_bar(
        x=[100 * each.estimate for each in found],
        y=list(range(len(found))),
        orientation="h",
        width=0.62,
        error_x=whiskers(found, INK, 1.2),
        marker={"color": SKY},
        **hover(notes),
    )


def _rows(names: Sequence[str], row_height: int, title: str) -> go.Figure:
    """Named rows at 0, 1, 2, ..., from the top down."""
    rows = {"tickvals": list(range(len(names))), "ticktext": names, "range": [len(names) - 0.5, -0.5]}
    return new_figure(
        80 + row_height * len(names),
        xaxis={"title": title, "showgrid": True},
        yaxis={**rows, "showline": False, "ticks": "", "ticklabelstandoff": 8},
    )
