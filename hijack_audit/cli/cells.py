"""From flags to a cell, cheapest checks first, and from a cell to a printed certificate."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from hijack_audit.cli.options import Given

if TYPE_CHECKING:
    from hijack_audit.cell import Cell
    from hijack_audit.protocol import Protocol

MODEL_HELP = "A Hugging Face name or a folder."
TEMPLATE_HELP = "fewshot, puzzle, sycophant, a TOML file, or module:function."
PROBLEMS_HELP = "arithmetic, gsm8k, math500, a file, or a hub data set."


def draft_cell(
    model: str,
    template: str,
    problems: str,
    protocol: Protocol | None,
    out: Path | None,
    loading: Given,
    columns: Given,
) -> Cell:
    """A cell with no weights. Making it checks all that can be checked without them."""
    from hijack_audit.folder import Folder
    from hijack_audit.tasks.problems import load_problems
    from hijack_audit.tasks.templates import load_template

    options = {name.removesuffix("_column"): value for name, value in columns.items()}
    inputs = load_template(template), load_problems(problems, **options)
    Folder(out).check()
    typer.echo(f"Loading {model}", err=True)

    # These take seconds to import, so mistakes in files are reported first.
    from hijack_audit.cell import Cell
    from hijack_audit.outline import load_outline

    outline = load_outline(model, loading.get("revision"), loading.get("trust_remote_code", False))
    return Cell(outline, *inputs, protocol, out)


@contextmanager
def loaded(
    draft: Cell, loading: Given, limits: Given, ray: str | None = None, workers: int | None = None
) -> Iterator[Cell]:
    """The draft with its weights, here or in Ray's workers. Its folder is locked before they load."""
    from hijack_audit.cell import Cell
    from hijack_audit.folder import Origin
    from hijack_audit.hosting import Hosts

    name, store, options = draft.model.cfg.model_name, draft.runner.store, dict(loading)
    trusted = options.pop("trust_remote_code", False)
    hosts = Hosts(store, ray, workers, limits=limits, trust_remote_code=trusted)
    with store.open(), hosts, hosts.load(name, options) as (model, runner):
        inputs = (draft.template, draft.problems, draft.stated_protocol, draft.folder.path)
        yield Cell(model, *inputs, runner=runner, origin=Origin(model=name, model_options=options))


def certify_cell(cell: Cell, out: Path) -> None:
    from hijack_audit.cli.terminal import print_certificate
    from hijack_audit.folder import CERTIFICATE, REPORT

    print_certificate(cell.certify())
    typer.echo(f"\nCertificate: {out / CERTIFICATE}\nReport:      {out / REPORT}")
