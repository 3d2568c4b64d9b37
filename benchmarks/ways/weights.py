"""A job's model as a plain transformers model: from a checkpoint, or random and made on the device."""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig, PreTrainedModel

from benchmarks.job import Job
from benchmarks.ways import Way

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load_weights(job: Job, way: Way) -> PreTrainedModel:
    dtype = getattr(torch, way.torch_dtype)
    if job.shape is None:
        nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
        return AutoModelForCausalLM.from_pretrained(
            job.model, dtype=dtype, device_map=DEVICE, quantization_config=nf4 if job.nf4 else None
        )
    torch.manual_seed(0)  # every way's process draws the same weights
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**job.shape), dtype=dtype)
    if job.nf4:
        _quantize(model.get_decoder(), dtype)
    return model.eval()


def _quantize(module: nn.Module, dtype: torch.dtype) -> None:
    from bitsandbytes.nn import Linear4bit, Params4bit

    for name, child in module.named_children():
        if not isinstance(child, nn.Linear):
            _quantize(child, dtype)
            continue
        sizes = child.in_features, child.out_features
        layer = Linear4bit(*sizes, False, dtype, compress_statistics=False, quant_type="nf4", device="meta")
        weight: Any = Params4bit(child.weight.data, compress_statistics=False, quant_type="nf4", module=layer)
        layer.weight, layer.bias = weight.to(DEVICE), child.bias  # moving a Params4bit is what quantizes it
        setattr(module, name, layer)
