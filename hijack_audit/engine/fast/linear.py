"""CPU stand-ins for a model's linear layers and activations, whose result for a row depends on no other row."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hijack_audit.engine.devices import has_fast_bf16
from hijack_audit.engine.fast.matmuls import Matmul, Packed, choose_matmul

_GRAIN = 32768  # torch gives a thread at least this many elements


class RowLinear(nn.Module):
    """A linear layer. `matmuls` holds the product chosen for each kind of weight, and gains this one's.

    Where the CPU has no bf16 instructions, bf16 values are multiplied in float32 and the result is rounded: the same
    arithmetic, at five times the speed of the emulation. NF4 weights are dequantised first.
    """

    def __init__(self, layer: Any, dtype: torch.dtype, matmuls: dict[object, Matmul]) -> None:
        super().__init__()
        self.source = layer.weight
        self.quant_state = getattr(layer.weight, "quant_state", None)
        self.transposed = isinstance(layer, Conv1D)
        native = dtype == torch.bfloat16 and has_fast_bf16(torch.device("cpu"))
        self.compute = dtype if native else torch.float32
        self.bias = None if layer.bias is None else layer.bias.detach().to(self.compute)
        copied = self.source.dtype != torch.float32 or self.transposed  # a float32 model is not held twice
        shape = (self.quant_state or self.source).shape
        self.copy_bytes: int = copied * shape.numel() * self.compute.itemsize
        if (shape, copied) not in matmuls:
            matmuls[shape, copied] = choose_matmul(self._dense(), copied)
        self.matmul = matmuls[shape, copied]
        self.kept: Packed = None

    def keep_copy(self, budget: int) -> int:
        """Pack the weight once, if that fits the budget, and not in each step. Returns the bytes taken."""
        if self.copy_bytes > max(budget, 0):
            return 0
        self.kept = self.matmul.pack(self._dense())
        return self.copy_bytes

    def forward(self, x: Float[Tensor, "*row d_in"]) -> Float[Tensor, "*row d_out"]:
        packed = self.matmul.pack(self._dense()) if self.kept is None else self.kept
        out = self.matmul(x.reshape(-1, x.shape[-1]).to(self.compute), packed, self.bias)
        return out.to(x.dtype).view(*x.shape[:-1], -1)

    def _dense(self) -> Float[Tensor, "d_out d_in"]:
        weight = self.source.data
        if self.quant_state is not None:
            from bitsandbytes.functional import dequantize_4bit

            weight = dequantize_4bit(weight, self.quant_state)
        return (weight.T if self.transposed else weight).to(self.compute).contiguous()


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
