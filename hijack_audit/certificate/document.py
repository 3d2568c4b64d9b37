"""The certificate as a document: its fields, and its JSON file."""

import json
import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, JsonValue, NonNegativeInt, ValidationError

from hijack_audit.errors import InputError
from hijack_audit.files import read_text, write_atomic
from hijack_audit.labels import Labels, Margin, Recovery, Verdict
from hijack_audit.outcomes import AuditOutcomes, Funnel, Outcome, RecoveryGrid, Stage, assemble
from hijack_audit.protocol import Hook, Method, Protocol, Record
from hijack_audit.selection import Interval, Selection
from hijack_audit.viewing import Viewable

if TYPE_CHECKING:
    import pandas as pd

FORMAT: Literal[1] = 1
_MAX_BYTES = 2**30
Voucher = Literal["author", "hijack-audit"]


class Certificate(Record, Viewable):
    """A source-control certificate, with all the evidence needed to compute it again."""

    format: Literal[1] = Field(
        description="Changes whenever a number or a sentence would come out differently."
    )
    labels: Labels
    hook: Hook
    contrasts: dict[str, Interval] = Field(description="Clean minus each control, by the deciding method.")
    alpha: float = Field(description="The Type-I budget: alpha_sel + alpha_audit.")
    statement: str = Field(
        description="What is and is not guaranteed, in plain words, a paragraph to a line."
    )
    n_audit: int = Field(description="Problems audited; 0 when there was nothing to audit.")
    recovery: dict[str, Recovery] = Field(description="Each source's recovery at the hook.")
    methods: dict[Method, Verdict] = Field(
        description="Both methods, side by side, with their margin tables."
    )
    localization: Selection
    protocol: Protocol
    extra_tests: NonNegativeInt = Field(description="Other (layers, K) swept earlier on the SELECT cohort.")
    vouched_by: Voucher = Field(description="Who says that the hook was frozen before AUDIT began.")
    transfer_of: str | None = Field(
        description="For a transfer, the protocol hash of the parent certificate."
    )
    funnels: dict[Stage, Funnel]
    provenance: dict[str, JsonValue] = Field(description="How the outcomes were made, and the protocol hash.")
    evidence: tuple[Outcome, ...] = Field(description="Every outcome, in any order.")

    def _outcomes(self) -> tuple[RecoveryGrid, AuditOutcomes | None]:
        return assemble((f"evidence row {place}", row) for place, row in enumerate(self.evidence))

    @property
    def grid(self) -> RecoveryGrid:
        """The SELECT sweep, with problems in the order of the evidence."""
        return self._outcomes()[0]

    @property
    def audit(self) -> AuditOutcomes | None:
        """The AUDIT outcomes, or None when there was nothing to audit."""
        return self._outcomes()[1]

    @property
    def margins(self) -> tuple[Margin, ...]:
        """The deciding method's labels at other margins."""
        return self.methods[self.protocol.method].margins

    def to_frame(self) -> pd.DataFrame:
        """The contrasts: one row for each method and control."""
        import pandas as pd

        rows = [
            (method, source, contrast.estimate, contrast.lower, contrast.upper)
            for method, verdict in self.methods.items()
            for source, contrast in verdict.contrasts.items()
        ]
        return pd.DataFrame(rows, columns=["method", "source", "estimate", "lower", "upper"])

    def save(self, path: str | Path) -> Path:
        """Write the JSON file, with one outcome to a line."""
        document = self.model_dump(mode="json")
        rows = ",\n    ".join(map(json.dumps, document.pop("evidence")))
        head = json.dumps(document, indent=2).removesuffix("\n}")
        return write_atomic(path, f'{head},\n  "evidence": [\n    {rows}\n  ]\n}}\n')

    @classmethod
    def load(cls, path: str | Path) -> Certificate:
        """Read a JSON file. This checks its shape only: `verify` checks its numbers."""
        document = _read_json(Path(path).expanduser())
        version = document.get("format") if isinstance(document, dict) else None
        if not isinstance(version, int | float):
            raise InputError(
                f"{path} is not a certificate: it has no format number. Give a certificate.json."
            )
        if version > FORMAT:
            raise InputError(
                f"{path} has certificate format {version}, and this version reads up to format {FORMAT}. "
                "Upgrade hijack-audit."
            )
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5]]
            raise InputError(f"{path} is not a valid certificate. {'; '.join(faults)}.") from None

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        """The JSON Schema of the file."""
        return {"$schema": "https://json-schema.org/draft/2020-12/schema", **cls.model_json_schema()}

    def __repr__(self) -> str:
        lines = [f"Certificate at {self.hook}: {self.labels}"]
        lines += [f"  clean - {source}: {contrast} points" for source, contrast in self.contrasts.items()]
        return "\n".join([*lines, *(textwrap.fill(line, 100) for line in self.statement.splitlines())])

    __str__ = __repr__


def _read_json(path: Path) -> Any:
    text = read_text(path, _MAX_BYTES)
    try:
        return json.loads(text, object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Give a certificate.json as written.") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With a key given twice, a person would read one value while we verified the other."""
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
    return found
