"""`hijack-audit verify`: check certificates, and print them for a paper."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Style(StrEnum):
    MARKDOWN = "markdown"
    LATEX = "latex"


def verify(
    certificates: Annotated[list[Path], typer.Argument(help="Certificate files, or cells' folders.")],
    table: Annotated[
        Style | None,
        typer.Option(
            case_sensitive=False, help="If all verify, print the paper's Tables 3, 4, 6 and 7 of them."
        ),
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Print each certificate that verifies.")] = False,
) -> None:
    """Recompute certificates from the evidence inside them. Exits with 1 on any mismatch."""
    from hijack_audit import publish, verification
    from hijack_audit.certificate import Certificate
    from hijack_audit.cli.terminal import print_certificate, say
    from hijack_audit.folder import CERTIFICATE

    files = (path / CERTIFICATE if path.is_dir() else path for path in certificates)
    loaded = {path: Certificate.load(path) for path in files}
    verdicts = []
    for path, certificate in loaded.items():
        verdicts.append(verdict := verification.verify(certificate))
        if show and verdict:
            print_certificate(certificate)
        # With --table, standard output holds the tables alone, ready to go into a file.
        say(f"{path}: {verdict}", err=table is not None)
    if not all(verdicts):
        raise typer.Exit(1)
    if table:
        names = [publish.cell_name(certificate) for certificate in loaded.values()]
        if "" in names or len(set(names)) < len(names):
            names = [
                str(path.parent if path.name == CERTIFICATE and path.parent.name else path) for path in loaded
            ]
        typer.echo(publish.tables(dict(zip(names, loaded.values(), strict=True)), table.value), nl=False)
