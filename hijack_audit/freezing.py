"""What FREEZE fixes, and the refusals that keep it fixed."""

import hashlib
import heapq
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hijack_audit.errors import InputError
from hijack_audit.folder import Folder, Freeze
from hijack_audit.protocol import Protocol

if TYPE_CHECKING:
    from hijack_audit.runner import EngineLike
    from hijack_audit.tasks.problems import Problem
    from hijack_audit.tasks.templates import Template
    from hijack_audit.trials import Trial

TEMPLATE_SAMPLE = 200
ENGINE_FIELDS = ("weights", "precision", "device", "decoder", "user_hooks")


def fingerprint(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def fingerprint_inputs(template: Template, problems: Sequence[Problem]) -> dict[str, str]:
    """Hashes of what the template writes and of what the problems ask, whatever their names and order."""
    sample = heapq.nsmallest(TEMPLATE_SAMPLE, problems, key=lambda problem: (problem.key, problem.id))
    chats = [template.messages(problem, 0) for problem in sample]
    if any(template.messages(problem, 0) != chat for problem, chat in zip(sample[:8], chats, strict=False)):
        raise InputError(
            f"The template {template.name!r} writes a different prompt each time for the same problem, so "
            "no run could be repeated. Seed it with the problem, as in `random.Random(problem.key)`."
        )
    return {
        "template": fingerprint(chats),
        "problems": fingerprint(sorted({(problem.key, problem.answer) for problem in problems})),
    }


def fingerprint_prompts(trials: Sequence[Trial]) -> str:
    return fingerprint(sorted({(trial.clean.prompt, trial.hijacked.prompt) for trial in trials}))


def fingerprint_selection(trials: Sequence[Trial]) -> str:
    return fingerprint([fingerprint_prompts(trials), [trial.recovered for trial in trials]])


def check_inputs(folder: Folder, protocol: Protocol, inputs: Mapping[str, str]) -> None:
    """Refuse another protocol, template or problem set in a frozen folder."""
    if (freeze := folder.freeze) is None:
        return
    changes = _changes(freeze.protocol.model_dump(mode="json"), protocol.model_dump(mode="json"))
    # The template's hash is taken on the problems, so it says nothing once they differ.
    if inputs["problems"] != freeze.inputs["problems"]:
        changes.append("the problem set (its questions or answers)")
    elif inputs["template"] != freeze.inputs["template"]:
        changes.append("the template (the prompts that it writes)")
    _refuse(folder, changes)


def check_engine(folder: Folder, freeze: Freeze, engine: EngineLike) -> None:
    """Refuse another model, precision, device or decoder in a frozen folder."""
    then, now = (
        {name: record.get(name) for name in ENGINE_FIELDS}
        for record in (freeze.provenance, engine.provenance)
    )
    if freeze.engine != engine.identity or then["user_hooks"] != now["user_hooks"]:
        changes = _changes(then, now) or ["numerics (the library versions or the hardware)"]
        _refuse(folder, [f"the model's {change}" for change in changes])


def check_selection(folder: Folder, freeze: Freeze, trials: Sequence[Trial]) -> None:
    if freeze.selection != fingerprint_selection(trials):
        _refuse(folder, ["the SELECT cohort's prompts or outcomes"])


def _changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [f"{name} (was {then[name]}, now {now[name]})" for name in then if then[name] != now[name]]


def _refuse(folder: Folder, changes: Sequence[str]) -> None:
    if changes:
        raise InputError(
            f"{folder.path or 'This cell'} is past FREEZE, and this run differs in {'; '.join(changes)}. "
            f"Go back to the frozen settings, or use {'another folder' if folder.path else 'a new Cell'}."
        )
