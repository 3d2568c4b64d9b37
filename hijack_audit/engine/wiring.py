"""Where the hook points sit in a `transformers` block.

Every tap is a `partial` of a function in this module, so that a deep copy of the model taps its own hook points.
"""

from functools import partial
from typing import Any

from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from hijack_audit.errors import InputError


class BlockHooks(nn.Module):
    """One block's hook points. Those that the architecture has no place for are left out."""

    def __init__(self, block: nn.Module, n_heads: int) -> None:
        super().__init__()
        attention = _child(block, "self_attn", "attn", "attention", "self_attention")
        mlp = _child(block, "mlp", "feed_forward")
        after_attention = _child(block, "post_attention_layernorm")
        after_mlp = _child(block, "post_feedforward_layernorm")
        mlp_out: nn.Module | None
        if after_mlp is not None:  # OLMo 2 and Gemma norm each branch's output before they add it
            attn_out, mlp_out = after_attention, after_mlp
            mlp_in = _child(block, "pre_feedforward_layernorm") or mlp
        else:
            attn_out, mlp_out = attention, mlp
            mlp_in = after_attention or _child(block, "ln_2")

        self.hook_resid_pre = HookPoint()
        block.register_forward_pre_hook(partial(_replace_input, self.hook_resid_pre), with_kwargs=True)
        if (projection := _child(attention, "o_proj", "c_proj", "out_proj", "dense")) is not None:
            self.attn = nn.Module()
            self.attn.hook_z = HookPoint()
            projection.register_forward_pre_hook(partial(_replace_heads, self.attn.hook_z, n_heads))
        if attn_out is not None:
            self.hook_attn_out = tap_output(attn_out, HookPoint())
        if mlp_in is not None and not getattr(block, "use_parallel_residual", False):
            self.hook_resid_mid = HookPoint()
            mlp_in.register_forward_pre_hook(partial(_overwrite_input, self.hook_resid_mid))
        if mlp_out is not None:
            self.hook_mlp_out = tap_output(mlp_out, HookPoint())
        self.hook_resid_post = tap_output(block, HookPoint())


def find_blocks(hf_model: Any) -> nn.ModuleList:
    """The model's list of blocks."""
    n_layers = hf_model.config.get_text_config().num_hidden_layers
    for module in hf_model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == n_layers:
            return module
    raise InputError(f'Found no list of blocks in {type(hf_model).__name__}. Try backend="bridge".')


def find_final_norm(hf_model: Any) -> nn.Module:
    names = "norm", "ln_f", "final_layer_norm", "final_layernorm", "embedding_norm"
    return _child(hf_model.get_decoder(), *names) or nn.Identity()


def tap_output(module: nn.Module, point: HookPoint) -> HookPoint:
    module.register_forward_hook(partial(_replace_output, point))
    return point


def _child(module: nn.Module | None, *names: str) -> nn.Module | None:
    return next(
        (child for name in names if isinstance(child := getattr(module, name, None), nn.Module)), None
    )


def _replace_output(point: HookPoint, _module: nn.Module, _args: Any, output: Any) -> Any:
    return (point(output[0]), *output[1:]) if isinstance(output, tuple) else point(output)


def _replace_input(point: HookPoint, _module: nn.Module, args: Any, kwargs: Any) -> Any:
    if args:
        return (point(args[0]), *args[1:]), kwargs
    return args, {**kwargs, "hidden_states": point(kwargs["hidden_states"])}


def _replace_heads(point: HookPoint, n_heads: int, _module: nn.Module, args: Any) -> Any:
    return (point(args[0].unflatten(-1, (n_heads, -1))).flatten(-2), *args[1:])


def _overwrite_input(
    point: HookPoint, _module: nn.Module, args: tuple[Float[Tensor, "batch pos d_model"]]
) -> None:
    # The block holds this same tensor as its residual, so only a write in place reaches both paths.
    if point._forward_hooks or point._backward_hooks:
        args[0].copy_(point(args[0].clone()))
