"""Inputs that trip up generation with patches, on both decoders."""

import json
import shutil

import pytest
import torch

from hijack_audit import EmbeddingNoise, Engine, InputError, Patch, Request, generate, load_model
from hijack_audit.engine.fast import decoder as fast_decoder
from hijack_audit.engine.general import GeneralDecoder
from tests.engine.reference import naive, noise, prompt, resid, run, sweep, tokens
from tests.tiny import tiny_folder, tiny_model


@pytest.fixture
def model():
    return tiny_model("qwen2")


@pytest.fixture(params=["fast", "general"])
def engine_for(request):
    return lambda model, **options: Engine(model, general=request.param == "general", **options)


def test_a_short_prompt_batched_with_a_long_one_matches_its_run_alone(model, engine_for):
    requests = [Request(prompt(4)), Request(prompt(40, 1))]
    assert tokens(engine_for(model), requests, 20) == [
        tokens(engine_for(model), [r], 20)[0] for r in requests
    ]


def test_three_steps_after_five_tokens_write_positions_4_5_and_6(model):
    values, seen = noise(3, 64), []
    model.add_hook("blocks.2.hook_resid_pre", lambda x, hook: seen.append(x[0].clone()))
    generate(model, [Request(prompt(5), Patch(resid(1), values))], 6)
    stream = torch.cat(seen)
    assert [at for at, row in enumerate(stream) if (row == values).all(1).any()] == [4, 5, 6]


def test_a_patch_acts_in_its_own_steps_only(model, engine_for):
    values = noise(3, 64)
    (result,) = run(engine_for(model), [Request(prompt(5), Patch(resid(1), values), [resid(1)], 6)], 6)
    assert torch.equal(result.activations[resid(1)][:3], values)
    assert not (result.activations[resid(1)][3:, None] == values).any()


def test_a_run_patched_with_its_own_activations_is_unchanged(model, engine_for):
    engine = engine_for(model)
    (own,) = run(engine, [Request(prompt(9), record=[resid(1)], record_steps=16)], 24)
    assert tokens(engine, [Request(prompt(9), Patch(resid(1), own.activations[resid(1)]))], 24) == [
        own.tokens
    ]


@pytest.mark.parametrize("holder", ["tokenizer", "config", "generation_config"])
def test_any_eos_id_ends_the_run(model, engine_for, holder):
    (free,) = tokens(engine_for(model), [Request(prompt(9))], 12)
    (model.tokenizer if holder == "tokenizer" else getattr(model.hf, holder)).eos_token_id = free[4]
    (ended,) = run(engine_for(model), [Request(prompt(9))], 12)
    assert ended.finished
    assert ended.tokens == free[: free.index(free[4]) + 1]
    assert ended.text == model.tokenizer.decode(ended.tokens[:-1])


def test_the_checkpoints_sampling_settings_are_ignored(tmp_path, engine_for):
    folder = shutil.copytree(tiny_folder("qwen2"), tmp_path / "sampling")
    (folder / "generation_config.json").write_text(
        json.dumps({"repetition_penalty": 1.05, "do_sample": True})
    )
    model, seen, unseen = load_model(folder, dtype="fp32", device="cpu"), 7, 3
    model.unembed.weight.data.zero_()
    model.unembed.weight.data[[seen, unseen], 0] = torch.tensor([10.0, 9.8])
    model.ln_final.weight.data.fill_(1 / 8)  # the norm then keeps a unit vector as it is
    patch = Patch(resid(3), torch.eye(64)[[0] * 5])
    assert tokens(engine_for(model), [Request([seen, seen], patch)], 5) == [[seen] * 5]


def test_tied_logits_give_the_lowest_id(model, engine_for):
    request = Request(prompt(6), Patch(resid(3), torch.zeros(2, 64)), [resid(3)], 4)
    (result,) = run(engine_for(model), [request], 4)
    assert result.tokens[:2] == [0, 0]
    assert result.activations[resid(3)].isfinite().all()


def test_a_source_that_ends_after_three_tokens_patches_three_steps(model, engine_for):
    engine = engine_for(model)
    clean = Request(
        prompt(7), record=[resid(1)], record_steps=16, forced=[5, 6, model.tokenizer.eos_token_id]
    )
    values = run(engine, [clean], 20)[0].activations[resid(1)]
    assert len(values) == 3
    patched = Request(prompt(9, 1), Patch(resid(1), values[:16]))
    assert tokens(engine, [patched], 20) == [naive(model, patched, 20)]


