"""CPU stand-ins for a model's linear layers and activations, whose result for a row depends on no other row."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hijack_audit.engine.devices import has_fast_bf16, has_onednn

_TILE = 32
_GRAIN = 32768  # torch gives a thread at least this many elements


class RowLinear(nn.Module):
    """A linear layer through oneDNN, which sums in one order for any two or more rows. MKL does not.

    Where the CPU has no bf16 instructions, bf16 values are multiplied in float32 and the result is rounded: the same
    arithmetic, at five times the speed of the emulation. NF4 weights are dequantised first.
    """

    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.source = layer.weight
        self.transposed = isinstance(layer, Conv1D)
        self.onednn = has_onednn()
        native = dtype == torch.bfloat16 and has_fast_bf16(torch.device("cpu"))
        self.compute = dtype if native else torch.float32
        bias = layer.bias
        self.bias = bias.detach().to(self.compute) if isinstance(bias, Tensor) else None
        self.as_is = self.source.dtype == torch.float32 and not self.transposed
        self.kept: Float[Tensor, "d_out d_in"] | None = None

    def keep_copy(self, budget: int) -> int:
        """Prepare the weight once, if that fits the budget, and not in each step. Returns the bytes taken."""
        state = getattr(self.source, "quant_state", None)
        size = 0 if self.as_is else (state or self.source).shape.numel() * self.compute.itemsize  # type: ignore[arg-type]
        if size > budget:
            return 0
        self.kept = self._prepared()
        return size

    def forward(self, x: Float[Tensor, "*row d_in"]) -> Float[Tensor, "*row d_out"]:
        weight = self._prepared() if self.kept is None else self.kept
        rows = x.reshape(-1, x.shape[-1]).to(self.compute)
        count = len(rows)
        if (
            missing := max(2 - count, 0) if self.onednn else -count % _TILE
        ):  # oneDNN has another kernel for one row
            rows = nn.functional.pad(rows, (0, 0, 0, missing))
        if self.onednn:
            out = torch.ops.mkldnn._linear_pointwise(rows, weight, self.bias, "none", [], "")
        else:  # any BLAS repeats itself on one shape
            out = torch.cat([nn.functional.linear(tile, weight, self.bias) for tile in rows.split(_TILE)])
        return out[:count].to(x.dtype).view(*x.shape[:-1], -1)

    def _prepared(self) -> Float[Tensor, "d_out d_in"]:
        weight: Tensor = self.source.data  # type: ignore[assignment]
        if self.as_is:
            return weight
        if (state := getattr(self.source, "quant_state", None)) is not None:
            from bitsandbytes.functional import dequantize_4bit

            weight = dequantize_4bit(weight, state)
        weight = (weight.T if self.transposed else weight).to(self.compute).contiguous()
        return torch.ops.mkldnn._reorder_linear_weight(weight, 256) if self.onednn else weight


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
