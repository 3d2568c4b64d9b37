"""The ways to run a job. Each is a module here whose `load(job, way)` returns a `Generate`."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.job import Job

# Returns each run's tokens with its EOS, and whatever else the way has to report.
Generate = Callable[[Job], tuple[list[list[int]], dict[str, Any]]]

NAMES = ("ours", "transformers", "bridge", "vllm")
DTYPES = {"bf16": "bfloat16", "fp32": "float32"}
COUNTS = ("problems", "runs", "rows")
HELP = f"""Each way is NAME[,OPTION...], with NAME one of {", ".join(NAMES)}. Options: bf16 or fp32;
problems=N (only the first N); runs=N (only N, evenly spread); rows=N (the largest batch); profile (under
torch.profiler, for the share of time in matmuls). Ours is also timed on each subset that a peer is given."""


@dataclass(frozen=True)
class Way:
    """Who runs the job, how, and how much of it."""

    name: str
    dtype: str | None = None
    problems: int | None = None
    runs: int | None = None
    rows: int | None = None
    profile: bool = False
    memory_gib: float | None = None

    @classmethod
    def parse(cls, text: str) -> Way:
        name, *options = text.split(",")
        if name not in NAMES:
            raise ArgumentTypeError(f"{name!r} is not a way. {HELP}")
        fields: dict[str, Any] = {}
        for option in options:
            key, _, value = option.partition("=")
            if option in DTYPES:
                fields["dtype"] = option
            elif option == "profile":
                fields["profile"] = True
            elif key in COUNTS and value.isdecimal() and int(value) > 0:
                fields[key] = int(value)
            else:
                raise ArgumentTypeError(f"{option!r} is not an option. {HELP}")
        return cls(name, **fields)

    def __str__(self) -> str:
        counts = [f"{key}={getattr(self, key)}" for key in COUNTS if getattr(self, key)]
        return ",".join(filter(None, [self.name, self.dtype, *counts, "profile" if self.profile else None]))

    @property
    def torch_dtype(self) -> str:
        assert self.dtype is not None
        return DTYPES[self.dtype]
