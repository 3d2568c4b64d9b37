"""Attention of each row over its own list of cache slots."""

from importlib.util import find_spec

import torch
from jaxtyping import Float, Int
from torch import Tensor

_HAS_TRITON = find_spec("triton") is not None


def attend(
    query: Float[Tensor, "row head d_head"],
    store: Float[Tensor, "kv_head slot 2 d_head"],
    table: Int[Tensor, "seat pos"],
    seats: Int[Tensor, " row"],
    lengths: Int[Tensor, " row"],
    scale: float,
) -> Float[Tensor, "row head d_head"]:
    """Row r attends to the slots `table[seats[r], :lengths[r]]`."""
    grouped = query.unflatten(1, (len(store), -1))
    if query.is_cpu:
        from hijack_audit.engine.fast.attention_cpu import attend_cpu as kernel
    elif query.is_cuda and _HAS_TRITON:
        from hijack_audit.engine.fast.attention_cuda import attend_cuda as kernel  # type: ignore[assignment]
    else:
        kernel = attend_gathered  # type: ignore[assignment]
    return kernel(grouped, store, table, seats, lengths, scale).flatten(1, 2).to(query.dtype)


def attend_gathered(
    query: Float[Tensor, "row kv_head group d_head"],
    store: Float[Tensor, "kv_head slot 2 d_head"],
    table: Int[Tensor, "seat pos"],
    seats: Int[Tensor, " row"],
    lengths: Int[Tensor, " row"],
    scale: float,
) -> Float[Tensor, "row kv_head group d_head"]:
    """The plain way, for any device: copy each row's keys and values out. The kernels read them in place."""
    visible = torch.arange(table.shape[1], device=query.device) < lengths[:, None]
    slots = table[seats].where(visible, table[seats, :1])  # past its length a row lists slots never written
    size = max(1, 2**26 // (table.shape[1] * store[:, 0].numel()))
    parts = []
    for queries, listed, mask in zip(query.split(size), slots.split(size), visible.split(size), strict=True):
        keys, values = store[:, listed].transpose(0, 1).to(query.dtype).unbind(3)
        parts.append(
            torch.nn.functional.scaled_dot_product_attention(
                queries, keys, values, mask[:, None, None], scale=scale
            )
        )
    return torch.cat(parts)
