"""The one reader of users' tables (CSV, TSV, JSON, JSONL, Parquet), and a CSV writer safe for spreadsheets.

Every cell is read as text, so an id such as `007` or `NA` keeps its spelling and a blank never becomes 0.
"""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from hijack_audit.errors import InputError
from hijack_audit.files import write_atomic
from hijack_audit.settings import check_size, fold, read_text

MAX_TABLE_BYTES = 256 * 2**20
Columns = Mapping[str, Sequence[str]]

_HEADER_ROWS = 50
# Spreadsheets run a cell that starts like this. Apostrophes count too, so that the guard can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+][\d.]+(e[-+]?\d+)?")


def read_table(path: str | Path, columns: Columns, optional: Collection[str] = ()) -> pd.DataFrame:
    """Read `columns` (our name -> its usual names, best first) as stripped text, without empty rows.

    A column named in `optional` is left out when the file lacks it. The index is the line number, or the
    record's number in JSON and Parquet; `frame.index.name` says which. For delimited text,
    `frame.attrs["separator"]` holds the separator.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV (UTF-8).")
    if suffix in (".parquet", ".pq"):
        frame = _read_parquet(path)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        frame = _read_json(path)
    else:
        frame = _read_delimited(path, columns, optional)
    table = tidy(frame, columns, optional, where=str(path))
    table.attrs = frame.attrs
    return table


def tidy(
    frame: pd.DataFrame, columns: Columns, optional: Collection[str] = (), where: str = "The table"
) -> pd.DataFrame:
    """What `read_table` gives, for a table in memory. The index is kept.

    >>> tidy(pd.DataFrame({" Problem": [7, 8]}), {"question": ["problem"]}).question.tolist()
    ['7', '8']
    """
    header = [fold(name) for name in frame.columns]
    found = _match(header, columns)
    for ours, usual in columns.items():
        if ours not in found and ours not in optional:
            wanted = " or ".join(map(repr, usual or [ours]))
            has = ", ".join(f"{name!r:.40}" for name in frame.columns[:20]) or "none"
            raise InputError(f"{where} has no {ours} column. Name one {wanted}. Its columns are: {has}.")
        if ours in found and header.count(found[ours]) > 1:
            raise InputError(f"{where} has two columns named {found[ours]!r}. Rename or remove one.")
    cells = {ours: _texts(frame.iloc[:, header.index(name)]) for ours, name in found.items()}
    table = pd.DataFrame(cells, index=frame.index, dtype=object)
    return table[(table != "").any(axis=1)]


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


def _read_delimited(path: Path, columns: Columns, optional: Collection[str]) -> pd.DataFrame:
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
                cells[line] = list(map(_unguard, row))
    except InputError as error:
        raise InputError(f"{path}, {error}") from error
    frame = pd.DataFrame(list(cells.values()), pd.Index(list(cells), name="line"), header, dtype=object)
    frame.attrs["separator"] = separator
    return frame


def _read_json(path: Path) -> pd.DataFrame:
    text = read_text(path, MAX_TABLE_BYTES)
    decoder, space = json.JSONDecoder(parse_float=str), re.compile(r"\s*")
    values, end, line, counted = [], 0, 1, 0
    try:
        while (start := space.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            line, counted = line + text.count("\n", counted, start), start
            value, end = decoder.raw_decode(text, start)
            values.append((line, value))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if len(values) == 1:
        return _from_records(enumerate(_records(values[0][1]), 1), "record", path)
    return _from_records(values, "line", path)


def _records(document: Any) -> list[Any]:
    """The records of one JSON document: a list, an object around one list, or an object of columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]):
        return lists[0]
    if document and all(isinstance(value, list | dict) for value in document.values()):
        return pd.DataFrame({key: pd.Series(value, dtype=object) for key, value in document.items()}).to_dict(
            "records"
        )
    return [document]


def _from_records(records: Iterable[tuple[int, Any]], unit: str, path: Path) -> pd.DataFrame:
    rows = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{path}, {unit} {number} is no object. Write each row as {{"column": value}}.')
        rows[number] = {fold(key): value for key, value in record.items()}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name=unit), dtype=object)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    check_size(path, MAX_TABLE_BYTES)
    try:
        with pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_TABLE_BYTES:
                raise InputError(
                    f"{path} unpacks to over {MAX_TABLE_BYTES // 2**20} MiB. Use a smaller file."
                )
            frame = file.read().to_pandas(integer_object_nulls=True, ignore_metadata=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="record"))
