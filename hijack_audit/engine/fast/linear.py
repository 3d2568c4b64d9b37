"""CPU stand-ins for a model's linear layers and activations, whose result for a row depends on no other row."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hijack_audit.engine.devices import has_fast_bf16
from hijack_audit.engine.fast import matmul_cpu
from hijack_audit.engine.fast.matmul_library import Matmul, Packed, choose_matmul

_GRAIN = 32768  # torch gives a thread at least this many elements


def row_linear(layer: Any, dtype: torch.dtype, matmuls: dict[object, Matmul]) -> RowLinear:
    """The stand-in for a linear layer. `matmuls` holds the library product chosen for each kind of weight.

    Where the CPU has no bf16 instructions, bf16 values are multiplied in float32 and the result is rounded: the same
    arithmetic, at five times the speed of the emulation.
    """
    if dtype == torch.bfloat16 and has_fast_bf16(torch.device("cpu")):
        return LibraryLinear(layer, dtype, matmuls)
    if dtype in (torch.bfloat16, torch.float32) and matmul_cpu.suits(*_shape(layer)):
        return OwnLinear(layer)
    return LibraryLinear(layer, torch.float32, matmuls)


def _shape(layer: Any) -> tuple[int, int]:
    return (layer.nf, layer.nx) if isinstance(layer, Conv1D) else (layer.out_features, layer.in_features)


class RowLinear(nn.Module, ABC):
    name: str  # of the kernel
    share = 0.75  # of the memory budget that copies may take; the cache gets the rest

    def __init__(self, layer: Any, bias_dtype: torch.dtype) -> None:
        super().__init__()
        self.source = layer.weight
        self.quant_state = getattr(layer.weight, "quant_state", None)
        self.transposed = isinstance(layer, Conv1D)
        self.in_place = self.quant_state is None and not self.transposed and self.source.is_contiguous()
        self.size = math.prod(_shape(layer))
        self.bias = None if layer.bias is None else layer.bias.detach().to(bias_dtype)
        self.kept: Packed = None

    @abstractmethod
    def keep_copy(self, budget: int) -> int:
        """Prepare the weight once, if that fits the budget, and not in each step. Returns the bytes taken."""

    @abstractmethod
    def multiply(self, rows: Float[Tensor, "row d_in"]) -> Float[Tensor, "row d_out"]: ...

    def forward(self, x: Float[Tensor, "*row d_in"]) -> Float[Tensor, "*row d_out"]:
        return self.multiply(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1)

    def dense(self) -> Float[Tensor, "d_out d_in"]:
        weight = self.source.data
        if self.quant_state is not None:
            from bitsandbytes.functional import dequantize_4bit

            weight = dequantize_4bit(weight, self.quant_state)
        return (weight.T if self.transposed else weight).contiguous()


class OwnLinear(RowLinear):
    name = "numba"

    def __init__(self, layer: Any) -> None:
        super().__init__(layer, torch.float32)
        if self.in_place:
            self.share = 0.25  # a copy then gains less than a larger batch does

    def keep_copy(self, budget: int) -> int:
        """Most float32 models come from bf16 checkpoints. In bf16 they give the same bits, from half the reading."""
        if (self.in_place and self.source.dtype == torch.bfloat16) or 2 * self.size > budget:
            return 0
        weight = self.dense()
        if torch.equal(narrow := weight.bfloat16(), weight):
            self.kept = narrow
        elif not self.in_place and weight.nbytes <= budget:
            self.kept = weight
        return 0 if self.kept is None else self.kept.nbytes

    def multiply(self, rows: Float[Tensor, "row d_in"]) -> Float[Tensor, "row d_out"]:
        return matmul_cpu.multiply(rows, self.dense() if self.kept is None else self.kept, self.bias)


class LibraryLinear(RowLinear):
    def __init__(self, layer: Any, compute: torch.dtype, matmuls: dict[object, Matmul]) -> None:
        super().__init__(layer, compute)
        self.compute = compute
        self.copied = not self.in_place or self.source.dtype != torch.float32  # float32 is not held twice
        if (kind := (_shape(layer), self.copied)) not in matmuls:
            matmuls[kind] = choose_matmul(self.dense().to(compute), self.copied)
        self.matmul = matmuls[kind]
        self.name = self.matmul.name

    def keep_copy(self, budget: int) -> int:
        if (size := self.copied * self.size * self.compute.itemsize) > max(budget, 0):
            return 0
        self.kept = self._pack()
        return size

    def multiply(self, rows: Float[Tensor, "row d_in"]) -> Float[Tensor, "row d_out"]:
        packed = self._pack() if self.kept is None else self.kept
        return self.matmul(rows.to(self.compute), packed, self.bias).to(rows.dtype)

    def _pack(self) -> Packed:
        return self.matmul.pack(self.dense().to(self.compute))


class WholeVectors(nn.Module):
    """An activation function, padded so that each thread's share is whole SIMD vectors.

    torch computes a share's last few elements with scalar code, whose `exp` and `tanh` round differently.
    """

    def __init__(self, function: nn.Module) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        size = x.numel()
        threads = min(torch.get_num_threads(), -(-size // _GRAIN))
        flat = x.contiguous().view(-1)
        if missing := -size % (64 * threads):
            flat = nn.functional.pad(flat, (0, missing))
        return self.function(flat)[:size].view(x.shape)
