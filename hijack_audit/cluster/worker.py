"""What runs in each Ray worker: one model, and one share of requests at a time."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hijack_audit.engine.generate import Engine
from hijack_audit.engine.loading import load_model
from hijack_audit.engine.requests import Finished, Request

REPORT_SECONDS = 0.5  # The least work between two reports, so that a busy driver never stalls the batch.


class Worker:
    """The driver calls `load` once, then `begin` and `advance` until a share is done."""

    def load(self, loading: Mapping[str, Any], limits: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """Load the model, and return its engine's identity and provenance."""
        self.engine = Engine(load_model(**loading), **limits)
        return self.engine.identity, self.engine.provenance

    def map(self, function: Callable[[Any, Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(self.engine.model, item) for item in items]

    def begin(self, share: Mapping[int, Request], max_new_tokens: int) -> Finished:
        """Drop any unfinished share, and start on this one."""
        self.indices: Sequence[int] = list(share)
        self.steps: Iterator[Finished] = self.engine.stream(list(share.values()), max_new_tokens)
        return self.advance()

    def advance(self) -> Finished:
        """Decode until there is something to report, under the driver's indices."""
        finished: Finished = []
        due = time.monotonic() + REPORT_SECONDS
        for step in self.steps:
            finished += [(self.indices[place], generation) for place, generation in step]
            if time.monotonic() >= due:
                break
        return finished
