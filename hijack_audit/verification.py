"""Checking a certificate: compute it again from its own evidence, and name each difference."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hijack_audit.certificate import Certificate, certify
from hijack_audit.errors import InputError
from hijack_audit.stats import TOLERANCE

if TYPE_CHECKING:
    import pandas as pd

_ABSENT = "(absent)"


class Mismatch(NamedTuple):
    """A field whose stated value is not the one that the evidence gives."""

    field: str
    stated: Any
    recomputed: Any

    def __str__(self) -> str:
        if self.field == "evidence":
            return f"evidence: no certificate follows from it. {self.recomputed}"
        stated, recomputed = (json.dumps(value)[:600] for value in (self.stated, self.recomputed))
        return f"{self.field}: states {stated}, but the evidence gives {recomputed}"


@dataclass(frozen=True, repr=False)
class Verification:
    """The verdict on a certificate. It is true when nothing differs."""

    mismatches: tuple[Mismatch, ...]

    @property
    def ok(self) -> bool:
        """Whether everything follows from the evidence."""
        return not self.mismatches

    def to_frame(self) -> pd.DataFrame:
        """One row for each mismatch."""
        import pandas as pd

        return pd.DataFrame(self.mismatches, columns=Mismatch._fields)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            return f"Verified: every label and number follows from the evidence, to within {TOLERANCE:g}."
        return "\n".join(["Not verified. These fields differ:", *(f"  {each}" for each in self.mismatches)])


def verify(certificate: Certificate | str | Path) -> Verification:
    """Recompute every number, label and sentence of a certificate, or of its file.

    It cannot tell whether the evidence came from a model, or whether the provenance is true.

    >>> from hijack_audit import RecoveryGrid
    >>> certificate = certify(RecoveryGrid(range(30), (0, 2), (1,), [[[0], [0]]] * 30))
    >>> verify(certificate).ok
    True
    >>> print(*verify(certificate.model_copy(update={"alpha": 0.01})).mismatches)
    alpha: states 0.01, but the evidence gives 0.2
    """
    stated = certificate if isinstance(certificate, Certificate) else Certificate.load(certificate)
    try:
        recomputed = certify(
            stated.grid,
            stated.audit,
            stated.protocol,
            extra_tests=stated.extra_tests,
            funnels=stated.funnels,
            vouched_by=stated.vouched_by,
            transfer_of=stated.transfer_of,
        )
    except InputError as error:
        return Verification((Mismatch("evidence", None, str(error)),))
    return Verification(tuple(_compare("", _derived(stated), _derived(recomputed))))


def _derived(certificate: Certificate) -> dict[str, Any]:
    fields = certificate.model_dump(mode="json", exclude={"evidence"})
    return fields | {
        "statement": certificate.statement.splitlines(),
        "provenance": {key: certificate.provenance.get(key, _ABSENT) for key in ("protocol_hash", "seed")},
    }


def _compare(field: str, stated: Any, recomputed: Any) -> Iterator[Mismatch]:
    if isinstance(stated, dict) and isinstance(recomputed, dict):
        for key in recomputed | stated:
            inner = f"{field}.{key}" if field else key
            yield from _compare(inner, stated.get(key, _ABSENT), recomputed.get(key, _ABSENT))
    elif isinstance(stated, list) and isinstance(recomputed, list):
        for place, pair in enumerate(zip_longest(stated, recomputed, fillvalue=_ABSENT)):
            yield from _compare(f"{field}[{place}]", *pair)
    elif isinstance(stated, float) and isinstance(recomputed, float):
        if not abs(stated - recomputed) <= TOLERANCE:  # Written this way round so that NaN differs.
            yield Mismatch(field, stated, recomputed)
    elif stated != recomputed:
        yield Mismatch(field, stated, recomputed)
