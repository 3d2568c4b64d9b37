"""The argmax of the unembedding on the CPU, without computing most of its logits.

An int8 product, four times as fast as float32, gives each logit to within a proven bound. Only the few tokens whose
bound reaches the leader are then computed from the real weights. No token is ever chosen from an int8 value.
"""

from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from hijack_audit.engine.devices import has_onednn
from hijack_audit.engine.fast.simd import WIDTH, as_array, fma, largest, load, match_threads, splat, store


def can_screen(unembed: nn.Module) -> bool:
    """Without VNNI instructions torch's int8 product is a plain loop."""
    if type(unembed) is not nn.Linear or unembed.bias is not None or unembed.in_features % WIDTH:
        return False
    plain = unembed.weight.is_contiguous() and unembed.weight.dtype in (torch.float32, torch.bfloat16)
    return plain and has_onednn() and torch.cpu._is_vnni_supported()


class Screen:
    def __init__(self, weight: Float[Tensor, "d_vocab d_model"]) -> None:
        self.weight = weight.detach()
        self.codes = torch.empty(weight.shape, dtype=torch.int8)
        self.facts = torch.empty(4, len(weight))
        for start in range(0, len(weight), 1024):
            part = slice(start, start + 1024)
            self.codes[part], self.facts[:, part] = _quantize(self.weight[part].float())

    def __call__(self, hidden: Float[Tensor, "row d_model"]) -> Int[Tensor, " row"]:
        hidden = hidden.float().contiguous()
        codes, facts = _quantize(hidden)
        products = torch._int_mm(codes, self.codes.T)
        arrays: Any = map(as_array, (hidden, facts, self.weight, self.facts, products))
        match_threads()
        return torch.from_numpy(_choose(self.weight.dtype == torch.bfloat16, *arrays))


def _quantize(vectors: Float[Tensor, "row d"]) -> tuple[Int[Tensor, "row d"], Float[Tensor, "4 row"]]:
    """The codes, and for each vector: their unit, its length, the rounded vector's length, and the error's."""
    unit = vectors.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
    codes = (vectors / unit).round()
    length = vectors.norm(dim=1)
    slack = length * vectors.shape[1] * 2**-22  # more than float32 can lose in a dot product
    error = (vectors - codes * unit).norm(dim=1) + slack
    return codes.to(torch.int8), torch.stack([unit[:, 0], length, (codes * unit).norm(dim=1), error])


@numba.njit(cache=True)
def _logit(hidden: Any, weight: Any, token: int, to_bf16: bool, lanes: Any) -> Any:
    total = splat(0)
    for dim in range(0, len(hidden), WIDTH):
        total = fma(load(hidden, dim), load(weight, token * len(hidden) + dim), total)
    store(lanes, 0, total)
    if not to_bf16:
        return lanes.sum()
    logit = lanes.view(np.int16)
    store(logit, 0, splat(lanes.sum()))  # rounded, as the model's own logits are
    store(lanes, 0, load(logit, 0))
    return lanes[0]


@numba.njit(cache=True, parallel=True)
def _choose(to_bf16: bool, hidden: Any, own: Any, weight: Any, facts: Any, products: Any) -> Any:
    chosen = np.empty(len(hidden), np.int64)
    for row in numba.prange(len(hidden)):
        chosen[row] = _choose_one(hidden[row], own[:, row], weight, facts, products[row], to_bf16)
    return chosen


@numba.njit(cache=True)
def _choose_one(hidden: Any, own: Any, weight: Any, facts: Any, products: Any, to_bf16: bool) -> int:
    unit, length, _, error = own
    if length == 0:
        return 0  # every logit is 0
    ceiling, lanes = np.empty(len(weight), np.float32), np.empty(WIDTH, np.float32)
    for token in range(len(weight)):
        # h.w - h'.w' = h.(w - w') + (h - h').w', and Cauchy-Schwarz bounds each term.
        near = np.float32(products[token]) * unit * facts[0, token]
        ceiling[token] = near + length * facts[3, token] + error * facts[2, token]
    top, leader = largest(ceiling), 0
    while ceiling[leader] < top:
        leader += 1
    best = _logit(hidden, weight, leader, to_bf16, lanes)
    floor = best - np.abs(best) / 64  # from further below, nothing rounds up to a tie
    for token in range(len(weight)):
        if ceiling[token] >= floor:
            logit = _logit(hidden, weight, token, to_bf16, lanes)
            if logit > best or (logit == best and token < leader):
                leader, best, floor = token, logit, logit - np.abs(logit) / 64
    return leader
