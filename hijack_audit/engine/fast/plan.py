"""Which rows one step computes, and from which block on.

Runs with the same prompt and tokens have the same *history*. Until the block where a patch first acts (its
*depth*) they hold the same activations, so one row serves them all, and each other patch forks off that row at its
own depth. Runs whose patches also agree so far, such as K = 2 and K = 4 in steps 1 and 2, are one *lane*.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache

import numpy as np
from jaxtyping import Int

from hijack_audit.engine.run import Run


@cache
def depth_of(hook: str) -> int:
    """The first block whose arithmetic a patch at this hook point can change."""
    if not hook.startswith("blocks."):
        return 0
    return int(hook.split(".")[1]) + hook.endswith("hook_resid_post")


class Track:
    """What the fast decoder knows of a run in flight."""

    __slots__ = ("cached", "depth", "edits", "history", "lane", "run", "seat")

    def __init__(self, run: Run, seat: int, n_layers: int) -> None:
        request = run.request
        self.run = run
        self.seat = seat  # its row in the cache's table
        self.cached = 0  # positions whose keys and values are in the cache
        # A noisy run shares no row either, so that its noise is added to its own.
        self.history: Hashable = run if request.fresh or request.noise else tuple(run.prompt)
        self.edits = request.patch.step_digests() if request.patch else []
        self.depth = depth_of(request.patch.hook) if request.patch else n_layers + 1
        self.lane = 0

    def edit(self, n_layers: int) -> tuple[int, bytes]:
        """The depth and a hash of what has been patched up to this step."""
        step = len(self.run.tokens)
        if step < len(self.edits):
            return self.depth, self.edits[step]
        if self.edits and self.depth < n_layers:
            return self.depth, self.edits[-1]
        return n_layers + 1, b""  # a patch after the last block leaves nothing in the cache


class Plan:
    """This step's lanes, in the order in which they enter. Making it sets each track's `lane`.

    Attributes:
        leads: One track of each lane.
        root: For each lane, the lane that stands in for it until it enters.
        entered: For each depth from 0 to n_layers, how many lanes have entered by then.
    """

    def __init__(self, tracks: Sequence[Track], n_layers: int) -> None:
        histories: dict[Hashable, dict[tuple[int, bytes], list[Track]]] = defaultdict(dict)
        for track in tracks:
            histories[track.history, track.run.tokens[-1] if track.run.tokens else None].setdefault(
                track.edit(n_layers), []
            ).append(track)

        lanes = []  # (entry depth, history, tracks)
        for history, by_edit in enumerate(histories.values()):
            deepest = max(by_edit)  # unpatched the longest, so it can stand in for the others
            lanes += [
                (-1 if edit == deepest else edit[0], history, members) for edit, members in by_edit.items()
            ]
        lanes.sort(key=lambda lane: lane[0])

        self.leads = [members[0] for _, _, members in lanes]
        self.root: Int[np.ndarray, " lane"] = np.array([history for _, history, _ in lanes])
        entries = [entry for entry, _, _ in lanes]
        self.entered: list[int] = np.searchsorted(entries, np.arange(n_layers + 1), side="right").tolist()
        for lane, (_, _, members) in enumerate(lanes):
            for track in members:
                track.lane = lane
