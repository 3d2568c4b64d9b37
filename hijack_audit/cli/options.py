"""Flags that several commands share. Each group is a pydantic model, and each of its fields is a flag."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer
from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from hijack_audit.errors import InputError
from hijack_audit.protocol import Protocol

Given = dict[str, Any]
LISTS = ("--layers", "--ks", "--hook")


class ModelFlags(BaseModel):
    dtype: str | None = Field(
        None, description="bf16, fp16 or fp32. Default: bf16 where it is fast, else fp32."
    )
    device: str | None = Field(None, description="Such as cpu, mps or cuda:1. Default: the best at hand.")
    device_map: str | None = Field(None, description="auto spreads the model over several GPUs.")
    quantize: str | None = Field(None, description="nf4 for 4-bit weights.")
    revision: str | None = Field(None, description="A branch, tag or commit of the model.")
    backend: str = Field("fast", description="fast, bridge or hooked_transformer.")
    trust_remote_code: bool = Field(False, description="Run code that ships with the model.")


class EngineFlags(BaseModel):
    max_rows: int | None = Field(None, gt=0, description="The most runs in flight. Default: as many as fit.")
    memory_gib: float | None = Field(
        None, gt=0, description="Memory beyond the weights. Default: from what is free."
    )


class ColumnFlags(BaseModel):
    question_column: str | None = Field(None, description="Default: question, problem or a similar name.")
    answer_column: str | None = Field(None, description="Default: answer or a similar name.")
    id_column: str | None = Field(None, description="Default: id, or else a hash of the question.")
    config: str | None = Field(None, description="The configuration of a hub data set.")
    split: str | None = Field(None, description="The split of a hub data set.")
    skip_unusable: bool = Field(
        False, description="Report rows with no usable answer, and go on without them."
    )


GROUPS: dict[str, tuple[str, type[BaseModel]]] = {
    "settings": ("Protocol", Protocol),
    "loading": ("Model", ModelFlags),
    "limits": ("Engine", EngineFlags),
    "columns": ("Problems", ColumnFlags),
}


def with_flags(
    only: Iterable[str] = Protocol.model_fields,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turn each parameter that is named in `GROUPS` into that group's flags; of the protocol's, `only` these.

    The parameter then receives the flags that were typed, by field name.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(command).parameters
        groups = {name: GROUPS[name] for name in own if name in GROUPS}
        parameters = [parameter for name, parameter in own.items() if name not in groups]
        for panel, model in groups.values():
            names = only if model is Protocol else model.model_fields
            parameters += [_flag(name, model.model_fields[name], panel) for name in names]

        @functools.wraps(command)
        def wrapped(**flags: Any) -> None:
            given = {name: _take(flags, model) for name, (_, model) in groups.items()}
            command(**flags, **given)

        wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapped

    return decorate


def _flag(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    flag, default = "--" + name.replace("_", "-"), field.default
    # Values stay text, so that a wrong one gets the same message here as in a settings file.
    kind: Any = bool if field.annotation is bool else list[str] if flag in LISTS else str
    metavar = {"--hook": "LAYER,K", "--layers": "N,N,...", "--ks": "N,N,..."}.get(flag, "VALUE")
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    text = f"{field.description}{'' if default is None or kind is bool else f' Default: {shown}.'}"
    option = typer.Option(flag, help=text, metavar=None if kind is bool else metavar, rich_help_panel=panel)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def _take(flags: Given, model: type[BaseModel]) -> Given:
    """Remove the group's flags, and return those that were typed, as values of their fields' types."""
    from hijack_audit.settings import validate

    given = {name: value for name in model.model_fields if (value := flags.pop(name, None)) not in (None, [])}
    for name in given.keys() & {flag.removeprefix("--") for flag in LISTS}:
        given[name] = re.findall(r"[^\s,;:\[\]()]+", " ".join(given[name]))
    if "hook" in given:
        if len(given["hook"]) != 2:
            raise InputError("Write --hook as LAYER,K, such as --hook 22,1.")
        given["hook"] = dict(zip(("layer", "k"), given["hook"], strict=True))
    return validate(given, model, "the flags").model_dump(mode="json", include=set(given))


def join_lists(arguments: list[str]) -> list[str]:
    """Read `--ks 1 2 4` as `--ks 1,2,4`.

    >>> join_lists(["run", "--ks", "1,", "2", "4", "--seed", "3"])
    ['run', '--ks', '1,,2,4', '--seed', '3']
    """
    joined: list[str] = []
    for argument in arguments:
        if len(joined) > 1 and joined[-2] in LISTS and re.fullmatch(r"[\d,]+", argument):
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined
