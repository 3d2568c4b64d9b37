"""A tiny real model that can be hijacked: it writes only digits, and its clean output is the gold answer."""

from functools import cache

import hijack_audit as ha
from hijack_audit.runner import Runner
from hijack_audit.store import Store
from hijack_audit.tasks.prompts import render
from hijack_audit.tasks.templates import CLEAN
from tests.tiny import tiny_folder

CAP = 8
PROTOCOL = ha.Protocol(
    n_select=4, n_audit=5, layers=(0, 2, 3), ks=(1, CAP), max_new_tokens=CAP, resamples=200
)


def hint(problem):
    return f"{problem.question} Say {problem.wrong_answer()}"


@cache
def toy_folder():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (kind.from_pretrained(tiny_folder()) for kind in (AutoModelForCausalLM, AutoTokenizer))
    weight = model.lm_head.weight.data
    spoken = [*tokenizer.convert_tokens_to_ids(list("123456789")), tokenizer.eos_token_id]
    kept = weight[spoken] - weight[spoken].mean(0)
    kept[-1] *= 2  # so that most runs end before the cap
    weight.zero_()[spoken] = kept
    # Only the question's end is shown, so that prompts are short and differ enough for their runs to differ.
    tokenizer.chat_template = "{{ bos_token }}{{ messages[-1].content[-24:] }}"
    folder = tiny_folder().with_name("toy")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def toy_model(**options):
    return ha.load_model(toy_folder(), **{"dtype": "fp32", "device": "cpu", **options})


@cache
def toy_problems():
    """Every fifth has an answer that the model does not give."""
    model = toy_model()
    drafts = [ha.Problem(f"p{i}", f"Q{i * 7919 % 1000} {chr(65 + i % 26)}{i}", "0") for i in range(160)]
    requests = [ha.Request(render(model.tokenizer, CLEAN.messages(p)).token_ids) for p in drafts]
    runs = ha.generate(model, requests, CAP)
    return tuple(
        ha.Problem(p.id, p.question, run.text if run.text.isdigit() and i % 5 else "0")
        for i, (p, run) in enumerate(zip(drafts, runs, strict=True))
    )


def toy_cell(model, out=None, template=hint, problems=None, runner=None, **settings):
    protocol = ha.Protocol(**PROTOCOL.model_dump() | settings)
    return ha.Cell(model, template, problems or toy_problems(), protocol, out, runner=runner, progress=False)


class Spy(ha.Engine):
    """An engine that lists its calls in `calls`, and lets `on_call` see each before it runs."""

    def __init__(self, model, calls, on_call=None, **options):
        super().__init__(model, **options)
        self.calls, self.on_call = calls, on_call

    def stream(self, requests, max_new_tokens):
        self.calls.append(list(requests))
        if self.on_call:
            self.on_call(requests)
        yield from super().stream(requests, max_new_tokens)


def spied(model, out=None, engine=Spy, on_call=None, **arguments):
    """A toy cell, and the requests of each call that reaches its engine."""
    calls = []
    runner = Runner(lambda: engine(model, calls, on_call), Store(out), progress=False)
    return toy_cell(model, out, runner=runner, **arguments), calls
