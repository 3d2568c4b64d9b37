"""Our own matrix product on the CPU, against torch's."""

import pytest
import torch
from torch.nn.functional import linear

from hijack_audit.engine import widening
from hijack_audit.engine.fast import matmul_cpu
from hijack_audit.engine.fast.linear import OwnLinear
from tests.engine.reference import noise, prompt
from tests.tiny import tiny_model

pytestmark = pytest.mark.skipif(not matmul_cpu.suits(16, 32), reason="needs AVX2 or AVX-512")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1, 16, 32), (9, 80, 160), (23, 208, 288), (771, 64, 128)])
def test_sums_of_small_integers_are_exact_and_rounded_as_torch_rounds(dtype, shape):
    rows, d_out, d_in = shape
    x, weight, bias = (
        (20 * noise(*size, seed=seed)).round()
        for seed, size in enumerate([(rows, d_in), (d_out, d_in), (d_out,)])
    )
    ours = matmul_cpu.multiply(x.to(dtype), weight.to(dtype), bias)
    assert torch.equal(ours, linear(x, weight, bias).to(dtype))


def test_no_bit_depends_on_the_other_rows_the_threads_or_the_weights_dtype(monkeypatch):
    x, weight = noise(401, 416), noise(208, 416, seed=1).bfloat16()
    whole = matmul_cpu.multiply(x, weight, None)
    assert torch.equal(matmul_cpu.multiply(x, weight.float(), None), whole)
    monkeypatch.setattr(matmul_cpu, "match_threads", lambda: 7)
    for count in (1, 2, 5, 6, 19, 401):
        assert torch.equal(matmul_cpu.multiply(x[-count:], weight, None), whole[-count:])


def test_nan_and_infinity_come_through():
    x = torch.ones(2, 32, dtype=torch.bfloat16)
    x[0, 3], x[1, 3] = torch.nan, torch.inf
    out = matmul_cpu.multiply(x, torch.ones(16, 32, dtype=torch.bfloat16), None)
    assert out[0].isnan().all() and out[1].isposinf().all()


def test_float32_weights_are_narrowed_only_if_nothing_is_lost():
    layer = torch.nn.Linear(32, 16)
    layer.weight.data = noise(16, 32).bfloat16().float()
    assert OwnLinear(layer).keep_copy(2**20) == 2 * 16 * 32
    layer.weight.data[3, 5] = 1 + 2**-12
    assert OwnLinear(layer).keep_copy(2**20) == 0


@pytest.mark.parametrize(("arch", "products"), [("qwen2", 4 * 7), ("gpt2", 0)])
def test_a_plain_bf16_pass_takes_our_product_only_where_bf16_is_emulated(arch, products, monkeypatch):
    model, calls, multiply = tiny_model(arch, dtype="bf16"), [], matmul_cpu.multiply
    monkeypatch.setattr(matmul_cpu, "multiply", lambda *args: calls.append(args) or multiply(*args))
    tokens = torch.tensor([prompt(20)])
    with torch.no_grad():
        plain = model(tokens).float()
        for native in (True, False):
            monkeypatch.setattr(widening, "has_fast_bf16", lambda _, native=native: native)
            with widening.WideProducts():
                assert (model(tokens) - plain).norm() < 0.02 * plain.norm()
            assert len(calls) == (0 if native else products)
