"""The KV cache: a pool of one-token slots, and a table that lists each run's slots in order.

Runs share a slot by listing it. A slot is free when no run does.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from hijack_audit.engine.fast.twin import Twin

Slots = Int[np.ndarray, "*token"]


class Cache:
    def __init__(self, twin: Twin, n_slots: int, max_length: int) -> None:
        # Untouched pages cost nothing, and the lowest free slots are used first.
        self.layers: list[Float[Tensor, "kv_head slot 2 d_head"]] = [
            torch.empty(twin.kv_heads, n_slots, 2, twin.d_head, dtype=twin.cache_dtype, device=device)
            for device in twin.devices
        ]
        self.users = np.zeros(n_slots, np.int32)
        self.table: Int[np.ndarray, "seat pos"] = np.zeros((16, max_length), np.int32)
        self._seats = list(range(16))

    @property
    def free(self) -> int:
        return len(self.users) - int(np.count_nonzero(self.users))

    def take_seat(self) -> int:
        if not self._seats:
            self._seats = list(range(len(self.table), 2 * len(self.table)))
            self.table = np.concatenate([self.table, np.zeros_like(self.table)])
        return self._seats.pop()

    def leave_seat(self, seat: int, length: int) -> None:
        self.users[self.table[seat, :length]] -= 1
        self._seats.append(seat)

    def unused(self, count: int) -> Slots:
        """Free slots. They stay free until `write` lists them."""
        return np.flatnonzero(self.users == 0)[:count]

    def write(self, seats: int | Slots, positions: Sequence[int] | Slots, slots: Slots) -> None:
        self.table[seats, positions] = slots
        np.add.at(self.users, slots.ravel(), np.int32(1))

    def unlist(self, seats: Slots, positions: Slots) -> None:
        np.subtract.at(self.users, self.table[seats, positions], np.int32(1))
