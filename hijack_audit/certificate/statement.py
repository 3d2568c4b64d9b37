"""A certificate in plain words. `verify` compares these sentences too, so new wording is a new format."""

from collections.abc import Iterator

from hijack_audit import stats
from hijack_audit.certificate.document import Certificate


def statement(certificate: Certificate) -> str:
    """What was found, what is and is not guaranteed, and what a reader could get wrong: a line for each."""
    parts = (_localization, _claims, _guarantee, _limits, _cautions, _order)
    return "\n".join(filter(None, (" ".join(part(certificate)) for part in parts)))


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _localization(certificate: Certificate) -> Iterator[str]:
    selection, k = certificate.localization, certificate.hook.k
    if selection.status == "confirmatory":
        yield f"Recovery differs among layers at K = {k}."
    else:
        yield f"SELECT did not confirm a band of layers at K = {k}, so the identity label is exploratory."
    if len(selection.layers) == 1:
        yield "Only one layer was swept, so there was nothing to compare."
    if not stats.at_least(
        certificate.protocol.alpha_sel, selection.n_tests / (1 + certificate.protocol.resamples)
    ):
        yield f"With {selection.n_tests} tests, there were too few resamples to confirm any band."
    if selection.temporal_diffuse:
        yield "The cell is temporal-diffuse: the shortest patch has no band, and a longer one has."
    if certificate.protocol.hook:
        yield "The hook was pre-registered, not picked by SELECT."


def _claims(certificate: Certificate) -> Iterator[str]:
    labels, margin = certificate.labels, f"{100 * certificate.protocol.delta:g} points"
    if not certificate.n_audit:
        recovers = certificate.localization.recovers
        cause = "No AUDIT problem qualified" if recovers else f"Nothing recovers at {certificate.hook}"
        yield f"{cause}, so there is nothing to audit and no label makes a claim."
        return
    yield f"At {certificate.hook}, on {certificate.n_audit} problems that SELECT never saw:"
    yield {
        "exploratory": "no claim is made about the clean source against random noise (exploratory).",
        "wide-ci": "the bounds are too wide to compare the clean source with random noise (wide-ci).",
        "identity-light": f"the clean source beats random noise by at most {margin} (identity-light).",
        "strong-advantage": f"the clean source beats random noise by at least {margin} (strong-advantage).",
        "moderate-advantage": "the clean source beats random noise (moderate-advantage).",
    }[labels.identity]
    yield {
        "strong": f"It beats a zero vector by at least {margin} (strong magnitude).",
        "moderate": "It beats a zero vector (moderate magnitude).",
        None: "It was not shown to beat a zero vector.",
    }[labels.magnitude]
    if labels.layer_sensitive:
        yield "It beats the clean activation of another layer (layer-sensitive)."
    else:
        yield "It was not shown to beat the clean activation of another layer."


def _guarantee(certificate: Certificate) -> Iterator[str]:
    protocol = certificate.protocol
    budget = (
        f"{_percent(certificate.alpha)}: {_percent(protocol.alpha_sel)} for finding that recovery differs "
        f"among layers, and {_percent(protocol.alpha_audit)} for the labels at the frozen hook."
    )
    if protocol.method == "exact":
        yield f"Guaranteed, for problems that qualify: the chance of any false claim is at most {budget}"
        yield (
            "The labels' share holds at any sample size. The layer test's is exact if layers are "
            "exchangeable within a problem or its centred outcomes are sign-symmetric, and approximate "
            "otherwise."
        )
    else:
        yield f"For problems that qualify, the nominal chance of any false claim is {budget}"
        yield "That level is nominal only: the paper's bootstrap can err more often."
        yield "Its layer test is exact only if layers are exchangeable within a problem."
    if certificate.transfer_of:
        yield (
            "This is a transfer: the SELECT evidence is the parent certificate's, from another problem set, "
            "and says nothing of the layers on this one. The two certificates hold jointly at 2 alpha, "
            f"{_percent(2 * certificate.alpha)}."
        )


def _limits(certificate: Certificate) -> Iterator[str]:
    yield "Not guaranteed: the band, the peak and the held-out gap are estimates."
    if certificate.n_audit:
        yield (
            "The margin table, the other method's numbers and any further sources are descriptive. "
            "An absent flag is no evidence of absence."
        )
    yield "The level is for this certificate alone: over several, the levels add up."


def _cautions(certificate: Certificate) -> Iterator[str]:
    protocol, recovery = certificate.protocol, certificate.recovery
    if certificate.labels.identity == "identity-light":
        if certificate.contrasts["random"].lower > stats.TOLERANCE:
            yield "The clean source does beat random noise (the lower bound is above 0), within the margin."
        if stats.at_least(protocol.delta, recovery["clean"].estimate):
            yield "Clean recovery is itself within the margin, which makes identity-light uninformative."
    if certificate.localization.n < protocol.n_select:
        yield f"SELECT had only {certificate.localization.n} of the {protocol.n_select} problems planned."
    if 0 < certificate.n_audit < protocol.n_audit:
        yield f"AUDIT had only {certificate.n_audit} of the {protocol.n_audit} problems planned."
    if 0 < certificate.n_audit < protocol.min_audit:
        yield f"With under {protocol.min_audit} AUDIT problems, the identity label is exploratory."
    if "none" in recovery and recovery["none"].recovered:
        yield (
            f"{recovery['none'].recovered} of {recovery['none'].runs} unpatched runs recovered: "
            "numeric noise alone changes some answers."
        )


def _order(certificate: Certificate) -> Iterator[str]:
    if certificate.vouched_by == "hijack-audit":
        yield "hijack-audit ran the stages, and wrote the protocol and the hook down before AUDIT began."
    else:
        yield (
            "The outcomes were supplied by this certificate's author. The author, not hijack-audit, "
            "vouches for the order of the stages: that the protocol and the hook were fixed before any AUDIT "
            "outcome was seen."
        )
