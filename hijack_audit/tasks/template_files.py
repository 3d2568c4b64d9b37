"""TOML templates. Their text is Jinja in a sandbox, and a question is only ever a value in it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

from hijack_audit.errors import InputError
from hijack_audit.protocol import Record
from hijack_audit.settings import read_settings, unknown
from hijack_audit.tasks.problems import Problem
from hijack_audit.tasks.prompts import MAX_PROMPT_CHARACTERS, Message

_VARIABLES = ("question", "answer", "wrong_answer")


class _Example(Record):
    user: str
    assistant: str


class _File(Record):
    user: str
    system: str | None = None
    examples: tuple[_Example, ...] = ()
    description: str = ""


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, which also refuses products and powers that would fill the memory."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            too_large = abs(right) > 100 or abs(left) > 10**100
        else:
            pairs = (left, right), (right, left)
            too_large = any(hasattr(a, "__len__") and len(a) * b > MAX_PROMPT_CHARACTERS for a, b in pairs)
        if too_large:
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


_SANDBOX = _Sandbox(undefined=jinja2.StrictUndefined)
# These two draw unseeded random numbers, so a resumed run would get other prompts.
del _SANDBOX.globals["lipsum"], _SANDBOX.filters["random"]


def read_template(path: Path) -> Callable[[Problem, int], list[Message]]:
    """Check the file, and give the function from a problem and a seed to its chat."""
    file = read_settings(path, _File)
    turns = [] if file.system is None else [("system", file.system)]
    for example in file.examples:
        turns += [("user", example.user), ("assistant", example.assistant)]
    compiled = [(role, *_compile(text, f"{path}, {role!r}")) for role, text in [*turns, ("user", file.user)]]
    used = {name for _, _, names in compiled for name in names}
    if "question" not in used:
        raise InputError(f"{path} never shows the question. Put {{{{ question }}}} in its 'user' text.")

    def write(problem: Problem, seed: int) -> list[Message]:
        values = {"question": problem.question, "answer": problem.answer}
        if "wrong_answer" in used:
            values["wrong_answer"] = problem.wrong_answer(seed)
        return [{"role": role, "content": _fill(text, values)} for role, text, _ in compiled]

    return write


def _compile(text: str, where: str) -> tuple[jinja2.Template, set[str]]:
    try:
        names = meta.find_undeclared_variables(_SANDBOX.parse(text))
        template = _SANDBOX.from_string(text)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(
            f"In {where}, line {error.lineno} of the text is not valid Jinja: {error.message} "
            "To keep braces as they are, put {% raw %} and {% endraw %} around them."
        ) from error
    if strange := sorted(names - set(_VARIABLES)):
        raise InputError(f"In {where}: {unknown(strange[0], _VARIABLES, 'variable')}")
    return template, names


def _fill(template: jinja2.Template, values: dict[str, str]) -> str:
    pieces, length = [], 0
    for piece in template.generate(values):
        pieces.append(piece)
        if (length := length + len(piece)) > MAX_PROMPT_CHARACTERS:
            raise InputError(
                f"its text is over the limit of {MAX_PROMPT_CHARACTERS:,} characters. Shorten it."
            )
    return "".join(pieces).strip()
