"""A certified cell, loaded again from its folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hijack_audit.cell import Cell
from hijack_audit.engine.loading import load_model
from hijack_audit.errors import InputError
from hijack_audit.folder import Folder, Origin
from hijack_audit.followups.sweeps import frozen_options
from hijack_audit.outline import load_outline
from hijack_audit.runner import Runner
from hijack_audit.runs import load_run
from hijack_audit.tasks.templates import BUILTIN

_STORED_OPTIONS = ("revision", "backend", "device", "device_map")


def reopen(
    folder: str | Path,
    *,
    model: str | None = None,
    template: str | None = None,
    problems: str | None = None,
    loading: Mapping[str, Any] | None = None,
    **limits: Any,
) -> Cell:
    """The cell in `folder`. Parts that have moved, or were Python objects, are named anew, and must be unchanged.

    `loading` adds to the options of `load_model`, and `limits` are the engine's.
    """
    run, origin = load_run(folder), Folder(folder).origin
    if run.certificate is None:
        raise InputError(f"{folder} has no certificate yet. Finish it with `hijack-audit run` first.")
    stored = origin.template
    if template is None and stored and stored not in BUILTIN and not stored.lower().endswith(".toml"):
        raise InputError(
            f"The template of {folder} is Python code, which a folder is never trusted to run. "
            f"If you trust that code, add --template {stored}"
        )
    model, template, problems = model or origin.model, template or stored, problems or origin.problems
    if model is None or template is None or problems is None:
        part, flag = (
            ("model", "model")
            if model is None
            else ("template", "template")
            if template is None
            else ("problem set", "cell-problems")
        )
        raise InputError(
            f"{folder} does not say where its {part} came from. Name it with --{flag}, "
            "or call `hijack_audit.followups` from Python."
        )
    options = {name: value for name, value in origin.model_options.items() if name in _STORED_OPTIONS}
    options = frozen_options(options, run.certificate.provenance) | dict(loading or {})
    # On the outline, a changed template or problem set is refused before any weights load.
    outline = load_outline(model, options["revision"], options.get("trust_remote_code", False))
    checked = Cell(outline, template, problems, run.protocol, folder, runner=Runner.for_model(outline))
    parts = checked.template, checked.problems, run.protocol, folder
    return Cell(
        load_model(model, **options), *parts, origin=Origin(model=model, model_options=options), **limits
    )
