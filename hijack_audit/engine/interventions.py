"""Patching, recording and embedding noise for one step, as hooks. Both decoders use these.

Indices and values go to the device before the forward pass, so a hook is one indexed read or write for all rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from hijack_audit.engine.checks import wrong_shape
from hijack_audit.engine.run import Run
from hijack_audit.errors import InputError

Activation = Float[Tensor, "row pos *width"]


class Placement(NamedTuple):
    """Where a decoder has put each run in this step's activations."""

    row: Callable[[Run, str], int]  # the row whose last position is the run's, at a hook point
    prompt: Callable[[Run, int, int], tuple[Sequence[int], Sequence[int]]]  # (rows, columns) of a prompt span


@contextmanager
def intervene(model: Any, runs: Sequence[Run], where: Placement, device: torch.device) -> Iterator[None]:
    """Apply the runs' interventions to the one forward pass made inside this context."""
    active = [run for run in runs if len(run.tokens) < run.guided_steps]
    readers: dict[str, list[Run]] = defaultdict(list)
    for run in active:
        for name in dict.fromkeys(run.request.record) if len(run.tokens) < run.record_steps else ():
            readers[name].append(run)
    hooks = [*_noise_hooks(active, where, device), *_patch_hooks(active, where, device)]
    recorded: dict[str, Float[Tensor, " run *width"]] = {}
    for name, group in readers.items():
        rows = torch.tensor([where.row(run, name) for run in group], device=device)
        hooks.append((name, partial(_read, recorded, name, rows)))

    with ExitStack() as stack:
        for name, function in hooks:
            stack.enter_context(hooked(model.hook_dict[name], function))
        yield
    for name, group in readers.items():
        if name not in recorded:
            raise InputError(f"The model never runs the hook point {name!r}, so it cannot be recorded.")
        for run, value in zip(group, recorded[name].cpu(), strict=True):
            run.recorded[name].append(value)


@contextmanager
def hooked(point: Any, function: Callable[[Activation], Activation | None]) -> Iterator[None]:
    """Add one hook, and afterwards remove that one alone: the user's stay."""
    point.add_hook(lambda activation, hook: function(activation))
    handle = point.fwd_hooks[-1]
    try:
        yield
    finally:
        handle.hook.remove()
        point.fwd_hooks.remove(handle)


def _patch_hooks(runs: Sequence[Run], where: Placement, device: torch.device) -> Iterator[tuple[str, Any]]:
    by_point: dict[tuple[str, tuple[int, ...] | None], dict[int, Float[Tensor, " *width"]]] = defaultdict(
        dict
    )
    for run in runs:
        if (patch := run.request.patch) and len(run.tokens) < run.patch_steps:
            heads = None if patch.heads is None else tuple(patch.heads)
            by_point[patch.hook, heads][where.row(run, patch.hook)] = patch.values[len(run.tokens)]
    for (name, heads), by_row in by_point.items():
        values = torch.stack([value.cpu() for value in by_row.values()]).to(device)
        written = None
        if heads is not None:
            written = torch.zeros(values.shape[1], 1, dtype=torch.bool)
            written[list(heads)] = True
            written = written.to(device)
        yield name, partial(_write, name, torch.tensor(list(by_row), device=device), values, written)


def _noise_hooks(runs: Sequence[Run], where: Placement, device: torch.device) -> Iterator[tuple[str, Any]]:
    for run in runs:
        if (noise := run.request.noise) and not run.tokens:
            rows, columns = (
                torch.tensor(i, device=device) for i in where.prompt(run, noise.start, noise.stop)
            )
            yield "hook_embed", partial(_add_noise, rows, columns, noise.sigma, noise.seed)


def _write(
    name: str,
    rows: Int[Tensor, " run"],
    values: Float[Tensor, " run *width"],
    heads: Bool[Tensor, "head 1"] | None,
    activation: Activation,
) -> Activation:
    if values.shape[1:] != activation.shape[2:]:
        raise wrong_shape(name, activation.shape[2:], values.shape[1:])
    rows, values = rows.to(activation.device), values.to(activation)
    if heads is not None:
        values = values.where(heads.to(activation.device), activation[rows, -1])
    patched = activation.clone()  # the model may hold the same tensor elsewhere
    patched[rows, -1] = values
    return patched


def _read(
    into: dict[str, Float[Tensor, " run *width"]],
    name: str,
    rows: Int[Tensor, " run"],
    activation: Activation,
) -> None:
    into[name] = activation[rows.to(activation.device), -1]


def _add_noise(
    rows: Int[Tensor, " token"], columns: Int[Tensor, " token"], sigma: float, seed: int, embedded: Activation
) -> None:
    clean = embedded[rows, columns].float()
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(seed)).to(clean.device)
    embedded[rows, columns] = (clean + sigma * clean.std() * noise).to(embedded.dtype)
