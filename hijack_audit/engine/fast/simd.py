"""A vector of 16 floats for numba, which has no such type and leaves short loops half vectorised.

LLVM maps it to whatever the CPU has: one AVX-512 register, two of AVX2 or four of NEON. Each operation has one
fixed order of rounding. Arrays are addressed by flat offset, and hold float32, or bfloat16 viewed as int16.
The `emit_` functions write LLVM instructions, for use inside an intrinsic.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float, Shaped
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

# OpenMP first: torch's threads then do the work, and no second pool competes with them.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]

# numba's own annotation counts the typing context among a caller's arguments.
intrinsic: Callable[..., Callable[..., Any]] = numba.extending.intrinsic

WIDTH = 16
_I32 = ir.IntType(32)
FLOATS, INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_I32, WIDTH)


class _Vector(types.Type):
    pass


vector = _Vector("float32x16")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def match_threads() -> int:
    """Give numba as many threads as torch has, and return that number."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # starting numba's pool sets OpenMP's count, which torch shares
        torch.set_num_threads(threads)
    return threads


def as_array(tensor: Shaped[torch.Tensor, "*shape"]) -> Shaped[np.ndarray, "*shape"]:
    """The same memory, as `load` takes it."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _to_bf16(builder: Any, value: Any) -> Any:
    """To nearest, ties to even, as torch rounds."""
    bits, shift = builder.bitcast(value, INTS), INTS([16] * WIDTH)
    odd = builder.and_(builder.lshr(bits, shift), INTS([1] * WIDTH))
    rounded = builder.lshr(builder.add(builder.add(bits, odd), INTS([0x7FFF] * WIDTH)), shift)
    kept = builder.select(builder.fcmp_ordered("==", value, value), rounded, INTS([0x7FC0] * WIDTH))
    return builder.trunc(kept, ir.VectorType(ir.IntType(16), WIDTH))


def emit_splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(FLOATS(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, INTS([0] * WIDTH))


def emit_fma(builder: Any, *args: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{WIDTH}f32", FLOATS, *args)


def emit_prefetch(builder: Any, address: Any) -> None:
    """Into the second-level cache. An address outside the array does no harm."""
    byte = builder.bitcast(address, ir.IntType(8).as_pointer())
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, _I32(0), _I32(2), _I32(1))


def emit_unzip(builder: Any, a: Any, b: Any) -> list[Any]:
    """The even lanes of `a` and `b`, and the odd ones."""
    return [builder.shuffle_vector(a, b, INTS(list(range(i, 2 * WIDTH, 2)))) for i in (0, 1)]


@intrinsic
def load(_typing: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array.dtype == types.float32:
            return builder.load(_address(context, builder, signature, args, FLOATS), align=4)
        halves = _address(context, builder, signature, args, ir.VectorType(ir.IntType(16), WIDTH))
        widened = builder.zext(builder.load(halves, align=2), INTS)
        return builder.bitcast(builder.shl(widened, INTS([16] * WIDTH)), FLOATS)

    return vector(array, types.intp), build


@intrinsic
def store(_typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = args[2] if array.dtype == types.float32 else _to_bf16(builder, args[2])
        builder.store(value, _address(context, builder, signature, args, value.type), align=2)

    return types.void(array, types.intp, vector), build


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, _address(context, builder, signature, args, FLOATS))

    return types.void(array, types.intp), build


@intrinsic
def splat(_typing: Any, value: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return emit_splat(builder, args[0])

    return vector(types.float32), build


@intrinsic
def fma(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return emit_fma(builder, *args)

    return vector(vector, vector, vector), build


@intrinsic
def fold(_typing: Any, a: Any, b: Any) -> Any:
    """The sums of neighbouring lanes: eight from `a`, then eight from `b`."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fadd(*emit_unzip(builder, *args))

    return vector(vector, vector), build


@numba.njit(fastmath=True, cache=True)
def largest(scores: Float[np.ndarray, " pos"]) -> Any:
    # As integers, with negative floats flipped into order: LLVM vectorises that maximum.
    top = np.int32(-(2**31))
    for bits in scores.view(np.int32):
        top = max(top, np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
    return np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(np.float32)


@numba.njit(cache=True)
def aligned(size: int) -> Float[np.ndarray, " size"]:
    """An empty array that starts on a cache line."""
    memory = np.empty(size + WIDTH, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + size]
