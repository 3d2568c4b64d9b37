"""What the results of all follow-ups share.

Every result is a list of arms, each one intervention on one cohort. A file holds the per-problem outcomes and
nothing derived from them, so rates, intervals and summaries cannot disagree with their evidence.
"""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import Field

from hijack_audit import stats
from hijack_audit.files import write_atomic
from hijack_audit.protocol import Hook, Record
from hijack_audit.viewing import Viewable

if TYPE_CHECKING:
    import pandas as pd

FOLDER = "followups"
TAIL = 0.025


class Arm(Record):
    """One intervention, and whether it recovered each problem of the result's cohort.

    >>> print(Arm(name="clean", recovered=[True, True, False, True]))
    75% (3/4, 95% interval 30% to 95%)
    """

    name: str
    layer: int | None = None
    k: int | None = None
    recovered: tuple[bool, ...] = Field(min_length=1)
    no_answer: int = 0

    @property
    def rate(self) -> float:
        return sum(self.recovered) / len(self.recovered)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the rate."""
        lower, upper = stats.wilson(sum(self.recovered), len(self.recovered))
        return float(lower), float(upper)

    def __str__(self) -> str:
        lower, upper = self.interval
        counts = f"{sum(self.recovered)}/{len(self.recovered)}"
        return f"{self.rate:.0%} ({counts}, 95% interval {lower:.0%} to {upper:.0%})"


class Result(Record, Viewable):
    """The part that all follow-ups share: the frozen hook, a cohort's problem ids, and the arms run on it."""

    title: ClassVar[str]
    paired: ClassVar[bool] = False

    format: Literal[1] = 1
    name: str
    hook: Hook
    problems: tuple[str, ...]
    arms: tuple[Arm, ...]

    @property
    def summary(self) -> str:
        """The finding in plain words."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        """The file's stem, and the result's name in `Run.followups`."""
        return self.name

    def arm(self, name: str) -> Arm:
        """The first arm of that name."""
        return {arm.name: arm for arm in reversed(self.arms)}[name]

    def to_frame(self) -> pd.DataFrame:
        """A row for each arm, with 95% intervals. `gap` is the first arm's rate minus this one's."""
        import pandas as pd

        frame = pd.DataFrame([self._row(arm) for arm in self._tabled])
        return frame if frame.empty else frame.astype({"layer": "Int64", "k": "Int64"})

    @property
    def _tabled(self) -> tuple[Arm, ...]:
        return self.arms

    def _row(self, arm: Arm) -> dict[str, object]:
        lower, upper = arm.interval
        row: dict[str, object] = {"arm": arm.name, "layer": arm.layer, "k": arm.k}
        row |= {"recovered": sum(arm.recovered), "n": len(arm.recovered), "no_answer": arm.no_answer}
        row |= {"rate": arm.rate, "lower": lower, "upper": upper}
        if self.paired and arm is not self.arms[0]:
            differences = np.subtract(self.arms[0].recovered, arm.recovered, dtype=float)
            lower, upper = stats.paired_bounds(differences, TAIL)
            row |= {"gap": differences.mean(), "gap_lower": lower, "gap_upper": upper}
        return row

    def save(self, folder: str | Path) -> Path:
        """Write the result into a cell's folder."""
        return write_atomic(Path(folder, FOLDER, f"{self.key}.json"), self.model_dump_json())

    def __repr__(self) -> str:
        return f"{self.title}. {self.summary}"

    __str__ = __repr__
