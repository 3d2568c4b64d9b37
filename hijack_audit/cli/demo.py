"""`hijack-audit demo`: a whole real audit that a laptop finishes in minutes."""

from pathlib import Path
from typing import Annotated

import typer

from hijack_audit.cli.cells import certify_cell, draft_cell, loaded
from hijack_audit.cli.options import Given, with_flags
from hijack_audit.protocol import Protocol

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TEMPLATE = "fewshot"
PROBLEMS = "arithmetic"
SETTINGS: Given = {"n_select": 30, "n_audit": 100, "ks": (1,), "max_new_tokens": 100}
# So that the whole process fits in 4 GiB.
LOADING: Given = {"dtype": "bf16"}
LIMITS: Given = {"memory_gib": 1.8}


@with_flags(only=["seed"])
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("runs/demo"),
    *,
    settings: Given,
    loading: Given,
    limits: Given,
) -> None:
    """Run a whole audit of a small real model on the built-in problems."""
    loading = LOADING | loading
    draft = draft_cell(MODEL, TEMPLATE, PROBLEMS, Protocol(**SETTINGS | settings), out, loading, {})
    with loaded(draft, loading, LIMITS | limits) as cell:
        certify_cell(cell, out)
