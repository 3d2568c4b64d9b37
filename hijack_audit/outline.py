"""A model without its weights: enough for a `Cell` to check its inputs, or to drive an engine elsewhere."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from hijack_audit.engine.loading import load_config, load_tokenizer
from hijack_audit.engine.shapes import context_window


class Outline(NamedTuple):
    cfg: SimpleNamespace
    tokenizer: Any


def load_outline(name: str, revision: str | None = None, trust_remote_code: bool = False) -> Outline:
    config = load_config(name, revision, trust_remote_code).get_text_config()
    cfg = SimpleNamespace(
        model_name=name,
        n_layers=config.num_hidden_layers,
        n_heads=config.num_attention_heads,
        n_ctx=context_window(config),
    )
    return Outline(cfg, load_tokenizer(name, revision, trust_remote_code))
