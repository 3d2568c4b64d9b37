"""Certificates as tables of text: one in detail, or several in the paper's shapes, as Markdown or LaTeX."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import Literal, NamedTuple

from hijack_audit.certificate import Certificate
from hijack_audit.errors import InputError
from hijack_audit.outcomes import CONTROLS
from hijack_audit.protocol import METHODS, Method
from hijack_audit.selection import Profile, Selection

Style = Literal["markdown", "latex"]
_NONE = "n/a"


class Table(NamedTuple):
    """Plain text, not yet escaped for any markup."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def details(certificate: Certificate) -> list[Table]:
    """One certificate in full: funnel, localization, recovery, contrasts and margins, where it has them."""
    selection = certificate.localization
    exact, paper = (certificate.methods[method] for method in METHODS)
    methods = [f"{method} (decides)" if method == selection.method else method for method in METHODS]
    funnels = [[name.upper(), *map(str, astuple(funnel))] for name, funnel in certificate.funnels.items()]
    sweeps = [_sweep_row(each, selection) for each in selection.per_k]
    sources = [
        [source, f"{each.recovered}/{each.runs}", str(each), _count(each.no_answer)]
        for source, each in certificate.recovery.items()
    ]
    contrasts = [[name, str(each), str(paper.contrasts[name])] for name, each in exact.contrasts.items()]
    margins = [
        [f"{100 * ours.delta:g}", str(ours.labels), str(theirs.labels)]
        for ours, theirs in zip(exact.margins, paper.margins, strict=True)
    ]
    candidates = [
        Table("Cohorts", ["cohort", "scanned", "clean-correct", "no answer", "qualified"], funnels),
        Table(
            f"SELECT on {selection.n} problems (each p is multiplied by {selection.n_tests})",
            ["K", "peak", "band", "held-out gap", "p exact", "p paper", "localization", "no answer"],
            sweeps,
        ),
        Table(
            f"AUDIT on {certificate.n_audit} problems at {certificate.hook}",
            ["source", "recovered", "rate [95% Wilson]", "no answer"],
            sources,
        ),
        Table(
            "Contrasts, in points",
            ["clean minus", *methods],
            contrasts and [*contrasts, ["labels", str(exact.labels), str(paper.labels)]],
        ),
        Table("Other margins, in points (sensitivity only)", ["delta", *methods], margins),
    ]
    return [_without_blanks(table) for table in candidates if table.rows]


def _sweep_row(profile: Profile, selection: Selection) -> list[str]:
    return [
        str(profile.k),
        f"{profile.peak} ({max(profile.rates):.0%})",
        _band(profile.band, selection.layers),
        str(profile.gap or _NONE),
        *(_p(profile.tests[method].p_corrected) for method in METHODS),
        profile.tests[selection.method].status,
        _count(profile.no_answer),
    ]


def _without_blanks(table: Table) -> Table:
    """Drop the columns in which no row has a value."""
    columns = [column for column in zip(table.header, *table.rows, strict=True) if set(column[1:]) != {_NONE}]
    header, *rows = zip(*columns, strict=True)
    return Table(table.title, header, rows)


def tables(certificates: Certificate | Mapping[str, Certificate], style: Style = "markdown") -> str:
    """The paper's Tables 3, 4, 6 and 7, with a row for each certificate. The LaTeX needs `booktabs`.

    >>> from hijack_audit import RecoveryGrid, certify
    >>> certificate = certify(RecoveryGrid(range(30), (0, 2), (1,), [[[0], [0]]] * 30))
    >>> print(tables({"my cell": certificate}).splitlines()[4])
    | my cell | 30 | 1 | 0.00 | 0 | 1.000 | 1 | 0.00 | 0 | 1.000 | 1.000 | exact |
    """
    if style not in ("markdown", "latex"):
        raise InputError(f"Unknown table style {style!r}. Choose markdown or latex.")
    if isinstance(certificates, Certificate):
        certificates = {cell_name(certificates) or "cell": certificates}
    return "\n".join(map(_markdown if style == "markdown" else _latex, comparison(certificates)))


