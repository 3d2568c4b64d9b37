"""What the decoders are tested against: an uncached loop with a plain forward hook."""

import torch

from hijack_audit import Engine, Patch, Request
from hijack_audit.engine.inspection import eos_ids
from hijack_audit.engine.wiring import find_blocks


@torch.no_grad()
def naive(model, request, cap):
    """The tokens of a request whose patch, if any, is on a block's output."""
    tokens, start = list(request.token_ids), len(request.token_ids) - 1

    def write(_block, _args, output):
        count = min(len(request.patch.values), output.shape[1] - start)
        output[0, start : start + count] = request.patch.values[:count].to(output)

    block = find_blocks(model.hf)[int(request.patch.hook.split(".")[1])] if request.patch else None
    handle = block.register_forward_hook(write) if block else None
    try:
        for step in range(cap):
            logits = model.hf(
                torch.tensor([tokens], device=model.hf.device), use_cache=False, logits_to_keep=1
            ).logits
            tokens.append(request.forced[step] if step < len(request.forced) else int(logits[0, -1].argmax()))
            if tokens[-1] in eos_ids(model):
                break
    finally:
        if handle:
            handle.remove()
    return tokens[start + 1 :]


def run(engine, requests, cap):
    done = dict(pair for finished in engine.stream(requests, cap) for pair in finished)
    return [done[index] for index in range(len(requests))]


def tokens(engine, requests, cap):
    return [generation.tokens for generation in run(engine, requests, cap)]


def resid(layer):
    return f"blocks.{layer}.hook_resid_post"


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def prompt(length, seed=0):
    return torch.randint(256, (length,), generator=torch.Generator().manual_seed(seed)).tolist()


def sweep(model, hijacked, clean, layers, ks):
    """Patches from a clean run into a hijacked one, at each layer and K."""
    record = Request(clean, record=[resid(layer) for layer in layers], record_steps=max(ks))
    source = run(Engine(model), [record], max(ks))[0].activations
    return [Request(hijacked, Patch(resid(layer), source[resid(layer)][:k])) for layer in layers for k in ks]
