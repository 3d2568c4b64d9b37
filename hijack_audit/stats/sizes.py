"""How many problems an audit needs: Theorem 1's bounds, and the power that Gaffke's bounds really have."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hijack_audit.errors import InputError


def sample_complexity(separation: Any, alpha: float = 0.15, eta: float = 0.4) -> tuple[Any, Any]:
    """Theorem 1's lower and upper bounds on n, for a contrast that lies `separation` from the margin.

    The lower bound assumes that the random source's recovery stays in [eta, 1 - eta], and says nothing
    (it is 0) from alpha = 1/4 on. Arrays give the two curves.

    >>> [round(float(n), 1) for n in sample_complexity(0.07)]
    [6.3, 1057.3]
    """
    squared = np.square(separation)
    if not (np.all(squared > 0) and 0 < alpha < 1 and 0 < eta <= 0.5):
        raise InputError("Theorem 1 needs a separation other than 0, 0 < alpha < 1 and 0 < eta <= 0.5.")
    return eta * (1 - eta) * max(0, np.log(1 / (4 * alpha))) / (4 * squared), 2 * np.log(2 / alpha) / squared


def success_rate(
    values: Float[np.ndarray, " value"],
    chances: Float[np.ndarray, " value"],
    n: int,
    threshold: float,
    alpha: float,
    audits: int = 10_000,
) -> float:
    """How often Gaffke's lower bound clears `threshold`, in seeded audits of `n` differences from `values`.

    >>> success_rate(np.array([0, 1]), np.array([0.1, 0.9]), n=50, threshold=0.25, alpha=0.05)
    1.0
    """
    drawn = np.random.default_rng(0).multinomial(n, chances, audits)
    counts, repeats = np.unique(drawn, axis=0, return_counts=True)
    return float(repeats[chance_below(values, counts, threshold) < alpha].sum() / audits)


def chance_below(
    values: Float[np.ndarray, " value"], counts: Int[np.ndarray, "audit value"], threshold: float
) -> Float[np.ndarray, " audit"]:
    """The chance that Gaffke's weighted mean is below `threshold`, to about 1e-4, quickly at any n.

    It is the chance that a sum of scaled gammas is negative, found by inverting the sum's characteristic
    function with the midpoint rule (Gil-Pelaez). Certificates use the exact recursion instead.
    """
    scales = np.append(values, -1) - threshold
    shapes = np.pad(counts, ((0, 0), (0, 1)), constant_values=1)
    # The rule errs by the chance that the sum lies beyond `reach`.
    reach = (np.abs(shapes @ scales) + 10 * np.sqrt(shapes @ scales**2)).max()
    chance = np.full(len(shapes), 0.5)
    for midpoints in np.arange(0.5, 4096).reshape(-1, 32):
        angles = np.outer(scales, 2 * np.pi / reach * midpoints)
        size = np.exp(-shapes @ np.log1p(angles**2) / 2)
        chance -= (size * np.sin(shapes @ np.arctan(angles))) @ (1 / (np.pi * midpoints))
        if size[:, -1].max() < 1e-4:
            break
    return chance
