"""vLLM in process and eager, with prefix caching, and hooks that read the model runner's private state."""

import re
from collections import defaultdict
from functools import partial
from typing import Any

import psutil
import torch
from transformers import AutoConfig
from vllm import LLM, SamplingParams
from vllm.v1.core import kv_cache_utils

from benchmarks.job import Job, Run
from benchmarks.ways import Generate, Way

# The CPU kernels' smallest block. Only whole blocks are shared, so the default of 128 repeats more prefill.
BLOCK = 32


def load(job: Job, way: Way) -> Generate:
    _keep_patched_blocks_private()
    cache_bytes, rows = _size_cache(job, way)
    llm = LLM(
        job.model,
        dtype=way.torch_dtype,
        enforce_eager=True,
        enable_prefix_caching=True,
        block_size=BLOCK,
        kv_cache_memory_bytes=cache_bytes,
        max_num_seqs=rows,
        max_model_len=max(len(run.prompt) for run in job.runs) + job.cap,
        generation_config="vllm",
    )
    patcher = _Patcher(llm.collective_rpc(lambda worker: worker.model_runner)[0])

    def generate(job: Job) -> tuple[list[list[int]], dict[str, Any]]:
        llm.reset_prefix_cache()  # or the warm-up would prefill for the timed run
        patcher.runs = job.runs
        greedy = partial(SamplingParams, temperature=0, max_tokens=job.cap, detokenize=False)
        outputs = llm.generate(
            [{"prompt_token_ids": list(run.prompt)} for run in job.runs],
            [greedy(stop_token_ids=job.eos, extra_args={"run": i}) for i in range(len(job.runs))],
            use_tqdm=False,
        )
        details = {"cached_prompt_tokens": sum(output.num_cached_tokens for output in outputs), "rows": rows}
        return [list(output.outputs[0].token_ids) for output in outputs], details

    return generate


def _size_cache(job: Job, way: Way) -> tuple[int, int]:
    """The cache's bytes, and how many runs it holds. Any more would be preempted and computed twice."""
    config = AutoConfig.from_pretrained(job.model)
    d_head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    itemsize = getattr(torch, way.torch_dtype).itemsize
    token_bytes = 2 * config.num_hidden_layers * config.num_key_value_heads * d_head * itemsize
    prompt_tokens = sum(map(len, {run.prompt for run in job.runs}))
    needed = token_bytes * (prompt_tokens + (len(job.runs) + 1) * (job.cap + 2 * BLOCK))
    cache_bytes = min(
        needed, int(way.memory_gib * 2**30 if way.memory_gib else psutil.virtual_memory().available / 2)
    )
    # Runs in flight differ in age and most end before the cap, so they fill well under their whole share.
    return cache_bytes, way.rows or max(1, min(256, int(1.5 * len(job.runs) * cache_bytes / needed)))


def _keep_patched_blocks_private() -> None:
    """Key each cache block from the last prompt token on by its request.

    vLLM keys blocks by their tokens alone, so it could serve one run's patched keys and values to another.
    """
    public_keys = kv_cache_utils.generate_block_hash_extra_keys

    def keys(request: Any, start: int, end: int, index: int) -> tuple[Any, int]:
        extra, index = public_keys(request, start, end, index)
        return (extra if end < request.num_prompt_tokens else (("run", request.request_id),)), index

    kv_cache_utils.generate_block_hash_extra_keys = keys


class _Patcher:
    """Finds the patched tokens of the flat batch once a step, and writes them from each block's hook."""

    def __init__(self, runner: Any) -> None:
        self.runner = runner
        self.runs: list[Run] = []
        self.writes: dict[int | None, list[tuple[int, Any]]] = {}
        for name, module in runner.get_model().named_modules():
            if match := re.search(r"\.layers\.(\d+)$", name):
                module.register_forward_hook(partial(self._write, int(match[1])))

    def _plan(self) -> None:
        batch = self.runner.input_batch
        starts = self.runner.query_start_loc.np
        self.writes = defaultdict(list)
        for row, request_id in enumerate(batch.req_ids):
            run = self.runs[self.runner.requests[request_id].sampling_params.extra_args["run"]]
            if run.values is None:
                continue
            # A row holds many tokens in prefill, and again when it resumes after preemption.
            first = int(batch.num_computed_tokens_cpu[row]) - (len(run.prompt) - 1)
            for step in range(max(first, 0), min(first + starts[row + 1] - starts[row], len(run.values))):
                self.writes[run.layer].append(
                    (starts[row] + step - first, torch.from_numpy(run.values[step]))
                )

    def _write(self, layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        if layer == 0:
            self._plan()
        if not self.writes[layer]:
            return
        tokens, vectors = map(list, zip(*self.writes[layer], strict=True))
        if isinstance(output, tuple):  # vLLM's own models leave the residual stream as two terms to add later
            output[1][tokens] = 0
            output = output[0]
        output[..., tokens, :] = torch.stack(vectors).to(output.dtype)
