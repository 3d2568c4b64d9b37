"""A `transformers` model as a TransformerLens 3 `HookedTransformer`."""

import copy
from importlib.metadata import version
from tempfile import TemporaryDirectory
from typing import Any

import torch

from hijack_audit.errors import InputError

# A HookedTransformer keeps an [n_ctx, n_ctx] mask in each block.
MAX_CONTEXT = 4096
_BY_NAME = ("google/gemma", "allenai/OLMo-2")


def check_available(quantize: str | None, device_map: object) -> None:
    if int(version("transformer-lens").split(".")[0]) >= 4:
        raise InputError(
            "TransformerLens 4 has no HookedTransformer. Install hijack-audit with its hooked-transformer "
            'extra, or use backend="fast".'
        )
    if quantize or device_map:
        raise InputError('A HookedTransformer takes neither quantize nor device_map. Use backend="fast".')


def to_hooked_transformer(hf_model: Any, tokenizer: Any, name: str, n_ctx: int) -> Any:
    """Weights are not folded or centred, so hook points hold what the other back ends' hold.

    `HookedTransformer.from_pretrained` takes only names on its own list, and for some of them runs remote code
    unasked. Given a folder with a config, its parts do neither.
    """
    import transformer_lens

    lens: Any = transformer_lens
    with TemporaryDirectory() as folder:
        config = copy.deepcopy(hf_model.config)
        config.n_ctx = n_ctx  # its GPT-2 reader wants this old name
        config.save_pretrained(folder)
        options = {"dtype": hf_model.dtype, "device": str(hf_model.device), "n_ctx": min(n_ctx, MAX_CONTEXT)}
        try:
            # It knows these families by name only, and a tuned model has the shape of its base.
            listed = [
                n for n in lens.loading.OFFICIAL_MODEL_NAMES if n.startswith(_BY_NAME) and name.startswith(n)
            ]
            source = max(listed, key=len, default=folder)
            cfg = lens.loading.get_pretrained_model_config(source, **options)
            weights = lens.loading.get_pretrained_state_dict(source, cfg, hf_model, dtype=hf_model.dtype)
        except (NotImplementedError, ValueError, KeyError, AttributeError) as error:
            raise _unsupported(hf_model) from error
    cfg.model_name, cfg.tokenizer_name = name, name
    model = lens.HookedTransformer(cfg, move_to_device=False, tokenizer=tokenizer)
    model.load_state_dict(model.fill_missing_keys(weights), strict=False)
    model.move_model_modules_to_device()
    model.tokenizer, model.generation_config, model.config = (
        tokenizer,
        hf_model.generation_config,
        hf_model.config,
    )

    tokens = torch.arange(3, 19, device=hf_model.device)[None]
    with torch.no_grad():
        ours, theirs = model(tokens).float(), hf_model(tokens).logits.float()
    if (ours - theirs).norm() > (1e-3 if hf_model.dtype == torch.float32 else 0.25) * theirs.norm():
        raise _unsupported(hf_model)
    return model.eval()


def _unsupported(hf_model: Any) -> InputError:
    return InputError(
        f'HookedTransformer cannot reproduce this {type(hf_model).__name__}. Use backend="fast".'
    )
