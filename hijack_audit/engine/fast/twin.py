"""A second tree of modules over the user's weights, fitted with our attention and our CPU layers.

The fast decoder hooks and runs only the twin, so the user's model is never changed, even by an interrupt.
"""

import copy
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.pytorch_utils import Conv1D

from hijack_audit.engine.devices import free_memory, has_fast_bf16, keep_freed_pages
from hijack_audit.engine.fast.linear import WholeVectors, row_linear
from hijack_audit.engine.fast.matmul_library import Matmul
from hijack_audit.engine.fast.screen import Screen, can_screen
from hijack_audit.engine.hooked import HookedModel
from hijack_audit.engine.shapes import kv_heads
from hijack_audit.engine.wiring import find_blocks

# Part of every stored generation's key. Raise it with any change that can alter a bit of the result.
NUMERICS = 2
_ATTENTION = "hijack_audit_rows"
_ACTIVATIONS = ("act_fn", "act", "activation_fn")


class Twin:
    """The twin of `model`, exact for sequences up to `max_length`, within `memory` bytes or what is free."""

    def __init__(self, model: HookedModel, max_length: int, memory: int | None) -> None:
        shared: list[Any] = [model.tokenizer, *chain(model.parameters(), model.buffers())]
        shared += [state for module in model.modules() if (state := getattr(module, "quant_state", None))]
        self.model = copy.deepcopy(model, {id(item): item for item in shared}).eval()
        self.max_length = max_length
        hf_model = self.model.hf
        config = hf_model.config.get_text_config()
        config._attn_implementation = _ATTENTION
        self.decoder = hf_model.get_decoder()
        self.blocks = find_blocks(hf_model)
        self.devices = [next(block.parameters()).device for block in self.blocks]
        self.kv_heads = kv_heads(config)
        self.d_head = model.cfg.d_head
        self.cache_dtype = dtype = model.W_E.dtype
        self.copied_bytes = 0
        self.screen: Screen | None = None
        kernels = self.devices[0].type
        if kernels == "cpu":
            self.cache_dtype = dtype if dtype == torch.bfloat16 else torch.float32
            kernels = self._fit_for_cpu(dtype, memory or free_memory(self.devices[0]) * 3 // 4)
        self.description = f"fast {NUMERICS} ({kernels})"
        if max_length < model.cfg.n_ctx:
            self.description += f", and general for runs that can pass {max_length} tokens"

    def argmax(self, hidden: Float[Tensor, "row d_model"]) -> Int[Tensor, " row"]:
        """The lowest id among each row's largest logits."""
        choose = self.screen or (lambda part: self.model.unembed(part).argmax(-1))
        return torch.cat([choose(part) for part in hidden.split(80 if hidden.is_cpu else 2048)])

    def _fit_for_cpu(self, dtype: torch.dtype, memory: int) -> str:
        """Returns the kernels, in words."""
        keep_freed_pages(False)  # packing's scratch would stay resident between the packed weights
        matmuls: dict[object, Matmul] = {}
        names = set()
        unembed = self.model.unembed
        if can_screen(unembed):
            self.screen = Screen(self.model.W_U.T)
            self.copied_bytes = self.screen.codes.numel()
        for parent in list(self.model.hf.modules()):
            for name, child in list(parent.named_children()):
                if isinstance(child, nn.Linear | Conv1D) and not (self.screen and child is unembed):
                    layer = row_linear(child, dtype, matmuls)
                    self.copied_bytes += layer.keep_copy(int(memory * layer.share) - self.copied_bytes)
                    layer._forward_pre_hooks = child._forward_pre_hooks  # the tap of attn.hook_z
                    setattr(parent, name, layer)
                    names.add(layer.name)
                elif name in _ACTIVATIONS:
                    setattr(parent, name, WholeVectors(child))
        keep_freed_pages(True)  # each step's activations take the last one's place
        words = [*sorted(names), torch.backends.cpu.get_cpu_capability()]
        return ", ".join(words + ["bf16"] * has_fast_bf16(self.devices[0]) + ["VNNI"] * bool(self.screen))


def _attention(
    module: Any,
    query: Float[Tensor, "row head 1 d_head"],
    key: Float[Tensor, "row kv_head 1 d_head"],
    value: Float[Tensor, "row kv_head 1 d_head"],
    _mask: None = None,
    *,
    paged_attention: Callable[..., Float[Tensor, "row head d_head"]],
    scaling: float | None = None,
    **_unused: Any,
) -> tuple[Float[Tensor, "row 1 head d_head"], None]:
    """What each block calls in place of its attention. The step's own function arrives through its arguments."""
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    mixed = paged_attention(module.layer_idx, query[:, :, 0], key[:, :, 0], value[:, :, 0], scale)
    return mixed[:, None], None


AttentionInterface.register(_ATTENTION, _attention)
