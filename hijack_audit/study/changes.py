"""Changes from the command line to a study's data, so that one file runs at any size."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hijack_audit.errors import InputError
from hijack_audit.settings import fold, unknown

_OF_ONE_CHECKPOINT = ("label", "revision")


def parse_setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is TOML, `none`, or else plain text.

    >>> parse_setting("protocol.ks=[1, 4]"), parse_setting("transfer.problems=mine.csv")
    (('protocol.ks', [1, 4]), ('transfer.problems', 'mine.csv'))
    """
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set {text!r} has no value. Write KEY=VALUE, as in transfer.max_scan=50.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, None if value.lower() == "none" else value


def put_setting(data: dict[str, Any], key: str, value: Any) -> None:
    """Set a top-level key or, with TABLE.KEY, one of the protocol, of every model, or of a follow-up."""
    section, _, name = key.rpartition(".")
    tables: dict[str, list[dict[str, Any]]] = {"protocol": [data.setdefault("protocol", {})]}
    tables["models"] = data["models"]
    for followup in data.get("followups", ()):
        tables.setdefault(fold(followup["name"]), []).append(followup)
    if section and fold(section) not in tables:
        raise unknown(section, tables, f"table in the setting {key!r}:")
    for table in tables[fold(section)] if section else [data]:
        for spelling in [other for other in table if fold(other) == fold(name)]:
            del table[spelling]
        if value is not None:
            table[fold(name)] = value


def put_models(data: dict[str, Any], written: Sequence[Any], names: Sequence[str]) -> None:
    """Give each name the place of one written model. Follow-ups of models that are left out go with them."""
    places: list[dict[str, Any]] = [*data["models"], *({} for _ in names)]
    data["models"] = [
        {key: value for key, value in place.items() if key not in _OF_ONE_CHECKPOINT} | {"name": name}
        for place, name in zip(places, names, strict=False)
    ]
    shorts = [Path(name).name for name in names]
    for index, model in enumerate(data["models"]):
        if shorts.count(shorts[index]) > 1:
            model["label"] = f"{shorts[index]}-{index + 1}"
    for followup in data.get("followups", ()):
        if "models" in followup:
            followup["models"] = [
                new.get("label", new["name"])
                for model, new in zip(written, data["models"], strict=False)
                if any(map(model.answers_to, followup["models"]))
            ]
    data["followups"] = [followup for followup in data.get("followups", ()) if followup.get("models") != []]
