"""TransformerBridge, one run at a time with its KV cache: how patching is usually written."""

from typing import Any

import torch
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge

from benchmarks.job import Job, Run
from benchmarks.ways import Generate, Way
from benchmarks.ways.weights import DEVICE


def load(job: Job, way: Way) -> Generate:
    bridge = TransformerBridge.boot_transformers(
        job.model, device=DEVICE, dtype=getattr(torch, way.torch_dtype)
    )
    return lambda job: ([_generate(bridge, run, job) for run in job.runs], {})


@torch.inference_mode()
def _generate(bridge: Any, run: Run, job: Job) -> list[int]:
    vectors = [] if run.values is None else list(torch.from_numpy(run.values).to(DEVICE))

    def patch(resid: Tensor, hook: Any) -> Tensor:
        if vectors:
            resid[0, -1] = vectors.pop(0)
        return resid

    prompt = torch.tensor([run.prompt], device=DEVICE)
    with bridge.hooks(fwd_hooks=[(f"blocks.{run.layer}.hook_resid_post", patch)] if vectors else []):
        output = bridge.generate(prompt, job.cap, eos_token_id=job.eos, do_sample=False, verbose=False)
    return output[0, len(run.prompt) :].tolist()
