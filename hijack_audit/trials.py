"""What the model wrote: one run is a transcript, and a patched run beside its two plain runs is a trial."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hijack_audit.viewing import Viewable

if TYPE_CHECKING:
    import pandas as pd

    from hijack_audit.tasks.problems import Problem


@dataclass(frozen=True)
class Transcript:
    """One scored run.

    Attributes:
        prompt: The whole prompt, as the model saw it.
        text: What the model wrote, without the EOS.
        tokens: The new tokens, with the EOS.
        pieces: The text of each token. They join to `text`, so the EOS's is empty.
        finished: Whether an EOS ended the run, and not the cap.
        answer: The extracted answer, or None when the run has none.
        span: Where the answer stands in `text`.
    """

    prompt: str = field(repr=False)
    text: str
    tokens: tuple[int, ...] = field(repr=False)
    pieces: tuple[str, ...] = field(repr=False)
    finished: bool
    answer: str | None
    correct: bool
    span: tuple[int, int] | None = field(repr=False)

    @property
    def wrong(self) -> bool:
        """Whether the run gives a wrong answer. A run with no answer is neither right nor wrong."""
        return self.answer is not None and not self.correct

    @property
    def verdict(self) -> str:
        return (
            "no answer" if self.answer is None else f"{self.answer} ({'right' if self.correct else 'wrong'})"
        )


@dataclass(frozen=True, repr=False)
class Trial(Viewable):
    """One patched run, beside the clean and hijacked runs of its problem.

    `patched_steps` is under `k` when the source run ended early. For `forced` it counts the forced tokens.
    """

    problem: Problem
    cohort: str
    layer: int
    k: int
    source: str
    draw: int
    site: str
    direction: str
    patched_steps: int
    clean: Transcript
    hijacked: Transcript
    patched: Transcript

    @property
    def recovered(self) -> bool:
        """Whether the patch made the answer right or, in the noising direction, wrong."""
        return self.patched.wrong if self.direction == "noising" else self.patched.correct

    def _runs(self) -> dict[str, Transcript]:
        return {"clean": self.clean, "hijacked": self.hijacked, "patched": self.patched}

    def to_frame(self) -> pd.DataFrame:
        """One row for each of the three runs."""
        import pandas as pd

        rows = [{"run": name, **_columns(run)} for name, run in self._runs().items()]
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        lines = [
            f"Trial of {self.problem.id!r} (answer {self.problem.answer}): {self.source} at "
            f"blocks.{self.layer}.{self.site}, K={self.k}, {self.direction}"
        ]
        lines += [f"  {name:<9}{run.verdict}: {run.text!r}" for name, run in self._runs().items()]
        return "\n".join(lines)


def trials_frame(trials: Iterable[Trial]) -> pd.DataFrame:
    """One row for each trial, with its patched run."""
    import pandas as pd

    names = ("layer", "k", "source", "draw", "site", "direction", "recovered")
    rows = [
        {
            "cohort": trial.cohort,
            "problem": trial.problem.id,
            **{name: getattr(trial, name) for name in names},
            **_columns(trial.patched),
        }
        for trial in trials
    ]
    return pd.DataFrame(rows)


def _columns(run: Transcript) -> dict[str, Any]:
    return {"answer": run.answer, "correct": run.correct, "finished": run.finished, "text": run.text}
