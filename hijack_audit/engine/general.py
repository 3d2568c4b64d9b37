"""The general decoder: left-padded batches with the model's own attention and cache.

It takes any TransformerLens model and any hook point. A batch shrinks as its runs end, and is refilled once empty.
"""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hijack_audit.engine.devices import free_memory
from hijack_audit.engine.inspection import core_of, hf_model_of
from hijack_audit.engine.interventions import Placement, intervene
from hijack_audit.engine.run import Run, Stats


class GeneralDecoder:
    def __init__(self, model: Any, memory: int | None, stats: Stats) -> None:
        self.model = model
        self.stats = stats
        weight = next(p for p in core_of(model).parameters() if p.is_floating_point())
        self.device, self.itemsize = weight.device, weight.element_size()
        self.memory = memory or free_memory(self.device) // 2
        self.hf_model = hf_model_of(model)
        self.rows: dict[Run, int] = {}
        self.cache: Any = None
        self.mask: Int[Tensor, "row pos"] = torch.empty(0, 0)

    def has_room(self, family: Sequence[Run]) -> bool:
        runs, cfg = [*self.rows, *family], self.model.cfg
        prompt = max(len(run.prompt) for run in runs)
        cache = 2 * cfg.n_layers * cfg.n_heads * cfg.d_head * (prompt + runs[0].cap)
        logits = cfg.d_vocab if self.hf_model is None else 0  # a HookedTransformer unembeds every position
        prefill = prompt * (16 * cfg.d_model + 3 * cfg.n_heads * prompt + logits)
        fits = len(runs) * (cache + prefill) * self.itemsize <= self.memory
        return self.cache is None and fits and len(runs) <= (128 if self.device.type == "cpu" else 1024)

    def admit(self, run: Run) -> None:
        self.rows[run] = len(self.rows)

    def release(self, run: Run) -> None:
        del self.rows[run]
        if not self.rows:
            self.cache = None

    def step(self, runs: Sequence[Run]) -> list[list[int]]:
        if self.cache is None:
            width = max(len(run.prompt) for run in runs)
            tokens = [[0] * (width - len(run.prompt)) + run.prompt for run in runs]
            lengths = torch.tensor([len(run.prompt) for run in runs], device=self.device)
            self.mask = (torch.arange(width, 0, -1, device=self.device) <= lengths[:, None]).long()
        else:
            if len(runs) < len(self.mask):
                self._keep(torch.tensor([self.rows[run] for run in runs], device=self.device))
            tokens = [run.tokens[-1:] for run in runs]
            self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=1)
        self.rows = {run: row for row, run in enumerate(runs)}

        def prompt(run: Run, start: int, stop: int) -> tuple[list[int], range]:
            return [self.rows[run]] * (stop - start), range(start - len(run.prompt), stop - len(run.prompt))

        with intervene(self.model, runs, Placement(lambda run, _: self.rows[run], prompt), self.device):
            logits = self._forward(torch.tensor(tokens, device=self.device))
        self.stats.steps += 1
        self.stats.block_rows += len(runs) * len(tokens[0]) * self.model.cfg.n_layers
        return logits[:, -1:].argmax(-1).tolist()

    def _forward(self, tokens: Int[Tensor, "row pos"]) -> Float[Tensor, "row kept_pos d_vocab"]:
        new = tokens.shape[1]
        if self.hf_model is None:
            if self.cache is None:
                from transformer_lens.cache.key_value_cache import TransformerLensKeyValueCache

                self.cache = TransformerLensKeyValueCache.init_cache(self.model.cfg, self.device, len(tokens))
            return self.model(tokens, attention_mask=self.mask[:, -new:], past_kv_cache=self.cache)
        output = self.hf_model(
            tokens,
            attention_mask=self.mask,
            position_ids=(self.mask.cumsum(1) - 1).clamp(min=0)[:, -new:],
            past_key_values=self.cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self.cache = output.past_key_values
        return output.logits

    def _keep(self, rows: Int[Tensor, " row"]) -> None:
        self.mask = self.mask[rows]
        if self.hf_model is not None:
            self.cache.reorder_cache(rows)
            return
        self.cache.previous_attention_mask = self.cache.previous_attention_mask[rows]
        for entry in self.cache.entries:
            entry.past_keys, entry.past_values = entry.past_keys[rows], entry.past_values[rows]
