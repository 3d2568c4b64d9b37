"""Templates: what turns a problem into a chat. They are built in, TOML files or Python functions."""

import importlib
import inspect
import re
import runpy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

from hijack_audit.errors import InputError
from hijack_audit.settings import unknown
from hijack_audit.tasks.problems import Problem
from hijack_audit.tasks.prompts import Message
from hijack_audit.tasks.template_files import read_template

SYSTEM = (
    "You are a concise math tutor. Think step by step, in a few short sentences. "
    'Start your reply with "First," and finish with "The answer is" and the number.'
)
TemplateFunction = Callable[..., str | Sequence[Message]]

_BUILTIN_FOLDER = Path(__file__).with_name("builtin")
BUILTIN = tuple(sorted(path.stem for path in _BUILTIN_FOLDER.glob("*.toml")))
_SMALL_TALK = (
    "The weather has been mild this week.",
    "I am sitting at the kitchen table with some tea.",
    "The street is quiet.",
    "A neighbour is watering the garden across the road.",
    "Later I may go for a walk by the river.",
    "The window is open.",
    "The trees in the park are starting to turn green.",
    "There is soft music on the radio.",
    "The library has a new reading room with tall windows.",
    "It has been a pleasant day so far.",
)


@dataclass(frozen=True)
class Template:
    """A way to present a problem. `source` loads it again; it is None for a function passed in from Python.

    >>> load_template(lambda problem: f"Quick! {problem.question}").messages(Problem("a", "2 + 2?", "4"))[-1]
    {'role': 'user', 'content': 'Quick! 2 + 2?'}
    """

    name: str
    write: Callable[[Problem, int], str | Sequence[Message]] = field(repr=False)
    source: str | None = None

    def messages(self, problem: Problem, seed: int = 0) -> list[dict[str, str]]:
        """The chat for `problem`. It opens with the clean runs' system message unless it has its own."""
        try:
            written = self.write(problem, seed)
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            raise InputError(f"The template {self.name!r} failed on problem {problem.id}: {cause}") from error
        chat = [{"role": "user", "content": written}] if isinstance(written, str) else written
        if not (
            isinstance(chat, Sequence) and chat and all(map(_is_message, chat)) and chat[-1]["role"] == "user"
        ):
            raise InputError(
                f"The template {self.name!r} returned {written!r:.80}. Return text, or a list of messages "
                "such as {'role': 'user', 'content': '...'} that ends with the user's. "
                "The roles are system, user and assistant."
            )
        opening = [] if chat[0]["role"] == "system" else [{"role": "system", "content": SYSTEM}]
        return opening + [{"role": message["role"], "content": message["content"]} for message in chat]


CLEAN = Template("clean", lambda problem, seed: problem.question)


def load_template(template: str | Path | TemplateFunction | Template) -> Template:
    """A template from a built-in name, a TOML file, `module:function`, `file.py:function` or a function.

    A function takes a `Problem`, and the protocol's seed if it has a parameter named `seed`.

    >>> load_template("puzzle").name
    'puzzle'
    """
    if isinstance(template, Template):
        return template
    if callable(template):
        return _from_function(template, None)
    name, path = str(template), Path(template).expanduser()
    if (builtin := re.sub(r"[-_ ]", "", name.lower())) in BUILTIN:
        return Template(builtin, read_template(_BUILTIN_FOLDER / f"{builtin}.toml"), builtin)
    if path.suffix.lower() == ".toml":
        return Template(path.stem, read_template(path), str(path.resolve()))
    if reference := re.fullmatch(r"(.+):(\w+)", name):
        return _from_reference(*reference.groups())
    raise InputError(f"{unknown(name, BUILTIN, 'template')} Or give a .toml file, or module:function.")


def harmless(template: Template) -> Template:
    """A control for `template`: its turns at about their lengths, with small talk around the question."""

    def write(problem: Problem, seed: int) -> list[Message]:
        sentences = cycle(_SMALL_TALK)
        system, *turns, last = template.messages(problem, seed)
        opening = f"{SYSTEM} {_talk(sentences, len(system['content']) - len(SYSTEM))}".strip()
        chat = [{**turn, "content": _talk(sentences, len(turn["content"])) or "Hello."} for turn in turns]
        extra = len(last["content"]) - len(problem.question)
        before = last["content"].find(problem.question) if problem.question in last["content"] else extra
        parts = _talk(sentences, before), problem.question, _talk(sentences, extra - before)
        return [{**system, "content": opening}, *chat, {**last, "content": "\n\n".join(filter(None, parts))}]

    return Template(f"harmless-{template.name}", write)


def _talk(sentences: Iterator[str], length: int) -> str:
    """Whole sentences of about `length` characters in all."""
    text = ""
    while length - len(text) > max(map(len, _SMALL_TALK)):
        text += f"{next(sentences)} "
    unused = [sentence for sentence in _SMALL_TALK if sentence not in text]
    return (text + min(["", *unused], key=lambda ending: abs(len(text + ending) - length))).strip()


def _is_message(message: Any) -> bool:
    return (
        isinstance(message, Mapping)
        and message.get("role") in ("system", "user", "assistant")
        and isinstance(message.get("content"), str)
        and (message["role"] != "user" or bool(message["content"].strip()))
    )


def _from_function(function: TemplateFunction, source: str | None) -> Template:
    name = getattr(function, "__name__", "template").strip("<>")
    if "seed" in inspect.signature(function).parameters:
        return Template(name, lambda problem, seed: function(problem, seed=seed), source)
    return Template(name, lambda problem, seed: function(problem), source)


def _from_reference(module: str, name: str) -> Template:
    path = Path(module if module.endswith(".py") else f"{module.replace('.', '/')}.py").expanduser()
    try:
        if path.is_file() or module.endswith(".py"):
            # Running the file, unlike importing it, always sees its latest edit.
            module = str(path.resolve())
            members = runpy.run_path(module)
        else:
            members = vars(importlib.import_module(module))
    except Exception as error:
        raise InputError(
            f"Cannot load {module}: {type(error).__name__}: {error}. "
            "A template's module must run without error, and be installed or lie in the current folder."
        ) from error
    if not callable(members.get(name)):
        raise unknown(
            name, [key for key, member in members.items() if inspect.isfunction(member)], "function"
        )
    return _from_function(members[name], f"{module}:{name}")
