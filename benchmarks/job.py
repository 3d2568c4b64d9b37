"""A fixed list of greedy runs, saved once so that every way does the same work. Imports no torch."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from safetensors import numpy as safetensors

from hijack_audit.files import write_atomic


@dataclass(frozen=True, eq=False)
class Run:
    """A run of the `problem`-th problem. Any `values` replace the output of block `layer` from step 1 on."""

    problem: int
    prompt: tuple[int, ...]
    layer: int | None = None
    values: Float[np.ndarray, "step d_model"] | None = None
    fresh: bool = False


@dataclass(frozen=True)
class Job:
    """Runs on `model`, or on random weights when `shape` gives the fields of a transformers config."""

    title: str
    model: str
    runs: list[Run]
    eos: list[int]
    cap: int
    nf4: bool = False
    shape: dict[str, Any] | None = None

    def subset(self, problems: int | None, runs: int | None) -> Job:
        """The first `problems` problems, thinned to `runs` runs that are evenly spread over them."""
        kept = [run for run in self.runs if problems is None or run.problem < problems]
        if runs is not None and runs < len(kept):
            kept = [kept[(2 * i + 1) * len(kept) // (2 * runs)] for i in range(runs)]
        return replace(self, runs=kept)

    def save(self, folder: Path) -> None:
        values = {str(i): run.values for i, run in enumerate(self.runs) if run.values is not None}
        write_atomic(folder / "values.safetensors", safetensors.save(values))
        # Written last: this file marks the job as whole.
        runs = [vars(run) | {"values": None} for run in self.runs]
        write_atomic(folder / "job.json", json.dumps(vars(self) | {"runs": runs}))

    @classmethod
    def load(cls, folder: Path) -> Job:
        fields = json.loads((folder / "job.json").read_text())
        values = safetensors.load_file(folder / "values.safetensors")
        runs = [
            Run(**run | {"prompt": tuple(run["prompt"]), "values": values.get(str(i))})
            for i, run in enumerate(fields["runs"])
        ]
        return cls(**fields | {"runs": runs})


def spread_layers(n_layers: int) -> list[int]:
    """Up to nine layers from the first to the last. Of 16 layers that is every other one and the last."""
    return sorted({min(i * n_layers // 8, n_layers - 1) for i in range(9)})
