"""How many problems an audit needs, and how many to scan for them."""

import math
import textwrap
from bisect import bisect_left
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from pydantic import Field
from scipy.special import betainc

from hijack_audit import stats
from hijack_audit.errors import InputError
from hijack_audit.outcomes import CONTROLS
from hijack_audit.pools import EXPLORATION_SHARE
from hijack_audit.protocol import Protocol, Record
from hijack_audit.settings import validate
from hijack_audit.stats.bounds import MAX_PROBLEMS

if TYPE_CHECKING:
    import pandas as pd


class Guess(Record):
    """What the user expects of the cell."""

    clean: float = Field(ge=0, le=1)
    control: float = Field(ge=0, le=1)
    power: float = Field(gt=0, le=0.999)
    qualification_rate: float = Field(ge=1e-4, le=1)
    correlation: float = Field(ge=-1, le=1)
    draw_correlation: float = Field(ge=0, le=1)
    eta: float = Field(gt=0, le=0.5)


class Need(Record):
    """What one true claim takes. Sizes are None when more than 20,000 problems would be needed."""

    claim: str
    labels: str
    n: int | None = Field(description="AUDIT problems that give the power asked for.")
    scan: int | None = Field(description="Problems to scan for them, on average.")
    problem_set: int | None = Field(
        description="The size of a set whose two pools each suffice 95% of the time."
    )
    power_as_planned: float = Field(description="The power at the protocol's n_audit.")


class Plan(Record):
    """Sample sizes for a guess at the truth. `n` is that of the first need, the strongest claim."""

    guess: Guess
    protocol: Protocol
    separation: float = Field(description="How far the contrast lies from the margin.")
    theorem_lower: float | None
    theorem_upper: float | None
    theorem_applies: bool = Field(description="Whether the lower bound's assumption on eta holds.")
    needs: tuple[Need, ...]

    @property
    def n(self) -> int | None:
        return self.needs[0].n

    def to_frame(self) -> pd.DataFrame:
        """One row for each claim."""
        import pandas as pd

        return pd.DataFrame(need.model_dump() for need in self.needs)

    def __repr__(self) -> str:
        guess, protocol = self.guess, self.protocol
        lines = [
            f"If the clean source recovers {guess.clean:.1%} and the control {guess.control:.1%}, the "
            f"contrast D is {100 * self.separation:z.1f} points from the margin. For {guess.power:.1%} power "
            f"with the exact bounds, when {guess.qualification_rate:.1%} of problems qualify:"
        ]
        for need in self.needs:
            size = f"over {MAX_PROBLEMS:,} problems."
            if need.n is not None:
                size = (
                    f"audit {need.n:,} problems. That means scanning about {need.scan:,}, from a set of "
                    f"at least {need.problem_set:,}."
                )
            planned = f"At n = {protocol.n_audit:,} the power is {need.power_as_planned:.0%}."
            lines.append(f"To show {need.claim} ({need.labels}): {size} {planned}")
        if self.theorem_upper is None or self.theorem_lower is None:
            lines.append("Theorem 1: no n can tell the side of the margin when D is on it.")
        else:
            lines.append(
                f"Theorem 1, for telling the side of the margin with error {protocol.alpha_audit:g}: lower "
                f"bound {self.theorem_lower:,.1f}, upper bound (Hoeffding) {self.theorem_upper:,.1f}."
            )
            if not self.theorem_applies:
                lines[-1] += (
                    f" The lower bound assumes control rates from {guess.eta:g} to {1 - guess.eta:g} on both "
                    "sides of the margin, which does not hold here."
                )
        return "\n\n".join(textwrap.fill(line, 100) for line in lines)

    __str__ = __repr__


