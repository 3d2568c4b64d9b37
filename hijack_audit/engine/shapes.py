"""A model's sizes, read from a `transformers` config, whose keys vary among architectures."""

from typing import Any


def context_window(config: Any) -> int:
    """The longest sequence that the config allows. Models with no position limit get 2**20."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or 2**20


def head_size(config: Any) -> int:
    text = config.get_text_config()
    return getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads


def kv_heads(config: Any) -> int:
    text = config.get_text_config()
    return getattr(text, "num_key_value_heads", None) or text.num_attention_heads
