"""What all follow-ups do alike: check their options, hold the cell to its certificate, keep the result."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, Concatenate

from pydantic import ConfigDict, Field, create_model

from hijack_audit.cell import Cell
from hijack_audit.certificate import Certificate
from hijack_audit.errors import InputError
from hijack_audit.folder import CERTIFICATE
from hijack_audit.followup_results.arms import Arm, Result
from hijack_audit.report import write_report
from hijack_audit.settings import validate
from hijack_audit.trials import Transcript, Trial

Size = Annotated[int, Field(ge=2)] | None  # a follow-up takes its cohorts' first so many problems, or all


def followup[**P, R: Result](
    function: Callable[Concatenate[Cell, P], R],
) -> Callable[Concatenate[Cell, P], R]:
    """Make a function a follow-up. Its parameters after the cell are its options, in studies too."""

    @wraps(function)
    def run(cell: Cell, /, *args: P.args, **options: P.kwargs) -> R:
        if not isinstance(cell, Cell):
            raise InputError(f"A follow-up takes a certified Cell, not {type(cell).__name__}.")
        positional = dict(signature(function).bind_partial(cell, *args).arguments)
        del positional["cell"]
        checked: Any = check_options(function, {**positional, **options})
        parent(cell)
        with cell.session():
            cell.frozen()
            result = function(cell, **checked)  # type: ignore[call-arg]
            if cell.folder.path is not None:
                keep(result, cell.folder.path)
        return result

    return run


def check_options(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """All of a follow-up's options, checked against its signature, with defaults filled in."""
    _, *parameters = signature(function).parameters.values()
    fields: Any = {
        p.name: (p.annotation, ... if p.default is Parameter.empty else p.default) for p in parameters
    }
    model = create_model("Options", __config__=ConfigDict(extra="forbid"), **fields)
    return dict(validate(options, model, f"the options of {function.__name__.replace('_', '-')}"))


def parent(cell: Cell) -> Certificate:
    """The certificate that a follow-up builds on."""
    if cell.certificate is not None:
        return cell.certificate
    if cell.folder.path is None or not (cell.folder.path / CERTIFICATE).exists():
        raise InputError("A follow-up needs the cell's certificate. Call `cell.certify()` first.")
    return Certificate.load(cell.folder.path / CERTIFICATE)


def keep(result: Result, folder: Path) -> None:
    """Store the result, and give it its section in the cell's report."""
    result.save(folder)
    write_report(folder)


def arm_of(
    name: str, runs: Sequence[Transcript | None], layer: int | None = None, k: int | None = None
) -> Arm:
    """A run that could not be made is None, and counts as one with no answer."""
    recovered = tuple(run is not None and run.correct for run in runs)
    no_answer = sum(run is None or run.answer is None for run in runs)
    return Arm(name=name, layer=layer, k=k, recovered=recovered, no_answer=no_answer)


def arms_of(trials: Sequence[Trial], name: str | None = None) -> tuple[Arm, ...]:
    """An arm for each source, draw, layer and K, in the trials' order, by default named for its source."""
    runs: dict[tuple[str, int, int], list[Transcript]] = {}
    for trial in trials:
        label = name or trial.source + (f", draw {trial.draw + 1}" if trial.draw else "")
        runs.setdefault((label, trial.layer, trial.k), []).append(trial.patched)
    return tuple(arm_of(label, patched, layer, k) for (label, layer, k), patched in runs.items())
