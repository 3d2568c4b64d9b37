"""`trials.json.gz`: a run's transcripts, readable with no tokenizer and no store.

Each problem, prompt and transcript is written once, and rows refer to them by index.
"""

import gzip
import json
import zlib
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from hijack_audit.errors import InputError
from hijack_audit.files import write_atomic
from hijack_audit.folder import FORMAT, check_format
from hijack_audit.tasks.problems import Problem
from hijack_audit.trials import Transcript, Trial

SETTINGS = ("cohort", "layer", "k", "source", "draw", "site", "direction", "patched_steps")


class _Index(dict[Any, int]):
    """Numbers values in the order in which they are first looked up."""

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return self[value]


def write_trials(path: Path, trials: Sequence[Trial]) -> None:
    problems, prompts, runs = _Index(), _Index(), _Index()
    rows = [
        [problems[trial.problem], *(getattr(trial, name) for name in SETTINGS)]
        + [runs[run] for run in (trial.clean, trial.hijacked, trial.patched)]
        for trial in trials
    ]
    transcripts = [
        [
            prompts[r.prompt],
            r.text,
            r.tokens,
            list(map(len, r.pieces)),
            r.finished,
            r.answer,
            r.correct,
            r.span,
        ]
        for r in runs
    ]
    content = {
        "format": FORMAT,
        "problems": [[problem.id, problem.question, problem.answer] for problem in problems],
        "prompts": list(prompts),
        "transcripts": transcripts,
        "trials": rows,
    }
    write_atomic(path, gzip.compress(json.dumps(content, separators=(",", ":")).encode(), 3, mtime=0))


class TrialFile(Sequence[Trial]):
    """The trials in a file, which is read when they are first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _trials(self) -> list[Trial]:
        try:
            content = json.loads(gzip.decompress(self.path.read_bytes()))
            check_format(content["format"], self.path)
            problems = [Problem(*row) for row in content["problems"]]
            runs = [_transcript(content["prompts"], row) for row in content["transcripts"]]
            return [
                Trial(problems[row[0]], *row[1:-3], *(runs[index] for index in row[-3:]))
                for row in content["trials"]
            ]
        except InputError:
            raise
        except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{self.path} is damaged ({error}). Repeat the command that made the folder: it writes the "
                "file again from the store."
            ) from error

    def __getitem__(self, index: Any) -> Any:
        return self._trials[index]

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._trials)

    def __len__(self) -> int:
        return len(self._trials)

    def __repr__(self) -> str:
        return f"<{len(self)} trials in {self.path}>"


def _transcript(prompts: list[str], row: list[Any]) -> Transcript:
    prompt, text, tokens, widths, finished, answer, correct, span = row
    pieces = tuple([text[start:stop] for start, stop in pairwise(accumulate(widths, initial=0))])
    span = None if span is None else tuple(span)
    return Transcript(prompts[prompt], text, tuple(tokens), pieces, finished, answer, correct, span)
