"""Results in a reader's words. Every number is read from the outcomes or the certificate."""

import json
from collections import Counter

from hijack_audit.certificate import Certificate
from hijack_audit.followup_results.arms import Result
from hijack_audit.publish import Table
from hijack_audit.selection import Interval


def headline(certificate: Certificate) -> str:
    if not certificate.n_audit:
        if certificate.localization.recovers:
            return "No problem qualified for the audit, so nothing is certified."
        return f"No answer recovers at {certificate.hook}, so there is nothing to audit."
    margin = f"{100 * certificate.protocol.delta:g} points"
    against_noise = {
        "identity-light": f"at most {margin} more than random noise does",
        "strong-advantage": f"at least {margin} more than random noise does",
        "moderate-advantage": "more than random noise does",
        "wide-ci": "but the data cannot say how random noise compares",
        "exploratory": "but the comparison with random noise is only exploratory",
    }[certificate.labels.identity]
    layer, rate = certificate.hook.layer, certificate.recovery["clean"].estimate
    return f"A clean patch at layer {layer} recovers {rate:.0%} of hijacked answers, {against_noise}."


def forced_finding(certificate: Certificate) -> str:
    """How much of the clean patch's recovery its first tokens account for. Empty without that control."""
    audit = certificate.audit
    if audit is None or "forced" not in audit.recovered:
        return ""
    clean, forced = (audit.recovered[source][:, 0] for source in ("clean", "forced"))
    if not clean.any():
        return "The clean patch recovers nothing here, so its first tokens have nothing to account for."
    both, k = int((clean & forced).sum()), certificate.hook.k
    share = both / clean.sum()
    amounts = (
        (1, "all"),
        (0.9, "nearly all"),
        (0.6, "most"),
        (0.4, "about half"),
        (1e-9, "a minority"),
        (0, "none"),
    )
    amount = next(words for least, words in amounts if share >= least)
    tokens, account = ("first token", "accounts") if k == 1 else (f"first {k} tokens", "account")
    return (
        f"The {tokens} alone {account} for {amount} of the recovery. Of the {clean.sum()} problems that the "
        f"clean patch recovers, {both} ({share:.0%}) also recover with no patch, when only the patched run's "
        f"{tokens} {'is' if k == 1 else 'are'} forced."
    )


def arms_table(result: Result) -> Table:
    header = ["arm", "layer", "K", "recovered", "rate [95% Wilson]", "no answer"]
    rows = []
    for arm, row in zip(result.arms, result.to_frame().to_dict("records"), strict=True):
        place = ["" if value is None else str(value) for value in (arm.layer, arm.k)]
        rate = f"{row['rate']:.1%} [{row['lower']:.1%}, {row['upper']:.1%}]"
        rows.append([arm.name, *place, f"{row['recovered']}/{row['n']}", rate, str(arm.no_answer)])
        if result.paired:
            first = arm is result.arms[0]
            gap = (
                "" if first else Interval(estimate=row["gap"], lower=row["gap_lower"], upper=row["gap_upper"])
            )
            rows[-1].append(str(gap))
    return Table("", header + ["first row minus this, paired [95%]"] * result.paired, rows)


def facts(values: dict[str, object]) -> Table:
    rows = [[key, value if isinstance(value, str) else json.dumps(value)] for key, value in values.items()]
    return Table("", ["field", "value"], rows)


def study_headline(certificates: list[Certificate]) -> str:
    if not certificates:
        return "No cell of this study is certified."
    localized = sum(each.localization.status == "confirmatory" for each in certificates)
    identities = Counter(each.labels.identity for each in certificates)
    findings = {
        "the clean source beats random noise": identities["strong-advantage"]
        + identities["moderate-advantage"],
        "the clean source is at most the margin ahead of random noise": identities["identity-light"],
    }
    sentences = [f"Recovery is localized in {localized} of {len(certificates)} certified cells."]
    return " ".join(sentences + [f"In {count}, {words}." for words, count in findings.items() if count])


def study_level(certificates: list[Certificate]) -> str:
    level = sum(each.alpha for each in certificates)
    nominal = "nominal " if any(each.protocol.method == "paper" for each in certificates) else ""
    total = f"The {nominal}levels of the {len(certificates)} certificates here add up to {level:.0%}"
    if level >= 1:
        return f"{total}, so each holds alone, and nothing is guaranteed of all of them together."
    return f"{total}, which bounds the chance of any false claim among them. Other audits are not counted."
