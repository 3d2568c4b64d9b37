"""Two disjoint pools of problems: one to explore and SELECT on, and one kept for AUDIT."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from hijack_audit.errors import InputError
from hijack_audit.tasks.problems import Problem

EXPLORATION_SHARE = 0.3


class Pools(NamedTuple):
    exploration: list[Problem]
    audit: list[Problem]

    def explorable(self, given: Problem | str) -> Problem:
        """The problem, or the one with this id, unless it is kept for the audit."""
        problem = given
        if isinstance(given, str):
            problem = next((each for each in (*self.exploration, *self.audit) if each.id == given), given)
        if not isinstance(problem, Problem):
            raise InputError(f"{given!r} is not a problem, nor the id of one. Try `cell.cohort[0]`.")
        if any(problem.key == each.key for each in self.audit):
            raise InputError(
                f"Problem {problem.id!r} is in the audit pool, which exploring never touches. "
                "Take one from `cell.cohort` or `cell.pools.exploration`."
            )
        return problem


def split_pools(problems: Iterable[Problem], seed: int) -> Pools:
    """A problem's question alone decides its pool, and the seed orders each pool. Duplicates collapse."""
    distinct = {problem.key: problem for problem in sorted(problems, key=lambda p: p.id, reverse=True)}
    pools = Pools([], [])
    for key in sorted(distinct, key=lambda key: uniform(f"order {seed} {key}")):
        pool = pools.exploration if uniform(f"pool {key}") < EXPLORATION_SHARE else pools.audit
        pool.append(distinct[key])
    return pools


def uniform(text: str) -> float:
    """A number in [0, 1] that depends on `text` alone, on every platform."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) / 2**64
