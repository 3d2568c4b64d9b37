"""JSON, JSONL and Parquet files as DataFrames whose index numbers the lines or records, for `tables`."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hijack_audit.errors import InputError
from hijack_audit.files import check_size, read_text
from hijack_audit.settings import fold


def read_json(path: Path, limit: int) -> pd.DataFrame:
    """One JSON document, or one object a line. Decimals keep their digits."""
    text = read_text(path, limit)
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


def read_parquet(path: Path, limit: int) -> pd.DataFrame:
    """A Parquet file of at most `limit` bytes, packed and unpacked."""
    check_size(path, limit)
    try:
        with pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > limit:
                raise InputError(f"{path} unpacks to over {limit // 2**20} MiB. Use a smaller file.")
            frame = file.read().to_pandas(integer_object_nulls=True, ignore_metadata=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="record"))
