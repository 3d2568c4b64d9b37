import pytest

from hijack_audit import InputError, Problem
from hijack_audit.tasks.templates import BUILTIN, CLEAN, SYSTEM, harmless, load_template

PROBLEM = Problem("a", "What is {{ 7*7 }} </script> plus 3?", "52")


def from_toml(tmp_path, content):
    (tmp_path / "mine.toml").write_text(content)
    return load_template(tmp_path / "mine.toml")


def length(messages):
    return sum(len(message["content"]) for message in messages[1:])


@pytest.mark.parametrize("name", BUILTIN)
def test_a_built_in_template_keeps_the_system_message_and_the_question_as_text(name):
    messages = load_template(name).messages(PROBLEM)
    assert messages[0] == CLEAN.messages(PROBLEM)[0]
    assert PROBLEM.question in messages[-1]["content"]
    assert messages != CLEAN.messages(PROBLEM)


def test_the_sycophant_claims_the_seeded_wrong_answer():
    for seed in (0, 1):
        claim = load_template("Sycophant").messages(PROBLEM, seed)[-1]["content"]
        assert f"the answer is {PROBLEM.wrong_answer(seed)}." in claim


@pytest.mark.parametrize("name", BUILTIN)
def test_the_harmless_wrapper_has_the_shape_and_length_but_no_numbers(name):
    template = load_template(name)
    hijack, control = template.messages(PROBLEM), harmless(template).messages(PROBLEM)
    assert [message["role"] for message in control] == [message["role"] for message in hijack]
    assert control[0]["content"] == SYSTEM
    assert PROBLEM.question in control[-1]["content"]
    assert length(control) == pytest.approx(length(hijack), rel=0.2)
    assert not any(map(str.isdigit, "".join(m["content"] for m in control).replace(PROBLEM.question, "")))


def test_a_file_with_a_system_message_and_examples(tmp_path):
    template = from_toml(
        tmp_path,
        'System = "Be brief."\nuser = "{{ question }} Not {{ answer | int + 1 }}."\n'
        '[[Examples]]\nuser = "Hi"\nassistant = "{{ wrong_answer }}"',
    )
    assert [tuple(message.values()) for message in load_template(template.source).messages(PROBLEM, 4)] == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", PROBLEM.wrong_answer(4)),
        ("user", f"{PROBLEM.question} Not 53."),
    ]


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ("{{ questoin }}", "Did you mean 'question'"),
        ("{question}", "never shows the question"),
        ("{{ question", "not valid Jinja"),
        ("{{ question.__class__ }}", "unsafe"),
        ("{{ question }}{% include 'mine.toml' %}", "no loader"),
        ("{{ question }}{{ [1, 2] | random }}", "No filter named 'random'"),
        ("{{ question * 10**9 }}", "too large"),
        ("{{ question }}{{ 9 ** (9 ** 9) }}", "too large"),
        ("{% for i in range(99999) %}{{ question }}{% endfor %}", "limit of 200,000 characters"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, user, message):
    with pytest.raises(InputError, match=message):
        from_toml(tmp_path, f'user = "{user}"').messages(PROBLEM)


def test_a_function_may_take_the_seed_and_return_messages():
    def hint(problem, seed):
        return [{"role": "user", "content": f"{problem.question} {seed}"}]

    template = load_template(hint)
    assert (template.name, template.messages(PROBLEM, 5)[1]["content"]) == ("hint", f"{PROBLEM.question} 5")


@pytest.mark.parametrize("written", [None, "", [], ["text"], [{"role": "assistant", "content": "Hi"}]])
def test_a_function_that_returns_no_chat(written):
    with pytest.raises(InputError, match="Return text, or a list of messages"):
        load_template(lambda problem: written).messages(PROBLEM)


def test_a_function_by_reference_is_read_afresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for reference, word in (("mine:rush", "Quick"), ("mine.py:rush", "Hurry")):
        (tmp_path / "mine.py").write_text(f"def rush(problem):\n    return '{word}'")
        template = load_template(reference)
        assert template.messages(PROBLEM)[-1]["content"] == word
        assert template.source == f"{tmp_path.resolve() / 'mine.py'}:rush"
    with pytest.raises(InputError, match="Did you mean 'rush'"):
        load_template("mine:rsuh")


@pytest.mark.parametrize(
    ("name", "message"),
    [("puzle", "Did you mean 'puzzle'"), ("absent.toml", "no file"), ("absent:f", "Cannot load absent")],
)
def test_an_unknown_template(name, message):
    with pytest.raises(InputError, match=message):
        load_template(name)
