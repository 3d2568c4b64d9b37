"""Does recovery differ among layers, and does a band chosen on some problems hold on others?"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from hijack_audit.stats.resampling import Stream, below, in_order, words
from hijack_audit.stats.ties import at_least


class LayerTests(NamedTuple):
    """Cochran's Q, and the uncorrected p of each test."""

    q: float
    q_permuted: float
    q_flipped: float
    spread_permuted: float


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What random 50/50 splits say of a band. A split is usable when its band is neither empty nor full."""

    gaps: Float[np.ndarray, " usable_split"]
    in_band: Float[np.ndarray, " layer"]
    usable: float
    peak_agreement: float


def layer_tests(
    recovered: Bool[np.ndarray, "problem layer"], resamples: int = 5000, seed: int = 0
) -> LayerTests:
    """Test whether all layers recover alike. Statistics are compared as whole numbers, so ties are exact.

    >>> layer_tests(np.array([[0, 0, 1]] * 20), resamples=999)
    LayerTests(q=40.0, q_permuted=0.001, q_flipped=0.001, spread_permuted=0.001)
    """
    rows = in_order(np.asarray(recovered, np.int64))
    # A problem that fares alike at all layers moves no statistic.
    rows = rows[np.ptp(rows, axis=1) > 0]
    if not len(rows):
        return LayerTests(0.0, 1.0, 1.0, 1.0)
    n, layers = rows.shape
    totals, successes = rows.sum(axis=0), rows.sum(axis=1)
    centred = (layers * rows - successes[:, None]).astype(float)
    q = (layers - 1) * _squares(centred.sum(axis=0)) / _squares(centred).sum()

    # Both nulls keep Q's denominator, so its numerator decides.
    permuted = flipped = spread = 0
    for block in words(seed, Stream.PERMUTATIONS, resamples, layers, n):
        null = _permuted_totals(successes, block)
        permuted += int((_squares(null) >= _squares(totals)).sum())
        spread += int((np.ptp(null, axis=1) >= np.ptp(totals)).sum())
    for block in words(seed, Stream.SIGNS, resamples, n):
        signs = 2.0 * below(block, 2) - 1
        flipped += int((_squares(signs @ centred) >= _squares(centred.sum(axis=0))).sum())
    return LayerTests(float(q), *((1 + count) / (1 + resamples) for count in (permuted, flipped, spread)))


def _squares(values: np.ndarray) -> Int[np.ndarray, "..."]:
    return np.square(values.astype(np.int64)).sum(axis=-1)


def _permuted_totals(
    successes: Int[np.ndarray, " problem"], random: UInt64[np.ndarray, "resample layer problem"]
) -> Int[np.ndarray, "resample layer"]:
    """Deal each problem's successes to layers at random: a permutation of its row, without a sort."""
    resamples, layers, _ = random.shape
    left = np.tile(successes, (resamples, 1))
    totals = np.empty((resamples, layers), np.int64)
    for layer in range(layers):
        dealt = below(random[:, layer], layers - layer) < left
        left -= dealt
        totals[:, layer] = dealt.sum(axis=1)
    return totals


def held_out(
    recovered: Bool[np.ndarray, "problem layer"], tau: float = 0.3, resamples: int = 5000, seed: int = 0
) -> HeldOut:
    """Choose the band on half the problems, and take in-band minus out-of-band recovery on the rest.

    With an odd number of problems the held-out half has one more. `in_band` is the share of all splits in
    which each layer is in the band.

    >>> splits = held_out(np.array([[0, 0, 1]] * 20))
    >>> float(splits.gaps.mean()), splits.in_band.tolist()
    (1.0, [0.0, 0.0, 1.0])
    """
    rows = in_order(np.asarray(recovered, float))
    n, layers = rows.shape
    half = n // 2
    if not half:
        return HeldOut(np.empty(0), np.zeros(layers), 0.0, 0.0)
    gaps, in_band, agreements = [], np.zeros(layers), 0
    for block in words(seed, Stream.SPLITS, resamples, n):
        # The low bits hold the problem's place, so no two keys tie and the cut is the same everywhere.
        keys = block >> 24 << 24 | np.arange(n, dtype=np.uint64)
        chosen = (keys < np.partition(keys, half, axis=1)[:, half, None]).astype(float) @ rows
        held = rows.sum(axis=0) - chosen
        band = at_least(chosen / half, tau)
        width = band.sum(axis=1)
        excess = layers * (held * band).sum(axis=1) - width * held.sum(axis=1)
        usable = (width > 0) & (width < layers)
        gaps.append(excess[usable] / (width * (layers - width) * (n - half))[usable])
        in_band += band.sum(axis=0)
        agreements += int((chosen.argmax(axis=1) == held.argmax(axis=1)).sum())
    return HeldOut(
        np.concatenate(gaps), in_band / resamples, sum(map(len, gaps)) / resamples, agreements / resamples
    )
