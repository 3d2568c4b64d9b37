"""How to load a certified cell again, from what its folder records."""

from pathlib import Path
from typing import Any, NamedTuple

from hijack_audit.errors import InputError
from hijack_audit.folder import Folder
from hijack_audit.followups.sweeps import frozen_options
from hijack_audit.protocol import Protocol
from hijack_audit.runs import load_run
from hijack_audit.tasks.templates import BUILTIN

_STORED_OPTIONS = ("revision", "backend", "device", "device_map")


class Recipe(NamedTuple):
    model: str
    template: str
    problems: str
    protocol: Protocol
    model_options: dict[str, Any]


def read_recipe(folder: Path, model: str | None, template: str | None, problems: str | None) -> Recipe:
    """The parts that are given replace the folder's: they have moved, or were Python objects."""
    run, origin = load_run(folder), Folder(folder).origin
    if run.certificate is None:
        raise InputError(f"{folder} has no certificate yet. Finish it with `hijack-audit run` first.")
    stored = origin.template
    if template is None and stored and stored not in BUILTIN and not stored.lower().endswith(".toml"):
        raise InputError(
            f"The template of {folder} is Python code, which a folder is never trusted to run. "
            f"If you trust that code, add --template {stored}"
        )

    def known(spec: str | None, part: str, flag: str) -> str:
        if spec is None:
            raise InputError(
                f"{folder} does not say where its {part} came from. Name it with {flag}, "
                "or call `hijack_audit.followups` from Python."
            )
        return spec

    options = {name: value for name, value in origin.model_options.items() if name in _STORED_OPTIONS}
    return Recipe(
        known(model or origin.model, "model", "--model"),
        known(template or stored, "template", "--template"),
        known(problems or origin.problems, "problem set", "--cell-problems"),
        run.protocol,
        frozen_options(options, run.certificate.provenance),
    )
