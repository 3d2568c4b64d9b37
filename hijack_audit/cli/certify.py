"""`hijack-audit certify`: a certificate from anyone's outcome table."""

from pathlib import Path
from typing import Annotated

import typer

from hijack_audit.errors import InputError


def certify(
    outcomes: Annotated[
        Path,
        typer.Argument(
            help="A table with the columns cohort, problem, layer, k, source, draw and recovered."
        ),
    ],
    out: Annotated[Path | None, typer.Option(help="Where to write the certificate, as JSON.")] = None,
    protocol: Annotated[
        Path | None,
        typer.Option(help="Pre-registered settings, in TOML or JSON. The table gives any sizes left out."),
    ] = None,
    extra_tests: Annotated[
        int, typer.Option(min=0, help="How many other (layers, K) you swept on the SELECT cohort first.")
    ] = 0,
    provenance: Annotated[
        list[str] | None, typer.Option(help="KEY=VALUE to record, such as model=my-model. May be repeated.")
    ] = None,
) -> None:
    """Certify a table of outcomes, from any patching tool. Needs no model."""
    from hijack_audit import certificate
    from hijack_audit.cli.terminal import print_certificate
    from hijack_audit.protocol import Protocol
    from hijack_audit.settings import read_settings

    if out is not None:
        _check_replaceable(out)
    issued = certificate.certify(
        outcomes,
        protocol=read_settings(protocol, Protocol) if protocol else None,
        extra_tests=extra_tests,
        provenance=_pairs(provenance or []),
    )
    saved = f"Wrote {issued.save(out)}" if out else "Not saved: add --out CERT.json to keep it."
    print_certificate(issued)
    typer.echo(saved)


def _pairs(notes: list[str]) -> dict[str, str]:
    pairs = {
        key.strip(): value.strip() for key, mark, value in (note.partition("=") for note in notes) if mark
    }
    if len(pairs) < len(notes) or "" in pairs:
        raise InputError("Write each --provenance as KEY=VALUE, such as model=my-model, and each key once.")
    return pairs


def _check_replaceable(out: Path) -> None:
    """Only a certificate of the kind that this command writes may be written over."""
    from hijack_audit.certificate import Certificate

    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file, such as {out / 'certificate.json'}.")
    if not out.exists() or (out.is_file() and not out.stat().st_size):
        return
    try:
        ours = out.is_file() and Certificate.load(out).vouched_by == "author"
    except InputError:
        ours = False
    if not ours:
        raise InputError(
            f"{out} exists, and this command did not write it. Choose another --out, or remove it."
        )
