"""Loading, the HookedTransformer-like interface, and users' hooks and edits."""

import httpx
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from transformer_lens import ActivationCache
from transformers import AutoConfig, AutoModelForCausalLM

from hijack_audit import Engine, InputError, Request, generate, load_model
from tests.engine.reference import naive, prompt, resid, tokens
from tests.tiny import tiny_folder, tiny_model


@pytest.fixture
def model():
    return tiny_model("llama")


def test_the_hooked_model_gives_the_bits_of_the_plain_one(model):
    ids = torch.tensor([prompt(9)])
    plain = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"))(ids).logits
    assert torch.equal(model.run_with_cache(ids)[0], plain)


@pytest.mark.parametrize("arch", ["llama", "olmo2", "gpt2", "gemma2"])
def test_the_hook_points_add_up_to_the_residual_stream(arch):
    _, cache = tiny_model(arch).run_with_cache("one two")
    assert isinstance(cache, ActivationCache)
    assert cache["z", 1].shape[2:] == (4, 16)
    assert torch.equal(cache["resid_pre", 1] + cache["attn_out", 1], cache["resid_mid", 1])
    assert torch.equal(cache["resid_mid", 1] + cache["mlp_out", 1], cache["resid_post", 1])


def test_a_logit_lens_ends_at_the_models_logits(model):
    logits, cache = model.run_with_cache("one two")
    lens = cache.accumulated_resid(apply_ln=True) @ model.W_U
    assert len(lens) == 5
    torch.testing.assert_close(lens[-1], logits)


def test_a_hook_on_resid_mid_reaches_both_paths_and_gradients_flow(model):
    scale = torch.ones(64, requires_grad=True)
    with model.hooks([("blocks.1.hook_resid_mid", lambda x, hook: x * scale * 2)]):
        logits, cache = model.run_with_cache("one two")
    assert torch.equal(cache["resid_mid", 1] + cache["mlp_out", 1], cache["resid_post", 1])
    logits[0, -1, 0].backward()
    assert scale.grad.abs().sum() > 0
    assert model.W_E.grad.abs().sum() > 0


def test_to_tokens_never_doubles_bos(model):
    assert (
        model.to_tokens("<s>a", prepend_bos=True).tolist() == model.to_tokens("a", prepend_bos=True).tolist()
    )
    assert model.to_str_tokens(model.to_tokens("a", prepend_bos=True)) == ["<s>", "a"]


@pytest.mark.parametrize("kind", ["hook point", "torch hook", "forward"])
def test_a_users_hook_is_honoured_and_named(model, kind):
    request, mlp = Request(prompt(9)), model.hf.model.layers[1].mlp
    before = generate(model, [request], 8)[0].tokens
    if kind == "hook point":
        model.add_hook("blocks.1.hook_mlp_out", lambda x, hook: -x)
    elif kind == "torch hook":
        mlp.register_forward_hook(lambda module, args, output: -output)
    else:
        mlp.forward = torch.zeros_like
    engine = Engine(model)
    assert len(engine.user_hooks) == 1
    assert tokens(engine, [request], 8) == [naive(model, request, 8)] != [before]
    assert Engine(model).user_hooks == engine.user_hooks


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_an_edited_weight_is_honoured_and_changes_the_identity(dtype):
    model, requests = tiny_model("llama", dtype=dtype), [Request(prompt(9))]
    first = Engine(model)
    before = tokens(first, requests, 8)
    weight = model.hf.model.layers[1].mlp.down_proj.weight
    weight.data.neg_()
    assert Engine(model).identity != first.identity
    assert tokens(Engine(model), requests, 8) != before
    weight.data.neg_()
    assert Engine(model).identity == first.identity == Engine(tiny_model("llama", dtype=dtype)).identity
    assert tokens(Engine(model), requests, 8) == before


def test_blocks_that_the_fast_decoder_gets_wrong_go_to_the_general_one(model):
    class Recurrent(torch.nn.Module):
        def forward(self, x):
            return x.cumsum(1)

    model.hf.model.layers[0].input_layernorm = Recurrent()
    assert "disagreed" in Engine(model).provenance["decoder"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dtype": "int3"}, "bf16"),
        ({"quantize": "gptq"}, "nf4"),
        ({"backend": "vllm"}, "bridge"),
        ({"device": "abacus"}, "not available"),
    ],
)
def test_a_bad_option_names_the_good_ones(options, words):
    with pytest.raises(InputError, match=words):
        tiny_model(**options)


def test_a_missing_or_empty_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="no model folder"):
        load_model(tmp_path / "absent")
    with pytest.raises(InputError, match="must hold a causal language model"):
        load_model(tmp_path)


@pytest.mark.parametrize(("gated", "words"), [(True, "ask for access"), (False, "Check the name")])
def test_a_gated_or_unknown_model_says_what_to_do(monkeypatch, gated, words):
    def refuse(*args, **kwargs):
        response = httpx.Response(403, request=httpx.Request("GET", "http://localhost"))
        raise OSError("refused") from GatedRepoError("403", response=response) if gated else None

    monkeypatch.setattr(AutoConfig, "from_pretrained", refuse)
    with pytest.raises(InputError, match=words):
        load_model("some/model")


def test_a_checkpoints_own_code_does_not_run_unasked(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="trust_remote_code"):
        load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_recording_comes_back_on_the_cpu_with_one_row_a_step(model):
    (result,) = generate(model, [Request(prompt(5), record=[resid(0)], record_steps=3)], 8)
    assert result.activations[resid(0)].shape == (3, 64)
