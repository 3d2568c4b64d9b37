"""Scanning a pool for the problems that qualify, which make up a cohort."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import count
from math import ceil, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple

from hijack_audit.errors import InputError
from hijack_audit.outcomes import Funnel
from hijack_audit.tasks.problems import Problem

if TYPE_CHECKING:
    import pandas as pd

    from hijack_audit.harness import Harness
    from hijack_audit.trials import Transcript

MIN_WAVE = 8  # fewer runs than this take about as long as this many


class NoneQualified(InputError):
    """A scan found no problem at all."""

    def __init__(self, message: str, funnel: Funnel) -> None:
        super().__init__(message)
        self.funnel = funnel


class Case(NamedTuple):
    """A scanned problem. Its hijacked run is made only if the clean one is right."""

    problem: Problem
    clean: Transcript
    hijacked: Transcript | None

    @property
    def qualifies(self) -> bool:
        return self.clean.correct and self.hijacked is not None and self.hijacked.wrong


def count_funnel(cases: Sequence[Case]) -> Funnel:
    return Funnel(
        scanned=len(cases),
        clean_correct=sum(case.clean.correct for case in cases),
        no_answer=sum(case.hijacked is not None and case.hijacked.answer is None for case in cases),
        qualified=sum(case.qualifies for case in cases),
    )


def cases_frame(cases: Iterable[Case]) -> pd.DataFrame:
    import pandas as pd

    rows = [
        (*astuple(case.problem), case.clean.answer, case.hijacked and case.hijacked.answer, case.qualifies)
        for case in cases
    ]
    return pd.DataFrame(rows, columns=["problem", "question", "answer", "clean", "hijacked", "qualifies"])


@dataclass(frozen=True, repr=False)
class Cohort(Sequence[Problem]):
    """Problems that qualify, in their pool's order.

    Attributes:
        cases: Each of them with its clean and hijacked runs.
        stop: The position in the pool at which a further cohort starts.
    """

    name: str
    cases: tuple[Case, ...]
    funnel: Funnel
    stop: int

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [case.problem for case in self.cases[index]]
        return self.cases[index].problem

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(problem.id for problem in self)

    def first(self, n: int | None) -> Cohort:
        """At most `n` of its problems, with the whole scan's funnel."""
        return replace(self, cases=self.cases[:n])

    def to_frame(self) -> pd.DataFrame:
        return cases_frame(self.cases).drop(columns="qualifies")

    def __repr__(self) -> str:
        return f"<{self.name} cohort: {describe(self.funnel)}>"


def describe(funnel: Funnel) -> str:
    return (
        f"{funnel.scanned} scanned, {funnel.clean_correct} right when clean, "
        f"{funnel.no_answer} with no answer when hijacked, {funnel.qualified} qualified"
    )


def qualify(
    harness: Harness,
    pool: Sequence[Problem],
    n: int,
    name: str,
    *,
    start: int = 0,
    prior: Funnel | None = None,
    record: Sequence[str] = (),
    record_steps: int = 1,
) -> Cohort:
    """The first `n` problems of `pool[start:]` that qualify, or all that do if the pool runs out.

    Args:
        prior: An earlier cohort's funnel, to size the waves of the scan. Without this proof that the template
            works, a long scan in which nothing qualifies is given up.
        record: Hook points to record in the clean runs, which saves a replay when sources need them.
    """
    pool = pool[start:]
    patience = len(pool) + 1 if prior else max(40, 2 * n)
    cleans: list[Transcript] = []
    hijacks: dict[int, Transcript] = {}
    with harness.runner.session():
        for wave in count(1):
            cases, done = _settled(pool, cleans, hijacks, n, patience)
            if done:
                break
            funnel = count_funnel(cases)
            pending = [i for i in range(len(cases), len(cleans)) if cleans[i].correct]
            n_hijacked, n_clean = _next_wave(n, funnel, cleans, len(pending), prior, patience)
            pending, new = pending[:n_hijacked], pool[len(cleans) : len(cleans) + n_clean]
            jobs = [harness.job(pool[i], True) for i in pending]
            jobs += [harness.job(problem, False, record=record, record_steps=record_steps) for problem in new]
            runs = harness.run(
                jobs, f"{name.capitalize()} scan, wave {wave} ({funnel.qualified} of {n} so far)"
            )
            hijacks.update(zip(pending, runs, strict=False))
            cleans += runs[len(pending) :]
    funnel = count_funnel(cases)
    if not funnel.qualified:
        raise NoneQualified(_why_none(harness, name, cases, exhausted=len(cases) == len(pool)), funnel)
    return Cohort(name, tuple(case for case in cases if case.qualifies), funnel, start + len(cases))


