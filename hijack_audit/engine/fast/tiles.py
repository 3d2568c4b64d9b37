"""The two inner steps of the CPU's matrix product, written as LLVM so that their vectors stay in registers."""

from typing import Any

from numba import types
from numba.core import cgutils

from hijack_audit.engine.fast.simd import (
    FLOATS,
    INTS,
    WIDTH,
    emit_fma,
    emit_prefetch,
    emit_splat,
    emit_unzip,
    intrinsic,
)

DEPTH = 128  # inputs in a block of weights. It sets the order of the sums.
_UNROLL = 4


def _pointer(builder: Any, start: Any, index: Any, stride: int, offset: int = 0) -> Any:
    """&start[index * stride + offset]"""
    return builder.gep(start, [builder.add(builder.mul(index, index.type(stride)), index.type(offset))])


def _data(context: Any, builder: Any, signature: Any, args: Any, index: int) -> Any:
    return context.make_array(signature.args[index])(context, builder, args[index]).data


@intrinsic
def transpose(_typing: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, width: Any) -> Any:
    """Take 64 bytes from each of 16 rows of `source`, and make them 16 columns of the float32 `target`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(array: int, index: int) -> Any:
            start = builder.gep(_data(context, builder, signature, args, array), [args[array + 1]])
            return builder.bitcast(_pointer(builder, start, args[array + 2], index), INTS.as_pointer())

        words = [builder.load(row(0, index), align=2) for index in range(WIDTH)]
        for _ in range(4):
            pairs = [emit_unzip(builder, *words[index : index + 2]) for index in range(0, WIDTH, 2)]
            words = [pair[half] for half in (0, 1) for pair in pairs]
        if source.dtype != types.float32:  # a word is two bf16 values
            shift, mask = INTS([16] * WIDTH), INTS([-(2**16)] * WIDTH)
            words = [half for word in words for half in (builder.shl(word, shift), builder.and_(word, mask))]
        for index, word in enumerate(words):
            builder.store(word, row(3, index), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), build


@intrinsic(prefer_literal=True)
def multiply_tile(
    _typing: Any, rows: Any, vectors: Any, x: Any, block: Any, sums: Any, row: Any, depth: Any
) -> Any:
    """sums[row : row + rows] += x[row : row + rows, :depth] @ block[:depth]

    `x` is DEPTH wide. `block` and `sums` are `vectors` wide and aligned. `rows` and `vectors` are constants.
    """
    height, width = rows.literal_value, vectors.literal_value

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        inputs, weights, totals = (_data(context, builder, signature, args, index) for index in (2, 3, 4))
        weights, totals = (builder.bitcast(each, FLOATS.as_pointer()) for each in (weights, totals))
        first, count = args[5:]
        inputs = _pointer(builder, inputs, first, DEPTH)
        tile = [cgutils.alloca_once_value(builder, FLOATS([0] * WIDTH)) for _ in range(height * width)]

        with cgutils.for_range(builder, builder.udiv(count, count.type(_UNROLL))) as loop:
            for later in range(0, _UNROLL * height, WIDTH):  # the inputs of the tile after the next
                address = _pointer(builder, inputs, loop.index, _UNROLL * height, 2 * height * DEPTH + later)
                emit_prefetch(builder, address)
            for step in range(_UNROLL):
                line = [
                    builder.load(_pointer(builder, weights, loop.index, _UNROLL * width, step * width + at))
                    for at in range(width)
                ]
                for index in range(height):
                    value = builder.load(_pointer(builder, inputs, loop.index, _UNROLL, index * DEPTH + step))
                    value = emit_splat(builder, value)
                    for weight, total in zip(line, tile[index * width :], strict=False):
                        builder.store(emit_fma(builder, value, weight, builder.load(total)), total)

        for index, total in enumerate(tile):
            address = _pointer(builder, totals, first, width, index)
            builder.store(builder.fadd(builder.load(address), builder.load(total)), address)

    return types.void(rows, vectors, x, block, sums, types.intp, types.intp), build
