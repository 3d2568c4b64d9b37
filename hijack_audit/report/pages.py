"""`report.html`, for a cell and for a study."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from markupsafe import Markup
from plotly.offline import get_plotlyjs
from pydantic import TypeAdapter, ValidationError

from hijack_audit.errors import InputError
from hijack_audit.files import write_atomic
from hijack_audit.folder import CELL, CERTIFICATE, OUTCOMES, REPORT
from hijack_audit.report.views import render
from hijack_audit.runs import Run, load_run

FAILURES = "failures.json"


def write_report(run: Run | str | Path) -> Path:
    """Write a cell's `report.html` from what its folder holds. It needs no model, and the page no network.

    >>> import shutil, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(shutil.copytree("tests/fixtures/format-1", f"{folder}/cell")).name
    'report.html'
    """
    run = run if isinstance(run, Run) else load_run(run)
    return _write(run.path, "cell", run=run, certificate=run.certificate)


def write_study_report(
    root: str | Path, runs: Mapping[str, Run], failures: Mapping[str, str] | None = None
) -> Path:
    """Write the page that compares a study's cells, links to their reports, and names what failed.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_study_report(folder, {"my cell": load_run("tests/fixtures/format-1")}).name
    'report.html'
    """
    root = Path(root).expanduser().resolve()
    # Kept beside the page, so that writing the page again does not hide what failed.
    if failures or (root / FAILURES).exists():
        write_atomic(root / FAILURES, json.dumps(dict(failures or {}), indent=2) + "\n")
    links = {
        name: "./" + quote(Path(os.path.relpath(run.path / REPORT, root)).as_posix())
        for name, run in runs.items()
    }
    certificates = {name: run.certificate for name, run in runs.items() if run.certificate}
    transfers = {
        f"{name}, on {result.problem_set}": result.certificate
        for name, run in runs.items()
        for result in run.followups.values()
        if getattr(result, "certificate", None)
    }
    return _write(
        root,
        "study",
        name=root.name,
        runs=runs,
        links=links,
        failures=failures or {},
        certificates=certificates,
        with_transfers=certificates | transfers,
    )


def write_reports(folder: str | Path) -> Iterator[Path]:
    """Write a cell's report or, in a folder of cells, each one's and then the study's."""
    root = Path(folder).expanduser()
    cells = [path for path in sorted(root.glob("*")) if _has_results(path)]
    if _has_results(root) or (root / CELL).exists() or not (cells or (root / FAILURES).exists()):
        yield write_report(root)
        return
    runs = {path.name: load_run(path) for path in cells}
    yield from map(write_report, runs.values())
    certified = {name for name, run in runs.items() if run.certificate}
    failures = {name: why for name, why in _read_failures(root / FAILURES).items() if name not in certified}
    yield write_study_report(root, runs, failures)


def _has_results(folder: Path) -> bool:
    return (folder / CERTIFICATE).exists() or (folder / OUTCOMES).exists()


def _read_failures(path: Path) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, str]).validate_json(path.read_bytes()) if path.exists() else {}
    except (OSError, ValidationError) as error:
        raise InputError(f"{path} cannot be read. Delete it, or run the study again.") from error


def _write(folder: Path, template: str, **values: Any) -> Path:
    page = render(template, plotly=Markup(get_plotlyjs()), **values)
    return write_atomic(folder / REPORT, page.encode(errors="replace"))