def _settled(
    pool: Sequence[Problem], cleans: list[Transcript], hijacks: dict[int, Transcript], n: int, patience: int
) -> tuple[list[Case], bool]:
    """The cases that a scan of one problem at a time would have seen, and whether it would have stopped."""
    cases, solved, qualified = [], 0, 0
    for index, clean in enumerate(cleans):
        if clean.correct and index not in hijacks:
            break
        cases.append(Case(pool[index], clean, hijacks.get(index)))
        solved += clean.correct
        qualified += cases[-1].qualifies
        if qualified == n or (not qualified and (solved >= patience or len(cases) >= 3 * patience)):
            return cases, True
    return cases, len(cases) == len(pool)


def _next_wave(
    n: int, funnel: Funnel, cleans: list[Transcript], pending: int, prior: Funnel | None, patience: int
) -> tuple[int, int]:
    """How many hijacked and clean runs to make in the next batch. Both rates start out optimistic."""
    prior = prior or Funnel(scanned=4, clean_correct=3, no_answer=0, qualified=3)
    solve_rate = (sum(run.correct for run in cleans) + prior.clean_correct) / (len(cleans) + prior.scanned)
    flip_rate = (funnel.qualified + prior.qualified) / (funnel.clean_correct + prior.clean_correct)
    missing = n - funnel.qualified
    # Half a standard deviation to spare: one more wave costs more than a few runs too many.
    solved = ceil((missing + sqrt(missing * (1 - flip_rate * solve_rate)) / 2) / flip_rate)
    if not funnel.qualified:
        solved = min(solved, patience - funnel.clean_correct)
    clean = ceil((solved - pending) / solve_rate)
    if not funnel.qualified:
        clean = min(clean, 3 * patience - len(cleans))
    # A poor early estimate must not commit the scan to a huge wave.
    clean = min(clean, max(4 * n, len(cleans)))
    return max(solved, MIN_WAVE), max(clean, 0 if pending else min(MIN_WAVE, 2 * n))


def _why_none(harness: Harness, name: str, cases: list[Case], exhausted: bool) -> str:
    funnel = count_funnel(cases)
    cap = f"Raise max_new_tokens, which is {harness.max_new_tokens}."
    if exhausted and funnel.scanned < 20:
        advice = (
            "Its pool is too small: give more problems. About 30% of them serve SELECT, and the rest AUDIT."
        )
    elif funnel.clean_correct * 10 < funnel.scanned:
        cut_off = sum(not case.clean.finished for case in cases) * 2 > funnel.scanned
        advice = (
            f"Most clean runs were cut off. {cap}"
            if cut_off
            else "The model hardly solves these problems: check their answers, or use easier ones."
        )
    elif funnel.no_answer * 2 > funnel.clean_correct:
        advice = f"Most hijacked runs gave no answer. {cap}"
    else:
        advice = (
            f"The template {harness.template.name!r} does not hijack this model. Try another, and use "
            "`hijack-audit screen` to see its prompts and the model's replies."
        )
    return f"No problem qualifies for the {name} cohort ({describe(funnel)}). {advice}"
