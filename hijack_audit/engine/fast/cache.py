"""The KV cache: a pool of one-token slots, and a table that lists each run's slots in order.

Runs share a slot by listing it. A slot is free when no run does.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from hijack_audit.engine.devices import free_memory
from hijack_audit.engine.fast.twin import Twin
from hijack_audit.engine.run import Run
from hijack_audit.errors import InputError

Slots = Int[np.ndarray, "*token"]


class Cache:
    def __init__(self, twin: Twin, n_slots: int, max_length: int) -> None:
        shape = twin.kv_heads, n_slots, 2, twin.d_head
        self.layers = [_reserve(shape, twin.cache_dtype, device) for device in twin.devices]
        self.users = np.zeros(n_slots, np.int32)
        self._top = 0  # no slot from here on has been used, and a large pool is mostly such slots
        self.table: Int[np.ndarray, "seat pos"] = np.zeros((16, max_length), np.int32)
        self._seats = list(range(16))

    @property
    def free(self) -> int:
        return len(self.users) - int(np.count_nonzero(self.users[: self._top]))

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
        return np.flatnonzero(self.users[: self._top + count] == 0)[:count]

    def write(self, seats: int | Slots, positions: Sequence[int] | Slots, slots: Slots) -> None:
        self.table[seats, positions] = slots
        np.add.at(self.users, slots.ravel(), np.int32(1))
        self._top = max(self._top, int(slots.max(initial=-1)) + 1)

    def unlist(self, seats: Slots, positions: Slots) -> None:
        np.subtract.at(self.users, self.table[seats, positions], np.int32(1))


def pool_size(twin: Twin, runs: Sequence[Run], longest: int, memory: int | None) -> int:
    """How many slots fit the budget, or could be needed if that is fewer."""
    per_layer = 2 * twin.kv_heads * twin.d_head * twin.cache_dtype.itemsize
    fitting = min(
        _budget(twin, device, memory) // (per_layer * twin.devices.count(device))
        for device in set(twin.devices)
    )
    voters = Counter(run.request.group for run in runs if run.request.group is not None)
    needed = longest * (1 + max(voters.values(), default=1))  # one more for the opening that is kept
    if fitting < needed:
        raise InputError(
            f"The memory budget holds {fitting} tokens of cache, and one run needs {needed}. "
            "Free some memory, or raise memory_gib (--memory-gib)."
        )
    return min(fitting, (len(runs) + 1) * longest)


def _budget(twin: Twin, device: torch.device, memory: int | None) -> int:
    if memory is not None:
        return max(memory - twin.copied_bytes, 0)
    return int(free_memory(device) * (0.75 if device.type == "cuda" else 0.5))


def _reserve(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Float[Tensor, "kv_head slot 2 d_head"]:
    """On the CPU, pages cost nothing until they are touched, and the lowest free slots are used first."""
    if device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)  # NumPy asks for huge pages, which scattered reads need
    start = -memory.ctypes.data % 64
    return torch.from_numpy(memory[start : start + size]).view(dtype).view(shape)
