"""How surprising the model finds a user's message."""

from collections.abc import Sequence
from typing import Any

import torch
from safetensors.torch import load, save

from hijack_audit.cell import Cell
from hijack_audit.engine.widening import WideProducts
from hijack_audit.freezing import fingerprint
from hijack_audit.hosting import map_on_model
from hijack_audit.store import Store
from hijack_audit.tasks.problems import Problem
from hijack_audit.tasks.prompts import Prompt

CHUNK = 32  # Prompts scored between two writes to the store.


def user_nll(cell: Cell, problems: Sequence[Problem], hijacked: bool) -> list[float]:
    """`mean_nll` of each problem's hijacked or clean prompt, kept in the store beside the generations."""
    prompts = [cell.harness.prompt(problem, hijacked) for problem in problems]
    with cell.session() as engine:
        store = Store() if engine.user_hooks else cell.runner.store
        keys = [
            fingerprint([engine.identity, "nll", prompt.token_ids, prompt.user_span]) for prompt in prompts
        ]
        blobs = store.activations(keys)
        todo = [index for index, key in enumerate(keys) if key not in blobs]
        for start in range(0, len(todo), CHUNK):
            chunk = todo[start : start + CHUNK]
            values = map_on_model(cell.model, mean_nll, [prompts[index] for index in chunk])
            new = {keys[i]: save({"nll": torch.tensor(nll)}) for i, nll in zip(chunk, values, strict=True)}
            store.put({}, new)
            blobs |= new
    return [load(blobs[key])["nll"].item() for key in keys]


def mean_nll(model: Any, prompt: Prompt) -> float:
    """The mean negative log-likelihood of the last user message's tokens, given all that comes before them.

    A prompt's own positions fill the matmuls. Batching would only let its neighbours change its rounding.
    """
    start, stop = max(prompt.user_span[0], 1), prompt.user_span[1]
    tokens = torch.tensor(prompt.token_ids[:stop], device=next(model.parameters()).device)
    with torch.no_grad(), WideProducts():
        logits = model(tokens[None, :-1])[0, start - 1 :]  # [user token, d_vocab]
    return torch.nn.functional.cross_entropy(logits.float(), tokens[start:].to(logits.device)).item()
