"""This project's engine, driven as `ha.generate` drives it."""

from dataclasses import asdict
from typing import Any

import torch

from benchmarks.job import Job, Run
from benchmarks.ways import Generate, Way
from benchmarks.ways.weights import DEVICE, load_weights
from hijack_audit.engine.fast import attention_cpu, matmul_cpu
from hijack_audit.engine.generate import Engine
from hijack_audit.engine.hooked import HookedModel
from hijack_audit.engine.loading import load_model
from hijack_audit.engine.requests import Patch, Request


def load(job: Job, way: Way) -> Generate:
    if job.shape is None:
        model = load_model(job.model, dtype=way.dtype, device=DEVICE, quantize="nf4" if job.nf4 else None)
    else:
        model = HookedModel(load_weights(job, way))

    if way.profile:
        _name_kernels()

    def generate(job: Job) -> tuple[list[list[int]], dict[str, Any]]:
        # Making the engine is timed, since each of a user's calls pays for it.
        engine = Engine(model, max_rows=way.rows, memory_gib=way.memory_gib)
        stream = engine.stream([_request(run) for run in job.runs], job.cap)
        done = {index: generation.tokens for step in stream for index, generation in step}
        details = asdict(engine.stats) | {"decoder": engine.provenance["decoder"]}
        return [done[index] for index in range(len(job.runs))], details

    return generate


def _name_kernels() -> None:
    """torch's profiler does not see into numba."""
    for module, function, name in (
        (matmul_cpu, "multiply", "numba linear"),
        (attention_cpu, "attend_cpu", "numba attention"),
    ):
        setattr(module, function, torch.profiler.record_function(name)(getattr(module, function)))


def _request(run: Run) -> Request:
    hook = f"blocks.{run.layer}.hook_resid_post"
    patch = None if run.values is None else Patch(hook, torch.from_numpy(run.values))
    return Request(run.prompt, patch, fresh=run.fresh)
