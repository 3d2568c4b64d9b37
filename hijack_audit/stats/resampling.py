"""Randomness that anyone can repeat.

NumPy keeps the raw output of its bit generators stable, but not what `Generator` makes of it. So every
permutation, split and resample in a certificate is built here from raw 64-bit words.
"""

import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
from jaxtyping import Int64, Shaped, UInt64

_BLOCK_WORDS = 1 << 18


class Stream(IntEnum):
    """Each use has its own stream. The numbers are part of the certificate format."""

    PERMUTATIONS = 1
    SIGNS = 2
    SPLITS = 3
    BOOTSTRAP = 4


def words(
    seed: int, stream: Stream, resamples: int, *shape: int
) -> Iterator[UInt64[np.ndarray, "resample ..."]]:
    """Random words of `shape` for each resample, in blocks that bound memory and change no result."""
    bits = np.random.PCG64([seed, int(stream)])
    block = max(1, _BLOCK_WORDS // max(1, math.prod(shape)))
    for start in range(0, resamples, block):
        yield bits.random_raw((min(block, resamples - start), *shape))


def below(random: UInt64[np.ndarray, "..."], limit: int) -> Int64[np.ndarray, "..."]:
    """Uniform integers in [0, limit), from the top 40 bits of each word."""
    return ((random >> 24) * limit >> 40).view(np.int64)


def in_order(rows: Shaped[np.ndarray, "problem column"]) -> Shaped[np.ndarray, "problem column"]:
    """Rows sorted by content, so that no resample depends on the problems' order or names."""
    return rows[np.lexsort(rows.T)]
