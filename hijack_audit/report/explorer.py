"""The explorer: choose a heatmap square or an audit source, then a problem, and read its runs."""

import base64
import gzip
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from jaxtyping import Bool
from markupsafe import Markup
from plotly.colors import sample_colorscale

from hijack_audit import stats
from hijack_audit.outcomes import AuditOutcomes
from hijack_audit.plots.look import SCALE, share_text
from hijack_audit.plots.subjects import Sweep
from hijack_audit.report.markup import macros
from hijack_audit.report.transcripts import patched_panel, side_by_side
from hijack_audit.trials import Trial


@dataclass(frozen=True)
class Square:
    """One intervention on every problem. `key` is its trials' (layer, K, source, draw)."""

    key: tuple[int, int, str, int]
    name: str
    description: str
    recovered: Bool[np.ndarray, " problem"]
    answered: Bool[np.ndarray, " problem"] | None

    @property
    def rate(self) -> float:
        return float(self.recovered.mean())

    @property
    def interval(self) -> tuple[float, float]:
        return stats.wilson(self.recovered.sum(), len(self.recovered))

    @property
    def colour(self) -> str:
        return sample_colorscale(list(SCALE), [self.rate])[0]

    @property
    def outcomes(self) -> str:
        """A letter for each problem: yes, no, or unanswered."""
        missed = "n" if self.answered is None else np.where(self.answered, "n", "u")
        return "".join(np.where(self.recovered, "y", missed))


def sweep_explorer(sweep: Sweep, trials: Iterable[Trial] = ()) -> Markup:
    grid = sweep.grid
    places = [(i, j) for j, i in product(range(len(grid.ks)), range(len(grid.layers)))]
    squares = [
        Square(
            (grid.layers[i], grid.ks[j], grid.source, 0),
            grid.source,
            sweep.describe(i, j),
            grid.recovered[:, i, j],
            None if grid.answered is None else grid.answered[:, i, j],
        )
        for i, j in places
    ]
    first = places.index(sweep.frozen or (int(grid.rates[:, 0].argmax()), 0))
    chooser = macros("explorer").heatmap(sweep, dict(zip(places, squares, strict=True)))
    own = (t for t in trials if (t.cohort, t.site, t.direction) == ("select", grid.site, grid.direction))
    return _explorer(chooser, squares, first, grid.problems, own, sweep.outcome, compare=False)


def audit_explorer(audit: AuditOutcomes, trials: Iterable[Trial] = ()) -> Markup:
    squares = []
    for source, values in audit.recovered.items():
        answered = (audit.answered or {}).get(source)
        for draw, recovered in enumerate(values.T):
            name = f"{source}, draw {draw + 1}" if values.shape[1] > 1 else source
            words = f"Source {name}: recovered {share_text(int(recovered.sum()), len(recovered))}."
            key = (audit.hook.layer, audit.hook.k, source, draw)
            squares.append(
                Square(key, name, words, recovered, None if answered is None else answered[:, draw])
            )
    own = (trial for trial in trials if trial.cohort == "audit")
    return _explorer(
        macros("explorer").bars(squares), squares, 0, audit.problems, own, "recovered", compare=True
    )


def _explorer(
    chooser: Markup,
    squares: Sequence[Square],
    first: int,
    problems: Sequence[str],
    trials: Iterable[Trial],
    outcome: str,
    compare: bool,
) -> Markup:
    by_key = {(t.problem.id, (t.layer, t.k, t.source, t.draw)): t for t in trials}
    questions = {problem: trial.problem.question for (problem, _), trial in by_key.items()}
    packed = [
        _pack(squares, [by_key.get((problem, square.key)) for square in squares], compare)
        for problem in (problems if by_key else ())
    ]
    words = json.dumps({"y": outcome, "n": f"not {outcome}", "u": "no answer"})
    return macros("explorer").explorer(chooser, first, problems, questions, packed, words, outcome)


def _pack(squares: Sequence[Square], trials: Sequence[Trial | None], compare: bool) -> str:
    """One problem's markup, for every square. Its runs repeat one another, so it shrinks a great deal."""
    runs = macros("runs")
    kept = [(square, trial) for square, trial in zip(squares, trials, strict=True) if trial]
    sources = [patched_panel(trial, square.name) for square, trial in kept] if compare else []
    content = {
        "before": runs.question(kept[0][1].problem) if kept else "",
        "squares": [side_by_side(trial) if trial else runs.missing() for trial in trials],
        "after": runs.footer(kept[0][1], sources) if kept else "",
    }
    return base64.b64encode(gzip.compress(json.dumps(content).encode(), 6, mtime=0)).decode()
