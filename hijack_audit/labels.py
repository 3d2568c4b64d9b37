"""AUDIT: the source contrasts at the frozen hook, and the labels that they earn (Definition 1)."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from hijack_audit import stats
from hijack_audit.outcomes import CONTROLS, AuditOutcomes
from hijack_audit.protocol import Method, Protocol, Record
from hijack_audit.selection import Interval, Selection, Status, status_at

MARGINS = (0.10, 0.15, 0.20, 0.25, 0.30)

Identity = Literal["exploratory", "identity-light", "strong-advantage", "moderate-advantage", "wide-ci"]
Strength = Literal["strong", "moderate"]


class Labels(Record):
    """One label on each axis. `exploratory`, `wide-ci` and an absent flag claim nothing."""

    identity: Identity
    magnitude: Strength | None
    layer_sensitive: bool

    def __str__(self) -> str:
        magnitude = f", {self.magnitude} magnitude" if self.magnitude else ""
        return self.identity + magnitude + (", layer-sensitive" if self.layer_sensitive else "")


class Margin(Record):
    """The labels that another margin would give. For sensitivity only: nothing here is guaranteed."""

    delta: float
    labels: Labels


class Verdict(Record):
    """What one method makes of the audit at the frozen hook."""

    localization: Status
    contrasts: dict[str, Interval]
    labels: Labels
    margins: tuple[Margin, ...]


class Recovery(Interval):
    """One source's recovery, with a 95% Wilson interval that counts each problem once."""

    recovered: int
    runs: int
    no_answer: int | None = Field(description="Runs that gave no answer, where that was recorded.")

    def __str__(self) -> str:
        return f"{self.estimate:.1%} [{self.lower:.1%}, {self.upper:.1%}]"


def label(contrasts: Mapping[str, Interval], delta: float, confirmatory: bool = True) -> Labels:
    """Definition 1, boundaries included. Without `confirmatory` the identity axis stays exploratory.

    >>> contrast = Interval(estimate=0.14, lower=0.03, upper=0.25)
    >>> print(label(dict.fromkeys(CONTROLS, contrast), delta=0.25))
    identity-light, moderate magnitude, layer-sensitive
    """
    if not contrasts:
        return Labels(identity="exploratory", magnitude=None, layer_sensitive=False)
    random, zero, cross = (_strength(contrasts[source], delta) for source in CONTROLS)
    identity = f"{random}-advantage" if random else "wide-ci"
    if not confirmatory:
        identity = "exploratory"
    elif stats.at_least(delta, contrasts["random"].upper):
        identity = "identity-light"
    return Labels(identity=identity, magnitude=zero, layer_sensitive=cross is not None)


def _strength(contrast: Interval, delta: float) -> Strength | None:
    if stats.at_least(contrast.lower, delta):
        return "strong"
    return "moderate" if contrast.lower > stats.TOLERANCE else None


def judge(audit: AuditOutcomes | None, selection: Selection, protocol: Protocol, method: Method) -> Verdict:
    """One method's bounds and labels. Each axis gets a third of alpha_audit."""
    status = status_at(selection.per_k, selection.hook.k, method)
    if audit is None:
        return Verdict(localization=status, contrasts={}, labels=label({}, protocol.delta), margins=())
    contrasts = {source: _contrast(audit, source, protocol, method) for source in CONTROLS}
    confirmatory = status == "confirmatory" and len(audit.problems) >= protocol.min_audit
    return Verdict(
        localization=status,
        contrasts=contrasts,
        labels=label(contrasts, protocol.delta, confirmatory),
        margins=[Margin(delta=delta, labels=label(contrasts, delta, confirmatory)) for delta in MARGINS],
    )


def _contrast(audit: AuditOutcomes, source: str, protocol: Protocol, method: Method) -> Interval:
    alpha = protocol.alpha_audit / len(CONTROLS)
    clean, control = audit.recovered["clean"][:, 0], audit.recovered[source]
    if method == "exact":
        lower, upper = stats.paired_bounds(audit.differences(source), alpha)
    else:
        lower, upper = stats.bootstrap_bounds(clean, control, alpha, protocol.resamples, protocol.seed)
    estimate = (clean.sum() * control.shape[1] - control.sum()) / control.size
    return Interval(estimate=estimate, lower=lower, upper=upper)


def recovery(audit: AuditOutcomes, source: str) -> Recovery:
    """How often one source recovered. A problem's draws are not independent, so they count as one trial."""
    runs, answered = audit.recovered[source], (audit.answered or {}).get(source)
    lower, upper = stats.wilson(runs.sum() / runs.shape[1], len(runs))
    return Recovery(
        estimate=runs.mean(),
        lower=lower,
        upper=upper,
        recovered=int(runs.sum()),
        runs=runs.size,
        no_answer=None if answered is None else int((~answered).sum()),
    )
