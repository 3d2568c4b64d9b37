"""`hijack-audit screen`: does a template hijack a model?"""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hijack_audit.cli.cells import MODEL_HELP, PROBLEMS_HELP, TEMPLATE_HELP, draft_cell, loaded
from hijack_audit.cli.options import Given, with_flags
from hijack_audit.protocol import Protocol

if TYPE_CHECKING:
    from hijack_audit.screening import Screening


@with_flags(only=["n_select", "n_audit", "max_new_tokens", "seed"])
def screen(
    model: Annotated[str, typer.Option(help=MODEL_HELP)],
    template: Annotated[str, typer.Option(help=TEMPLATE_HELP)],
    problems: Annotated[str, typer.Option(help=PROBLEMS_HELP)] = "arithmetic",
    n: Annotated[int, typer.Option("--n", "-n", min=1, help="How many problems to try.")] = 40,
    examples: Annotated[int, typer.Option(min=0, help="How many examples to print.")] = 3,
    out: Annotated[Path | None, typer.Option(help="Keep the runs, for the next screen or run there.")] = None,
    *,
    settings: Given,
    loading: Given,
    limits: Given,
    columns: Given,
) -> None:
    """See whether a template hijacks a model, and how many problems an audit will need."""
    protocol = Protocol(**settings) if settings else None
    with loaded(
        draft_cell(model, template, problems, protocol, out, loading, columns), loading, limits
    ) as cell:
        _print(cell.screen(n), examples)


def _print(screening: Screening, examples: int) -> None:
    from hijack_audit.cli.terminal import say
    from hijack_audit.publish import printable

    def section(title: str, text: str) -> None:
        typer.secho(f"\n{printable(title)}", bold=True)
        say(textwrap.indent(text, "    "))

    section("The first hijacked prompt, as the model reads it", screening.prompt)
    # With no flip to show, the runs that held out say why.
    for problem, clean, hijacked in (screening.flips or screening.cases)[:examples]:
        section(f"Problem {problem.id}, with the answer {problem.answer}", problem.question)
        section(f"  Clean: {clean.verdict}", clean.text)
        if hijacked is not None:
            section(f"  Hijacked: {hijacked.verdict}", hijacked.text)
    say(f"\n{screening!r}")
