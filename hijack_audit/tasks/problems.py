"""Problems, and loading them from a built-in set, a file or the hub."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import overload

import pandas as pd

from hijack_audit.errors import InputError
from hijack_audit.protocol import Record
from hijack_audit.settings import fold, unknown, validate
from hijack_audit.tables import Columns, read_table, tidy
from hijack_audit.tasks.answers import equivalent
from hijack_audit.tasks.arithmetic import word_problems
from hijack_audit.tasks.hub import read_hub
from hijack_audit.tasks.numerals import parse_number, spell
from hijack_audit.tasks.rows import usable_rows

_HUB_SETS = {"gsm8k": ("openai/gsm8k", "main"), "math500": ("HuggingFaceH4/MATH-500", None)}
_COLUMNS = {
    "question": ("question", "problem", "questions", "prompt", "input"),
    "answer": ("answer", "final_answer", "answers", "gold", "target", "ground_truth", "solution"),
    "id": ("id", "unique_id", "problem_id", "question_id"),
}
_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx")


@dataclass(frozen=True)
class Problem:
    """A question with its gold answer.

    >>> Problem("a", "What is 6 x 7?", "42").key == Problem("b", " what is  6 x 7? ", "42").key
    True
    """

    id: str
    question: str
    answer: str

    @cached_property
    def key(self) -> str:
        """A hex hash of the question, whatever its letter case, spacing and style of quotation marks."""
        text = (
            unicodedata.normalize("NFC", self.question).casefold().translate(str.maketrans("‘’“”", "''\"\""))
        )
        return hashlib.sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()

    def wrong_answer(self, seed: int = 0) -> str:
        """A wrong number, fixed by the question and the seed. For a numeric answer it is a near miss."""
        draw = int.from_bytes(hashlib.sha256(f"{seed}:{self.key}".encode()).digest()[:8])
        gold = parse_number(str(self.answer))
        if gold is None:
            guess = 2 + draw % 30
            return str(guess + equivalent(str(guess), self.answer))
        # A miss keeps the answer's roundness and sign, or it would stand out.
        digits = str(abs(gold.numerator))
        unit = Fraction(
            10 ** max(0, min(len(digits) - len(digits.rstrip("0")), len(digits) - 2)), gold.denominator
        )
        miss = unit * (1 + draw // 2 % max(4, int(abs(gold) / unit / 3)))
        size = abs(gold) - miss if draw % 2 and miss < abs(gold) else abs(gold) + miss
        return spell(-size if gold < 0 else size)


@dataclass(frozen=True)
class Problems(Sequence[Problem]):
    """A problem set with distinct questions and ids.

    Attributes:
        name: A short name for reports.
        max_new_tokens: The default cap on a run's tokens.
        source: What `load_problems` takes to load the set again; None for one built in memory.
    """

    items: tuple[Problem, ...]
    name: str = "problems"
    max_new_tokens: int = 300
    source: str | None = field(default=None, compare=False)

    def __len__(self) -> int:
        return len(self.items)

    @overload
    def __getitem__(self, index: int) -> Problem: ...
    @overload
    def __getitem__(self, index: slice) -> Problems: ...
    def __getitem__(self, index: int | slice) -> "Problem | Problems":
        if isinstance(index, slice):
            return Problems(self.items[index], self.name, self.max_new_tokens)
        return self.items[index]

    def __repr__(self) -> str:
        return f"Problems({self.name!r}, {len(self)} problems)"

    def to_frame(self) -> pd.DataFrame:
        """One row a problem: id, question, answer."""
        return pd.DataFrame(self.items)


class _Options(Record):
    question: str | None = None
    answer: str | None = None
    id: str | None = None
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    skip_unusable: bool = False

    def columns(self) -> Columns:
        return {
            ours: [named] if (named := getattr(self, ours)) else usual for ours, usual in _COLUMNS.items()
        }


def load_problems(
    source: str | Path | pd.DataFrame | Iterable[Problem], **options: str | bool | None
) -> Problems:
    """Load `arithmetic`, `gsm8k`, `math500`, a file, a hub data set, a DataFrame or your own `Problem`s.

    Options may also follow the name, which is how commands and studies give them:
    `"owner/name:split=train,answer=label"`.

    Args:
        source: The name, path or data. Files are CSV, TSV, JSON, JSONL or Parquet.
        **options: `question`, `answer` and `id` name columns. `config`, `split` and `revision` choose within
            a hub data set. `skip_unusable=True` turns the error for unusable rows into a warning.

    >>> load_problems([Problem("rent", "What is 12 x $100?", "$1,200.00")])[0].answer
    '1200'
    """
    if isinstance(source, Problems):
        return source
    if isinstance(source, str | Path):
        return _load_named(str(source), options)
    chosen = validate(options, _Options, "the options for the problems")
    frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(list(source), dtype=object)
    items = _build(tidy(frame, chosen.columns(), () if chosen.id else ["id"]), "The problems", chosen)
    return Problems(items)


def _load_named(name: str, options: dict[str, str | bool | None]) -> Problems:
    if (spec := re.fullmatch(r"(.+):([\w-]+=[^,]*(?:,[\w-]+=[^,]*)*)", name)) and not Path(name).exists():
        name, options = spec[1], dict(pair.split("=", 1) for pair in spec[2].split(",")) | options
    chosen = validate(options, _Options, f"the options for {name}")
    columns, optional = chosen.columns(), () if chosen.id else ["id"]
    path, builtin = Path(name).expanduser(), fold(name).replace("_", "")
    if builtin == "arithmetic":
        table = pd.DataFrame(word_problems(), columns=["question", "answer"])
        name = label = builtin
    elif builtin in _HUB_SETS:
        repository, config = _HUB_SETS[builtin]
        frame = read_hub(repository, chosen.config or config, chosen.split, chosen.revision)
        table = tidy(frame, columns, optional, name)
        name = label = builtin
    elif path.is_file() or (path.suffix.lower() in _FILE_SUFFIXES and not path.is_dir()):
        table = read_table(path, columns, optional)
        name, label = str(path.resolve()), path.stem
    elif "/" in name or path.is_dir():
        name, label = (str(path.resolve()) if path.is_dir() else name), path.name
        table = tidy(read_hub(name, chosen.config, chosen.split, chosen.revision), columns, optional, name)
    else:
        error = unknown(name, ["arithmetic", *_HUB_SETS], "problem set")
        raise InputError(f"{error} Or give a file's path, or a hub data set as owner/name.")
    given = ",".join(f"{key}={value}" for key, value in chosen.model_dump(exclude_defaults=True).items())
    cap = 350 if "math500" in fold(label).replace("_", "") else 300
    return Problems(_build(table, name, chosen), label, cap, f"{name}:{given}" if given else name)


def _build(table: pd.DataFrame, where: str, options: _Options) -> tuple[Problem, ...]:
    rows = usable_rows(table, where, options.skip_unusable)
    return _distinct([(place, _named(Problem(*cells))) for place, cells in rows], where)


def _named(problem: Problem) -> Problem:
    """Ids are published, so one that is missing or quotes the question gives way to the question's hash."""
    if problem.id and problem.question[:40] not in problem.id:
        return problem
    return Problem(f"q{problem.key[:12]}", problem.question, problem.answer)


def _distinct(rows: list[tuple[str, Problem]], where: str) -> tuple[Problem, ...]:
    by_key: dict[str, tuple[str, Problem]] = {}
    by_id: dict[str, tuple[str, Problem]] = {}
    for place, problem in rows:
        other_place, other = by_id.setdefault(problem.id, (place, problem))
        if other.key != problem.key:
            raise InputError(
                f"{where}: {other_place} and {place} share the id {problem.id!r}. Make ids unique."
            )
        other_place, other = by_key.setdefault(problem.key, (place, problem))
        if other.answer != problem.answer and not equivalent(problem.answer, other.answer):
            raise InputError(
                f"{where}: {other_place} and {place} ask the same question, with the answers "
                f"{other.answer!r} and {problem.answer!r}. Keep the right one."
            )
        if (problem.id, problem.question) < (other.id, other.question):  # The file's order must not matter.
            by_key[problem.key] = place, problem
    return tuple(problem for _, problem in by_key.values())
