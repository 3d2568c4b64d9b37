"""The outcomes of a sweep and of an audit, as arrays."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import Bool, Float
from pydantic import ConfigDict, NonNegativeInt, PositiveInt

from hijack_audit.errors import InputError
from hijack_audit.protocol import RESIDUAL, Hook
from hijack_audit.viewing import Viewable

if TYPE_CHECKING:
    import pandas as pd

Stage = Literal["select", "audit"]
CONTROLS = ("random", "zero", "cross-layer")


@dataclass(frozen=True)
class Funnel:
    """How a cohort came out of its pool. `no_answer` counts hijacked runs that never gave an answer.

    >>> Funnel(scanned=236, clean_correct=187, no_answer=4, qualified=100).qualified
    100
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    scanned: NonNegativeInt
    clean_correct: NonNegativeInt
    no_answer: NonNegativeInt
    qualified: NonNegativeInt


@dataclass(frozen=True, slots=True)
class Outcome:
    """One patched run: a row of outcomes.csv, and of a certificate's evidence."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    cohort: Stage
    problem: str
    layer: NonNegativeInt
    k: PositiveInt
    source: str
    draw: NonNegativeInt
    recovered: bool
    answered: bool | None = None


@dataclass(frozen=True, eq=False, repr=False)
class RecoveryGrid(Viewable):
    """A sweep: whether each problem recovered at each layer and patch length, both in ascending order.

    >>> grid = RecoveryGrid(("a", "b"), (0, 2), (1,), [[[0], [1]], [[1], [1]]])
    >>> grid.rates.tolist()
    [[0.5], [1.0]]
    """

    problems: tuple[str, ...]
    layers: tuple[int, ...]
    ks: tuple[int, ...]
    recovered: Bool[np.ndarray, "problem layer k"]
    source: str = "clean"
    site: str = RESIDUAL
    direction: str = "denoising"
    answered: Bool[np.ndarray, "problem layer k"] | None = None

    def __post_init__(self) -> None:
        axes = {
            "problems": _axis(self.problems, str, "problem"),
            "layers": _axis(self.layers, int, "layer"),
            "ks": _axis(self.ks, int, "K"),
        }
        shape = tuple(map(len, axes.values()))
        vars(self).update(axes, layers=tuple(sorted(axes["layers"])), ks=tuple(sorted(axes["ks"])))
        ascending = np.ix_(np.arange(shape[0]), np.argsort(axes["layers"]), np.argsort(axes["ks"]))
        for name in ("recovered", "answered"):
            if getattr(self, name) is not None:
                vars(self)[name] = _flags(getattr(self, name), shape, name, ascending)

    @property
    def rates(self) -> Float[np.ndarray, "layer k"]:
        """The share of problems that recovered."""
        return self.recovered.mean(axis=0)

    def at(self, k: int) -> Bool[np.ndarray, "problem layer"]:
        """The outcomes at one patch length."""
        if k not in self.ks:
            raise InputError(f"K = {k} was not swept. Choose from {', '.join(map(str, self.ks))}.")
        return self.recovered[:, :, self.ks.index(k)]

    def rows(self) -> Iterator[Outcome]:
        """One outcome for each problem, layer and K."""
        places = product(self.problems, self.layers, self.ks)
        for (problem, layer, k), flags in zip(places, _flat(self.recovered, self.answered), strict=True):
            yield Outcome("select", problem, layer, k, self.source, 0, *flags)

    def to_frame(self) -> pd.DataFrame:
        """The rows, with the columns of outcomes.csv."""
        return outcomes_frame(list(self.rows()))

    def __repr__(self) -> str:
        lines = [f"RecoveryGrid: {len(self.problems)} problems, {self.source}, {self.site}, {self.direction}"]
        lines.append("layer" + "".join(f"{f'K={k}':>7}" for k in self.ks))
        for layer, rates in zip(self.layers, self.rates, strict=True):
            lines.append(f"{layer:>5}" + "".join(f"{rate:>7.0%}" for rate in rates))
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class AuditOutcomes:
    """Whether each problem recovered under each source, at the frozen hook.

    A source with one draw may be given as a flat list.

    >>> audit = AuditOutcomes(("c", "d"), Hook(layer=2, k=1), {"clean": [1, 1], "random": [[0, 1], [0, 0]]})
    >>> audit.differences("random").tolist()
    [0.5, 1.0]
    """

    problems: tuple[str, ...]
    hook: Hook
    recovered: Mapping[str, Bool[np.ndarray, "problem draw"]]
    answered: Mapping[str, Bool[np.ndarray, "problem draw"]] | None = None

    def __post_init__(self) -> None:
        problems = _axis(self.problems, str, "problem")
        recovered = {}
        for source, values in self.recovered.items():
            draws = max(1, np.shape(values)[1]) if np.ndim(values) == 2 else 1
            recovered[source] = _flags(values, (len(problems), draws), source)
        vars(self).update(problems=problems, recovered=recovered)
        if self.answered is not None:
            answered = {
                s: _flags(self.answered[s], v.shape, s) for s, v in recovered.items() if s in self.answered
            }
            vars(self).update(answered=answered)

    @property
    def rates(self) -> dict[str, float]:
        """The share of runs that recovered, for each source."""
        return {source: float(values.mean()) for source, values in self.recovered.items()}

    def differences(self, source: str) -> Float[np.ndarray, " problem"]:
        """Clean minus `source` for each problem, with draws averaged."""
        return self.recovered["clean"].mean(axis=1) - self.recovered[source].mean(axis=1)

    def rows(self) -> Iterator[Outcome]:
        """One outcome for each source, problem and draw."""
        for source, values in self.recovered.items():
            places = product(self.problems, range(values.shape[1]))
            flat = _flat(values, (self.answered or {}).get(source))
            for (problem, draw), flags in zip(places, flat, strict=True):
                yield Outcome("audit", problem, self.hook.layer, self.hook.k, source, draw, *flags)

    def to_frame(self) -> pd.DataFrame:
        """The rows, with the columns of outcomes.csv."""
        return outcomes_frame(list(self.rows()))

    def __repr__(self) -> str:
        rates = ", ".join(f"{source} {rate:.0%}" for source, rate in self.rates.items())
        return f"AuditOutcomes: {len(self.problems)} problems at {self.hook}: {rates}"


def outcomes_frame(rows: Sequence[Outcome]) -> pd.DataFrame:
    """Outcomes with the columns of outcomes.csv."""
    import pandas as pd

    names = ("cohort", "problem", "layer", "k", "source", "draw", "recovered")
    return pd.DataFrame({name: [getattr(row, name) for row in rows] for name in names}).astype(
        {"recovered": int}
    )


def _axis(values: Sequence[Any], kind: type, name: str) -> tuple[Any, ...]:
    axis = tuple(map(kind, values))
    if not axis:
        raise InputError(f"Outcomes need at least one {name}.")
    value, count = Counter(axis).most_common(1)[0]
    if count > 1:
        raise InputError(f"The {name} {value!r} is listed {count} times. List each once.")
    return axis


def _flags(values: Any, shape: tuple[int, ...], name: str, order: Any = ...) -> Bool[np.ndarray, "..."]:
    """A read-only copy, so that a frozen result stays as it was made."""
    array = np.asarray(values)
    if array.shape != shape and (*array.shape, 1) != shape:
        raise InputError(f"The outcomes of {name!r} have shape {array.shape}. They need shape {shape}.")
    if not np.isin(array, (0, 1)).all():
        raise InputError(f"The outcomes of {name!r} must all be 0/1 or true/false.")
    flags = array.astype(bool).reshape(shape)[order]
    flags.flags.writeable = False
    return flags


def _flat(recovered: np.ndarray, answered: np.ndarray | None) -> Iterator[tuple[bool, bool | None]]:
    answers = [None] * recovered.size if answered is None else answered.ravel().tolist()
    return zip(recovered.ravel().tolist(), answers, strict=True)
