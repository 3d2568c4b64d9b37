"""From chat messages to the tokens that a model reads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from hijack_audit.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

Message = Mapping[str, str]

MAX_PROMPT_CHARACTERS = 200_000
# Some chat templates print today's date, which would change every prompt overnight.
_TODAY = datetime(2025, 1, 1)
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_MASK = "\ue000"
_PLAIN_LABELS = {"system": "", "user": "Question: ", "assistant": "Answer: "}


@dataclass(frozen=True)
class Prompt:
    """A rendered chat. `token_ids[start:stop]` of `user_span` hold the content of the last user message."""

    text: str
    token_ids: tuple[int, ...]
    user_span: tuple[int, int]


def render(tokenizer: Tokenizer, messages: Sequence[Message]) -> Prompt:
    """Apply the tokenizer's chat template, or plain labels for a base model, up to the model's turn."""
    if sum(len(message["content"]) for message in messages) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"A prompt is over the limit of {MAX_PROMPT_CHARACTERS:,} characters. Shorten it.")
    text = _text(tokenizer, messages)
    token_ids, offsets = _encode(tokenizer, text, _text(tokenizer, _mask_special_tokens(tokenizer, messages)))

    # The user's content is what changes when it alone is replaced, however the template trims or wraps it.
    last = max(index for index, message in enumerate(messages) if message["role"] == "user")
    without = _text(tokenizer, [*messages[:last], {"role": "user", "content": _MASK}, *messages[last + 1 :]])
    start, stop = _shared(text, without), len(text) - _shared(text[::-1], without[::-1])
    inside = [index for index, (first, end) in enumerate(offsets) if end > start and first < stop]
    if not inside:
        raise InputError("The model's chat template drops the user's message. Check its tokenizer files.")
    return Prompt(text, tuple(token_ids), (inside[0], inside[-1] + 1))


def _shared(one: str, other: str) -> int:
    """The length of their common opening."""
    return next((index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))


def _text(tokenizer: Tokenizer, messages: Sequence[Message]) -> str:
    if not tokenizer.chat_template:
        turns = "".join(f"{_PLAIN_LABELS[message['role']]}{message['content']}\n\n" for message in messages)
        return f"{tokenizer.bos_token or ''}{turns}Answer:"
    has_system = messages[0]["role"] == "system"
    try:
        text = tokenizer.apply_chat_template(
            [dict(message) for message in messages],
            tokenize=False,
            add_generation_prompt=True,
            chat_template=_CLOCK.sub(
                lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template()
            ),
        )
        if not has_system or messages[0]["content"].strip() in text:
            return str(text)
    except TemplateError as error:
        if not has_system:
            raise InputError(f"The model's chat template refuses these messages: {error}") from error
    # The template refuses or drops the system role.
    system, first, *rest = messages
    return _text(tokenizer, [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest])


def _mask_special_tokens(tokenizer: Tokenizer, messages: Sequence[Message]) -> list[Message]:
    specials = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    masked: list[Message] = []
    for message in messages:
        content = message["content"]
        for special in specials:
            content = content.replace(special, _MASK * len(special))
        masked.append({**message, "content": content})
    return masked


def _encode(tokenizer: Tokenizer, text: str, masked: str) -> tuple[list[int], list[tuple[int, int]]]:
    """Token ids and their characters. A special token that a message only quotes is spelt out as text."""
    token_ids: list[int] = []
    offsets: list[tuple[int, int]] = []
    for piece in re.finditer(f"{_MASK}+|[^{_MASK}]+", masked):
        encoded = tokenizer(
            text[piece.start() : piece.end()],
            add_special_tokens=False,  # The text already has its BOS.
            split_special_tokens=piece[0][0] == _MASK,
            return_offsets_mapping=True,
            verbose=False,
        )
        token_ids += encoded["input_ids"]
        offsets += [(piece.start() + first, piece.start() + end) for first, end in encoded["offset_mapping"]]
    return token_ids, offsets