def plan(
    clean: float = 0.45,
    control: float = 0.40,
    *,
    power: float = 0.8,
    qualification_rate: float = 0.25,
    correlation: float = 0.0,
    draw_correlation: float = 1.0,
    eta: float = 0.4,
    protocol: Protocol | None = None,
) -> Plan:
    """Size an audit in which the clean source and a control recover at these rates.

    `correlation` is between a problem's clean and control outcomes. `draw_correlation` is the chance that a
    problem's random draws are all one outcome and not independent ones; at 1 extra draws add nothing, which
    is right for the zero and cross-layer controls and safe for the random one. `eta` is Theorem 1's.

    >>> round(plan(clean=0.45, control=0.23).theorem_upper)
    5756
    >>> 50 < plan(clean=0.45, control=0.42).n < 100
    True
    """
    protocol = protocol or Protocol()
    given = {"clean": clean, "control": control, "power": power, "qualification_rate": qualification_rate}
    given |= {"correlation": correlation, "draw_correlation": draw_correlation, "eta": eta}
    guess = validate(given, Guess, "the plan (rates are fractions, such as 0.4)")
    difference, delta = guess.clean - guess.control, protocol.delta
    values, chances = _differences(guess, protocol.draws)

    def need(claim: str, labels: str, sign: int, threshold: float, fewest: int) -> Need:
        def rate(n: int) -> float:
            alpha = protocol.alpha_audit / len(CONTROLS)
            return (
                stats.success_rate(sign * values, chances, n, sign * threshold, alpha) if n >= fewest else 0
            )

        n = _smallest(lambda n: rate(n) >= guess.power, MAX_PROBLEMS)
        return Need(
            claim=claim,
            labels=labels,
            n=n,
            scan=n and math.ceil(n / guess.qualification_rate),
            problem_set=n and _set_size(n, protocol.n_select, guess.qualification_rate),
            power_as_planned=rate(protocol.n_audit),
        )

    separation, margin, needs = abs(difference - delta), f"{100 * delta:g} points", []
    apart = separation > stats.TOLERANCE
    if apart and difference < delta:
        needs.append(need(f"D <= {margin}", "identity-light", -1, delta, protocol.min_audit))
    elif apart:
        needs.append(
            need(f"D >= {margin}", "strong-advantage, strong magnitude", 1, delta, protocol.min_audit)
        )
    if difference > stats.TOLERANCE or not needs:
        needs.append(need("D > 0", "moderate-advantage, moderate magnitude, layer-sensitive", 1, 0, 1))
    lower, upper = (
        stats.sample_complexity(separation, protocol.alpha_audit, guess.eta) if apart else (None, None)
    )
    return Plan(
        guess=guess,
        protocol=protocol,
        separation=separation,
        theorem_lower=lower,
        theorem_upper=upper,
        theorem_applies=stats.at_least(0.5 - guess.eta, abs(guess.clean - delta - 0.5) + separation),
        needs=needs,
    )


def _differences(guess: Guess, draws: int) -> tuple[Float[np.ndarray, " value"], Float[np.ndarray, " value"]]:
    """The values that one problem's difference can take, and their chances."""
    clean, control = guess.clean, guess.control
    both = clean * control + guess.correlation * math.sqrt(clean * (1 - clean) * control * (1 - control))
    if not (stats.at_least(both, max(0, clean + control - 1)) and stats.at_least(min(clean, control), both)):
        raise InputError(
            f"Rates of {clean:g} and {control:g} cannot have that correlation. Use one nearer 0."
        )
    chances = np.zeros(2 * draws + 1)
    for outcome, share, joint in ((1, clean, both), (0, 1 - clean, control - both)):
        rate = min(max(joint / share, 0), 1) if share else 0
        for hits in range(draws + 1):
            apart = math.comb(draws, hits) * rate**hits * (1 - rate) ** (draws - hits)
            together = {0: 1 - rate, draws: rate}.get(hits, 0)
            mixed = guess.draw_correlation * together + (1 - guess.draw_correlation) * apart
            chances[draws + outcome * draws - hits] += share * mixed
    return np.linspace(-1, 1, len(chances))[chances > 0], chances[chances > 0] / chances.sum()


def _set_size(n_audit: int, n_select: int, rate: float) -> int:
    def size(n: int, share: float) -> int:
        # The incomplete beta function is the chance that at least n of `total` land in the pool and qualify.
        return bisect_left(
            range(10**12), 0.95, lo=n, key=lambda total: betainc(n, total - n + 1, share * rate)
        )

    return max(size(n_audit, 1 - EXPLORATION_SHARE), size(n_select, EXPLORATION_SHARE))


def _smallest(enough: Callable[[int], bool], limit: int) -> int | None:
    """By bisection. Power rises with n in small teeth, so a slightly smaller n may just reach it too."""
    return bisect_left(range(limit), True, lo=1, key=enough) if enough(limit) else None
