"""The study file: what it may say, and the cells that it asks for."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from hijack_audit import followups
from hijack_audit.errors import InputError
from hijack_audit.followups.running import check_options
from hijack_audit.protocol import Protocol, Record
from hijack_audit.settings import fold, read_settings, unknown, validate
from hijack_audit.study.changes import put_models, put_setting

MAX_CELLS = 1000
# `model` takes a Python object; in a file it is a slip for `models`.
_NOT_IN_FILES = ("cell", "model", "return")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


Names = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]


class _Named(Record):
    """A table that may be written as its name alone."""

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class Model(_Named):
    """A model, with the options of `load_model`. `label` names its cells' folders."""

    label: str | None = None
    dtype: Literal["bf16", "bfloat16", "fp16", "float16", "fp32", "float32"] | None = None
    quantize: Literal["nf4"] | None = None
    revision: str | None = None
    backend: Literal["fast", "bridge", "hooked_transformer"] | None = None
    device: str | None = None
    device_map: str | None = None

    @property
    def short(self) -> str:
        return self.label or Path(self.name).name

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "label"}, exclude_none=True)

    def answers_to(self, word: str) -> bool:
        return fold(word) in (fold(self.name), fold(self.short))


class Followup(_Named):
    """A follow-up, the cells that get it (by default all), and its options."""

    model_config = ConfigDict(extra="allow")

    models: Names | None = None
    templates: Names | None = None

    @property
    def function(self) -> Callable[..., Any]:
        return followups.named(self.name)

    @property
    def options(self) -> dict[str, Any]:
        return check_options(self.function, self.model_extra or {})

    @property
    def result(self) -> str:
        """What tells its stored result from the cell's others."""
        options = self.options
        return f"{fold(self.name)} {_stem(options.get('problems') or options.get('precision') or '')}".strip()

    def applies(self, model: Model, template: str) -> bool:
        named = any(map(model.answers_to, self.models or [model.name]))
        return named and fold(template) in map(fold, self.templates or [template])


class Study(Record):
    """Each model meets each template on each problem set."""

    models: Annotated[list[Model], BeforeValidator(_listed), Field(min_length=1)]
    templates: Names
    problems: Names
    protocol: Protocol = Protocol()
    followups: Annotated[list[Followup], BeforeValidator(_listed)] = Field(default_factory=list)

    @property
    def problem_sets(self) -> list[str]:
        """Those of the cells, and those of transfers."""
        others = [followup.options.get("problems") for followup in self.followups]
        return list(dict.fromkeys([*self.problems, *filter(None, others)]))

    def followups_of(self, model: Model, template: str) -> list[Followup]:
        return [followup for followup in self.followups if followup.applies(model, template)]

    def cells_of(self, model: Model) -> dict[str, tuple[str, str]]:
        """The template and problem set of each of the model's cells, by name."""
        return {self.cell_name(model, *specs): specs for specs in product(self.templates, self.problems)}

    def cell_name(self, model: Model, template: str, problems: str) -> str:
        """The name of a cell's folder."""
        parts = [model.short, *(_stem(spec) for spec in [template, problems][: 1 + (len(self.problems) > 1)])]
        return "--".join(re.sub(r"[^\w.+-]+", "-", part).strip(".") for part in parts)


def load_study(
    path: str | Path,
    *,
    models: Sequence[str] = (),
    problems: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Study:
    """Read and check a study file. Its paths start at its folder, and those given here at the current one.

    Args:
        models: Take the places of the file's models, in order, with their precisions and follow-ups.
        problems: Takes the place of its problem sets.
        settings: Other changes, such as `{"protocol.n_audit": 20, "transfer.problems": "mine.csv"}`.

    >>> study = load_study("assets/studies/paper.toml", models=["gpt2"], settings={"models.quantize": None})
    >>> [(model.name, model.options) for model in study.models]
    [('gpt2', {})]
    """
    written = read_settings(path, Study)
    _check(written, str(path))
    data = written.model_dump(exclude_unset=True)
    _locate(data, Path(path).expanduser().resolve().parent)
    if models:
        put_models(data, [Model(**table) for table in data["models"]], models)
    for key, value in {**({"problems": problems} if problems else {}), **(settings or {})}.items():
        put_setting(data, key, value)
    where = f"{path} as changed"
    return _check(validate(data, Study, where), where)


def _check(study: Study, where: str) -> Study:
    try:
        for followup in study.followups:
            _check_followup(followup, study)
        if (cells := len(study.models) * len(study.templates) * len(study.problems)) > MAX_CELLS:
            raise InputError(f"There are {cells:,} cells, and the limit is {MAX_CELLS:,}. Split the study.")
        names = [
            study.cell_name(m, t, p) for m in study.models for t in study.templates for p in study.problems
        ]
        if twice := _repeated(names):
            raise InputError(
                f"Two cells would share the folder {twice!r}. List each template and problem set once, "
                "under different file names, and give a `label` to a model that is listed twice."
            )
        for model, template in product(study.models, study.templates):
            if twice := _repeated(followup.result for followup in study.followups_of(model, template)):
                raise InputError(
                    f"{model.short} with {template} gets {twice} twice, and one result would replace "
                    "the other. List it once."
                )
    except InputError as error:
        raise InputError(f"In {where}: {error}") from error
    return study


def _check_followup(followup: Followup, study: Study) -> None:
    valid = [
        *Followup.model_fields,
        *(key for key in followup.function.__annotations__ if key not in _NOT_IN_FILES),
    ]
    for key in followup.model_extra or {}:
        if fold(key) not in valid:
            raise unknown(key, valid, f"key of the follow-up {followup.name}")
    if not isinstance(problems := followup.options.get("problems", ""), str):
        raise InputError(f"The problems of {followup.name} are {problems!r}. Give one name or path, as text.")
    for word in followup.models or ():
        if not any(model.answers_to(word) for model in study.models):
            raise unknown(word, [model.label or model.name for model in study.models], "model")
    for word in followup.templates or ():
        if fold(word) not in map(fold, study.templates):
            raise unknown(word, study.templates, "template")


def _repeated(names: Iterable[str]) -> str | None:
    """Some file systems ignore letter case."""
    return next((name for name, count in Counter(map(str.casefold, names)).items() if count > 1), None)


def _stem(spec: str) -> str:
    """A function's name, or a file's without its folder and suffix. Options such as a split stay."""
    place, _, detail = spec.rpartition(":") if re.search(r":(\w+$|[\w-]+=)", spec) else (spec, "", "")
    return detail if detail and "=" not in detail else "-".join(filter(None, [Path(place).stem, detail]))


def _locate(data: dict[str, Any], folder: Path) -> None:
    """Make the file's own paths absolute. A name stays, even beside a results folder of that name."""

    def located(spec: str) -> str:
        place, colon, detail = spec.partition(":")
        path = folder / place
        if colon and (module := folder / f"{place.replace('.', '/')}.py").is_file():
            return f"{module}:{detail}"
        is_path = path.is_file() or (path / "config.json").is_file() or place.startswith(".")
        return f"{path.resolve()}{colon}{detail}" if is_path else spec

    for model in data["models"]:
        model["name"] = located(model["name"])
    for table in (data, *data.get("followups", ())):
        for key, value in table.items():
            if fold(key) in ("templates", "problems") or (key == "models" and table is not data):
                table[key] = located(value) if isinstance(value, str) else [located(spec) for spec in value]
