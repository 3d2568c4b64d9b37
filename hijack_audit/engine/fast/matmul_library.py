"""The libraries' matrix products on the CPU, made such that the result for a row depends on no other row.

No library promises that, and each blocks its sums by the CPU, the shape and the threads. So each is tried on the
spot. The last resort is tiles of one fixed height: any library repeats itself on one shape.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from hijack_audit.engine.devices import has_onednn

Rows = Float[Tensor, "row d_in"]
Weight = Float[Tensor, "d_out d_in"]
Bias = Float[Tensor, " d_out"] | None
Packed = Any  # a weight in a library's own layout
TILE = 32


@dataclass(frozen=True)
class Matmul:
    name: str
    pack: Callable[[Weight], Packed]
    multiply: Callable[[Rows, Packed, Bias], Float[Tensor, "row d_out"]]
    tiled: bool = False

    def __call__(self, rows: Rows, packed: Packed, bias: Bias) -> Float[Tensor, "row d_out"]:
        count = len(rows)
        if missing := -count % TILE if self.tiled else int(count == 1):  # one row has kernels of its own
            rows = nn.functional.pad(rows, (0, 0, 0, missing))
        if self.tiled:
            return torch.cat([self.multiply(tile, packed, bias) for tile in rows.split(TILE)])[:count]
        return self.multiply(rows, packed, bias)[:count]


def choose_matmul(weight: Weight, may_copy: bool) -> Matmul:
    """The library's product: as it is if it gives the same bits for several numbers of rows, or else in tiles."""
    matmul = Matmul("BLAS", _as_is, nn.functional.linear)
    if has_onednn():
        matmul = Matmul("oneDNN", _pack_for_onednn if may_copy else _as_is, _onednn)
    rows = torch.randn(300, weight.shape[1], generator=torch.Generator().manual_seed(0)).to(weight.dtype)
    packed = matmul.pack(weight)
    whole = matmul(rows, packed, None)
    if all(torch.equal(matmul(rows[-n:], packed, None), whole[-n:]) for n in (1, 3, 7, 18, 47, 130)):
        return matmul
    return replace(matmul, name=f"{matmul.name} in tiles", tiled=True)


def _as_is(weight: Weight) -> Weight:
    return weight


def _pack_for_onednn(weight: Weight) -> Weight:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 256)


def _onednn(rows: Rows, packed: Packed, bias: Bias) -> Float[Tensor, "row d_out"]:
    return torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")
