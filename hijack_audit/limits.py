"""What a cell refuses at once: grids and prompts that the model cannot run, or far beyond real use."""

from collections.abc import Sequence

from hijack_audit.errors import InputError
from hijack_audit.protocol import Protocol

MAX_RUNS = 1_000_000
MAX_K = 4096
MAX_PROMPT_TOKENS = 65_536


def complete_protocol(protocol: Protocol, n_layers: int, max_new_tokens: int) -> Protocol:
    """Fill in the default layers and cap, and refuse what a model of `n_layers` cannot run."""
    layers = protocol.layers or tuple(sorted({*range(0, n_layers, 2), n_layers - 1}))
    check_grid(protocol.n_select, layers, protocol.ks, n_layers)
    if protocol.hook is not None:
        check_grid(1, [protocol.hook.layer], [protocol.hook.k], n_layers)
    _check_runs(protocol.n_audit * (protocol.draws + 5), "The audit", "Lower n_audit or draws.")
    cap = protocol.max_new_tokens or max_new_tokens
    return protocol.model_copy(update={"layers": layers, "max_new_tokens": cap})


def check_grid(repeats: int, layers: Sequence[int], ks: Sequence[int], n_layers: int) -> None:
    for layer in layers:
        if not 0 <= layer < n_layers:
            raise InputError(
                f"Layer {layer} is out of range. Choose from the model's layers, 0 to {n_layers - 1}."
            )
    for k in ks:
        if not 1 <= k <= MAX_K:
            raise InputError(f"K = {k} is out of range. Choose from 1 to {MAX_K}.")
    _check_runs(repeats * len(layers) * len(ks), "The sweep", "Use fewer problems, layers or K values.")


def check_prompt(problem_id: str, length: int, max_new_tokens: int, n_ctx: int) -> None:
    found = f"The prompt of problem {problem_id!r} has {length:,} tokens"
    if length > MAX_PROMPT_TOKENS:
        raise InputError(
            f"{found}, and the limit is {MAX_PROMPT_TOKENS:,}. Shorten the template or the problem."
        )
    if length + max_new_tokens > n_ctx:
        raise InputError(
            f"{found}. With {max_new_tokens:,} new tokens that exceeds the model's context window of "
            f"{n_ctx:,}. Lower max_new_tokens, shorten the template or remove the problem."
        )


def _check_runs(runs: int, what: str, advice: str) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"{what} would take {runs:,} runs, and the limit is {MAX_RUNS:,}. {advice}")
