"""Data sets from the Hugging Face hub, or from a folder laid out like one."""

import pandas as pd

from hijack_audit.errors import InputError
from hijack_audit.settings import unknown
from hijack_audit.tables import MAX_TABLE_BYTES


def read_hub(name: str, config: str | None, split: str | None, revision: str | None) -> pd.DataFrame:
    """One split, with records numbered from 1. The default split is `test`, or the only one."""
    import datasets

    try:
        splits = datasets.load_dataset(name, config, revision=revision)
    except Exception as error:  # datasets, the hub's client and its HTTP library share no base class.
        raise InputError(
            f"Cannot load the data set {name!r}: {str(error).strip().rstrip('.')}. Check the name, the config "
            "(as in 'owner/name:config=main') and the connection; for a gated set, run `hf auth login`. "
            "A local CSV, JSON, JSONL or Parquet file works without the hub."
        ) from error
    split = split or (next(iter(splits)) if len(splits) == 1 else "test")
    if split not in splits:
        raise InputError(f"{unknown(split, map(str, splits), 'split')} Name one as in '{name}:split=NAME'.")
    if splits[split].data.nbytes > MAX_TABLE_BYTES:
        raise InputError(
            f"{name} is over the limit of {MAX_TABLE_BYTES // 2**20} MiB. Save a part of it to a file."
        )
    frame = splits[split].data.table.to_pandas(integer_object_nulls=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="record"))
