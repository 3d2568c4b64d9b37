"""The `hijack-audit` command. Each command imports what it needs when it runs, so that help is instant."""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer

from hijack_audit.cli.options import join_lists
from hijack_audit.errors import InputError

COMMANDS = ("demo", "run", "screen", "followup", "certify", "verify", "report", "plan")

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from hijack_audit import __version__

        typer.echo(f"hijack-audit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find where a patch undoes an answer hijack, and certify what the recovery depends on."""


def _with_messages(command: Callable[..., None]) -> Callable[..., None]:
    """Faults that the user can fix end in a message, with no traceback."""

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        try:
            command(**arguments)
        except InputError as error:
            from hijack_audit.cli.terminal import say

            say(f"Error: {error}", err=True)
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            typer.echo("Interrupted. The same command resumes from the runs that its folder holds.", err=True)
            raise typer.Exit(130) from None

    return wrapped


for _name in COMMANDS:
    app.command()(_with_messages(getattr(import_module(f"{__name__}.{_name}"), _name)))


def main() -> None:
    app(args=join_lists(sys.argv[1:]), prog_name="hijack-audit")