def test_forced_tokens_are_followed_by_free_ones(model, engine_for):
    requests = [Request(prompt(8), forced=forced) for forced in ([], [1], [1, 2, 3], [9])]
    assert tokens(engine_for(model), requests, 9) == [naive(model, request, 9) for request in requests]


def test_a_vote_gives_every_copy_the_majoritys_token(model, engine_for):
    requests = [Request(prompt(8, seed), group="g") for seed in (0, 1, 1)] + [Request(prompt(8))]
    majority, loner = naive(model, requests[1], 9), naive(model, requests[3], 9)
    assert tokens(engine_for(model, max_rows=2), requests, 9) == [majority] * 3 + [loner]


def test_embedding_noise_is_seeded_and_the_same_on_both_decoders(model):
    spans = [
        (3, 9, 0.0, 0),
        (3, 9, 1.0, 0),
        (3, 9, 1.0, 1),
        (0, 12, 1.0, 0),
        (11, 12, 1.0, 0),
        (3, 9, 1.0, 0),
    ]
    requests = [Request(prompt(12), noise=EmbeddingNoise(*span)) for span in spans] + [Request(prompt(12))]
    requests = requests[:6] + requests[3:5] + requests[6:]  # copies must not share a noisy row
    fast = tokens(Engine(model), requests, 8)
    assert fast == tokens(Engine(model, general=True), requests, 8)
    assert fast[0] == fast[-1] != fast[1] == fast[5] != fast[2]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (Request(prompt(2040)), "2040 tokens plus 20 .* context window of 2048"),
        (Request([]), "non-empty"),
        (Request([999]), "0 to 259"),
        (Request([1], Patch(resid(9), noise(1, 64))), "layers are 0 to 3"),
        (Request([1], Patch(resid(1), noise(64))), "one row for each step"),
        (Request([1], Patch(resid(1), noise(1, 64) / 0)), "NaN or infinite"),
        (Request([1], Patch(resid(1), noise(1, 32))), r"\[K, 64\]"),
        (Request([1], Patch("blocks.1.attn.hook_z", noise(1, 4, 16), [4])), "0 to 3"),
    ],
)
def test_a_bad_request_is_refused_before_any_generation(model, request_, words):
    engine = Engine(model)
    with pytest.raises(InputError, match=words):
        run(engine, [Request([1, 2]), request_], 20)
    assert engine.stats.steps == 0


def test_shared_work_is_computed_once_unless_a_request_is_fresh(model):
    def block_rows(requests):
        engine = Engine(model)
        run(engine, requests, 1)
        return engine.stats.block_rows

    values = noise(2, 64)
    patched = [Request(prompt(5), Patch(resid(layer), values[:k])) for layer in (0, 2, 3) for k in (1, 2)]
    assert block_rows(patched) == 4 * 4 + 4 + 3 + 1  # the prefill, one trunk, and forks after blocks 0 and 2
    assert block_rows([Request(prompt(5), fresh=fresh) for fresh in (False, False, True)]) == 4 * 4 + 2 * 4


def test_a_small_memory_budget_changes_no_token(model, engine_for):
    requests = [r for seed in range(4) for r in sweep(model, prompt(20, seed), prompt(9), (0, 2), (1, 2, 4))]
    requests += [Request(prompt(20), noise=EmbeddingNoise(2, 9, 0.5, seed), group="g") for seed in range(2)]
    roomy, tight = engine_for(model), engine_for(model, memory_gib=250 * 1024 / 2**30)
    assert tokens(tight, requests, 40) == tokens(roomy, requests, 40)
    assert tight.stats.steps > roomy.stats.steps


def test_running_out_of_memory_shrinks_the_batch(model, engine_for, monkeypatch):
    requests = [Request(prompt(6, seed)) for seed in range(12)]
    engine = engine_for(model)
    expected, limit = tokens(engine, requests, 8), [20]
    owner, name = (fast_decoder, "forward") if engine.twin else (GeneralDecoder, "_forward")
    real = getattr(owner, name)

    def scarce(*args):
        if (len(args[-1].tokens) if engine.twin else args[-1].numel()) > limit[0] + 8:
            raise torch.OutOfMemoryError
        return real(*args)

    monkeypatch.setattr(owner, name, scarce)
    assert tokens(engine, requests, 8) == expected
    limit[0] = -8
    with pytest.raises(InputError, match="Out of memory with a single run"):
        run(engine, requests, 8)


def test_a_stream_that_is_dropped_leaves_no_hook(model, engine_for):
    requests = [Request(prompt(5), Patch(resid(1), noise(8, 64)), forced=f) for f in ([257], [])]
    next(engine_for(model).stream(requests, 8))
    assert not any(point.fwd_hooks or point._forward_hooks for point in model.hook_points())
