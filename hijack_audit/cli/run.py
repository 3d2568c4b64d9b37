"""`hijack-audit run`: certify one cell, or run a study."""

from pathlib import Path
from typing import Annotated

import typer

from hijack_audit.cli.cells import MODEL_HELP, PROBLEMS_HELP, TEMPLATE_HELP, certify_cell, draft_cell, loaded
from hijack_audit.cli.options import Given, with_flags
from hijack_audit.errors import InputError


@with_flags()
def run(
    study: Annotated[
        Path | None, typer.Argument(help="A study's TOML file. Leave it out for one cell.")
    ] = None,
    *,
    out: Annotated[Path, typer.Option(help="The folder for the results. A run in it resumes.")],
    model: Annotated[list[str] | None, typer.Option(help=f"{MODEL_HELP} A study takes several.")] = None,
    template: Annotated[str | None, typer.Option(help=TEMPLATE_HELP)] = None,
    problems: Annotated[str | None, typer.Option(help=PROBLEMS_HELP)] = None,
    protocol: Annotated[
        Path | None, typer.Option(help="Settings in TOML or JSON. Flags win.", rich_help_panel="Protocol")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check everything, and load no weights.")
    ] = False,
    ray: Annotated[
        str | None, typer.Option(help="Run on Ray: local, or a cluster's address.", rich_help_panel="Engine")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="How many Ray workers.", rich_help_panel="Engine")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", help="KEY=VALUE, in place of a study file's."),
    ] = None,
    settings: Given,
    loading: Given,
    limits: Given,
    columns: Given,
) -> None:
    """Certify one cell, or run a study of several models and templates."""
    from hijack_audit.protocol import Protocol
    from hijack_audit.settings import read_settings

    if protocol is not None:
        settings = read_settings(protocol, Protocol).model_dump(mode="json", exclude_unset=True) | settings
    if study is not None:
        from hijack_audit.cli.study import run_study_command

        _refuse({"template": template, **columns}, "is for one cell. Set it in the study's file.")
        trusted = loading.pop("trust_remote_code", False)
        run_study_command(
            study,
            out,
            ray,
            workers,
            dry_run,
            model or [],
            problems,
            changes or [],
            settings,
            loading,
            limits,
            trusted,
        )
        return
    _refuse({"set": changes}, "is for a study. Name its TOML file, too.")
    if not (model and template and problems) or len(model) > 1:
        raise InputError("Give one each of --model, --template and --problems, or a study's TOML file.")
    stated = Protocol(**settings) if settings or protocol else None
    draft = draft_cell(model[0], template, problems, stated, out, loading, columns)
    if dry_run:
        runs = draft.protocol.n_select * len(draft.layers) * len(draft.protocol.ks)
        typer.echo(f"The inputs are in order. The sweep takes {runs:,} runs, on layers {list(draft.layers)}.")
        return
    with loaded(draft, loading, limits, ray, workers) as cell:
        certify_cell(cell, out)


def _refuse(flags: Given, why: str) -> None:
    for name, value in flags.items():
        if value:
            raise InputError(f"--{name.replace('_', '-')} {why}")
