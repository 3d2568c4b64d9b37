"""From a hub name or a folder to a hooked model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from hijack_audit.engine import legacy
from hijack_audit.engine.devices import best_device, has_fast_bf16
from hijack_audit.engine.shapes import context_window
from hijack_audit.errors import InputError

BACKENDS = ("fast", "bridge", "hooked_transformer")
DTYPES = {
    **dict.fromkeys(("bf16", "bfloat16"), torch.bfloat16),
    **dict.fromkeys(("fp16", "float16"), torch.float16),
    **dict.fromkeys(("fp32", "float32"), torch.float32),
}


def load_model(
    name: str | os.PathLike[str],
    *,
    dtype: str | torch.dtype | None = None,
    device: str | torch.device | None = None,
    quantize: str | None = None,
    revision: str | None = None,
    backend: str = "fast",
    device_map: str | dict[str, Any] | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """Load a hooked TransformerLens model.

    Args:
        name: A Hugging Face name or a folder.
        dtype: "bf16", "fp16" or "fp32". Default: bf16 where the device has instructions for it, else fp32.
        device: Default: CUDA, else MPS, else the CPU.
        quantize: "nf4" for bitsandbytes' 4-bit weights; `dtype` is then that of the arithmetic.
        revision: A branch, tag or commit on the hub.
        backend: "fast" gives a `HookedModel`, "bridge" a `TransformerBridge`, and "hooked_transformer" a
            `HookedTransformer`, which needs the `hooked-transformer` extra.
        device_map: For a model that spans GPUs, as in `transformers`; "auto" fills them in turn.
        trust_remote_code: Run code that ships with the checkpoint.

    >>> load_model("HuggingFaceTB/SmolLM2-135M-Instruct").cfg.n_layers
    30
    """
    name, place = os.fspath(name), best_device(device)
    _check_choice("backend", backend, BACKENDS)
    if backend == "hooked_transformer":
        legacy.check_available(quantize, device_map)
    dtype = choose_dtype(dtype, place)
    options: dict[str, Any] = {"dtype": dtype, "device_map": device_map or {"": place}}
    if quantize is not None:
        _check_choice("quantize", quantize.lower(), ("nf4",))
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    if backend == "bridge":
        options["attn_implementation"] = "eager"  # the bridge reads eager attention's additive masks

    tokenizer = load_tokenizer(name, revision, trust_remote_code)
    with _explained(name):
        hf_model = AutoModelForCausalLM.from_pretrained(
            name, revision=revision, trust_remote_code=trust_remote_code, **options
        )
    if not Path(name).is_dir():
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        hf_model.config._commit_hash = Path(cached).parent.name if isinstance(cached, str) else revision
    for module in hf_model.modules():
        # bitsandbytes would otherwise repack these in place on first use, rounding their scales to bf16.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]
    return _wrap(hf_model, tokenizer, name, backend)


def choose_dtype(asked: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    if isinstance(asked, str):
        return DTYPES[_check_choice("dtype", asked.lower(), tuple(DTYPES))]
    return asked or (torch.bfloat16 if has_fast_bf16(device) else torch.float32)


def load_config(
    name: str | os.PathLike[str], revision: str | None = None, trust_remote_code: bool = False
) -> Any:
    """The model's `transformers` config, with no weights."""
    name = os.fspath(name)
    with _explained(name):
        return AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=trust_remote_code)


def load_tokenizer(
    name: str | os.PathLike[str], revision: str | None = None, trust_remote_code: bool = False
) -> Any:
    """The model's tokenizer, with no weights."""
    name, config = os.fspath(name), load_config(name, revision, trust_remote_code)
    with _explained(name):
        return AutoTokenizer.from_pretrained(
            name, config=config, revision=revision, trust_remote_code=trust_remote_code
        )


def _wrap(hf_model: Any, tokenizer: Any, name: str, backend: str) -> Any:
    # TransformerLens takes seconds to import, so bad arguments are refused before it.
    from hijack_audit.engine.hooked import HookedModel

    if backend == "fast":
        return HookedModel(hf_model, tokenizer)
    if backend == "hooked_transformer":
        return legacy.to_hooked_transformer(hf_model, tokenizer, name, context_window(hf_model.config))
    from transformer_lens.model_bridge import TransformerBridge

    with _explained(name):
        return TransformerBridge.boot_transformers(
            name, hf_model=hf_model, tokenizer=tokenizer, dtype=hf_model.dtype, device=str(hf_model.device)
        )


def _check_choice(argument: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InputError(f"Unknown {argument} {value!r}. Use one of: {', '.join(choices)}.")
    return value


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn the loaders' many exceptions into one message that says what to do."""
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
        raise InputError(
            f"There is no model folder at {name}. Give a folder with config.json, or a hub name."
        )
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().split("\n")[0]
        if isinstance(error.__cause__, GatedRepoError) or "gated repo" in reason:
            advice = f"It is gated: ask for access at huggingface.co/{name}, then run `hf auth login`."
        elif "trust_remote_code" in str(error):
            advice = (
                "It ships its own code. If you trust that code, pass trust_remote_code (--trust-remote-code)."
            )
        elif Path(name).is_dir():
            advice = f"The folder must hold a causal language model saved by transformers. ({reason})"
        else:
            advice = (
                "Check the name and revision on huggingface.co and your connection. "
                f"For a private or gated model, run `hf auth login`. ({reason})"
            )
        raise InputError(f"Cannot load the model {name!r}. {advice}") from error
