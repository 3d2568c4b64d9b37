"""A certificate, readable in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hijack_audit.certificate import Certificate
from hijack_audit.publish import cell_name, details, printable


def print_certificate(certificate: Certificate, console: Console | None = None) -> None:
    """The tables first, so that the labels and what they mean are what stays on the screen."""
    console = console or Console()
    width = min(console.width, 110)

    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), width=width)

    say(" for ".join(filter(None, ["Source-control certificate", cell_name(certificate)])), "bold")
    for part in details(certificate):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name, *cells in zip(part.header, *part.rows, strict=True):
            words = [word for text in (name, *cells) for word in text.split()]
            # A column of single words keeps its width, so that the others wrap and no word is cut.
            single = len(words) == 1 + len(cells)
            table.add_column(Text(name), overflow="fold", no_wrap=single)
        for row in part.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.line()
        say(part.title, "bold")
        console.print(table, width=width)
    for paragraph in certificate.statement.splitlines():
        console.line()
        say(paragraph)
    console.line()
    say(f"Labels at {certificate.hook}: {certificate.labels}", "bold cyan")
