"""SELECT and FREEZE: where the clean source recovers, whether that is more than chance, and the hook."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from hijack_audit import stats
from hijack_audit.errors import InputError
from hijack_audit.outcomes import RecoveryGrid
from hijack_audit.protocol import METHODS, RESIDUAL, Hook, Method, Protocol, Record

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["confirmatory", "exploratory", "none"]


class Interval(Record):
    """An estimate and its bounds, as fractions."""

    estimate: float
    lower: float
    upper: float

    def __str__(self) -> str:
        estimate, lower, upper = (points(value) for value in (self.estimate, self.lower, self.upper))
        return f"{estimate} [{lower}, {upper}]"


def points(fraction: float) -> str:
    """A difference of rates in signed percentage points, never as -0.0."""
    return f"{100 * fraction:+z.1f}"


class LayerTest(Record):
    """One method's test of whether recovery differs among layers."""

    statistic: float = Field(description="Cochran's Q (exact) or the spread (paper).")
    p: float
    p_corrected: float = Field(description="p times the number of tests, at most 1.")
    status: Status


class Profile(Record):
    """Recovery over the layers at one patch length."""

    k: int
    rates: tuple[float, ...] = Field(description="Recovery at each layer.")
    lower: tuple[float, ...] = Field(description="Lower ends of the 95% Wilson intervals.")
    upper: tuple[float, ...] = Field(description="Upper ends of the 95% Wilson intervals.")
    no_answer: int | None = Field(description="Runs that gave no answer, where that was recorded.")
    spread: float
    peak: int = Field(description="The lowest layer with the highest recovery.")
    peak_ties: tuple[int, ...] = Field(description="Every layer with the highest recovery.")
    band: tuple[int, ...] = Field(description="Layers whose recovery reaches tau.")
    usable_splits: float = Field(description="Share of splits whose band is neither empty nor full.")
    gap: Interval | None = Field(
        description="Held-out gap: mean, 2.5 and 97.5 percentiles over usable splits."
    )
    peak_agreement: float = Field(description="Share of splits whose two halves have the same peak.")
    tests: dict[Method, LayerTest]


class Selection(Record):
    """What SELECT found, and the hook to freeze."""

    method: Method = Field(description="Whose layer test chose the hook.")
    n: int
    layers: tuple[int, ...]
    n_tests: int = Field(description="The Bonferroni factor: K values, plus earlier sweeps of this cohort.")
    per_k: tuple[Profile, ...]
    temporal_diffuse: bool = Field(description="No band at the smallest K, but one at a longer K.")
    hook: Hook
    recovers: bool = Field(description="False when the sweep covers the hook and nothing recovered there.")
    status: Status = Field(description="Localization at the hook's K.")

    def at(self, k: int) -> Profile:
        """The profile at one patch length."""
        for found in self.per_k:
            if found.k == k:
                return found
        raise InputError(f"K = {k} was not swept. Choose from {', '.join(str(p.k) for p in self.per_k)}.")

    def to_frame(self) -> pd.DataFrame:
        """One row for each K, with the deciding method's test."""
        import pandas as pd

        return pd.DataFrame(
            found.model_dump(include={"k", "spread", "peak", "band", "usable_splits", "peak_agreement"})
            | {f"gap_{end}": getattr(found.gap, end, np.nan) for end in Interval.model_fields}
            | found.tests[self.method].model_dump()
            for found in self.per_k
        )

    def __repr__(self) -> str:
        lines = [f"Selection: freeze {self.hook} ({self.n} problems, localization {self.status})"]
        for found in self.per_k:
            test = found.tests[self.method]
            lines.append(
                f"  K = {found.k}: peak {found.peak} at {max(found.rates):.0%}, band {list(found.band)}, "
                f"corrected p {test.p_corrected:.3g}, held-out gap {found.gap or 'none'}: {test.status}"
            )
        return "\n".join(lines if self.recovers else [*lines, "Nothing recovers there: nothing to audit."])

    __str__ = __repr__


