"""The CUDA path. Run with `pytest -m gpu` on a machine that has one."""

import pytest
import torch

from hijack_audit import EmbeddingNoise, Engine, Patch, Request
from tests.engine.reference import naive, noise, prompt, resid, run, sweep, tokens
from tests.tiny import ARCHITECTURES, tiny_model

pytestmark = pytest.mark.gpu


def requests_for(model):
    return [
        *sweep(model, prompt(14), prompt(9, 1), (0, 2, 3), (1, 4)),
        Request(prompt(1)),
        Request(prompt(90, 3)),
    ]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_both_decoders_match_the_naive_loop(arch):
    model = tiny_model(arch, device="cuda")
    requests = requests_for(model)
    expected = [naive(model, request, 16) for request in requests]
    assert Engine(model).provenance["decoder"].startswith("general" if arch == "gemma2" else "fast")
    assert tokens(Engine(model), requests, 16) == expected
    assert tokens(Engine(model, general=True), requests, 16) == expected


@pytest.mark.parametrize("arch", ["qwen2", "llama"])
def test_nf4_matches_the_plain_nf4_model(arch):
    model = tiny_model(arch, device="cuda", quantize="nf4")
    requests = requests_for(model)
    assert Engine(model).provenance["decoder"].startswith("fast")
    assert tokens(Engine(model), requests, 12) == [naive(model, request, 12) for request in requests]


@pytest.mark.parametrize("quantize", [None, "nf4"])
def test_the_layer_loop_never_waits_for_the_device(quantize):
    engine = Engine(tiny_model("qwen2", device="cuda", dtype="bf16", quantize=quantize))
    requests = requests_for(engine.model)
    requests += [Request(prompt(9), Patch("blocks.1.attn.hook_z", noise(2, 4, 16), [1]), [resid(2)], 3)]
    expected = tokens(engine, requests, 12)
    blocks = engine.twin.blocks
    blocks[0].register_forward_pre_hook(lambda *_: torch.cuda.set_sync_debug_mode("error"), prepend=True)
    blocks[-1].register_forward_hook(lambda *_: torch.cuda.set_sync_debug_mode("default"))
    try:
        assert tokens(engine, requests, 12) == expected
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_noise_and_votes_match_the_cpu():
    requests = [Request(prompt(12), noise=EmbeddingNoise(3, 9, 0.5, seed), group="g") for seed in range(3)]
    assert run(Engine(tiny_model(device="cuda")), requests, 9) == run(Engine(tiny_model()), requests, 9)


def test_an_edit_on_the_device_changes_the_identity():
    model = tiny_model(device="cuda")
    before, weight = Engine(model).identity, model.hf.model.layers[1].mlp.down_proj.weight
    weight.data[:, [0, 2]] = weight.data[:, [2, 0]]
    assert Engine(model).identity != before


@pytest.mark.parametrize("second", [0, 1, "cpu"])
def test_a_device_map_gives_the_same_tokens(second):
    if second == 1 and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    places = {f"model.layers.{layer}": 0 if layer < 2 else second for layer in range(4)}
    places |= {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.norm": second, "lm_head": second}
    whole, spread = tiny_model(device="cuda"), tiny_model(device_map=places)
    requests = requests_for(whole)
    assert tokens(Engine(spread), requests, 12) == tokens(Engine(whole), requests, 12)
