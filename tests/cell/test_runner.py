import pytest
import torch

import hijack_audit as ha
from hijack_audit.harness import Harness
from hijack_audit.runner import Runner
from hijack_audit.store import Store
from hijack_audit.tasks.templates import CLEAN
from tests.cell.toy import Spy
from tests.tiny import tiny_model

HOOK, OTHER = "blocks.1.hook_resid_post", "blocks.2.hook_resid_post"
PROMPT = [5, 6, 7, 8]


@pytest.fixture(scope="module")
def model():
    return tiny_model()


def runner_on(model, folder=None, engine=Spy):
    calls = []
    return Runner(lambda: engine(model, calls), Store(folder), progress=False), calls


def test_only_what_is_new_is_generated_also_by_a_later_runner(model, tmp_path):
    patches = [ha.Patch(HOOK, torch.full((2, 64), value)) for value in (1.0, 1.0, -1.0)]
    requests = [ha.Request(PROMPT), *(ha.Request(PROMPT, patch) for patch in patches)]
    first, calls = runner_on(model, tmp_path)
    assert first.run(requests[:3], 6) == ha.generate(model, requests[:3], 6)
    assert [len(call) for call in calls] == [2]
    later, calls = runner_on(model, tmp_path)
    assert later.run(requests, 6) == ha.generate(model, requests, 6)
    assert calls == [requests[3:]]
    assert len(later.run(requests[:1], 3)[0].tokens) == 3


def test_a_fresh_request_is_answered_only_with_its_own_earlier_result(model):
    runner, calls = runner_on(model)
    plain, fresh = ha.Request(PROMPT), ha.Request(PROMPT, fresh=True)
    for request, scope in [(plain, "a"), (fresh, "a"), (fresh, "a"), (fresh, "b"), (plain, "b")]:
        runner.run([request], 4, scope=scope)
    assert calls == [[plain], [fresh], [fresh]]


def test_a_vote_is_stored_for_its_whole_group(model):
    def group(name, seeds):
        return [ha.Request(PROMPT, noise=ha.EmbeddingNoise(0, 4, 1.0, seed), group=name) for seed in seeds]

    requests = [*group("a", [0, 0, 1]), *group("b", [1, 0, 0]), *group("c", [0, 1, 1]), *group(None, [0, 1])]
    runner, calls = runner_on(model)
    expected = ha.generate(model, requests, 6)
    assert expected[0] != expected[6]
    assert runner.run(requests, 6) == runner.run(requests, 6) == expected
    assert calls == [requests[:3] + requests[6:]]


def test_recorded_values_stay_as_they_are_when_more_steps_or_hooks_are_recorded(model, tmp_path):
    class Drifting(Spy):
        def stream(self, requests, max_new_tokens):
            for finished in super().stream(requests, max_new_tokens):
                for _, run in finished:
                    for values in run.activations.values():
                        values.data = values + len(self.calls)
                yield finished

    runner, calls = runner_on(model, tmp_path, Drifting)
    request = ha.Request(PROMPT)
    truth = ha.generate(model, [ha.Request(PROMPT, record=[HOOK, OTHER], record_steps=4)], 6)[0]
    short = runner.record([(request, truth.tokens)], [HOOK], 2)[0]
    long = runner.record([(request, truth.tokens)], [HOOK, OTHER], 4)[0]
    assert torch.equal(long[HOOK][:2], short[HOOK])
    assert torch.allclose(
        long[HOOK] - truth.activations[HOOK], torch.tensor([1.0, 1, 2, 2])[:, None], atol=1e-3
    )
    assert torch.equal(runner.record([(request, truth.tokens)], [OTHER], 3)[0][OTHER], long[OTHER][:3])
    assert len(calls) == 2


@pytest.mark.parametrize("text", ["It is 12.", "", " π ≈ 3,14 🙂 ok\n\n日本 7"])
@pytest.mark.parametrize("finished", [True, False])
def test_pieces_spell_the_text_token_by_token(model, text, finished):
    tokens = (
        model.tokenizer.encode(text, add_special_tokens=False) + [model.tokenizer.eos_token_id] * finished
    )
    pieces = Harness(model, None, CLEAN, 0, 8)._pieces(ha.Generation(tokens, text, finished))
    assert ("".join(pieces), len(pieces)) == (text, len(tokens))
    for piece, byte in zip(pieces, text.encode(), strict=False):
        assert byte > 127 or piece.endswith(chr(byte))
