"""From anyone's rows to a grid and an audit. Whatever would make a certificate wrong is refused by row."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hijack_audit.errors import InputError
from hijack_audit.outcomes.arrays import AuditOutcomes, Outcome, RecoveryGrid, outcomes_frame
from hijack_audit.protocol import Hook
from hijack_audit.tables import frame_columns, read_columns, write_csv

if TYPE_CHECKING:
    import pandas as pd

Numbered = tuple[Any, Outcome]

_COLUMNS = {
    "cohort": ("cohort", "stage"),
    "problem": ("problem", "problem_id"),
    "layer": ("layer",),
    "k": ("k",),
    "source": ("source",),
    "draw": ("draw",),
    "recovered": ("recovered",),
    "answered": ("answered",),
}
_PAPER_NAMES = {"rand": "random", "cross": "cross-layer", "crosslayer": "cross-layer"}


def write_outcomes(path: str | Path, grid: RecoveryGrid, audit: AuditOutcomes | None = None) -> None:
    """Write outcomes.csv."""
    write_csv(outcomes_frame([*grid.rows(), *(audit.rows() if audit else ())]), path)


def read_outcomes(table: str | Path | pd.DataFrame) -> tuple[RecoveryGrid, AuditOutcomes | None]:
    """The grid and the audit in a file or a DataFrame. The audit is None if there are no audit rows."""
    optional = ("draw", "answered")
    if isinstance(table, str | Path):
        found = read_columns(table, _COLUMNS, optional)
    elif hasattr(table, "iloc"):
        found = frame_columns(table, _COLUMNS, optional)
    else:
        raise InputError(f"An outcome table is a path or a pandas DataFrame, not a {type(table).__name__}.")
    names = [f"{found.unit} {number}" for number in found.numbers]
    columns = []
    for column, (parse, expected) in _PARSERS.items():
        cells = found.columns.get(column, [""] * len(names))
        parsed = {}
        for text in dict.fromkeys(cells):
            try:
                parsed[text] = parse(text)
            except KeyError, ValueError:
                where = names[cells.index(text)].capitalize()
                raise InputError(f"{where}: {column} is {text[:40]!r}. It must be {expected}.") from None
        columns.append([parsed[text] for text in cells])
    return assemble(zip(names, map(Outcome, *columns, strict=True), strict=True))


def assemble(rows: Iterable[Numbered]) -> tuple[RecoveryGrid, AuditOutcomes | None]:
    """The grid and the audit that these outcomes make up. Each comes with its name, for messages."""
    seen: dict[tuple[Any, ...], Any] = {}
    first: dict[str, Numbered] = {}
    cohorts: dict[str, list[Numbered]] = {"select": [], "audit": []}
    for name, row in rows:
        earlier_name, earlier = first.setdefault(row.problem, (name, row))
        if earlier.cohort != row.cohort:
            raise InputError(
                f"Problem {row.problem!r} is in both cohorts ({earlier_name} and {name}). "
                "The guarantee needs AUDIT problems that SELECT never saw: audit other problems."
            )
        # A sweep has one run for each place, whatever its draw column says.
        place = (row.problem, row.layer, row.k, row.source, row.draw if row.cohort == "audit" else 0)
        if place in seen:
            advice = "Number the draws in a `draw` column" if row.source == "random" else "Keep one"
            raise InputError(
                f"{name.capitalize()} repeats {seen[place]}: problem {row.problem!r}, layer {row.layer}, "
                f"k {row.k}, source {row.source!r}. {advice}."
            )
        if row.recovered and row.answered is False:
            raise InputError(f"{name.capitalize()} recovered but has no answer. Correct one of the two.")
        seen[place] = name
        cohorts[row.cohort].append((name, row))
    return _grid(cohorts["select"]), _audit(cohorts["audit"]) if cohorts["audit"] else None


def _grid(rows: Sequence[Numbered]) -> RecoveryGrid:
    if not rows:
        raise InputError("No row has cohort 'select'. Add the clean-source sweep that chose the hook.")
    for name, row in rows:
        if row.source != "clean":
            raise InputError(
                f"{name.capitalize()} is a select row with source {row.source!r}. "
                "SELECT uses the clean source only: leave the other rows out."
            )
    problems = tuple(dict.fromkeys(row.problem for _, row in rows))
    layers, ks = _levels(rows, "layer"), _levels(rows, "k")
    recovered, answered = _fill(rows, "select", problem=problems, layer=layers, k=ks)
    return RecoveryGrid(problems, layers, ks, recovered, answered=answered)


def _audit(rows: Sequence[Numbered]) -> AuditOutcomes:
    layer, k = Counter((row.layer, row.k) for _, row in rows).most_common(1)[0][0]
    by_source = defaultdict(list)
    for name, row in rows:
        if (row.layer, row.k) != (layer, k):
            raise InputError(
                f"{name.capitalize()} is an audit row at layer {row.layer}, k {row.k}, and others are at "
                f"layer {layer}, k {k}. All audit rows must sit at the frozen hook, cross-layer rows too."
            )
        by_source[row.source].append((name, row))
    problems = tuple(dict.fromkeys(row.problem for _, row in rows))
    recovered, answered = {}, {}
    # A misspelt source has few rows: checking it first names its row, and not the gap that it leaves.
    for source, own in sorted(by_source.items(), key=lambda item: len(item[1])):
        recovered[source], flags = _fill(
            own, f"audit {source!r}", problem=problems, draw=_levels(own, "draw")
        )
        if flags is not None:
            answered[source] = flags
    in_order = {source: recovered[source] for source in by_source}
    return AuditOutcomes(problems, Hook(layer=layer, k=k), in_order, answered or None)


def _levels(rows: Sequence[Numbered], column: str) -> tuple[int, ...]:
    return tuple(sorted({getattr(row, column) for _, row in rows}))


def _fill(rows: Sequence[Numbered], what: str, **axes: Sequence[Any]) -> tuple[np.ndarray, np.ndarray | None]:
    """`recovered` and, if every row has it, `answered`, over the product of the axes."""
    found = {tuple(getattr(row, axis) for axis in axes): row for _, row in rows}
    ordered = []
    for place in product(*axes.values()):
        if place not in found:
            raise InputError(_missing(rows, what, dict(zip(axes, place, strict=True))))
        ordered.append(found[place])
    shape = tuple(map(len, axes.values()))
    answered = [row.answered for row in ordered]
    recovered = np.reshape([row.recovered for row in ordered], shape)
    return recovered, None if None in answered else np.array(answered).reshape(shape)


def _missing(rows: Sequence[Numbered], what: str, place: dict[str, Any]) -> str:
    """Names the absent row, and the first row of its rarest value: that one may be a slip."""
    holders = [[name for name, row in rows if getattr(row, axis) == value] for axis, value in place.items()]
    rarest = min(filter(None, holders), key=len)
    where = ", ".join(f"{axis} {value!r}" for axis, value in place.items())
    return (
        f"The {what} row for {where} is missing (compare {rarest[0]}). "
        "Every problem needs every run; give a run that had no answer as recovered = 0."
    )


def _whole(text: str, least: int = 0) -> int:
    number = float(text.replace(",", "."))
    could_be_thousands = re.fullmatch(r"[1-9]\d{0,2}[.,]000", text)
    if not (number.is_integer() and least <= number < 2**53) or could_be_thousands:
        raise ValueError(text)
    return int(number)


def _flag(text: str) -> bool:
    word = text.lower()
    return (
        word == "true"
        if word in ("true", "false")
        else {0.0: False, 1.0: True}[float(word.replace(",", "."))]
    )


def _name(text: str) -> str:
    if not text:
        raise ValueError(text)
    return text


def _source(text: str) -> str:
    name = re.sub(r"[\s_–]+", "-", _name(text).lower())
    return _PAPER_NAMES.get(name, name)


_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "cohort": (lambda text: {"select": "select", "audit": "audit"}[text.lower()], "select or audit"),
    "problem": (_name, "the problem's id"),
    "layer": (_whole, "a whole number, 0 or more"),
    "k": (lambda text: _whole(text, least=1), "a whole number, 1 or more"),
    "source": (_source, "a name, such as clean, random, zero or cross-layer"),
    "draw": (lambda text: _whole(text or "0"), "a whole number, 0 or more"),
    "recovered": (_flag, "0/1 or true/false"),
    "answered": (lambda text: _flag(text) if text else None, "0/1, true/false or empty"),
}
