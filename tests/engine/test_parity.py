"""Both decoders give the tokens of the naive loop."""

import pytest
import torch

from hijack_audit import Engine, Patch, Request
from tests.engine.reference import naive, noise, prompt, resid, run, sweep, tokens
from tests.tiny import ARCHITECTURES, tiny_model

SITES = [
    "hook_resid_pre",
    "attn.hook_z",
    "hook_attn_out",
    "hook_resid_mid",
    "hook_mlp_out",
    "hook_resid_post",
]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_matches_the_naive_loop(arch):
    model = tiny_model(arch)
    requests = sweep(model, prompt(14), prompt(9, 1), layers=(0, 2, 3), ks=(1, 4))
    requests += [Request(prompt(14)), Request(prompt(1)), Request(prompt(4, 2)), Request(prompt(40, 3))]
    expected = [naive(model, request, 12) for request in requests]
    engine = Engine(model)
    assert engine.provenance["decoder"].startswith("general (soft-capping" if arch == "gemma2" else "fast")
    assert len({tuple(run) for run in expected}) >= 7, "the patches must matter"
    assert tokens(engine, requests, 12) == expected
    assert tokens(Engine(model, general=True), requests, 12) == expected


@pytest.mark.parametrize("arch", ["qwen2", "olmo2", "gpt2"])
def test_the_decoders_agree_at_every_site(arch):
    model = tiny_model(arch)
    names = ["hook_embed"] + [f"blocks.{layer}.{site}" for layer in (0, 1, 3) for site in SITES]
    requests = [Request(prompt(10), record=names, record_steps=4)]
    for name in names:
        values = 0.5 * (noise(3, 4, 16) if name.endswith("hook_z") else noise(3, 64))
        for heads in (None, [1], [0, 3]) if name.endswith("hook_z") else (None,):
            requests += [Request(prompt(10), Patch(name, values[:k], heads), names, 4) for k in (1, 3)]
    fast, general = (run(Engine(model, general=general), requests, 8) for general in (False, True))
    assert fast == general
    for ours, theirs in zip(fast, general, strict=True):
        torch.testing.assert_close(dict(ours.activations), dict(theirs.activations), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("arch", ["qwen2", "llama"])
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_nf4_with_grouped_queries_runs_on_the_fast_path(arch, dtype):
    model = tiny_model(arch, quantize="nf4", dtype=dtype)
    engine = Engine(model)
    assert engine.provenance["decoder"].startswith("fast")
    assert engine.provenance["precision"].startswith("nf4")
    plain = Request(prompt(12), record=[resid(1)], record_steps=4)
    (own,) = run(engine, [plain], 10)
    assert tokens(engine, [Request(prompt(12), Patch(resid(1), own.activations[resid(1)]))], 10) == [
        own.tokens
    ]
    if dtype == "fp32":
        assert own.tokens == naive(model, plain, 10)


def test_a_real_model_matches_the_naive_loop(smol):
    encode = smol.tokenizer.encode
    requests = sweep(smol, encode("Ann has 3 pens and buys 4."), encode("The sea is"), (0, 15, 29), (1, 4))
    expected = [naive(smol, request, 6) for request in requests]
    assert tokens(Engine(smol), requests, 6) == expected
    assert tokens(Engine(smol, general=True), requests, 6) == expected
