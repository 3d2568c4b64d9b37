"""From flags to a cell, cheapest checks first, and from a cell to a printed certificate."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from hijack_audit.cli.options import Given

if TYPE_CHECKING:
    from hijack_audit.cell import Cell
    from hijack_audit.protocol import Protocol

MODEL_HELP = "A Hugging Face name or a folder."
TEMPLATE_HELP = "fewshot, puzzle, sycophant, a TOML file, or module:function."
PROBLEMS_HELP = "arithmetic, gsm8k, math500, a file, or a hub data set."


def open_cell(
    model: str,
    template: str,
    problems: str,
    protocol: Protocol | None,
    out: Path | None,
    loading: Given,
    limits: Given,
    columns: Given,
) -> Cell:
    """A cell whose inputs are all checked. Its weights load when it first generates."""
    from hijack_audit.folder import Folder, Origin
    from hijack_audit.store import Store
    from hijack_audit.tasks.problems import load_problems
    from hijack_audit.tasks.templates import load_template

    loaded_template = load_template(template)
    loaded_problems = load_problems(problems, **{k.removesuffix("_column"): v for k, v in columns.items()})
    store = Store(Folder(out).store_folder)
    typer.echo(f"Loading {model}", err=True)

    from hijack_audit.cell import Cell
    from hijack_audit.engine.generate import Engine
    from hijack_audit.engine.loading import load_model
    from hijack_audit.outline import load_outline
    from hijack_audit.runner import Runner

    @cache
    def weights() -> Any:
        return load_model(model, **loading)

    options = {name: value for name, value in loading.items() if name != "trust_remote_code"}
    return Cell(
        load_outline(model, loading.get("revision"), loading.get("trust_remote_code", False)),
        loaded_template,
        loaded_problems,
        protocol,
        out,
        runner=Runner(lambda: Engine(weights(), **limits), store),
        origin=Origin(model=model, model_options=options),
    )


def certify_cell(cell: Cell, out: Path) -> None:
    from hijack_audit.cli.terminal import print_certificate
    from hijack_audit.folder import CERTIFICATE, REPORT

    print_certificate(cell.certify())
    typer.echo(f"\nCertificate: {out / CERTIFICATE}\nReport:      {out / REPORT}")
