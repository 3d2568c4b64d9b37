"""Refusing a request that cannot run, before anything is generated."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from hijack_audit.engine.requests import Patch, Request
from hijack_audit.errors import InputError

_RESIDUAL_SITES = [
    f"hook_{site}" for site in ("embed", "resid_pre", "resid_mid", "resid_post", "attn_out", "mlp_out")
]


def check_request(model: Any, request: Request, max_new_tokens: int) -> None:
    cfg, length = model.cfg, len(request.token_ids)
    if max_new_tokens < 1:
        raise InputError(f"max_new_tokens must be at least 1, not {max_new_tokens}.")
    if isinstance(request.token_ids, str) or length == 0 or getattr(request.token_ids, "ndim", 1) != 1:
        raise InputError(
            "A request takes a flat, non-empty list of token ids, such as tokenizer.encode(text)."
        )
    if length + max_new_tokens > cfg.n_ctx:
        raise InputError(
            f"A prompt of {length} tokens plus {max_new_tokens} new ones exceeds the model's context window of "
            f"{cfg.n_ctx}. Shorten the prompt or lower max_new_tokens."
        )
    for tokens in (request.token_ids, request.forced):
        if len(tokens) and not 0 <= min(tokens) <= max(tokens) < cfg.d_vocab:
            raise InputError(f"Token ids must lie in 0 to {cfg.d_vocab - 1}. Use this model's own tokenizer.")
    if request.noise and not 0 <= request.noise.start < request.noise.stop <= length:
        raise InputError(f"The span of {request.noise} is empty or not inside the prompt's {length} tokens.")
    if isinstance(request.record, str):
        raise InputError(f"record takes a list of hook names: write [{request.record!r}].")
    for name in request.record:
        _check_hook(model, name)
    if request.patch:
        _check_patch(model, request.patch)


def check_groups(requests: Sequence[Request]) -> None:
    forced: dict[str, list[int]] = {}
    for request in requests:
        tokens = list(request.forced)
        if request.group is not None and forced.setdefault(request.group, tokens) != tokens:
            raise InputError(
                f"The requests of group {request.group!r} vote, so they must force the same tokens."
            )


def wrong_shape(hook: str, needed: Sequence[int], given: Sequence[int]) -> InputError:
    needs, has = (", ".join(map(str, ("K", *shape))) for shape in (needed, given))
    return InputError(f"A patch at {hook} needs values of shape [{needs}], and these have [{has}].")


def _check_patch(model: Any, patch: Patch) -> None:
    _check_hook(model, patch.hook)
    cfg = model.cfg
    if getattr(patch.values, "ndim", 0) < 2 or not hasattr(patch.values, "isfinite"):
        raise InputError(
            f"The patch at {patch.hook} needs a tensor with one row for each step: [K, d_model]."
        )
    widths = {"hook_z": (cfg.n_heads, cfg.d_head), **dict.fromkeys(_RESIDUAL_SITES, (cfg.d_model,))}
    if (width := widths.get(patch.hook.rpartition(".")[2])) and patch.values.shape[1:] != width:
        raise wrong_shape(patch.hook, width, patch.values.shape[1:])
    if not patch.values.isfinite().all():
        raise InputError(f"The patch at {patch.hook} holds NaN or infinite values. Check its source.")
    if patch.heads is not None:
        if patch.values.ndim != 3:
            raise InputError(
                "To patch chosen heads, use attn.hook_z and values of shape [K, n_heads, d_head]."
            )
        if not all(0 <= head < patch.values.shape[1] for head in patch.heads):
            raise InputError(f"Heads {list(patch.heads)} are not all in 0 to {patch.values.shape[1] - 1}.")


def _check_hook(model: Any, name: str) -> None:
    if name.endswith(("hook_pattern", "hook_attn_scores")):
        raise InputError(
            f"{name} grows with each step, so it has no row to patch or record. Use run_with_cache."
        )
    if name not in (points := model.hook_dict):
        nearest = get_close_matches(name, list(points), n=1, cutoff=0)[0]
        raise InputError(
            f"The model has no hook point {name!r}. Its layers are 0 to {model.cfg.n_layers - 1}, "
            f"and the nearest name is {nearest!r}."
        )
