"""A float32 matrix product in numba, which reads bf16 or float32 weights where they lie.

The libraries want a float32 copy of bf16 weights, and take other kernels for few rows. Here each output is one sum in
one order, whatever the rows, the threads and the weights' dtype. A block of weights is widened and transposed into the
first-level cache, and serves all the rows from there.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hijack_audit.engine.fast.simd import WIDTH, aligned, as_array, load, match_threads, prefetch, store
from hijack_audit.engine.fast.tiles import DEPTH, multiply_tile, transpose

_ROWS = 384  # the most that share one widening


def suits(d_out: int, d_in: int) -> bool:
    return _vectors() > 0 and d_out % WIDTH == 0 and d_in % (2 * WIDTH) == 0


def multiply(
    rows: Float[Tensor, "row d_in"], weight: Float[Tensor, "d_out d_in"], bias: Float[Tensor, " d_out"] | None
) -> Float[Tensor, "row d_out"]:
    """`linear(rows, weight, bias)`, summed in float32 and rounded to the rows' dtype. The bias is float32."""
    out = rows.new_empty(len(rows), len(weight))
    start = np.zeros(len(weight), np.float32) if bias is None else bias.numpy()
    _kernel(_vectors())(as_array(rows.contiguous()), as_array(weight), start, as_array(out), match_threads())
    return out


@cache
def _vectors() -> int:
    """How many vectors wide a tile of six rows can be, and stay in this CPU's registers."""
    return {"AVX512": 4, "AVX2": 1}.get(torch.backends.cpu.get_cpu_capability(), 0)


@cache
def _kernel(vectors: int) -> Any:
    columns = vectors * WIDTH

    @numba.njit(parallel=True, cache=True, error_model="numpy")
    def kernel(x: Any, weight: Any, bias: Any, out: Any, threads: int) -> None:
        (n_rows, d_in), d_out = x.shape, len(weight)
        line, panels = 64 // weight.itemsize, -(-d_out // columns)
        bands = -(-n_rows // _ROWS)
        jobs, band = bands * panels, -(-n_rows // bands)
        wide = aligned(-(-d_in // DEPTH) * n_rows * DEPTH)  # x in float32, as [block, row, DEPTH]
        for row in numba.prange(n_rows):
            for at in range(0, d_in, WIDTH):
                store(wide, (at // DEPTH * n_rows + row) * DEPTH + at % DEPTH, load(x, row * d_in + at))

        for thread in numba.prange(threads):
            block, sums = aligned(DEPTH * columns), aligned(band * columns)
            block.fill(0)  # a narrow last panel leaves part unwritten, and stray denormals are slow
            for job in range(jobs * thread // threads, jobs * (thread + 1) // threads):
                top, left = job // panels * band, job % panels * columns
                height, width = min(band, n_rows - top), min(columns, d_out - left)
                # The next block is fetched behind the tiles' arithmetic, or with few tiles behind the transposing.
                share = -(-columns // (height // 6)) if height >= 18 else 0
                for row in range(height):
                    for at in range(0, width, WIDTH):
                        store(sums, row * columns + at, load(bias, left + at))

                for start in range(0, d_in, DEPTH):
                    depth, here = min(DEPTH, d_in - start), left * d_in + start
                    ahead = here + DEPTH if start + DEPTH < d_in else (left + columns) * d_in
                    for column in range(0, width, WIDTH):
                        for at in range(0, depth, line):
                            if share == 0:
                                for each in range(column, column + WIDTH):
                                    prefetch(weight, ahead + each * d_in + at)
                            source = here + column * d_in + at
                            transpose(weight, source, d_in, block, at * columns + column, columns)

                    inputs, whole = wide[(start // DEPTH * n_rows + top) * DEPTH :], height // 6 * 6
                    for row in range(0, whole, 6):
                        for each in range(row // 6 * share, min((row // 6 + 1) * share, columns)):
                            for at in range(0, DEPTH, line):
                                prefetch(weight, ahead + each * d_in + at)
                        multiply_tile(6, vectors, inputs, block, sums, row, depth)
                    for row in range(whole, height - 1, 2):
                        multiply_tile(2, vectors, inputs, block, sums, row, depth)
                    if height % 2:
                        multiply_tile(1, vectors, inputs, block, sums, height - 1, depth)

                for row in range(height):
                    for at in range(0, width, WIDTH):
                        store(out, (top + row) * d_out + left + at, load(sums, row * columns + at))

    return kernel
