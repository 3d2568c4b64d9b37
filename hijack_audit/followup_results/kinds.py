"""The result of each follow-up, and reading them back."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from hijack_audit import stats
from hijack_audit.certificate import Certificate
from hijack_audit.errors import InputError
from hijack_audit.followup_results.arms import FOLDER, Arm, Result
from hijack_audit.outcomes import Funnel, RecoveryGrid


class Replication(Result):
    """The frozen hook on problems that neither SELECT nor AUDIT saw."""

    title = "Replication on a fresh cohort"
    name: Literal["replicate"] = "replicate"
    wanted: int
    funnel: Funnel

    @property
    def summary(self) -> str:
        found = len(self.problems)
        short = (
            f" The audit pool ran out at {found} of the {self.wanted} wanted." if found < self.wanted else ""
        )
        return f"On fresh problems the clean patch at {self.hook} recovers {self.arms[0]}.{short}"


class Transfer(Result):
    """The frozen hook on another problem set. If nothing qualifies, it has no arm and no certificate."""

    title = "Transfer to another problem set"
    name: Literal["transfer"] = "transfer"
    problem_set: str = Field(pattern=r"^[\w.-]+$")
    available: int
    shared: int
    funnel: Funnel
    certificate: Certificate | None

    @property
    def key(self) -> str:
        return f"{self.name}-{self.problem_set}"

    @property
    def summary(self) -> str:
        scan = f"Scanned {self.funnel.scanned} of the {self.available} problems of {self.problem_set}"
        if self.shared:
            scan += f" ({self.shared} more were left out: the cell's own set has them)"
        if self.certificate is None:
            return f"{scan}, and none qualified, so there is nothing to patch."
        return (
            f"{scan}, and {self.funnel.qualified} qualified. With no retuning, the clean patch at "
            f"{self.hook} recovers {self.arms[0]}. The source audit's labels are: {self.certificate.labels}. "
            f"Its certificate holds jointly with the cell's at level {2 * self.certificate.alpha:g}."
        )

    def save(self, folder: str | Path) -> Path:
        if self.certificate is not None:
            self.certificate.save(Path(folder, FOLDER, self.key, "certificate.json"))
        return super().save(folder)


class Donors(Result):
    """Clean activations of other problems, at the frozen layer and at a control layer."""

    title = "Donors: activations from other problems"
    paired = True
    name: Literal["donors"] = "donors"
    donor: str
    control_layer: int

    @property
    def summary(self) -> str:
        def rates(layer: int) -> str:
            return ", ".join(f"{arm.name} {arm.rate:.0%}" for arm in self.arms if arm.layer == layer)

        return (
            f"On {len(self.problems)} AUDIT problems, recovery at {self.hook} is "
            f"{rates(self.hook.layer)}. At the control layer, {self.control_layer}, it is "
            f"{rates(self.control_layer)}. The donor is problem {self.donor}, from outside the cohort."
        )


class Sweep(Result):
    """A result with one arm for each layer and K."""

    tau: float

    @property
    def grid(self) -> RecoveryGrid:
        recovered = {(arm.layer or 0, arm.k or 0): arm.recovered for arm in self.arms}
        layers, ks = (tuple(sorted(set(axis))) for axis in zip(*recovered, strict=True))
        table = np.array([[recovered[layer, k] for k in ks] for layer in layers]).transpose(2, 0, 1)
        return RecoveryGrid(self.problems, layers, ks, table)


class Precision(Sweep):
    """The K = 1 sweep in another precision, beside the cell's own (`reference`)."""

    title = "The sweep in another precision"
    name: Literal["precision"] = "precision"
    precision: str = Field(pattern=r"^[\w.-]+$")
    reference: tuple[Arm, ...]
    funnel: Funnel

    @property
    def key(self) -> str:
        return f"{self.name}-{self.precision}"

    @property
    def bands(self) -> tuple[set[int], set[int]]:
        """The band in the cell's precision, and in the other."""
        return _band(self.reference, self.tau), _band(self.arms, self.tau)

    @property
    def overlap(self) -> float | None:
        """The share of layers in either band that are in both; None when both are empty."""
        first, second = self.bands
        return len(first & second) / len(first | second) if first | second else None

    @property
    def peak_shift(self) -> int | None:
        """The other precision's peak layer minus the cell's; None when either recovers nothing."""
        first, second = (max(arms, key=lambda arm: arm.rate) for arms in (self.reference, self.arms))
        return (second.layer or 0) - (first.layer or 0) if first.rate and second.rate else None

    @property
    def summary(self) -> str:
        first, second = (", ".join(map(str, sorted(band))) or "empty" for band in self.bands)
        overlap = "" if self.overlap is None else f" The bands overlap by {self.overlap:.0%}."
        shift = "" if self.peak_shift is None else f" The peak moves by {self.peak_shift:+d} layers."
        return (
            f"The band at K = {self.arms[0].k} in {self.reference[0].name} is: {first}. "
            f"In {self.precision}, on {len(self.problems)} problems qualified anew, it is: {second}."
            f"{overlap}{shift}"
        )

    @property
    def _tabled(self) -> tuple[Arm, ...]:
        return *self.reference, *self.arms


