"""`hijack-audit plan`: how many problems an audit needs."""

from pathlib import Path
from typing import Annotated

import typer


def plan(
    clean: Annotated[float, typer.Option(help="The recovery that you expect from the clean source.")] = 0.45,
    control: Annotated[float, typer.Option(help="The recovery that you expect from the control.")] = 0.40,
    power: Annotated[float, typer.Option(help="The chance that the audit shows a true claim.")] = 0.8,
    qualification_rate: Annotated[
        float, typer.Option(help="The share of problems that qualify; `screen` measures it.")
    ] = 0.25,
    correlation: Annotated[float, typer.Option(help="Between a problem's clean and control outcomes.")] = 0.0,
    draw_correlation: Annotated[
        float, typer.Option(help="Among a problem's random draws. At 1, the safe end, they count as one.")
    ] = 1.0,
    eta: Annotated[float, typer.Option(help="Theorem 1's lower bound takes rates in eta to 1 - eta.")] = 0.4,
    delta: Annotated[float | None, typer.Option(help="The margin. Default: the protocol's.")] = None,
    alpha_audit: Annotated[
        float | None, typer.Option(help="AUDIT's budget. Default: the protocol's.")
    ] = None,
    n_audit: Annotated[int | None, typer.Option(help="Also give the power at this size.")] = None,
    protocol: Annotated[Path | None, typer.Option(help="Settings, in TOML or JSON.")] = None,
) -> None:
    """Work out how many problems an audit needs, and how many to scan. Rates are fractions."""
    from hijack_audit import planning
    from hijack_audit.protocol import Protocol
    from hijack_audit.settings import read_settings, validate

    base = read_settings(protocol, Protocol) if protocol else Protocol()
    flags = {"delta": delta, "alpha_audit": alpha_audit, "n_audit": n_audit}
    settings = base.model_dump() | {name: value for name, value in flags.items() if value is not None}
    found = planning.plan(
        clean,
        control,
        power=power,
        qualification_rate=qualification_rate,
        correlation=correlation,
        draw_correlation=draw_correlation,
        eta=eta,
        protocol=validate(settings, Protocol, "the flags"),
    )
    typer.echo(found)
