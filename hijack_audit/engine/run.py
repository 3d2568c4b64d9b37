"""A request in flight."""

from collections import defaultdict
from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from hijack_audit.engine.requests import Request


class Run:
    """A request and what has been generated for it so far. It compares by identity."""

    def __init__(self, index: int, request: Request, cap: int) -> None:
        self.index = index
        self.request = request
        self.cap = cap
        self.prompt = [int(token) for token in request.token_ids]
        self.patch_steps = len(request.patch.values) if request.patch else 0
        self.record_steps = request.record_steps if request.record else 0
        # Up to this many tokens, something acts on each step, so the run must take them one at a time.
        voting = cap if request.group is not None else 0
        self.guided_steps = max(1, self.patch_steps, self.record_steps, len(request.forced), voting)
        self.tokens: list[int] = []
        self.recorded: dict[str, list[Float[Tensor, " *width"]]] = defaultdict(list)

    def restart(self) -> None:
        self.tokens = []
        self.recorded.clear()


@dataclass
class Stats:
    """The work that an engine has done.

    Attributes:
        tokens: Tokens in finished generations.
        steps: Forward passes.
        block_rows: Evaluations of one block at one position.
        missed_block_rows: Those of them that were spent on guessed tokens that were wrong.
        unshared_block_rows: What the rest would be if runs shared nothing but one prefill of each prompt.
    """

    tokens: int = 0
    steps: int = 0
    block_rows: int = 0
    missed_block_rows: int = 0
    unshared_block_rows: int = 0
