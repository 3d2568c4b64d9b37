"""One forward pass over a step's rows, which grow in number as lanes fork off on the way up."""

from collections.abc import Mapping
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

Inputs = tuple[Int[Tensor, "6 row"], Int[Tensor, "seat pos"]]


@dataclass(frozen=True)
class Rows:
    """A step's rows, in the order in which they enter."""

    tokens: Int[np.ndarray, " row"]
    seats: Int[np.ndarray, " row"]
    positions: Int[np.ndarray, " row"]
    root: Int[np.ndarray, " row"]  # the row that stands in for it until it enters
    entered: list[int]  # how many rows each block computes, and last, how many leave the last block
    first_lane: int  # rows before this one are prompt tokens

    def indices(self, cache: Cache) -> Int[np.ndarray, "6 row"]:
        """All that the device needs, for one transfer."""
        slots = cache.table[self.seats, self.positions]
        return np.stack([self.root, slots, self.seats, self.positions + 1, self.tokens, self.positions])


def forward(twin: Twin, cache: Cache, rows: Rows) -> Int[np.ndarray, " lane_row"]:
    """Fill the rows' cache slots, and give the argmax token after each row that is no prompt token."""
    indices, table = torch.from_numpy(rows.indices(cache)), torch.from_numpy(cache.table)
    on = {device: (indices.to(device), table.to(device)) for device in set(twin.devices)}
    return Pass(twin, cache, rows.entered, on).run(rows.first_lane).cpu().numpy()


class Pass:
    """The work on the device. `on` holds `Rows.indices` and the cache's table, for each device."""

    def __init__(
        self, twin: Twin, cache: Cache, entered: list[int], on: Mapping[torch.device, Inputs]
    ) -> None:
        self.twin = twin
        self.layers = cache.layers
        self.entered = entered
        self.on = {device: (*indices, table) for device, (indices, table) in on.items()}
        self.widened: dict[int, Any] = {}

    def run(self, first_lane: int) -> Int[Tensor, " lane_row"]:
        start = self.entered[0]
        *_, tokens, positions, _ = self.on[self.twin.devices[0]]
        with ExitStack() as stack:
            for layer, block in enumerate(self.twin.blocks):
                if self.entered[layer + 1] > self.entered[layer]:
                    # Ahead of the block's own taps, so that a fork gets the residual from before any patch.
                    stack.enter_context(block.register_forward_hook(partial(self.fork, layer), prepend=True))
                if self.entered[layer] > start:
                    widen = partial(self.widen, layer)
                    stack.enter_context(block.register_forward_pre_hook(widen, with_kwargs=True))
            hidden = self.twin.decoder(
                input_ids=tokens[:start, None],
                position_ids=positions[:start, None],
                use_cache=False,
                paged_attention=self.attention,
            ).last_hidden_state
        return self.twin.argmax(hidden[first_lane:, 0])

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
        store = self.layers[layer]
        _, slots, seats, lengths, *_, table = self.on[store.device]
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
