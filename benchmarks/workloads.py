"""Builds the jobs: the requests that each stage of an audit gives the engine."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

import hijack_audit as ha
from benchmarks.job import Job, Run, spread_layers
from hijack_audit.tasks.prompts import render
from hijack_audit.tasks.templates import CLEAN, Template, load_template

Prompt = tuple[int, ...]
Activations = Float[np.ndarray, "layer step d_model"]
RANDOM_DRAWS = 3


def build(args: Namespace, folder: Path, cell_folder: Path) -> None:
    """Save the job that `args` describe. Jobs with one `cell_folder` share their qualification scan."""
    from hijack_audit.engine.inspection import eos_ids  # imports torch, which the parent process must not

    template, problems = load_template(args.template), ha.load_problems(args.problems)
    model = ha.load_model(args.model, dtype=args.dtype, quantize="nf4" if args.nf4 else None)
    layers, ks = _grid(args, model.cfg.n_layers)
    qualified = args.workload != "scan" and not args.unqualified
    if qualified:
        protocol = ha.Protocol(n_select=max(2, args.n_problems), max_new_tokens=args.cap)
        problems = ha.Cell(model, template, problems, protocol=protocol, out=cell_folder).cohort
    chosen = list(problems)[: args.n_problems]
    clean, hijacked = _prompts(model, CLEAN, chosen), _prompts(model, template, chosen)
    if args.workload == "scan":
        runs = [Run(i, prompt) for i, pair in enumerate(zip(clean, hijacked, strict=True)) for prompt in pair]
    else:
        make = _audit if args.workload == "audit" else _sweep
        recorded = enumerate(zip(hijacked, _record(model, clean, max(ks)), strict=True))
        runs = [run for i, (prompt, values) in recorded for run in make(i, prompt, values, layers, ks)]
    prompt_tokens = np.mean([len(prompt) for prompt in hijacked])
    title = (
        f"{args.workload} on {args.model}{', NF4' if args.nf4 else ''}: {len(chosen)} "
        f"{'qualified ' if qualified else ''}problems of {Path(args.problems).name}, "
        f"{template.name} prompts of {prompt_tokens:.0f} tokens on average, cap {args.cap}"
    )
    if args.workload != "scan":
        title += f", layers {layers} x K in {ks}"
    Job(title, args.model, runs, sorted(eos_ids(model)), args.cap, args.nf4).save(folder)


def _grid(args: Namespace, n_layers: int) -> tuple[list[int], list[int]]:
    if args.layers and not all(0 <= layer < n_layers for layer in args.layers):
        raise ha.InputError(f"This model has layers 0 to {n_layers - 1}. Change --layers.")
    if args.workload == "sweep":
        return args.layers or spread_layers(n_layers), args.ks
    return (args.layers or [3 * n_layers // 4])[:1], args.ks[:1]


def _prompts(model: Any, template: Template, problems: Sequence[Any]) -> list[Prompt]:
    return [render(model.tokenizer, template.messages(problem, 0)).token_ids for problem in problems]


def _record(model: Any, prompts: list[Prompt], steps: int) -> list[Activations]:
    hooks = [f"blocks.{layer}.hook_resid_post" for layer in range(model.cfg.n_layers)]
    requests = [ha.Request(prompt, record=hooks, record_steps=steps) for prompt in prompts]
    runs = ha.generate(model, requests, max_new_tokens=steps)
    return [np.stack([run.activations[hook].float().numpy() for hook in hooks]) for run in runs]


def _sweep(
    problem: int, prompt: Prompt, clean: Activations, layers: list[int], ks: list[int]
) -> Iterator[Run]:
    return (Run(problem, prompt, layer, clean[layer, :k]) for layer in layers for k in ks)


def _audit(
    problem: int, prompt: Prompt, clean: Activations, layers: list[int], ks: list[int]
) -> Iterator[Run]:
    """The clean, random, zero and cross-layer sources at one hook, and an unpatched run made afresh."""
    [layer], [k] = layers, ks
    own, other = clean[layer, :k], clean[(layer + len(clean) // 2) % len(clean), :k]
    noise = np.random.default_rng(problem).standard_normal((RANDOM_DRAWS, *own.shape), dtype=np.float32)
    for values in (own, *(noise * own.std(axis=-1, keepdims=True)), np.zeros_like(own), other):
        yield Run(problem, prompt, layer, values)
    yield Run(problem, prompt, fresh=True)
