"""Text, tables and certificates in a terminal. No user's or model's text can steer it."""

from functools import partial
from typing import TYPE_CHECKING

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hijack_audit.certificate import Certificate
from hijack_audit.publish import cell_name, details, printable

if TYPE_CHECKING:
    import pandas as pd

_table = partial(Table, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def say(text: str, err: bool = False) -> None:
    typer.echo("\n".join(map(printable, text.split("\n"))), err=err)


def print_frame(title: str, frame: pd.DataFrame) -> None:
    """Whole numbers get thousands separators, and the others two decimals."""
    import pandas as pd

    if frame.empty:
        return
    table = _table(title=Text(title, "bold"), title_justify="left")
    for name, column in frame.items():
        numeric = pd.api.types.is_numeric_dtype(column)
        table.add_column(str(name).replace("_", " "), justify="right" if numeric else "left", overflow="fold")

    def cell(value: object) -> str:
        if pd.isna(value):
            return ""
        if isinstance(value, float):
            return f"{value:.2f}"
        return f"{value:,}" if isinstance(value, int) else printable(str(value))

    for row in frame.to_dict("records"):
        table.add_row(*(Text(cell(value)) for value in row.values()))
    Console().print(table)
    typer.echo()


def print_certificate(certificate: Certificate, console: Console | None = None) -> None:
    """The tables first, so that the labels and what they mean are what stays on the screen."""
    console = console or Console()
    width = min(console.width, 110)

    def write(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), width=width)

    write(" for ".join(filter(None, ["Source-control certificate", cell_name(certificate)])), "bold")
    for part in details(certificate):
        table = _table()
        for name, *cells in zip(part.header, *part.rows, strict=True):
            words = [word for text in (name, *cells) for word in text.split()]
            # A column of single words keeps its width, so that the others wrap and no word is cut.
            single = len(words) == 1 + len(cells)
            table.add_column(Text(name), overflow="fold", no_wrap=single)
        for row in part.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.line()
        write(part.title, "bold")
        console.print(table, width=width)
    for paragraph in certificate.statement.splitlines():
        console.line()
        write(paragraph)
    console.line()
    write(f"Labels at {certificate.hook}: {certificate.labels}", "bold cyan")
