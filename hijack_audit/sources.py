"""Sources: what a patch writes. Each is a function from a `Context` to one vector for each patched step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from hijack_audit.errors import InputError
from hijack_audit.pools import uniform
from hijack_audit.settings import unknown

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor

    from hijack_audit.recordings import Recordings
    from hijack_audit.tasks.problems import Problem


@dataclass(frozen=True)
class Context:
    """What a source may read. Activations are [step, d_model], or [step, head, d_head] at `attn.hook_z`.

    They have `k` steps, or fewer if their run ended earlier, and are copies that a source may change.
    """

    problem: Problem
    layer: int
    k: int
    draw: int
    seed: int
    n_layers: int
    noising: bool
    recordings: Recordings

    @property
    def clean(self) -> Float[Tensor, " step *width"]:
        """This problem's clean run, at the patched hook point."""
        return self.recordings.get(self.problem, False, self.layer)[: self.k].clone()

    @property
    def hijacked(self) -> Float[Tensor, " step *width"]:
        """This problem's hijacked run, at the patched hook point."""
        return self.recordings.get(self.problem, True, self.layer)[: self.k].clone()

    def reference(
        self, problem: Problem | None = None, layer: int | None = None
    ) -> Float[Tensor, " step *width"]:
        """The clean run (when noising, the hijacked one) of any problem at any layer; by default these."""
        layer = self.layer if layer is None else layer
        return self.recordings.get(problem or self.problem, self.noising, layer)[: self.k].clone()

    def noise(self) -> Float[Tensor, " step *width"]:
        """Standard normal noise shaped like `reference()`, drawn for each (seed, problem, draw, step)."""
        steps, *width = self.reference().shape
        problem = int(uniform(self.problem.key) * 2**53)
        rows = [
            np.random.default_rng([self.seed, problem, self.draw, t]).normal(size=width) for t in range(steps)
        ]
        return torch.from_numpy(np.stack(rows))


Source = Callable[[Context], Any]


def opposite_layer(layer: int, n_layers: int) -> int:
    return (layer + n_layers // 2) % n_layers


def _random(at: Context) -> Float[Tensor, " step *width"]:
    return at.noise() * at.reference().double().std(dim=-1, keepdim=True)


def _cross_problem(at: Context) -> Float[Tensor, " step *width"]:
    return at.reference(at.recordings.partner(at.problem))


def _mean(at: Context) -> Float[Tensor, " step *width"]:
    return at.recordings.mean(at.noising, at.layer)[: at.k]


SOURCES: dict[str, Source] = {
    "clean": lambda at: at.clean,
    "hijacked": lambda at: at.hijacked,
    "random": _random,
    "zero": lambda at: torch.zeros_like(at.reference()),
    "cross-layer": lambda at: at.reference(layer=opposite_layer(at.layer, at.n_layers)),
    "cross-problem": _cross_problem,
    "donor": lambda at: at.reference(at.recordings.donor),
    "mean": _mean,
}
UNPATCHED = ("none", "forced")


def source_name(source: str | Source) -> str:
    """The name under which a source's trials are reported. A function never takes a built-in's name."""
    names: Sequence[str] = (*SOURCES, *UNPATCHED)
    if callable(source):
        name = getattr(source, "__name__", "custom").strip("<>")
        return f"custom {name}" if name in names else name
    if source not in names:
        raise unknown(str(source), names, "source")
    return source


def patch_values(source: str | Source, at: Context) -> Float[Tensor, " step *width"]:
    """Call a source, and check what it returns. One vector alone is written at every step."""
    like = at.reference()
    values = (source if callable(source) else SOURCES[source])(at)
    where = f"The source {source_name(source)!r}, on problem {at.problem.id!r} at layer {at.layer},"
    if not isinstance(values, torch.Tensor | np.ndarray):
        raise InputError(
            f"{where} returned {type(values).__name__}. Return a tensor shaped like `context.clean`."
        )
    values = torch.as_tensor(values).detach().to("cpu", like.dtype, copy=True)
    if values.shape == like.shape[1:]:
        values = values.expand_as(like)
    if values.shape[1:] != like.shape[1:] or not 0 < len(values) <= at.k:
        raise InputError(
            f"{where} returned the shape {tuple(values.shape)}. Return 1 to {at.k} steps of shape "
            f"{tuple(like.shape[1:])}, like `context.clean`."
        )
    if not values.isfinite().all():
        raise InputError(f"{where} returned NaN or infinite values. Return finite ones.")
    return values
