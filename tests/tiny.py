"""Tiny random-weight models of real architectures, with a byte tokenizer and a chat template."""

import atexit
import shutil
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest

LEGACY = version("transformer-lens").startswith("3.")
needs_legacy = pytest.mark.skipif(not LEGACY, reason="needs the hooked-transformer extra")

SHAPE = {
    "vocab_size": 260,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
ARCHITECTURES = {
    "llama": {**SHAPE, "rope_parameters": LLAMA3_ROPE},
    "qwen2": SHAPE,
    "qwen3": {**SHAPE, "head_dim": 32},
    "mistral": {**SHAPE, "sliding_window": 40},
    "olmo2": SHAPE,
    "phi3": SHAPE,
    "gpt2": {"vocab_size": 260, "n_embd": 64, "n_layer": 4, "n_head": 4, "n_positions": 2048},
    "gemma2": {**SHAPE, "head_dim": 16, "sliding_window": 12, "tie_word_embeddings": False},
    "gemma3_text": {
        **SHAPE,
        "head_dim": 16,
        "sliding_window": 40,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "tie_word_embeddings": False,
    },
}
CHAT = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def byte_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", "<pad>", "<unk>"])
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=CHAT, **names)


@cache
def tiny_folder(arch="llama"):
    """Weights are large enough that a wrong patch, position or mask changes the tokens."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    folder = Path(tempfile.mkdtemp()) / f"tiny-{arch}"
    atexit.register(shutil.rmtree, folder.parent, ignore_errors=True)
    config = AutoConfig.for_model(
        arch, bos_token_id=256, eos_token_id=257, pad_token_id=258, **ARCHITECTURES[arch]
    )
    model = AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        noise = 0.2 * torch.randn(weight.shape, generator=generator)
        weight.data = weight.data + noise if weight.ndim == 1 and "bias" not in name else noise
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def tiny_model(arch="llama", **options):
    from hijack_audit import load_model

    return load_model(tiny_folder(arch), **{"dtype": "fp32", "device": "cpu", **options})
