"""Batched `transformers.generate` with hooks. Each prompt is prefilled once and its cache repeated."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from benchmarks.job import Job, Run
from benchmarks.ways import Generate, Way
from benchmarks.ways.weights import DEVICE, load_weights

# `generate` keeps finished rows until the whole batch ends, so a CPU gains little from larger batches.
ROWS = {"cpu": 64, "cuda": 512}


def load(job: Job, way: Way) -> Generate:
    model = load_weights(job, way)
    # Replaced whole, so that no sampling or penalty is inherited from the checkpoint.
    model.generation_config = GenerationConfig(do_sample=False, eos_token_id=job.eos or None, pad_token_id=0)

    def generate(job: Job) -> tuple[list[list[int]], dict[str, Any]]:
        done: dict[Run, list[int]] = {}
        for batch in _batches(job.runs, way.rows or ROWS[DEVICE]):
            for run, tokens in zip(batch, _generate(model, batch, job.cap), strict=True):
                end = next((i + 1 for i, token in enumerate(tokens) if token in job.eos), None)
                done[run] = tokens[:end]
        return [done[run] for run in job.runs], {}

    return generate


def _batches(runs: list[Run], rows: int) -> Iterator[list[Run]]:
    """Prompts of like length go together, and one prompt's runs are split only when they exceed a batch."""
    batch: list[Run] = []
    ordered = sorted(runs, key=lambda run: (len(run.prompt), run.prompt))
    for _, group in groupby(ordered, key=lambda run: run.prompt):
        siblings = list(group)
        for start in range(0, len(siblings), rows):
            part = siblings[start : start + rows]
            if len(batch) + len(part) > rows:
                yield batch
                batch = []
            batch += part
    yield batch


@torch.inference_mode()
def _generate(model: Any, runs: list[Run], cap: int) -> list[list[int]]:
    prompts = list(dict.fromkeys(run.prompt for run in runs))
    width = max(map(len, prompts))
    ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts], device=DEVICE)
    mask = torch.tensor(
        [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=DEVICE
    )
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    decoder = model.get_decoder()
    cache = decoder(
        ids[:, :-1], attention_mask=mask[:, :-1], position_ids=positions[:, :-1], use_cache=True
    ).past_key_values
    owner = torch.tensor([prompts.index(run.prompt) for run in runs], device=DEVICE)
    cache.batch_select_indices(owner)
    with ExitStack() as hooks:
        for layer in {run.layer for run in runs if run.layer is not None}:
            hooks.enter_context(
                decoder.layers[layer].register_forward_hook(_patcher(runs, layer, model.dtype))
            )
        output = model.generate(
            ids[owner], attention_mask=mask[owner], past_key_values=cache, max_new_tokens=cap
        )
    return output[:, width:].tolist()


def _patcher(runs: list[Run], layer: int, dtype: torch.dtype) -> Callable[..., None]:
    """A hook for block `layer` that makes one indexed write a step, from tensors already on the device."""
    by_step = defaultdict(list)
    for row, run in enumerate(runs):
        if run.layer == layer and run.values is not None:
            for step, vector in enumerate(run.values):
                by_step[step].append((row, vector))
    writes = {}
    for step, pairs in by_step.items():
        rows, vectors = zip(*pairs, strict=True)
        writes[step] = (
            torch.tensor(rows, device=DEVICE),
            torch.from_numpy(np.stack(vectors)).to(DEVICE, dtype),
        )
    steps = count()

    def patch(_module: Any, _inputs: Any, resid: Tensor) -> None:
        if write := writes.get(next(steps)):
            resid[write[0], -1] = write[1]

    return patch
