"""A `transformers` model with TransformerLens hook points on it.

The model's own modules do all the arithmetic, so with no hook added the outputs are that model's, bit for bit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens import ActivationCache, HookedRootModule
from transformer_lens.hook_points import HookPoint

from hijack_audit.engine.shapes import context_window, head_size
from hijack_audit.engine.wiring import BlockHooks, find_blocks, find_final_norm, tap_output


@dataclass(frozen=True)
class HookedConfig:
    """The model's shape, under HookedTransformer's names."""

    model_name: str
    n_layers: int
    d_model: int
    n_heads: int
    d_head: int
    d_vocab: int
    n_ctx: int
    normalization_type: str
    attn_only: bool = False


class HookedModel(HookedRootModule):
    """What `load_model` returns by default. It also wraps a `transformers` model that is already in memory.

    The hook points are `hook_embed` and, for each block N, `blocks.N.hook_resid_pre`, `hook_resid_mid`,
    `hook_resid_post`, `hook_attn_out`, `hook_mlp_out` and `attn.hook_z`. The wrapped model is `.hf`.
    """

    def __init__(self, hf_model: Any, tokenizer: Any = None) -> None:
        super().__init__()
        config = hf_model.config.get_text_config()
        self.hf = hf_model.eval()
        self.tokenizer = tokenizer
        blocks = find_blocks(hf_model)
        self.cfg = HookedConfig(
            model_name=hf_model.name_or_path,
            n_layers=len(blocks),
            d_model=config.hidden_size,
            n_heads=config.num_attention_heads,
            d_head=head_size(config),
            d_vocab=config.vocab_size,
            n_ctx=context_window(config),
            normalization_type="LN" if isinstance(self.ln_final, nn.LayerNorm) else "RMS",
        )
        self.hook_embed = HookPoint()
        tap_output(hf_model.get_input_embeddings(), self.hook_embed)
        self.blocks = nn.ModuleList(BlockHooks(block, self.cfg.n_heads) for block in blocks)
        self.setup()

    def extra_repr(self) -> str:
        return repr(self.cfg)

    @property
    def ln_final(self) -> nn.Module:
        """The final norm. A logit lens is `model.unembed(model.ln_final(residual))`."""
        return find_final_norm(self.hf)

    @property
    def unembed(self) -> nn.Module:
        return self.hf.get_output_embeddings()

    @property
    def W_E(self) -> Float[Tensor, "d_vocab d_model"]:
        return self.hf.get_input_embeddings().weight

    @property
    def W_U(self) -> Float[Tensor, "d_model d_vocab"]:
        """The unembedding. The final norm's weights are not folded into it."""
        return self.hf.get_output_embeddings().weight.T

    def forward(
        self, input: str | Sequence[str] | Int[Tensor, "batch pos"], **kwargs: Any
    ) -> Float[Tensor, "batch pos d_vocab"]:
        """The logits for text or tokens. Other arguments go to the `transformers` model."""
        tokens = input if isinstance(input, Tensor) else self.to_tokens(input)
        kwargs.setdefault("use_cache", "past_key_values" in kwargs)
        return self.hf(torch.atleast_2d(tokens).to(self.W_E.device), **kwargs).logits

    def run_with_cache(self, *args: Any, remove_batch_dim: bool = False, **kwargs: Any) -> tuple[Any, Any]:
        """The logits, and an `ActivationCache` of the hook points."""
        logits, cache = super().run_with_cache(*args, remove_batch_dim=remove_batch_dim, **kwargs)
        model: Any = self
        return logits, ActivationCache(cache, model, has_batch_dim=not remove_batch_dim)

    def to_tokens(
        self, text: str | Sequence[str], prepend_bos: bool | None = None
    ) -> Int[Tensor, "batch pos"]:
        """Token ids, padded on the right. BOS is added as the tokenizer would by default, and never twice."""
        bos, rows = self.tokenizer.bos_token_id, []
        for one in [text] if isinstance(text, str) else text:
            ids = self.tokenizer.encode(one, add_special_tokens=False)
            wanted = self.tokenizer.encode("")[:1] == [bos] if prepend_bos is None else prepend_bos
            rows.append(torch.tensor([bos, *ids] if wanted and bos is not None and ids[:1] != [bos] else ids))
        pad = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id or 0
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=pad).long().to(self.W_E.device)

    def to_string(self, tokens: Sequence[int] | Int[Tensor, "*batch pos"]) -> str | list[str]:
        return self.tokenizer.decode(torch.atleast_1d(torch.as_tensor(tokens)).tolist())

    def to_str_tokens(self, input: str | Sequence[int] | Int[Tensor, " pos"]) -> list[str]:
        tokens = self.to_tokens(input) if isinstance(input, str) else torch.as_tensor(input)
        return [self.tokenizer.decode([token]) for token in tokens.flatten().tolist()]

    def to_single_token(self, text: str) -> int:
        return int(self.to_tokens(text, prepend_bos=False).item())
