"""`hijack-audit report`: write `report.html` again."""

from pathlib import Path
from typing import Annotated

import typer


def report(folder: Annotated[Path, typer.Argument(help="A cell's folder, or a study's.")]) -> None:
    """Write report.html again from a folder's results, with no model. For a study, also each cell's."""
    from hijack_audit.cli.terminal import say
    from hijack_audit.report.pages import write_reports

    for path in write_reports(folder):
        say(str(path))
