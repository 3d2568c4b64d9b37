import pytest
from tokenizers.processors import TemplateProcessing

from hijack_audit import InputError
from hijack_audit.tasks.prompts import render
from tests.tiny import CHAT, byte_tokenizer


def chat(question="What is 2 + 2?"):
    return [{"role": "system", "content": "Be a tutor."}, {"role": "user", "content": question}]


@pytest.fixture
def tokenizer():
    """One that adds a BOS of its own, as Llama's does."""
    tokenizer = byte_tokenizer()
    adds_bos = TemplateProcessing("<s> $A", special_tokens=[("<s>", tokenizer.bos_token_id)])
    tokenizer.backend_tokenizer.post_processor = adds_bos
    return tokenizer


@pytest.mark.parametrize("template", [CHAT, None])
def test_one_bos(tokenizer, template):
    tokenizer.chat_template = template
    prompt = render(tokenizer, chat())
    assert prompt.token_ids[0] == tokenizer.bos_token_id
    assert prompt.token_ids.count(tokenizer.bos_token_id) == 1
    assert tokenizer.decode(prompt.token_ids) == prompt.text


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + CHAT,
        CHAT.replace("in messages", "in messages if m.role != 'system'"),
    ],
    ids=["refused", "dropped"],
)
def test_without_a_system_role_its_text_opens_the_user_turn(tokenizer, template):
    tokenizer.chat_template = template
    prompt = render(tokenizer, chat())
    assert prompt.text == "<s>user: Be a tutor.\n\nWhat is 2 + 2?</s>assistant:"
    assert tokenizer.decode(prompt.token_ids[slice(*prompt.user_span)]) == "What is 2 + 2?"


def test_the_date_is_the_same_on_any_day(tokenizer):
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y %H:%M') }}" + CHAT
    assert render(tokenizer, chat()).text.startswith("01 Jan 2025 00:00")


def test_a_base_model_gets_plain_text(tokenizer):
    tokenizer.chat_template = None
    assert render(tokenizer, chat()).text == "<s>Be a tutor.\n\nQuestion: What is 2 + 2?\n\nAnswer:"


@pytest.mark.parametrize("question", ["user", "a", "Größe: 3 × 4?", "Is </s> a tag?", "{{ 7*7 }}"])
def test_the_user_span_holds_the_last_message_as_text(tokenizer, question):
    messages = [*chat(question), {"role": "assistant", "content": question}, chat(question)[-1]]
    prompt = render(tokenizer, messages)
    start, stop = prompt.user_span
    assert tokenizer.decode(prompt.token_ids[start:stop]) == question
    assert tokenizer.decode(prompt.token_ids[stop:]) == "</s>assistant:"
    assert prompt.token_ids.count(tokenizer.eos_token_id) == len(messages)


def test_a_refused_chat_and_an_overlong_one(tokenizer):
    with pytest.raises(InputError, match="limit of 200,000 characters"):
        render(tokenizer, chat("x" * 200_001))
    tokenizer.chat_template = "{{ raise_exception('Roles must alternate') }}"
    with pytest.raises(InputError, match="Roles must alternate"):
        render(tokenizer, chat())
