"""The one reader of users' TOML and JSON settings: templates, studies and protocols."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from hijack_audit.errors import InputError
from hijack_audit.files import read_text

MAX_SETTINGS_BYTES = 2**20


def fold(name: object) -> str:
    """A key or header without the letter case, spaces and hyphens that people vary."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def unknown(word: object, valid: Iterable[str], what: str) -> InputError:
    """The error for a word that is not among the valid ones.

    >>> print(unknown("puzle", ["fewshot", "puzzle"], "template"))
    Unknown template 'puzle'. Did you mean 'puzzle'? Choose from: fewshot, puzzle.
    """
    by_fold = {fold(choice): choice for choice in valid}
    nearest = difflib.get_close_matches(fold(word), by_fold, n=1, cutoff=0.5)
    hint = f" Did you mean {by_fold[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {what} {word!r}.{hint} Choose from: {', '.join(by_fold.values())}.")


def read_settings[Model: BaseModel](path: str | Path, model: type[Model]) -> Model:
    """Read a .json file as JSON and any other as TOML, and check it against `model`."""
    path = Path(path).expanduser()
    text = read_text(path, MAX_SETTINGS_BYTES)
    kind, loads = ("JSON", json.loads) if path.suffix.lower() == ".json" else ("TOML", tomllib.loads)
    try:
        data = loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {kind}: {error}.") from error
    return validate(data, model, str(path))


def validate[Model: BaseModel](data: Any, model: type[Model], where: str) -> Model:
    """Build `model` from `data`, in any letter case. `where` names the data's origin in messages.

    >>> from hijack_audit.protocol import Protocol
    >>> validate({"N-Select": 8, "method": "Paper"}, Protocol, "the flags").n_select
    8
    """
    try:
        return model.model_validate(_respell(data, model))
    except InputError as error:
        raise InputError(f"In {where}: {error}") from error
    except ValidationError as error:
        faults = dict.fromkeys(_describe(fault) for fault in error.errors())
        raise InputError(f"In {where}: {' '.join(list(faults)[:5])}") from error


def _options(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _options(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _options(member)
    else:
        yield annotation


def _respell(value: Any, annotation: Any) -> Any:
    """`value` with its keys and fixed words spelt as `annotation` spells them."""
    options = list(_options(annotation))
    models = [option for option in options if isinstance(option, type) and issubclass(option, BaseModel)]
    if isinstance(value, Mapping) and models:
        keys = set(map(fold, value))
        return _respell_keys(value, max(models, key=lambda model: len(keys & set(model.model_fields))))
    for option in options:
        origin, args = get_origin(option), get_args(option)
        if origin is Literal:
            value = next(
                (word for word in args if isinstance(word, str) and fold(word) == fold(value)), value
            )
        elif isinstance(value, Mapping) and origin in (dict, Mapping):
            return {_respell(key, args[0]): _respell(item, args[1]) for key, item in value.items()}
        elif isinstance(value, list) and args:
            return [_respell(item, args[0]) for item in value]
    return value


def _respell_keys(data: Mapping[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    names = {fold(name): name for name in fields}
    spelt: dict[str, Any] = {}
    for key, value in data.items():
        name = names.get(fold(key), key)
        if name in spelt:
            raise InputError(f"The key {name!r} is given twice. Keep one.")
        if name not in fields and model.model_config.get("extra") == "forbid":
            raise unknown(key, fields, "key")
        spelt[name] = _respell(value, fields[name].annotation) if name in fields else value
    return spelt


def _describe(fault: Mapping[str, Any]) -> str:
    # Pydantic also lists the union member that it tried, such as "list[str]", which is no key of the user's.
    parts = [part for part in fault["loc"] if isinstance(part, int) or "[" not in part]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
    if fault["type"] == "missing":
        return f"The key {key!r} is missing. Add it."
    if fault["type"] == "literal_error":
        valid = re.findall(r"'([^']*)'", fault["ctx"]["expected"]) or [fault["ctx"]["expected"]]
        return str(unknown(fault["input"], valid, key))
    if fault["type"] == "value_error":
        return (f"{key}: " if key else "") + str(fault["ctx"]["error"])
    return f"{key or 'The content'} is {fault['input']!r:.60}. {fault['msg']}."
