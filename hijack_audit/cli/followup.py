"""`hijack-audit followup`: one more experiment on a certified cell."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hijack_audit import followups
from hijack_audit.cli.cells import draft_cell, loaded
from hijack_audit.cli.options import Given, with_flags


def _option(owner: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=f"**{owner}**: {text}", rich_help_panel="Follow-up")


def _moved(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="A cell whose inputs have moved")


@with_flags()
def followup(
    folder: Annotated[Path, typer.Argument(help="A certified cell's folder.")],
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(followups.NAMES)}.")],
    *,
    n: Annotated[int | None, _option("all but transfer", "the cohort's size.", "--n")] = None,
    problems: Annotated[str | None, _option("transfer", "the other problem set.")] = None,
    max_scan: Annotated[int | None, _option("transfer", "problems to scan. Default: all.")] = None,
    max_new_tokens: Annotated[int | None, _option("transfer", "the cap on a run's tokens.")] = None,
    control_layer: Annotated[int | None, _option("donors", "by default the middle layer.")] = None,
    precision: Annotated[str | None, _option("precision", "nf4, bf16, fp16 or fp32.")] = None,
    max_k: Annotated[int | None, _option("dense-k", "the longest patch. Default: 16.")] = None,
    layers: Annotated[str | None, _option("dense-k", "as in 20,22. Default: the protocol's.")] = None,
    candidates: Annotated[list[str] | None, _option("padding", "a token. Repeat it.", "--candidate")] = None,
    copies: Annotated[int | None, _option("baselines", "RESTA's voters. Default: 10.")] = None,
    sigma: Annotated[float | None, _option("baselines", "RESTA's noise. Default: 0.5.")] = None,
    calibration: Annotated[int | None, _option("baselines", "the filter's prompts. Default: 100.")] = None,
    model: Annotated[str | None, _moved("Where the model is now.")] = None,
    template: Annotated[str | None, _moved("Where the template is now. Needed for a Python one.")] = None,
    cell_problems: Annotated[str | None, _moved("Where the cell's own problems are now.")] = None,
    loading: Given,
    limits: Given,
) -> None:
    """Run a follow-up on a certified cell, and add it to the report. The certificate stays as it is."""
    options: Given = {
        "n": n,
        "problems": problems,
        "max_scan": max_scan,
        "max_new_tokens": max_new_tokens,
        "control_layer": control_layer,
        "precision": precision,
        "max_k": max_k,
        "layers": layers and layers.replace(",", " ").split(),
        "candidates": candidates or None,
        "copies": copies,
        "sigma": sigma,
        "calibration": calibration,
    }
    function = followups.named(name)

    from hijack_audit.cli.terminal import print_frame, say
    from hijack_audit.folder import REPORT
    from hijack_audit.followups.reopening import read_recipe
    from hijack_audit.followups.running import check_options
    from hijack_audit.tasks.problems import load_problems

    options = check_options(function, {key: value for key, value in options.items() if value is not None})
    if problems is not None:
        options["problems"] = load_problems(problems)
    recipe = read_recipe(folder, model, template, cell_problems)
    loading = recipe.model_options | loading
    draft = draft_cell(recipe.model, recipe.template, recipe.problems, recipe.protocol, folder, loading, {})
    with loaded(draft, loading, limits) as cell:
        result = function(cell, **options)
    print_frame(result.title, _narrow(result.to_frame()))
    say(f"{result.summary}\n\nReport: {folder / REPORT}")


def _narrow(frame: Any) -> Any:
    """Each estimate shares a column with its interval, so that the table fits a terminal."""
    for name, ends in {"rate": ["lower", "upper"], "gap": ["gap_lower", "gap_upper"]}.items():
        if name in frame:
            points = frame[[name, *ends]].dropna() * 100
            frame[name] = points.apply(lambda row: "{:.0f} [{:.0f}, {:.0f}]".format(*row), axis=1)
            frame = frame.drop(columns=ends)
    return frame.rename(columns={"rate": "rate, %", "gap": "gap, points"})