def select(grid: RecoveryGrid, protocol: Protocol | None = None, extra_tests: int = 0) -> Selection:
    """Test each K of a clean-source sweep, and pick the hook: the peak of the smallest confirmatory K.

    `extra_tests` counts other (layers, K) already swept on this cohort, which the correction must cover too.

    >>> grid = RecoveryGrid(range(20), (0, 2, 4), (1,), [[[0], [0], [1]]] * 20)
    >>> selection = select(grid)
    >>> selection.hook, selection.status
    (Hook(layer=4, k=1), 'confirmatory')
    """
    protocol = protocol or Protocol()
    if (grid.source, grid.site, grid.direction) != ("clean", RESIDUAL, "denoising"):
        raise InputError(
            f"SELECT needs the clean source, denoising, at {RESIDUAL}. This grid is {grid.source}, "
            f"{grid.direction}, at {grid.site}: sweep again with the defaults."
        )
    if extra_tests < 0:
        raise InputError(f"The number of extra tests cannot be negative, and it is {extra_tests}.")
    n_tests = len(grid.ks) + extra_tests
    per_k = tuple(profile(grid, k, protocol, n_tests) for k in grid.ks)
    hook = protocol.hook or freeze(per_k, protocol.method)
    swept = hook.layer in grid.layers and hook.k in grid.ks
    return Selection(
        method=protocol.method,
        n=len(grid.problems),
        layers=grid.layers,
        n_tests=n_tests,
        per_k=per_k,
        temporal_diffuse=not per_k[0].band and any(found.band for found in per_k),
        hook=hook,
        recovers=not swept or bool(grid.at(hook.k)[:, grid.layers.index(hook.layer)].any()),
        status=status_at(per_k, hook.k, protocol.method),
    )


def freeze(per_k: tuple[Profile, ...], method: Method) -> Hook:
    """The peak of the smallest confirmatory K or, with none, of the smallest K."""
    chosen = next((found for found in per_k if found.tests[method].status == "confirmatory"), per_k[0])
    return Hook(layer=chosen.peak, k=chosen.k)


def status_at(per_k: tuple[Profile, ...], k: int, method: Method) -> Status:
    """Localization at `k`. A pre-registered K that was never swept has none."""
    return next((found.tests[method].status for found in per_k if found.k == k), "none")


def splits(grid: RecoveryGrid, k: int, protocol: Protocol | None = None) -> stats.HeldOut:
    """The held-out splits behind a profile: every gap, and how often each layer is in a split's band.

    >>> splits(RecoveryGrid(range(20), (0, 2), (1,), [[[0], [1]]] * 20), k=1).in_band.tolist()
    [0.0, 1.0]
    """
    protocol = protocol or Protocol()
    return stats.held_out(grid.at(k), protocol.tau, protocol.resamples, protocol.seed)


def profile(grid: RecoveryGrid, k: int, protocol: Protocol, n_tests: int = 1) -> Profile:
    """Describe and test one K of any grid, an exploratory one too."""
    recovered, layers = grid.at(k), np.array(grid.layers)
    counts, n = recovered.sum(axis=0), len(recovered)
    lower, upper = stats.wilson(counts, n)
    peaks, spread = layers[counts == counts.max()].tolist(), np.ptp(counts) / n
    held = splits(grid, k, protocol)
    gap = None
    if held.usable >= 0.5:
        low, high = np.quantile(held.gaps, [0.025, 0.975], method="linear")
        gap = Interval(estimate=held.gaps.mean(), lower=low, upper=high)
    found = stats.layer_tests(recovered, protocol.resamples, protocol.seed)
    tests = {
        "exact": (found.q, max(found.q_permuted, found.q_flipped)),
        "paper": (spread, found.spread_permuted),
    }
    return Profile(
        k=k,
        rates=(counts / n).tolist(),
        lower=lower.tolist(),
        upper=upper.tolist(),
        no_answer=None if grid.answered is None else int((~grid.answered[:, :, grid.ks.index(k)]).sum()),
        spread=spread,
        peak=peaks[0],
        peak_ties=peaks,
        band=layers[stats.at_least(counts / n, protocol.tau)].tolist(),
        usable_splits=held.usable,
        gap=gap,
        peak_agreement=held.peak_agreement,
        tests={method: _judge(*tests[method], n_tests, gap, protocol) for method in METHODS},
    )


def _judge(statistic: float, p: float, n_tests: int, gap: Interval | None, protocol: Protocol) -> LayerTest:
    corrected = min(1.0, p * n_tests)
    status: Status = "none"
    if stats.at_least(protocol.alpha_sel, corrected) and gap is not None and gap.lower > stats.TOLERANCE:
        status = "confirmatory"
    elif stats.at_least(protocol.alpha_exploratory, corrected):
        status = "exploratory"
    return LayerTest(statistic=statistic, p=p, p_corrected=corrected, status=status)
