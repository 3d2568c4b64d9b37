"""Data sets from the Hugging Face hub, or from a folder laid out like one."""

import pandas as pd

from hijack_audit.errors import InputError
from hijack_audit.settings import unknown

MAX_HUB_BYTES = 2**30


def read_hub(name: str, config: str | None, split: str | None, revision: str | None) -> pd.DataFrame:
    """One split, with records numbered from 1. The default split is `test`, or the only one."""
    import datasets

    try:
        builder = datasets.load_dataset_builder(name, config, revision=revision)
        too_large = (builder.info.dataset_size or 0) > MAX_HUB_BYTES
        if not too_large:
            builder.download_and_prepare()
    except Exception as error:  # datasets, the hub's client and its HTTP library share no base class.
        raise InputError(
            f"Cannot load the data set {name!r}: {str(error).strip().rstrip('.')}. Check the name, "
            "the config (as in 'owner/name:config=main') and the connection; for a gated set, run "
            "`hf auth login`. A local CSV, JSON, JSONL or Parquet file works without the hub."
        ) from error
    if too_large:
        raise InputError(
            f"{name} is over the limit of {MAX_HUB_BYTES >> 30} GiB. Save a part of it to a file."
        )
    splits = builder.as_dataset()
    split = split or (next(iter(splits)) if len(splits) == 1 else "test")
    if split not in splits:
        raise InputError(f"{unknown(split, map(str, splits), 'split')} Name one as in '{name}:split=NAME'.")
    frame = splits[split].data.table.to_pandas(integer_object_nulls=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="record"))