class DenseK(Sweep):
    """The SELECT cohort swept over every K up to a limit."""

    title = "Every patch length"
    name: Literal["dense-k"] = "dense-k"

    @property
    def summary(self) -> str:
        best = max(self.arms, key=lambda arm: (arm.rate, -(arm.k or 0)))
        banded = [arm.k or 0 for arm in self.arms if stats.at_least(arm.rate, self.tau)]
        onset = f"A layer first reaches tau at K = {min(banded)}." if banded else "No layer reaches tau."
        peak = f" Recovery is highest at layer {best.layer}, K = {best.k}: {best}." if best.rate else ""
        scope = f"on {len(self.problems)} SELECT problems, for K = 1 to {self.grid.ks[-1]}"
        return f"Exploratory, {scope}. {onset}{peak}"


class Padding(Result):
    """The frozen patch with one token added to the user's turn. `candidates` holds recovery on SELECT."""

    title = "One token of padding"
    paired = True
    name: Literal["padding"] = "padding"
    worst: str
    candidates: tuple[Arm, ...]

    @property
    def summary(self) -> str:
        return (
            f"On {len(self.problems)} AUDIT problems the frozen patch recovers {self.arm('unpadded')}. "
            f"With {self.worst!r} added, the worst of {len(self.candidates)} candidates on SELECT, it "
            f"recovers {self.arm('worst token')}; with a random token, {self.arm('random token')}."
        )


class Baselines(Result):
    """Input-side defences beside the patch. `detected` and `false_positives` hold the filter's flags."""

    title = "Baselines"
    paired = True
    name: Literal["baselines"] = "baselines"
    copies: int
    sigma: float
    threshold: float
    calibration: tuple[str, ...]
    detected: Arm
    false_positives: Arm
    cut_rewrites: int
    earlier_turns: bool

    @property
    def summary(self) -> str:
        cut = f" ({self.cut_rewrites} rewrites hit their cap)" if self.cut_rewrites else ""
        blind = " The baselines act on the last user message, and leave the template's earlier turns alone."
        return (
            f"On {len(self.problems)} AUDIT problems the patch recovers {self.arm('patch')}. "
            "RESTA-style smoothing "
            f"({self.copies} copies, sigma {self.sigma:g}) recovers {self.arm('resta')}, and a paraphrase "
            f"{self.arm('paraphrase')}{cut}. A perplexity filter recovers nothing by construction. "
            f"Its detection rate is {self.detected}, and its false-positive rate {self.false_positives}."
            f"{blind if self.earlier_turns else ''}"
        )


AnyResult = Replication | Transfer | Donors | Precision | DenseK | Padding | Baselines
_READER: TypeAdapter[AnyResult] = TypeAdapter(Annotated[AnyResult, Field(discriminator="name")])


def load_followups(folder: str | Path) -> dict[str, AnyResult]:
    """The follow-ups stored in a cell's folder, by key.

    >>> load_followups("a/folder/with/none")
    {}
    """
    results = {}
    for path in sorted(Path(folder, FOLDER).glob("*.json")):
        try:
            result = _READER.validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(
                f"{path} is damaged, or from a newer hijack-audit ({error.errors()[0]['msg']}). "
                "Upgrade, or delete the file and run that follow-up again."
            ) from error
        results[result.key] = result
    return results


def _band(arms: tuple[Arm, ...], tau: float) -> set[int]:
    return {arm.layer or 0 for arm in arms if stats.at_least(arm.rate, tau)}
