"""Comparisons at a threshold, decided the same way on every platform."""

from typing import Any

TOLERANCE = 1e-9


def at_least(value: Any, threshold: Any) -> Any:
    """`value >= threshold`, where a difference that is only rounding counts as a tie.

    >>> 0.3 >= 0.1 + 0.2, at_least(0.3, 0.1 + 0.2)
    (False, True)
    """
    return value >= threshold - TOLERANCE