def comparison(certificates: Mapping[str, Certificate]) -> list[Table]:
    """The four tables that `tables` renders."""
    level = min(1, sum(certificate.alpha for certificate in certificates.values()))
    nominal = any(certificate.protocol.method == "paper" for certificate in certificates.values())
    shapes = (
        (
            "Layer spread at the smallest K, and at the K with the smallest p.",
            "n|K|spread|peak|p|best K|spread|peak|p|corrected p|test",
            _spread_row,
        ),
        (
            "Band validation at the smallest K, over random 50/50 splits. Gaps are in points.",
            "n|K|spread|usable splits|held-out gap|peaks agree",
            _band_row,
        ),
        (
            "What the source controls add to clean-only localization. The "
            f"{'nominal ' if nominal else ''}chance of any false claim in this table is at most {level:.1%}.",
            "clean-only localization|recovery by source|labels",
            _label_row,
        ),
        (
            "Clean minus each control at the frozen hook, in points. Gaffke bounds are each one-sided; "
            "bootstrap intervals are two-sided.",
            "n|random|zero|cross-layer|bounds",
            _contrast_row,
        ),
    )
    return [
        Table(
            title, ["cell", *header.split("|")], [[name, *row(each)] for name, each in certificates.items()]
        )
        for title, header, row in shapes
    ]


def cell_name(certificate: Certificate) -> str:
    """The model, template and problem set, as far as the provenance names them."""
    parts = (certificate.provenance.get(key) for key in ("model", "template", "problems"))
    return ", ".join(part for part in parts if isinstance(part, str))


def _spread_row(certificate: Certificate) -> list[str]:
    selection, method = certificate.localization, certificate.protocol.method
    best = min(selection.per_k, key=lambda each: each.tests[method].p)
    cells = [cell for each in (selection.per_k[0], best) for cell in _spread(each, method)]
    return [str(selection.n), *cells, _p(best.tests[method].p_corrected), method]


def _spread(profile: Profile, method: Method) -> list[str]:
    return [str(profile.k), f"{profile.spread:.2f}", str(profile.peak), _p(profile.tests[method].p)]


def _band_row(certificate: Certificate) -> list[str]:
    first = certificate.localization.per_k[0]
    sizes = [str(certificate.localization.n), str(first.k), f"{first.spread:.2f}"]
    return [*sizes, f"{first.usable_splits:.1%}", str(first.gap or _NONE), f"{first.peak_agreement:.1%}"]


def _label_row(certificate: Certificate) -> list[str]:
    selection = certificate.localization
    gap = next((each.gap for each in selection.per_k if each.k == selection.hook.k), None)
    notes = [selection.status, f"held-out gap {gap or _NONE}", f"hook at {selection.hook}"]
    notes += ["temporal-diffuse"] * selection.temporal_diffuse
    notes += ["transferred"] * bool(certificate.transfer_of)
    rates = ", ".join(f"{source} {each.estimate:.0%}" for source, each in certificate.recovery.items())
    return ["; ".join(notes), rates or "nothing to audit", str(certificate.labels)]


def _contrast_row(certificate: Certificate) -> list[str]:
    level = f"{100 - 100 * certificate.protocol.alpha_audit / len(CONTROLS):.4g}%"
    kind = "Gaffke" if certificate.protocol.method == "exact" else "bootstrap"
    contrasts = (str(certificate.contrasts.get(source, _NONE)) for source in CONTROLS)
    return [str(certificate.n_audit), *contrasts, f"{level} {kind}"]


def _p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _count(count: int | None) -> str:
    return _NONE if count is None else str(count)


def _band(band: Sequence[int], layers: Sequence[int]) -> str:
    """Neighbouring swept layers as a range."""
    marks = "".join("x" if layer in band else " " for layer in layers)
    ends = [(layers[run.start()], layers[run.end() - 1]) for run in re.finditer("x+", marks)]
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ends) or "none"


def printable(text: str) -> str:
    """Text with line breaks and control codes, which could steer a terminal or a table, turned to spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        # A bracket makes a link only before another bracket or a parenthesis, so intervals stay readable.
        escaped = (re.sub(r"[\\`*_|<>&~$]|(?<=\])[(\[]", r"\\\g<0>", printable(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    rows = [table.header, ["---"] * len(table.header), *table.rows]
    return f"{table.title}\n\n{''.join(map(line, rows))}"


_TEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def _tex(text: str) -> str:
    return re.sub(r"(?<![\w.])-(?=\d)", "$-$", printable(text).translate(_TEX))


def _latex(table: Table) -> str:
    header, *rows = (" & ".join(map(_tex, row)) + r" \\" for row in [table.header, *table.rows])
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    wrapped = [r"p{0.13\linewidth}", *[r"p{0.25\linewidth}"] * (len(widths) - 1)]
    columns = "".join(column if width > 24 else "l" for column, width in zip(wrapped, widths, strict=True))
    lines = [r"\begin{table*}", r"\centering\footnotesize\setlength{\tabcolsep}{3pt}"]
    lines += [rf"\caption{{{_tex(table.title)}}}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header]
    return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""])
