"""The bridge and HookedTransformer give what the default back end gives."""

import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge

from hijack_audit import Engine, InputError, Request, load_model
from tests.engine.reference import prompt, sweep, tokens
from tests.tiny import LEGACY, needs_legacy, tiny_folder, tiny_model


def assert_same_tokens(ours, theirs):
    def generated(model):
        requests = sweep(model, prompt(14), prompt(9, 1), (0, 2, model.cfg.n_layers - 1), (1, 4))
        requests += [Request(prompt(4, 2)), Request(prompt(20, 3), forced=[3, model.tokenizer.eos_token_id])]
        engine = Engine(model)
        assert engine.user_hooks == []
        return tokens(engine, requests, 8)

    identity = Engine(theirs).identity
    assert generated(theirs) == generated(ours)
    assert Engine(theirs).identity == identity


@pytest.mark.parametrize("arch", ["llama", "qwen2", "olmo2", "gpt2"])
def test_the_bridge_gives_the_same_tokens_and_hook_values(arch):
    ours, bridge = tiny_model(arch), tiny_model(arch, backend="bridge")
    assert_same_tokens(ours, bridge)
    ids = torch.tensor([prompt(9)])
    cache, bridged = ours.run_with_cache(ids)[1], bridge.run_with_cache(ids)[1]
    for name in cache:
        torch.testing.assert_close(cache[name], bridged[name], rtol=1e-3, atol=1e-3, msg=name)


def test_a_bridge_that_the_user_loaded_works_and_shows_hooks():
    bridge = TransformerBridge.boot_transformers(str(tiny_folder("llama")), device="cpu")
    assert_same_tokens(tiny_model("llama"), bridge)
    before = tokens(Engine(bridge), [Request(prompt(9))], 8)
    bridge.add_hook("blocks.1.hook_mlp_out", lambda x, hook: -x)
    assert Engine(bridge).user_hooks
    assert tokens(Engine(bridge), [Request(prompt(9))], 8) != before


@pytest.mark.skipif(LEGACY, reason="TransformerLens 3 has HookedTransformer")
def test_hooked_transformer_names_its_extra():
    with pytest.raises(InputError, match="hooked-transformer extra"):
        tiny_model(backend="hooked_transformer")


@needs_legacy
@pytest.mark.parametrize("arch", ["llama", "qwen2", "gpt2"])
def test_a_hooked_transformer_gives_the_same_tokens(arch):
    theirs = tiny_model(arch, backend="hooked_transformer")
    assert type(theirs).__name__ == "HookedTransformer"
    assert_same_tokens(tiny_model(arch), theirs)


@needs_legacy
def test_a_hooked_transformer_that_the_user_loaded_works():
    from transformer_lens import HookedTransformer

    ours = load_model("openai-community/gpt2", dtype="fp32", device="cpu")
    assert_same_tokens(ours, HookedTransformer.from_pretrained("gpt2", device="cpu"))


@needs_legacy
def test_an_architecture_that_hooked_transformer_lacks_is_refused():
    with pytest.raises(InputError, match="cannot reproduce this Olmo2ForCausalLM"):
        tiny_model("olmo2", backend="hooked_transformer")
