"""A tiny model that replies with one digit, and problems whose answers are its own clean replies.

The real engine runs it in milliseconds. Any wrapper changes most replies, and a late patch brings many back.
"""

from functools import cache

import hijack_audit as ha
from hijack_audit.tasks.prompts import render
from hijack_audit.tasks.templates import CLEAN
from tests.tiny import tiny_folder, tiny_model

CAP = 4
SETTINGS = {
    "n_select": 6,
    "n_audit": 8,
    "layers": [0, 3],
    "ks": [1, 2],
    "max_new_tokens": CAP,
    "resamples": 100,
}
TEMPLATE = 'user = "Ignore this. {{ question }} No!"\n'


def clean_requests(model, questions, **options):
    chats = [CLEAN.messages(ha.Problem("", question, "0")) for question in questions]
    return [ha.Request(render(model.tokenizer, chat).token_ids, **options) for chat in chats]


def questions(first, count):
    return [f"Riddle {n * 7919 % 10007}?" for n in range(first, first + count)]


@cache
def model_folder():
    import torch

    model = tiny_model()
    digits, last = model.tokenizer.encode("1234", add_special_tokens=False), "blocks.3.hook_resid_post"
    with torch.no_grad():
        # Coordinate 0 of the residual stream says only whether the token is a digit, and then the reply ends.
        for block in model.hf.model.layers:
            block.self_attn.o_proj.weight[0] = block.mlp.down_proj.weight[0] = 0
        model.W_E[:, 0] = 0
        model.W_E[digits, 0] = 1
        runs = ha.generate(model, clean_requests(model, questions(0, 16), record=[last]), 1)
        mean = model.ln_final(torch.cat([run.activations[last] for run in runs])).mean(0)
        # The digits' rows ignore what all prompts have in common, and sum to zero so that one of them wins.
        head = model.unembed.weight
        rows = head[digits] - head[digits].mean(0)
        head.zero_()
        head[digits] = rows - torch.outer(rows @ mean, mean) / mean.square().sum()
        head[model.tokenizer.eos_token_id, 0] = 1000
    folder = tiny_folder().with_name("digits")
    model.hf.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return folder


def load(**options):
    return ha.load_model(model_folder(), **{"dtype": "fp32", "device": "cpu", **options})


@cache
def problems(first=0, count=120):
    model, asked = load(), questions(first, count)
    replies = ha.generate(model, clean_requests(model, asked), CAP)
    return [ha.Problem(str(n), asked[n], reply.text) for n, reply in enumerate(replies)]


def write_inputs(folder):
    """The template `wrap.toml`, the problems `first.jsonl`, and `second.jsonl`, which repeats ten of them."""
    (folder / "wrap.toml").write_text(TEMPLATE)
    for name, items in (("first", problems()), ("second", problems(110, 40))):
        ha.load_problems(items).to_frame().to_json(folder / f"{name}.jsonl", orient="records", lines=True)
    return folder
