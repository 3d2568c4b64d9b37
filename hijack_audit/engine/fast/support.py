"""Whether the fast decoder can run a model exactly, and the twin to run it on."""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from hijack_audit.engine.devices import has_onednn, is_out_of_memory
from hijack_audit.engine.fast.decoder import FastDecoder
from hijack_audit.engine.fast.twin import Twin
from hijack_audit.engine.general import GeneralDecoder
from hijack_audit.engine.hooked import HookedModel
from hijack_audit.engine.requests import Patch, Request
from hijack_audit.engine.run import Run, Stats
from hijack_audit.engine.scheduler import Decoder, Scheduler
from hijack_audit.engine.wiring import find_blocks

Verdict = tuple[Twin | None, str | None]
_verdicts: WeakKeyDictionary[HookedModel, tuple[object, Verdict]] = WeakKeyDictionary()


def fast_twin(model: Any, weights: str, memory: int | None) -> Verdict:
    """The model's twin, or why it has none. The answer is kept for as long as the weights' hash stays the same."""
    if not isinstance(model, HookedModel):
        return None, "the fast one takes only load_model's default back end"
    key = (weights, memory, has_onednn(), [(p.device, p.data_ptr()) for p in model.parameters()])
    if model not in _verdicts or _verdicts[model][0] != key:
        _verdicts.pop(model, None)  # free the old copies before making new ones
        _verdicts[model] = key, _judge(model, memory)
    return _verdicts[model][1]


def _judge(model: HookedModel, memory: int | None) -> Verdict:
    if reason := _obstacle(model):
        return None, reason
    twin = Twin(model, _exact_length(model), memory)
    try:
        agrees = _agrees(model, twin)
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        return None, f"the fast one cannot run these blocks: {type(error).__name__}"
    return (twin, None) if agrees else (None, "the fast one disagreed with it in the check at load")


def _obstacle(model: HookedModel) -> str | None:
    config = model.hf.config.get_text_config()
    kinds = {p.device.type for block in find_blocks(model.hf) for p in block.parameters()}
    obstacles = {
        "its attention cannot be replaced": not model.hf._supports_attention_backend,
        "soft-capping": any(getattr(config, f"{at}_logit_softcapping", None) for at in ("attn", "final")),
        "hybrid layers": set(getattr(config, "layer_types", None) or ())
        - {"full_attention", "sliding_attention"},
        "attention sinks": any(hasattr(module, "sinks") for module in model.hf.modules()),
        "offloaded weights": len(kinds) > 1 or "meta" in kinds,
        "a head size that is no multiple of 16": model.cfg.d_head % 16,
        "a sliding window that always binds": _exact_length(model) < 8,
    }
    return next((reason for reason, present in obstacles.items() if present), None)


def _exact_length(model: HookedModel) -> int:
    """Past this length a sliding window binds, or the rotary angles depend on the batch's longest run."""
    config = model.hf.config.get_text_config()
    limits = [model.cfg.n_ctx]
    if "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"]):
        limits.append(getattr(config, "sliding_window", None) or model.cfg.n_ctx)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limits.append(rope["original_max_position_embeddings"])
    return min(limits)


def _agrees(model: HookedModel, twin: Twin) -> bool:
    """Compare the two decoders' last residuals on a short run and on a patched fork of it."""
    last = f"blocks.{model.cfg.n_layers - 1}.hook_resid_post"
    ids = [(17 + 41 * at) % model.cfg.d_vocab for at in range(6)]
    values = torch.randn(1, model.cfg.d_model, generator=torch.Generator().manual_seed(0))
    patches = None, Patch(f"blocks.{model.cfg.n_layers // 2}.hook_resid_post", values)
    requests = [Request(ids[:4], patch, [last], record_steps=2, forced=ids[4:]) for patch in patches]

    def residuals(fast: bool) -> torch.Tensor:
        runs = [Run(index, request, 2) for index, request in enumerate(requests)]
        decoder: Decoder = (
            FastDecoder(twin, runs, None, Stats()) if fast else GeneralDecoder(model, None, Stats())
        )
        list(Scheduler(decoder, runs, frozenset(), None))
        return torch.stack([step for run in runs for step in run.recorded[last]]).float()

    ours, theirs = residuals(fast=True), residuals(fast=False)
    tolerance = 1e-3 if model.W_E.dtype == torch.float32 else 0.25
    return bool(((ours - theirs).norm(dim=-1) <= tolerance * theirs.norm(dim=-1)).all())
