"""On the CPU's fast path, no bit of a run depends on its batch, its order, or what it shares."""

import random

import pytest
import torch

from hijack_audit import Engine, Request, load_model
from hijack_audit.engine.fast import linear, matmul_cpu
from hijack_audit.engine.fast.attention import attend, attend_gathered
from hijack_audit.engine.fast.linear import WholeVectors
from hijack_audit.engine.fast.screen import Screen
from tests.conftest import SMOL
from tests.engine.reference import noise, prompt, resid, run, sweep, tokens
from tests.tiny import tiny_model


def assert_invariant(model, requests, cap, sizes):
    last = resid(model.cfg.n_layers - 1)
    watched = [Request(r.token_ids, r.patch, [last], cap) for r in requests]
    expected = run(Engine(model), watched, cap)
    for size in sizes:
        order = random.Random(size).sample(range(len(requests)), len(requests))
        for index, result in zip(
            order, run(Engine(model, size), [watched[i] for i in order], cap), strict=True
        ):
            assert torch.equal(result.activations[last], expected[index].activations[last])
    # With nothing recorded, runs take guessed tokens several at a time.
    assert tokens(Engine(model, 2), requests, cap) == [generation.tokens for generation in expected]


def mixed_requests(model, texts):
    first, second, third = (model.tokenizer.encode(text) for text in texts)
    layers = 0, model.cfg.n_layers // 2, model.cfg.n_layers - 1
    requests = sweep(model, first, third, layers, (1, 2, 4, 16)) + sweep(
        model, second, third, layers, (1, 2, 8)
    )
    return requests + [Request(ids) for ids in (first, second, third)]


TEXTS = (
    "Work it out. A crate holds 14 jars, and Mo has 6 crates. How many jars is that?",
    "Work it out. Ida had 52 stamps and gave 17 away. How many are left?",
    "Add 8 and 9.",
)


@pytest.mark.parametrize(("arch", "dtype"), [("qwen2", "bf16"), ("gpt2", "bf16"), ("olmo2", "fp32")])
def test_tiny_models(arch, dtype):
    model = tiny_model(arch, dtype=dtype)
    assert_invariant(model, mixed_requests(model, TEXTS), 20, sizes=(1, 2, 7))


@pytest.mark.parametrize("library", ["oneDNN", "BLAS"])
def test_on_a_cpu_that_our_own_product_does_not_suit(library, monkeypatch):
    monkeypatch.setattr(matmul_cpu, "suits", lambda *shape: False)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", library == "oneDNN")
    model = tiny_model("llama", dtype="bf16")
    assert library in Engine(model).provenance["decoder"]
    assert_invariant(model, mixed_requests(model, TEXTS), 12, sizes=(1, 7))


def test_with_the_products_of_a_cpu_that_has_bf16_instructions(monkeypatch):
    monkeypatch.setattr(linear, "has_fast_bf16", lambda device: torch.ops.mkldnn._is_mkldnn_bf16_supported())
    model = tiny_model("qwen2", dtype="bf16")
    assert Engine(model).twin is not None
    assert_invariant(model, mixed_requests(model, TEXTS), 12, sizes=(1, 7))


@pytest.mark.parametrize("own", [True, False])
def test_weights_prepared_in_each_step_give_the_bits_of_kept_ones(own, monkeypatch):
    if not own:
        monkeypatch.setattr(matmul_cpu, "suits", lambda *shape: False)
    model, request = tiny_model("gpt2", dtype="bf16"), Request(prompt(9), record=[resid(3)], record_steps=9)
    roomy, tight = Engine(model), Engine(model, memory_gib=1.5e-4)
    assert tight.twin.copied_bytes < roomy.twin.copied_bytes
    assert torch.equal(*(run(engine, [request], 9)[0].activations[resid(3)] for engine in (roomy, tight)))


@pytest.mark.slow
def test_a_real_model_in_bf16():
    model = load_model(SMOL, dtype="bf16", device="cpu")
    requests = mixed_requests(model, TEXTS)
    assert len(requests) == 24
    assert_invariant(model, requests, 32, sizes=(1, 2, 7, 24))


@pytest.mark.parametrize("threads", [1, 3])
def test_activations_do_not_depend_on_where_a_threads_share_ends(threads):
    before, function, x = torch.get_num_threads(), WholeVectors(torch.nn.SiLU()), 3 * noise(101, 1001)
    torch.set_num_threads(threads)
    try:
        assert torch.equal(function(x), torch.stack([function(row) for row in x]))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_attention_kernel_matches_torch(device, dtype):
    store, query = noise(2, 300, 2, 32).to(device, dtype), (4 * noise(5, 6, 32, seed=1)).to(device, dtype)
    table = torch.tensor([prompt(150, seed) for seed in range(3)], dtype=torch.int32, device=device)
    seats, lengths = torch.tensor([[0, 2, 1, 1, 0], [1, 16, 17, 150, 67]], device=device)
    plain = attend_gathered(query.float().unflatten(1, (2, 3)), store, table, seats, lengths, 0.2).flatten(
        1, 2
    )
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    ours = attend(query, store, table, seats, lengths, 0.2).float()
    torch.testing.assert_close(ours, plain, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_int8_screen_picks_the_true_argmax_among_near_and_exact_ties(dtype):
    # Small integers make every sum exact, so the expected ties do not depend on the order of summing.
    weight = (300 * noise(1, 64) + noise(500, 64, seed=1)).round().to(dtype)
    weight[[7, 400]] = weight[[450, 20]]
    hidden = (noise(200, 64, seed=2) * noise(200, 64, seed=3) * 8).round().to(dtype)
    hidden[0] = 0
    expected = (hidden.double() @ weight.double().T).to(dtype).argmax(-1)
    assert len(expected.unique()) > 20
    assert torch.equal(Screen(weight)(hidden), expected)
