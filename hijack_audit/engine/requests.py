"""What the engine is asked for, and what it gives back. Importing this does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import xxhash

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Patch:
    """Replace the hook point `hook` at the last position in steps 1 to `len(values)`.

    Step 1 is the forward pass at the last prompt token. On a per-head point such as `attn.hook_z`, `values` is
    [step, head, d_head] for all heads, and `heads` picks the ones that are written.
    """

    hook: str
    values: Float[Tensor, " step *width"]
    heads: Sequence[int] | None = None

    def step_digests(self) -> list[bytes]:
        """For each step, a hash of all that has been written up to it."""
        state = xxhash.xxh3_128(
            repr((self.hook, None if self.heads is None else sorted(self.heads))).encode()
        )
        digests = []
        for step in self.values.detach().cpu().double().contiguous().numpy():
            state.update(step.tobytes())
            digests.append(state.digest())
        return digests


@dataclass(frozen=True)
class EmbeddingNoise:
    """Gaussian noise on the prompt's embeddings at positions `start` to `stop - 1`.

    `sigma` is relative to the std of those embeddings. The noise depends on `seed` and on nothing in the batch.
    """

    start: int
    stop: int
    sigma: float
    seed: int


@dataclass(frozen=True, eq=False)
class Request:
    """One greedy run.

    Attributes:
        token_ids: The whole prompt, special tokens included.
        patch: What to write into the run's first steps.
        record: Hook points whose last-position values are kept, after any patch, for `record_steps` steps.
        forced: The run's first tokens, taken in place of the argmax.
        noise: Noise on the prompt's embeddings.
        group: Requests of one call with the same group vote: all take the majority's token at each step.
        fresh: Share no decoding work with any other request.
    """

    token_ids: Sequence[int]
    patch: Patch | None = None
    record: Sequence[str] = ()
    record_steps: int = 1
    forced: Sequence[int] = ()
    noise: EmbeddingNoise | None = None
    group: str | None = None
    fresh: bool = False

    def digest(self) -> str:
        """A hash of all in this request that decides its generation. A voter also depends on its group."""
        parts = (
            [int(token) for token in self.token_ids],
            self.patch.step_digests()[-1:] if self.patch else [],
            (sorted(self.record), self.record_steps) if self.record else None,
            [int(token) for token in self.forced],
            self.noise,
        )
        return xxhash.xxh3_128_hexdigest(repr(parts).encode())


@dataclass(frozen=True)
class Generation:
    """A finished run.

    Attributes:
        tokens: The new tokens, with the EOS.
        text: Those tokens decoded, without the EOS.
        finished: Whether an EOS ended the run, and not the cap.
        activations: For each recorded hook point, its values on the CPU, one row a step.
    """

    tokens: list[int]
    text: str
    finished: bool
    activations: Mapping[str, Float[Tensor, " step *width"]] = field(
        default_factory=dict, compare=False, repr=False
    )


Finished = list[tuple[int, Generation]]  # each with the index of its request
