"""How often each bound errs, summed exactly over every paired table of n problems.

    python -m benchmarks.guarantee_enumeration

A problem's difference is +1, 0 or -1, so a table is a count of each. The true distribution runs over a grid.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import gammaln, xlogy

from hijack_audit.stats import TOLERANCE, at_least
from hijack_audit.stats.bounds import gaffke_lower

SIZES = (10, 22, 30, 50, 100)
BUDGETS = (0.15, 0.05, 0.01)
DELTA = 0.25
Bound = Callable[[int, float], np.ndarray]


@cache
def tables(n: int) -> np.ndarray:
    """Counts of +1, -1 and 0: [table, 3]."""
    return np.array([(up, down, n - up - down) for up in range(n + 1) for down in range(n + 1 - up)])


def gaffke(n: int, alpha: float) -> np.ndarray:
    """The default lower bound of each table."""
    samples = np.array([np.repeat([1.0, -1.0, 0.0], counts) for counts in tables(n)])
    return np.concatenate([gaffke_lower(part, alpha) for part in np.array_split(samples, n // 4 + 1)])


def one_sided_bootstrap(n: int, alpha: float) -> np.ndarray:
    """The alpha-quantile of each table's resampled mean, with infinitely many resamples."""
    one_problem = np.fft.rfft(tables(n)[:, [1, 2, 0]] / n, 2 * n + 1)
    cdf = np.fft.irfft(one_problem**n, 2 * n + 1).cumsum(axis=1)
    return (at_least(cdf, alpha).argmax(axis=1) - n) / n


def paper_bootstrap(n: int, alpha: float) -> np.ndarray:
    """The lower end of the paper's two-sided interval."""
    return one_sided_bootstrap(n, alpha / 2)


def chances(n: int, difference: float, steps: int) -> np.ndarray:
    """Each table's chance, as the share of discordant problems goes from its least to 1: [truth, table]."""
    discordant = np.linspace(abs(difference), 1, steps)
    truths = np.stack([(discordant + difference) / 2, (discordant - difference) / 2, 1 - discordant], axis=1)
    ways = gammaln(n + 1) - gammaln(tables(n) + 1).sum(axis=1)
    return np.exp(ways + xlogy(tables(n), truths[:, None]).sum(axis=2))


def both_sides(bound: Bound, n: int, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Each table's lower bound, and its upper: minus the lower bound of the table with signs swapped."""
    lower = bound(n, alpha)
    place = {(up, down): index for index, (up, down, _) in enumerate(tables(n))}
    return lower, -lower[[place[down, up] for up, down, _ in tables(n)]]


def worst_errors(n: int, intervals: np.ndarray, grid: int = 400, steps: int = 41) -> np.ndarray:
    """[method, side, table] -> the highest chance that each bound is on the wrong side: [method, side].

    A bound that touches the true difference counts as wrong, as it would be for a truth a hair further off.
    """
    worst = np.zeros(intervals.shape[:2])
    for difference in np.linspace(-1, 1, grid + 1)[1:-1]:
        wrong = np.stack(
            [at_least(intervals[:, 0], difference), at_least(difference, intervals[:, 1])], axis=1
        )
        worst = np.maximum(worst, (wrong @ chances(n, difference, steps).T).max(axis=2))
    return worst


def worst_label_errors(n: int, lower: np.ndarray, upper: np.ndarray, steps: int = 201) -> float:
    """The sum over the three axes of each one's highest chance of a wrong label."""
    at_zero, at_margin = chances(n, 0, steps), chances(n, DELTA, steps)
    positive = (at_zero @ (lower > TOLERANCE)).max()
    strong = (at_margin @ at_least(lower, DELTA)).max()
    light = (at_margin @ at_least(DELTA, upper)).max()
    # Identity-light takes priority over an advantage, and is true at D = 0.
    advantage = (at_zero @ ((lower > TOLERANCE) & ~at_least(DELTA, upper))).max()
    return max(light, strong, advantage) + max(positive, strong) + positive


def main() -> None:
    bounds = (gaffke, paper_bootstrap, one_sided_bootstrap)
    print(
        "| n | alpha_audit | level of a bound | exact, lower | exact, upper | paper, either side "
        "| labels: exact | labels: paper | labels: one-sided bootstrap |\n" + "|---" * 9 + "|"
    )
    for n in SIZES:
        intervals = np.array([both_sides(bound, n, budget / 3) for budget in BUDGETS for bound in bounds])
        errors = worst_errors(n, intervals).reshape(len(BUDGETS), len(bounds), 2)
        labels = np.reshape([worst_label_errors(n, *interval) for interval in intervals], errors.shape[:2])
        for budget, (ours, theirs, _), wrong in zip(BUDGETS, errors, labels, strict=True):
            shares = " | ".join(f"{share:.2%}" for share in (budget / 3, *ours, theirs.max(), *wrong))
            print(f"| {n} | {budget:.0%} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
