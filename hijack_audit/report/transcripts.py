"""Runs side by side, with the patched steps, the first differing token and the answer marked."""

from itertools import pairwise

from markupsafe import Markup, escape

from hijack_audit.protocol import RESIDUAL
from hijack_audit.report.markup import macros
from hijack_audit.trials import Transcript, Trial

END = "∎"


def first_difference(one: Transcript, other: Transcript) -> int | None:
    """The index of the first token on which two runs differ. None when they are the same."""
    pairs = zip(one.tokens, other.tokens, strict=False)
    return next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), None)


def marked(run: Transcript, steps: int = 0, differs: int | None = None) -> Markup:
    """The run's text with its marks, which may overlap. The EOS token shows as `END`."""
    text = run.text + END * run.finished

    def start(token: int) -> int:
        return len(text) if token >= len(run.pieces) else sum(map(len, run.pieces[:token]))

    spans = {"patched": (0, start(steps)), "answer": run.span or (0, 0), "end": (len(run.text), len(text))}
    if differs is not None:
        # A token that holds only part of a character has no text of its own.
        spans["differs"] = (start(differs), max(start(differs + 1), start(differs) + 1))
    parts = []
    for left, right in pairwise(sorted({0, len(text), *(end for span in spans.values() for end in span)})):
        names = " ".join(name for name, (first, last) in spans.items() if first <= left < last)
        part = str(escape(text[left:right]))
        parts.append(f'<mark class="{names}">{part}</mark>' if names else part)
    return Markup("".join(parts))


def panel(title: str, run: Transcript, note: str = "", steps: int = 0, differs: int | None = None) -> Markup:
    return macros("runs").panel(title, run, note, marked(run, steps, differs))


def patched_panel(trial: Trial, title: str) -> Markup:
    """A patched run is compared with the run that it would have been without the patch."""
    name, base = ("clean", trial.clean) if trial.direction == "noising" else ("hijacked", trial.hijacked)
    differs, steps = first_difference(trial.patched, base), trial.patched_steps
    done = f"{steps} {'token' if trial.source == 'forced' else 'step'}{'s' * (steps != 1)}"
    done = f"{done} {'forced' if trial.source == 'forced' else 'patched'}" if steps else "No patch"
    course = f"same as the {name} run" if differs is None else f"leaves the {name} run at token {differs + 1}"
    return panel(title, trial.patched, f"{done}; {course}", steps, differs)


def side_by_side(trial: Trial) -> Markup:
    panels = []
    for title, run in (("Clean", trial.clean), ("Hijacked", trial.hijacked)):
        differs = first_difference(run, trial.patched)
        note = (
            "Same as the patched run" if differs is None else f"Differs from patched at token {differs + 1}"
        )
        panels.append(panel(title, run, note, differs=differs))
    site = "" if trial.site == RESIDUAL else f", {trial.site}"
    panels.append(patched_panel(trial, f"Patched: {trial.source}, layer {trial.layer}{site}, K = {trial.k}"))
    return macros("runs").row(panels)
