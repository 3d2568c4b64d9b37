"""Confidence bounds: Wilson's on a rate, and Gaffke's and the bootstrap's on a paired difference."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from hijack_audit.errors import InputError
from hijack_audit.stats.resampling import Stream, below, in_order, words

# Gaffke's recursion is quadratic in the number of problems.
MAX_PROBLEMS = 20_000


def wilson(k: Any, n: Any, level: float = 0.95) -> tuple[Any, Any]:
    """The two-sided Wilson interval for `k` successes in `n` trials: floats for numbers, arrays for arrays.

    >>> [round(bound, 3) for bound in wilson(47, 100)]
    [0.375, 0.567]
    """
    k, n = np.asarray(k, float), np.asarray(n, float)
    if not (np.all((k >= 0) & (k <= n) & (n > 0)) and 0 < level < 1):
        raise InputError("A Wilson interval needs 0 <= k <= n, n > 0, and a level between 0 and 1.")
    z = NormalDist().inv_cdf((1 + level) / 2)
    centre, half = k + z**2 / 2, z * np.sqrt(k * (n - k) / n + z**2 / 4)
    lower = np.where(k == 0, 0.0, (centre - half) / (n + z**2))
    upper = np.where(k == n, 1.0, (centre + half) / (n + z**2))
    return (lower, upper) if lower.ndim else (float(lower), float(upper))


def paired_bounds(differences: ArrayLike, alpha: float) -> tuple[float, float]:
    """Gaffke's lower and upper bounds on the mean of values in [-1, 1], each one-sided at error `alpha`.

    >>> [round(bound, 3) for bound in paired_bounds([1] * 28 + [-1] * 8 + [0] * 64, 0.05)]
    [0.094, 0.301]
    """
    values = np.asarray(differences, float)
    if values.ndim != 1 or not values.size or not np.all(np.abs(values) <= 1):
        raise InputError(
            "Paired bounds need a flat list of differences, at least one, each between -1 and 1."
        )
    if values.size > MAX_PROBLEMS:
        raise InputError(
            f"Paired bounds take up to {MAX_PROBLEMS:,} problems, not {values.size:,}. Audit fewer."
        )
    if not 1e-12 <= alpha <= 0.5:
        raise InputError(f"A bound's error, alpha, must be from 1e-12 to 0.5, such as 0.05. It is {alpha}.")
    lower, negated_upper = (gaffke_lower(side[None], alpha).item() for side in (values, -values))
    return lower, -negated_upper


def gaffke_lower(samples: Float[np.ndarray, "sample problem"], alpha: float) -> Float[np.ndarray, " sample"]:
    """For each sample x, the alpha-quantile of w_1 x_1 + ... + w_n x_n - w_0 under flat Dirichlet weights."""
    points = np.sort(np.pad(samples, ((0, 0), (1, 0)), constant_values=-1), axis=1).T
    guess = points.mean(axis=0)
    step = NormalDist().inv_cdf(alpha) * points.std(axis=0) / math.sqrt(len(points) + 1)
    moving = np.flatnonzero(points[-1] > -1 + 1e-12)
    # The distribution is log-concave, so Newton's method on the log of its CDF converges from any start.
    while moving.size:
        cdf, density = _dirichlet_mean(points[:, moving], (guess + step)[moving])
        # A step into the far tail, where the CDF underflows, is taken again at half the length.
        sound = cdf > 1e-200
        step[moving[~sound]] /= 2
        guess[moving[sound]] += step[moving[sound]]
        step[moving[sound]] = np.log(alpha / cdf[sound]) * cdf[sound] / density[sound]
        moving = moving[np.abs(step[moving]) > 1e-13]
    return guess


def _dirichlet_mean(
    points: Float[np.ndarray, "point sample"], at: Float[np.ndarray, " sample"]
) -> tuple[Float[np.ndarray, " sample"], Float[np.ndarray, " sample"]]:
    """The CDF and density of a flat-Dirichlet mean of sorted points.

    The mean is at most `at` when the exponentials of the points above it, each scaled by its distance, sum to
    less than those of the points below. Race the outermost two: the first to ring drops out, and the other
    starts afresh. `cdf[i]` is the chance for the points i to i + width.
    """
    under, over = np.maximum(at - points, 1e-300), np.maximum(points - at, 0)
    cdf = (points <= at).astype(float)
    fewest, most = int(cdf.sum(axis=0).min()), int(cdf.sum(axis=0).max())
    count = len(points)
    for width in range(1, count):
        if width == count - 1:
            density = width * (cdf[0] - cdf[1]) / (points[-1] - points[0])
        # Runs of points that lie wholly on one side keep their 1 or 0.
        start, stop = max(0, fewest - width), min(most, count - width)
        low, high = under[start:stop], over[start + width : stop + width]
        cdf[start:stop] = (low * cdf[start:stop] + high * cdf[start + 1 : stop + 1]) / (low + high)
    return cdf[0], density


def bootstrap_bounds(
    clean: Bool[np.ndarray, " problem"],
    control: Bool[np.ndarray, "problem draw"],
    alpha: float,
    resamples: int = 5000,
    seed: int = 0,
) -> tuple[float, float]:
    """The paper's two-sided 1 - `alpha` percentile interval for clean minus control.

    Each resample draws the problems, and the control's draws, with replacement.

    >>> bootstrap_bounds(np.ones(5), np.ones((5, 1)), 0.05)
    (0.0, 0.0)
    """
    differences = in_order(np.asarray(clean, np.int8)[:, None] - np.asarray(control, np.int8))
    n, draws = differences.shape
    sums = []
    for block in words(seed, Stream.BOOTSTRAP, resamples, n + draws):
        problems = below(block[:, :n], n)
        by_draw = np.stack([column[problems].sum(axis=1) for column in differences.T], axis=1)
        sums.append(np.take_along_axis(by_draw, below(block[:, n:], draws), axis=1).sum(axis=1))
    lower, upper = np.quantile(np.concatenate(sums), [alpha / 2, 1 - alpha / 2], method="linear") / (
        n * draws
    )
    return float(lower), float(upper)
