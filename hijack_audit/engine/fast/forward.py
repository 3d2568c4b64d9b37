"""One forward pass over a step's rows, which grow in number as lanes fork off on the way up."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from hijack_audit.engine.fast.attention import attend
from hijack_audit.engine.fast.cache import Cache
from hijack_audit.engine.fast.twin import Twin


@dataclass(frozen=True)
class Rows:
    """A step's rows, in the order in which they enter."""

    tokens: Int[np.ndarray, " row"]
    seats: Int[np.ndarray, " row"]
    positions: Int[np.ndarray, " row"]
    root: Int[np.ndarray, " row"]  # the row that stands in for it until it enters
    entered: list[int]  # how many rows each block computes, and last, how many leave the last block
    first_lane: int  # rows before this one are prompt tokens


def forward(twin: Twin, cache: Cache, rows: Rows) -> Int[np.ndarray, " lane_row"]:
    """Fill the rows' cache slots, and give the argmax token after each row that is no prompt token."""
    step = _Step(twin, cache, rows)
    start = rows.entered[0]
    device = twin.devices[0]
    with ExitStack() as stack:
        for layer, block in enumerate(twin.blocks):
            # Ahead of the block's own taps, so that a fork gets its parent's residual from before any patch.
            if rows.entered[layer + 1] > rows.entered[layer]:
                stack.enter_context(block.register_forward_hook(partial(step.fork, layer), prepend=True))
            if rows.entered[layer] > start:
                stack.enter_context(
                    block.register_forward_pre_hook(partial(step.widen, layer), with_kwargs=True)
                )
        hidden = twin.model.hf.get_decoder()(
            input_ids=torch.from_numpy(rows.tokens[:start, None]).to(device),
            position_ids=torch.from_numpy(rows.positions[:start, None]).to(device),
            use_cache=False,
            paged_attention=step.attention,
        ).last_hidden_state
    return twin.argmax(hidden[rows.first_lane :, 0]).cpu().numpy()


class _Step:
    def __init__(self, twin: Twin, cache: Cache, rows: Rows) -> None:
        self.cache = cache
        self.entered = rows.entered
        slots = cache.table[rows.seats, rows.positions]
        indices = torch.from_numpy(
            np.stack([rows.root, slots, rows.seats, rows.positions + 1]).astype(np.int64)
        )
        table = torch.from_numpy(cache.table)
        self.on = {device: (*indices.to(device), table.to(device)) for device in set(twin.devices)}
        self.widened: dict[int, Any] = {}

    def fork(self, layer: int, _block: nn.Module, _args: Any, output: Any) -> Any:
        hidden = output[0] if isinstance(output, tuple) else output
        hidden = self._grow(hidden, self.entered[layer + 1])
        return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

    def widen(self, layer: int, _block: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        """Give the forked rows their rotary angles, which the model computed for the first block's rows."""
        if (angles := kwargs.get("position_embeddings")) is None:
            return None
        if id(angles) not in self.widened:
            self.widened[id(angles)] = [self._grow(part, self.entered[-1]) for part in angles]
        cut = tuple(part[: self.entered[layer]] for part in self.widened[id(angles)])
        return args, {**kwargs, "position_embeddings": cut}

    def attention(
        self,
        layer: int,
        query: Float[Tensor, "row head d_head"],
        key: Float[Tensor, "row kv_head d_head"],
        value: Float[Tensor, "row kv_head d_head"],
        scale: float,
    ) -> Float[Tensor, "row head d_head"]:
        store = self.cache.layers[layer]
        _, slots, seats, lengths, table = self.on[store.device]
        # A lane that has not entered yet gets its root's keys and values: it needs them once their tokens differ.
        pairs = self._grow(torch.stack([key, value], 2), len(slots))
        store.index_copy_(1, slots, pairs.transpose(0, 1).to(store.dtype))
        count = len(query)
        return attend(query, store, table, seats[:count], lengths[:count], scale)

    def _grow(self, tensor: Float[Tensor, "row ..."], count: int) -> Float[Tensor, "more_rows ..."]:
        if len(tensor) == count:
            return tensor
        root = self.on[tensor.device][0]
        return torch.cat([tensor, tensor.index_select(0, root[len(tensor) : count])])
