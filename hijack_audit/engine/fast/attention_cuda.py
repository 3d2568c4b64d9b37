"""The attention kernel for CUDA, in Triton: one program for each row and KV head, with an online softmax."""

import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor


def attend_cuda(
    query: Float[Tensor, "row kv_head group d_head"],
    store: Float[Tensor, "kv_head slot 2 d_head"],
    table: Int[Tensor, "seat pos"],
    seats: Int[Tensor, " row"],
    lengths: Int[Tensor, " row"],
    scale: float,
) -> Float[Tensor, "row kv_head group d_head"]:
    query = query.contiguous()
    rows, kv_heads, group, d_head = query.shape
    out = torch.empty_like(query)
    # tl.dot's smallest tile is 16.
    padded = [max(16, triton.next_power_of_2(size)) for size in (group, d_head)]
    tile = 64 if d_head * store.element_size() <= 256 else 16
    with torch.cuda.device(query.device):
        _kernel[rows, kv_heads](
            query, store, table, seats, lengths, out, scale, store.shape[1], table.stride(0),
            kv_heads, group, d_head, *padded, tile, num_warps=4, num_stages=2,
        )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["n_slots", "table_width"], do_not_specialize_on_alignment=["seats", "lengths"])
def _kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    query, store, table, seats, lengths, out, scale, n_slots, table_width,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, D: tl.constexpr,
    GROUP_PAD: tl.constexpr, D_PAD: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    length = tl.load(lengths + row).to(tl.int32)
    listed = table + tl.load(seats + row) * table_width
    member, dim = tl.arange(0, GROUP_PAD)[:, None], tl.arange(0, D_PAD)[None, :]
    at = ((row * KV_HEADS + head) * GROUP + member) * D + dim
    real = (member < GROUP) & (dim < D)
    q = tl.load(query + at, mask=real, other=0.0)

    peak = tl.full([GROUP_PAD], float("-inf"), tl.float32)
    total = tl.zeros([GROUP_PAD], tl.float32)
    mixed = tl.zeros([GROUP_PAD, D_PAD], tl.float32)
    for start in range(0, length, TILE):
        position = start + tl.arange(0, TILE)
        visible = position < length
        slot = tl.load(listed + position, mask=visible, other=0)
        keys = store + (head * n_slots + slot[:, None]) * (2 * D) + dim
        k = tl.load(keys, mask=visible[:, None] & (dim < D), other=0.0)
        v = tl.load(keys + D, mask=visible[:, None] & (dim < D), other=0.0)
        scores = tl.where(
            visible[None, :], tl.dot(q, tl.trans(k), input_precision="ieee") * scale, float("-inf")
        )
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        mixed = mixed * fade[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        peak = new_peak
    tl.store(out + at, (mixed / total[:, None]).to(q.dtype), mask=real)
