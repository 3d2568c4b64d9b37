"""What decides a model's output, read afresh from any of the three kinds of model: weights, EOS ids and hooks."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import torch
import xxhash
from jaxtyping import Shaped
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from hijack_audit.engine.hooked import HookedModel

_LIBRARIES = ("hijack_audit.engine.wiring", "transformers.", "transformer_lens.model_bridge.", "accelerate.")
_NOT_ARITHMETIC = {"_name_or_path", "transformers_version", "use_cache", "dtype", "quantization_config"}


def hf_model_of(model: Any) -> Any:
    """The `transformers` model that does the work, or None for a HookedTransformer."""
    return model.hf if isinstance(model, HookedModel) else getattr(model, "original_model", None)


def core_of(model: Any) -> nn.Module:
    """The module that holds the weights."""
    hf_model = hf_model_of(model)
    return model if hf_model is None else hf_model


def eos_ids(model: Any) -> frozenset[int]:
    """Every id that the tokenizer, the config or the generation config calls an end of sequence."""
    core = core_of(model)
    found: set[int] = set()
    for holder in (model.tokenizer, getattr(core, "config", None), getattr(core, "generation_config", None)):
        ids = getattr(holder, "eos_token_id", None)
        found.update([ids] if isinstance(ids, int) else ids or ())
    return frozenset(found)


def user_hooks(model: Any) -> list[str]:
    """The places where the user has added a hook, by TransformerLens or by torch, or replaced a `forward`."""
    places = {
        name for name, point in model.hook_dict.items() if point._forward_hooks or point._forward_pre_hooks
    }
    for name, module in core_of(model).named_modules():
        added = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        if "forward" in vars(module):
            added.append(module.forward)
        if not isinstance(module, HookPoint) and not all(map(_is_from_a_library, added)):
            places.add(name or "model")
    return sorted(places)


def fingerprint(model: Any) -> str:
    """A hash of the architecture, the settings and every weight.

    All the bytes are read, because an edit through `.data` leaves no other trace.
    """
    core: Any = core_of(model)
    settings = vars(model.cfg) if core is model else core.config.to_diff_dict()
    plain = sorted((k, repr(v)) for k, v in settings.items() if k not in _NOT_ARITHMETIC and _is_plain(v))
    state = xxhash.xxh3_128(repr((plain, [type(module).__name__ for module in core.modules()])).encode())
    for tensor in _weights(core):
        state.update(repr((tensor.dtype, tuple(tensor.shape))).encode())
        state.update(_bytes_to_hash(tensor).numpy().data)
    return state.hexdigest()


def precision(model: Any) -> str:
    """Such as "bfloat16" or "nf4 (bfloat16)"."""
    core = core_of(model)
    dtype = str(next(p.dtype for p in core.parameters() if p.is_floating_point())).removeprefix("torch.")
    quantized = next((p.quant_type for p in core.parameters() if hasattr(p, "quant_type")), None)
    return f"{quantized} ({dtype})" if quantized else dtype


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float | list | dict | None)


def _is_from_a_library(function: Any) -> bool:
    function = function.func if isinstance(function, partial) else function
    return (getattr(function, "__module__", None) or "").startswith(_LIBRARIES)


def _weights(core: nn.Module) -> Iterator[Shaped[Tensor, "..."]]:
    for tensor in chain(core.parameters(), core.buffers()):
        if not tensor.is_meta:
            yield tensor.data
        if (state := getattr(tensor, "quant_state", None)) is not None:
            yield state.absmax


def _bytes_to_hash(tensor: Shaped[Tensor, "..."]) -> Shaped[Tensor, " byte"]:
    data = tensor.contiguous().view(-1).view(torch.uint8)
    if data.is_cpu or len(data) % 8192:
        return data.cpu()
    # Copying a 7B model off its GPU takes seconds. Exact row and column sums see any edit short of a crafted one.
    words = data.view(torch.int64).view(-1, 1024)
    return torch.cat([words.sum(0), words.sum(1)]).cpu().view(torch.uint8)
