"""Which runs are in flight, which token each takes, and when it stops. Written once, for both decoders."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Protocol

import torch

from hijack_audit.engine.devices import is_out_of_memory
from hijack_audit.engine.run import Run
from hijack_audit.errors import InputError


class CacheFull(Exception):
    """The next step does not fit in the decoder's cache. Nothing has changed."""


class Decoder(Protocol):
    def has_room(self, family: Sequence[Run]) -> bool:
        """Whether these runs should join those in flight now."""

    def admit(self, run: Run) -> None: ...

    def release(self, run: Run) -> None: ...

    def step(self, runs: Sequence[Run]) -> list[list[int]]:
        """Prefill the new runs, and give each run's argmax token, followed by any more that are already certain."""


class Scheduler:
    """Keeps a decoder's batch full from a queue of families: runs that start together to share work or to vote."""

    def __init__(
        self, decoder: Decoder, runs: Sequence[Run], eos: frozenset[int], max_rows: int | None
    ) -> None:
        self.decoder = decoder
        self.eos = eos
        self.max_rows = max_rows or len(runs)
        self.live: list[Run] = []
        self.queue = deque(_families(runs))

    def __iter__(self) -> Iterator[list[Run]]:
        """The runs that finish, a list for each step in which some do."""
        while self.queue or self.live:
            try:
                self._refill()
                with torch.no_grad():
                    choices = self.decoder.step(self.live)
            except CacheFull:
                self._put_back(keep=len(self.live) * 7 // 8)
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                self._shrink()
                continue
            if finished := self._advance(choices):
                yield finished

    def _refill(self) -> None:
        while self.queue:
            family = self.queue[0]
            if self.live and (
                len(self.live) + len(family) > self.max_rows or not self.decoder.has_room(family)
            ):
                return
            self.queue.popleft()
            size = len(family) if _votes(family) else min(len(family), self.max_rows)
            while size > 1 and not _votes(family) and not self.decoder.has_room(family[:size]):
                size = size * 3 // 4
            if family[size:]:
                self.queue.appendleft(family[size:])
            self.live += family[:size]
            for run in family[:size]:
                self.decoder.admit(run)

    def _advance(self, choices: list[list[int]]) -> list[Run]:
        ballots: dict[str, Counter[int]] = defaultdict(Counter)
        for run, tokens in zip(self.live, choices, strict=True):
            if run.request.group is not None:
                ballots[run.request.group][tokens[0]] += 1
        going, finished = [], []
        for run, tokens in zip(self.live, choices, strict=True):
            if len(run.tokens) < len(run.request.forced):
                tokens = [int(run.request.forced[len(run.tokens)])]
            elif run.request.group is not None:
                ballot = ballots[run.request.group]
                tokens = [max(sorted(ballot), key=ballot.__getitem__)]
            for token in tokens:
                run.tokens.append(token)
                if token in self.eos or len(run.tokens) == run.cap:
                    self.decoder.release(run)
                    finished.append(run)
                    break
            else:
                going.append(run)
        self.live = going
        return finished

    def _shrink(self) -> None:
        """After an out-of-memory error the step is half done, so all its runs start again, fewer at a time."""
        if len(self.live) == 1 or _votes(self.live):
            raise InputError(
                "Out of memory with a single run in flight. Free some memory, lower memory_gib (--memory-gib), "
                "shorten the prompt or load the model in NF4."
            ) from None
        self.max_rows = len(self.live) // 2
        self._put_back(keep=0)

    def _put_back(self, keep: int) -> None:
        """Return the youngest runs to the queue."""
        while keep and _votes(self.live[keep - 1 : keep + 1]):
            keep -= 1
        self.live, evicted = self.live[:keep], self.live[keep:]
        for run in evicted:
            self.decoder.release(run)
            run.restart()
        self.queue.extendleft(reversed(_families(evicted)))


def _votes(runs: Sequence[Run]) -> bool:
    """Whether these runs are all of one vote group, which cannot be split."""
    group = runs[0].request.group
    return group is not None and all(run.request.group == group for run in runs)


def _families(runs: Sequence[Run]) -> list[list[Run]]:
    """Sorted by prompt, so that neighbours have the longest common opening."""

    def kin(run: Run) -> tuple[bool, str, list[int]]:
        group = run.request.group
        return (False, "", run.prompt) if group is None else (True, group, [])

    return sorted(
        (list(family) for _, family in groupby(sorted(runs, key=kin), kin)), key=lambda f: f[0].prompt
    )
