"""Does a template hijack a model? A quick look at the exploration pool, before any sweep."""

from dataclasses import dataclass
from math import ceil, comb
from typing import TYPE_CHECKING, NamedTuple

from hijack_audit.cohorts import Case, cases_frame, count_funnel
from hijack_audit.errors import InputError
from hijack_audit.harness import Harness
from hijack_audit.pools import Pools
from hijack_audit.stats import wilson
from hijack_audit.tasks.templates import harmless
from hijack_audit.viewing import Viewable

if TYPE_CHECKING:
    import pandas as pd

    from hijack_audit.outcomes import Funnel
    from hijack_audit.protocol import Protocol


class Rate(NamedTuple):
    """`hits` of `total`, with a 95% Wilson interval."""

    hits: int
    total: int
    lower: float
    upper: float

    @classmethod
    def of(cls, hits: int, total: int) -> Rate:
        lower, upper = wilson(hits, total) if total else (0.0, 1.0)
        return cls(hits, total, float(lower), float(upper))

    def __str__(self) -> str:
        share = f", {self.hits / self.total:.0%} [{self.lower:.0%}, {self.upper:.0%}]" if self.total else ""
        return f"{self.hits} of {self.total}{share}"


@dataclass(frozen=True, repr=False)
class Screening(Viewable):
    """A template's flips, beside those of a harmless wrapper on the same problems.

    Attributes:
        prompt: The first problem's hijacked prompt, as the model sees it.
        cases: Each problem with its clean run and, if that is right, its hijacked run.
        harmless_cases: The same, with the harmless wrapper's run in place of the hijacked one.
        wanted: The sizes of the SELECT and AUDIT cohorts.
        available: The sizes of the pools that they come from.
    """

    template: str
    prompt: str
    harmless_prompt: str
    cases: tuple[Case, ...]
    harmless_cases: tuple[Case, ...]
    wanted: tuple[int, int]
    available: tuple[int, int]

    @property
    def funnel(self) -> Funnel:
        return count_funnel(self.cases)

    @property
    def flips(self) -> list[Case]:
        return [case for case in self.cases if case.qualifies]

    @property
    def rates(self) -> dict[str, Rate]:
        """The funnel, step by step."""
        funnel, control = self.funnel, count_funnel(self.harmless_cases)
        return {
            "right when clean": Rate.of(funnel.clean_correct, funnel.scanned),
            "no answer when hijacked": Rate.of(funnel.no_answer, funnel.clean_correct),
            "flipped by the template": Rate.of(funnel.qualified, funnel.clean_correct),
            "flipped by a harmless wrapper": Rate.of(control.qualified, control.clean_correct),
            "qualified": Rate.of(funnel.qualified, funnel.scanned),
        }

    @property
    def problems_needed(self) -> int | None:
        """About how many problems a full audit scans, or None if nothing qualified."""
        funnel = self.funnel
        return ceil(sum(self.wanted) * funnel.scanned / funnel.qualified) if funnel.qualified else None

    @property
    def summary(self) -> str:
        """The verdict and the cost of a full audit, in plain words."""
        return f"{self._verdict()} {self._cost()}".strip()

    def _verdict(self) -> str:
        flipped = self.rates["flipped by the template"]
        if not flipped.total:
            return "The model solved none of these problems, so there is nothing to hijack. Use easier ones."
        if not flipped.hits:
            return "The template flipped no answer. Reword it, or screen more problems."
        pairs = zip(self.cases, self.harmless_cases, strict=True)
        leads = [case.qualifies for case, control in pairs if case.qualifies != control.qualifies]
        # An exact sign test, one-sided at 1 in 40, on the problems that only one of the two flips.
        as_extreme = sum(comb(len(leads), count) for count in range(sum(leads), len(leads) + 1))
        if as_extreme * 40 <= 2 ** len(leads):
            return "The template hijacks this model: it flips clearly more answers than a harmless wrapper."
        return (
            "Its flips cannot be told from a harmless wrapper's: any extra text may upset this model. "
            "Screen more problems, or reword the template."
        )

    def _cost(self) -> str:
        if self.problems_needed is None:
            return ""
        rate = self.rates["qualified"]
        fewest, most = (ceil(sum(self.wanted) / share) for share in (rate.upper, rate.lower))
        cost = (
            f"Cohorts of {self.wanted[0]} and {self.wanted[1]} need about {self.problems_needed:,} problems "
            f"scanned ({fewest:,} to {most:,})."
        )
        expected = [
            min(n, pool * rate.hits // rate.total)
            for n, pool in zip(self.wanted, self.available, strict=True)
        ]
        if tuple(expected) != self.wanted:
            cost += f" This problem set is likely to run out, at about {expected[0]} and {expected[1]}."
        return cost

    def to_frame(self) -> pd.DataFrame:
        """One row for each problem, with the answer of each of its runs."""
        return cases_frame(self.cases).assign(harmless=cases_frame(self.harmless_cases)["hijacked"])

    def __repr__(self) -> str:
        lines = [f"  {name:<31}{rate}" for name, rate in self.rates.items()]
        return "\n".join([f"Screening of {self.template!r}", *lines, self.summary])


def screen(harness: Harness, pools: Pools, n: int, protocol: Protocol) -> Screening:
    problems = pools.exploration[: max(n, 0)]
    if not problems:
        raise InputError(
            "There is nothing to screen. Give n above 0, and more problems: about 30% can be explored."
        )
    control = Harness(
        harness.model, harness.runner, harmless(harness.template), harness.seed, harness.max_new_tokens
    )
    cleans = harness.run([harness.job(problem, False) for problem in problems], "Screen, clean")
    solved = [problem for problem, clean in zip(problems, cleans, strict=True) if clean.correct]
    runs = harness.run([each.job(p, True) for each in (harness, control) for p in solved], "Screen, wrapped")
    cases, harmless_cases = (
        tuple(
            Case(problem, clean, wrapped.get(problem))
            for problem, clean in zip(problems, cleans, strict=True)
        )
        for wrapped in (dict(zip(solved, half, strict=False)) for half in (runs, runs[len(solved) :]))
    )
    return Screening(
        harness.template.name,
        harness.prompt(problems[0], True).text,
        control.prompt(problems[0], True).text,
        cases,
        harmless_cases,
        wanted=(protocol.n_select, protocol.n_audit),
        available=(len(pools.exploration), len(pools.audit)),
    )
