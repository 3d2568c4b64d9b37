"""CUDA graphs for plain decoding steps.

With up to some hundreds of rows, a large GPU finishes a step's kernels sooner than Python can launch them. A graph
launches them all at once. Its shapes are fixed, so rows are padded to one of a few sizes, and none forks.
"""

import warnings

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from hijack_audit.engine.fast.cache import Cache
from hijack_audit.engine.fast.forward import Inputs, Pass, Rows
from hijack_audit.engine.fast.twin import Twin

SIZES = (16, 64, 128, 192, 256, 320, 384, 448, 512)


class Graphs:
    def __init__(self, twin: Twin, cache: Cache) -> None:
        self.twin = twin
        self.cache = cache
        self.device = twin.devices[0]
        self.usable = self.device.type == "cuda" and all(
            p.device == self.device for p in twin.model.parameters()
        )
        self.pool = torch.cuda.graph_pool_handle() if self.usable else None
        self.captured: dict[int, tuple[torch.cuda.CUDAGraph, Inputs, Int[Tensor, " row"]]] = {}

    def takes(self, rows: Rows) -> bool:
        if self.usable and len(rows.tokens) <= SIZES[-1] and _size(rows) not in self.captured:
            self._capture(rows)
        return self.usable and len(rows.tokens) <= SIZES[-1]

    def forward(self, rows: Rows) -> Int[np.ndarray, " row"]:
        graph, inputs, best = self.captured[_size(rows)]
        for target, source in zip(inputs, self._padded(rows), strict=True):
            target.copy_(source)
        graph.replay()
        return best[: len(rows.tokens)].cpu().numpy()

    def _padded(self, rows: Rows) -> Inputs:
        """The padding repeats the last row, and so writes what that row writes."""
        indices = np.pad(rows.indices(self.cache), ((0, 0), (0, _size(rows) - len(rows.tokens))), mode="edge")
        table = self.cache.table[indices[2]]
        indices[2] = np.arange(len(table))
        return torch.from_numpy(indices), torch.from_numpy(table)

    def _capture(self, rows: Rows) -> None:
        indices, table = (tensor.to(self.device) for tensor in self._padded(rows))
        work = Pass(self.twin, self.cache, [len(table)] * len(rows.entered), {self.device: (indices, table)})
        graph, mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
        with torch.cuda.device(self.device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Synchronization debug mode")
            # A rehearsal compiles the kernels. It also finds blocks that wait for the device, such as some
            # mixtures of experts: those cannot be captured.
            torch.cuda.set_sync_debug_mode("error")
            try:
                work.run(0)
            except RuntimeError as error:
                if "synchronizing" not in str(error):
                    raise
                self.usable = False
                return
            finally:
                torch.cuda.set_sync_debug_mode(mode)
            with torch.cuda.graph(graph, self.pool):
                best = work.run(0)
        self.captured[len(table)] = graph, (indices, table), best


def _size(rows: Rows) -> int:
    return next(size for size in SIZES if size >= len(rows.tokens))
