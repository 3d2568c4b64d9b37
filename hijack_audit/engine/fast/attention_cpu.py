"""The attention kernel for the CPU, in numba.

One thread computes a row's head from start to end, in float32 and in a fixed order, so no other row can change it.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from hijack_audit.engine.fast.simd import (
    WIDTH,
    as_array,
    fma,
    fold,
    largest,
    load,
    match_threads,
    prefetch,
    splat,
    store,
)


def attend_cpu(
    query: Float[Tensor, "row kv_head group d_head"],
    store: Float[Tensor, "kv_head slot 2 d_head"],
    table: Int[Tensor, "seat pos"],
    seats: Int[Tensor, " row"],
    lengths: Int[Tensor, " row"],
    scale: float,
) -> Float[Tensor, "row kv_head group d_head"]:
    scaled = (query.float() * scale).contiguous()
    out = torch.empty_like(scaled)
    _kernel(query.shape[-1], store.element_size())(
        *map(as_array, (scaled, store, table, seats, lengths, out)), match_threads()
    )
    return out


@numba.njit(inline="always")
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0, to float32 precision, in a form that vectorises as libm's does not."""
    x = max(x, np.float32(-87))
    power = np.rint(x * np.float32(1.442695041))
    rest = x - power * np.float32(0.693359375) + power * np.float32(2.12194440e-4)  # log 2, in two parts
    series = np.float32(1 / 5040)
    for factorial in (720, 120, 24, 6, 2, 1, 1):
        series = series * rest + np.float32(1 / factorial)
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@numba.njit(fastmath={"contract", "nnan", "nsz"}, cache=True, error_model="numpy")
def _exponentiate(scores: Float[np.ndarray, " pos"], peak: float) -> None:
    for at in range(len(scores)):
        scores[at] = _exp(scores[at] - peak)


@numba.njit(fastmath={"reassoc", "nsz"}, cache=True)
def _total(weights: Float[np.ndarray, " pos"]) -> Any:
    total = np.float32(0)
    for at in range(len(weights)):
        total += weights[at]
    return total


@cache
def _kernel(d_head: int, itemsize: int) -> Any:
    """Compiled for one head size and dtype, so that the loops over a head unroll."""

    line, last = 64 // itemsize, d_head - WIDTH

    @numba.njit(parallel=True, cache=True, error_model="numpy")
    def kernel(query: Any, pairs: Any, table: Any, seats: Any, lengths: Any, out: Any, threads: int) -> None:
        rows, kv_heads, group, _ = query.shape
        for thread in numba.prange(threads):
            scores = np.empty(table.shape[1] + WIDTH, np.float32)
            keys = np.empty(table.shape[1] + 2 * WIDTH, np.int64)
            partial = np.empty(WIDTH * WIDTH, np.float32)
            # Head by head, so that a prompt's keys stay in the core's cache for all the rows that share them.
            for item in range(thread, kv_heads * rows, threads):
                head, row = item // rows, item % rows
                length, listed = lengths[row], table[seats[row]]
                padded = (length + WIDTH - 1) // WIDTH * WIDTH
                for at in range(length):
                    keys[at] = (head * pairs.shape[1] + listed[at]) * 2 * d_head
                keys[length : padded + WIDTH] = keys[length - 1]

                for member in range(group):
                    own = ((row * kv_heads + head) * group + member) * d_head
                    for start in range(0, padded, WIDTH):
                        for at in range(WIDTH):
                            if member == 0:
                                for dim in range(0, 2 * d_head, line):
                                    prefetch(pairs, keys[start + at + 8] + dim)
                            key, dot = keys[start + at], splat(0)
                            for dim in range(0, d_head, WIDTH):
                                dot = fma(load(query, own + dim), load(pairs, key + dim), dot)
                            store(partial, at * WIDTH, dot)
                        for count in (8, 4, 2, 1):  # 16 vectors of partial sums become one vector of scores
                            for at in range(count):
                                both = load(partial, 2 * at * WIDTH), load(partial, (2 * at + 1) * WIDTH)
                                store(partial, at * WIDTH, fold(both[0], both[1]))
                        store(scores, start, load(partial, 0))

                    _exponentiate(scores[:padded], largest(scores[:padded]))
                    scores[length:padded] = 0
                    share = splat(1 / _total(scores[:padded]))
                    for dim in range(0, d_head, 4 * WIDTH):  # four vectors at a time stay in registers
                        # Where the head ends sooner, the last ones repeat the same work.
                        to_b, to_c, to_d = min(dim + 16, last), min(dim + 32, last), min(dim + 48, last)
                        a = b = c = d = splat(0)
                        for at in range(length):
                            weight, value = splat(scores[at]), keys[at] + d_head
                            a = fma(weight, load(pairs, value + dim), a)
                            b = fma(weight, load(pairs, value + to_b), b)
                            c = fma(weight, load(pairs, value + to_c), c)
                            d = fma(weight, load(pairs, value + to_d), d)
                        for to, mixed in ((dim, a), (to_b, b), (to_c, c), (to_d, d)):
                            store(out, own + to, fma(mixed, share, splat(0)))

    return kernel
