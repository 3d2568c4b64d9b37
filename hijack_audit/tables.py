"""The one reader of users' tables (CSV, TSV, JSON, JSONL, Parquet), and a CSV writer safe for spreadsheets.

Every cell is read as text, so an id such as `007` or `NA` keeps its spelling and a blank never becomes 0.
pandas is imported only where it is needed: that takes longer than certifying a CSV file.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hijack_audit.errors import InputError
from hijack_audit.files import read_text, write_atomic
from hijack_audit.settings import fold

if TYPE_CHECKING:
    import pandas as pd

MAX_TABLE_BYTES = 256 * 2**20
Columns = Mapping[str, Sequence[str]]

_HEADER_ROWS = 50
# Spreadsheets run a cell that starts like this. Apostrophes count too, so that the guard can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+][\d.]+(e[-+]?\d+)?")


class Cells(NamedTuple):
    """Columns of text, with each row's number. `unit` says what the numbers count: lines, records or rows."""

    unit: str
    numbers: list[Any]
    columns: dict[str, list[str]]
    separator: str | None = None

    def to_frame(self) -> pd.DataFrame:
        """The same as a DataFrame, with the separator in its `attrs`."""
        import pandas as pd

        frame = pd.DataFrame(self.columns, pd.Index(self.numbers, name=self.unit), dtype=object)
        frame.attrs["separator"] = self.separator
        return frame


def read_columns(path: str | Path, columns: Columns, optional: Collection[str] = ()) -> Cells:
    """Read `columns` (our name -> its usual names, best first) as stripped text, without empty rows.

    A column named in `optional` is left out when the file lacks it.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV (UTF-8).")
    if suffix in (".parquet", ".pq", ".json", ".jsonl", ".ndjson"):
        from hijack_audit.table_formats import read_json, read_parquet

        read = read_json if "json" in suffix else read_parquet
        return frame_columns(read(path, MAX_TABLE_BYTES), columns, optional, str(path))
    separator, header, rows = _read_delimited(path, columns, optional)

    def texts(index: int) -> list[str]:
        return [_unguard(row[index]).strip() for row in rows.values()]

    return Cells("line", *_choose(header, list(rows), texts, columns, optional, str(path)), separator)


def frame_columns(
    frame: pd.DataFrame, columns: Columns, optional: Collection[str] = (), where: str = "The table"
) -> Cells:
    """What `read_columns` gives, for a table in memory. Its index numbers the rows.

    >>> import pandas as pd
    >>> frame_columns(pd.DataFrame({" Problem": [7, 8]}), {"question": ["problem"]}).columns
    {'question': ['7', '8']}
    """
    chosen = _choose(
        list(frame), list(frame.index), lambda i: _texts(frame.iloc[:, i]), columns, optional, where
    )
    return Cells(str(frame.index.name or "row"), *chosen)


def read_table(path: str | Path, columns: Columns, optional: Collection[str] = ()) -> pd.DataFrame:
    """`read_columns` as a DataFrame."""
    return read_columns(path, columns, optional).to_frame()


def tidy(
    frame: pd.DataFrame, columns: Columns, optional: Collection[str] = (), where: str = "The table"
) -> pd.DataFrame:
    """`frame_columns` as a DataFrame."""
    return frame_columns(frame, columns, optional, where).to_frame()


def _choose(
    names: Sequence[object],
    numbers: list[Any],
    texts: Callable[[int], list[str]],
    columns: Columns,
    optional: Collection[str],
    where: str,
) -> tuple[list[Any], dict[str, list[str]]]:
    """Our columns among those called `names`, and the numbers of the rows that are not empty in them."""
    header = [fold(name) for name in names]
    found = _match(header, columns)
    for ours, usual in columns.items():
        if ours not in found and ours not in optional:
            wanted = " or ".join(map(repr, usual or [ours]))
            has = ", ".join(f"{name!r:.40}" for name in names[:20]) or "none"
            raise InputError(f"{where} has no {ours} column. Name one {wanted}. Its columns are: {has}.")
        if ours in found and header.count(found[ours]) > 1:
            raise InputError(f"{where} has two columns named {found[ours]!r}. Rename or remove one.")
    cells = {ours: texts(header.index(name)) for ours, name in found.items()}
    filled = list(map(any, zip(*cells.values(), strict=True)))
    return list(compress(numbers, filled)), {ours: list(compress(cells[ours], filled)) for ours in cells}


def write_csv(frame: pd.DataFrame, path: str | Path) -> Path:
    """Write `frame` without its index. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = frame.astype(object).map(_guard).rename(columns=_guard)
    return write_atomic(path, safe.to_csv(index=False, lineterminator="\r\n"))


def _guard(cell: Any) -> Any:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _texts(column: pd.Series) -> list[str]:
    if column.dtype.kind == "f":  # One blank turns pandas's integers into floats.
        column = column.convert_dtypes()
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return ["" if blank else str(cell).strip() for cell, blank in cells]


def _match(header: Collection[str], columns: Columns) -> dict[str, str]:
    """For each of our columns that is present, its name in the folded header."""
    present = {
        ours: [name for name in map(fold, usual or [ours]) if name in header]
        for ours, usual in columns.items()
    }
    return {ours: names[0] for ours, names in present.items() if names}


def _rows(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"line {line}: {error}. Check the quotation marks from there on.") from error


def _find_header(text: str, columns: Columns, optional: Collection[str]) -> tuple[str, int]:
    """The separator and the line that name the most of our columns. What stands above is a title."""

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, line, row = candidate
        return len(_match([fold(cell) for cell in row], columns).keys() - set(optional)), -line, len(row)

    top = text[: 2**16]
    candidates = [(mark, *row) for mark in ",;\t|" for row in islice(_rows(top, mark, False), _HEADER_ROWS)]
    return max(candidates, key=merit)[:2] if candidates else (",", 1)


def _read_delimited(
    path: Path, columns: Columns, optional: Collection[str]
) -> tuple[str, list[str], dict[int, list[str]]]:
    """The separator, the header, and the rows by their line."""
    text = read_text(path, MAX_TABLE_BYTES)
    separator, first = _find_header(text, columns, optional)
    # Blank lines stand in for the title, whose quotation marks need not pair up.
    rows = _rows("\n" * (first - 1) + text.split("\n", first - 1)[-1], separator, True)
    cells = {}
    try:
        header = next(rows, (1, []))[1]
        while header and not header[-1].strip():
            header.pop()
        for line, row in rows:
            if "".join(row[len(header) :]).strip():
                raise InputError(
                    f"line {line}: {len(row)} cells under {len(header)} headers. "
                    f"Name every column, and put quotation marks around a cell that holds {separator!r}."
                )
            row = row[: len(header)] + [""] * (len(header) - len(row))
            if row != header:  # Files joined end to end repeat their header.
                cells[line] = row
    except InputError as error:
        raise InputError(f"{path}, {error}") from error
    return separator, header, cells
