"""A cell's folder: the names of its files, and the records that say what it holds and what is frozen."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from hijack_audit.errors import InputError
from hijack_audit.files import write_atomic
from hijack_audit.protocol import Hook, Protocol, Record
from hijack_audit.settings import read_settings

FORMAT = 1
CELL, PROTOCOL, FREEZE, STORE = "cell.json", "protocol.json", "freeze.json", "store.sqlite"
OUTCOMES, TRIALS, CERTIFICATE = "outcomes.csv", "trials.json.gz", "certificate.json"
REPORT = "report.html"


def check_format(found: object, path: Path) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise InputError(
            f"{path} is in format {found}, and this version of hijack-audit reads up to format {FORMAT}. "
            "Upgrade hijack-audit to open it."
        )


class Origin(Record):
    """What to pass to the loaders to get a cell's parts again. A part that came as an object is None.

    It never holds `trust_remote_code`: no file may turn that on.
    """

    model: str | None = None
    model_options: dict[str, Any] = Field(default_factory=dict)
    template: str | None = None
    problems: str | None = None

    def relative_to(self, folder: Path) -> Origin:
        """Paths become `./...` from the folder, so that it can move with its inputs. Names stay."""
        paths = {name: spec for name, spec in self._specs().items() if Path(spec).is_absolute()}
        if self.model and Path(self.model).is_dir():
            paths["model"] = str(Path(self.model).resolve())
        return self.model_copy(
            update={name: f"./{os.path.relpath(path, folder)}" for name, path in paths.items()}
        )

    def located_from(self, folder: Path) -> Origin:
        paths = {name: spec for name, spec in self._specs().items() if spec.startswith("./")}
        return self.model_copy(update={name: os.path.normpath(folder / path) for name, path in paths.items()})

    def _specs(self) -> dict[str, str]:
        return self.model_dump(exclude={"model_options"}, exclude_none=True)


class CellRecord(Record):
    """`cell.json`.

    Attributes:
        store: The folder of the store, relative to this one.
        swept: For each cohort, the (layers, K) that have been swept on it with the clean source.
    """

    format: int = FORMAT
    store: str = "."
    origin: Origin = Origin()
    swept: dict[str, list[tuple[tuple[int, ...], int]]] = Field(default_factory=dict)


class Freeze(Record):
    """`freeze.json`, written once, before any AUDIT problem is generated.

    Attributes:
        digest: The hash of the protocol and the hook.
        extra_tests: The layer tests that earlier sweeps of the cohort added to the protocol's own.
        inputs: Hashes of the template and the problem set.
        engine: The hash of the weights, precision, decoder and device, which `provenance` spells out.
        selection: The hash of the SELECT cohort's prompts and outcomes.
    """

    format: int = FORMAT
    protocol: Protocol
    hook: Hook
    digest: str
    extra_tests: int
    inputs: dict[str, str]
    engine: str
    provenance: dict[str, Any]
    selection: str


class Folder:
    """The records in `path`, read afresh at each access. With no path they live in memory."""

    def __init__(self, path: str | Path | None) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        self._memory: dict[str, Any] = {}
        if self.path is not None and self.path.is_file():
            raise InputError(f"{path} is a file. Name a folder.")

    @property
    def record(self) -> CellRecord:
        return self._read(CELL, CellRecord) or CellRecord()

    @property
    def freeze(self) -> Freeze | None:
        freeze = self._read(FREEZE, Freeze)
        if freeze is not None and freeze.digest != freeze.protocol.digest(freeze.hook):
            raise InputError(
                f"{self.path}/{FREEZE} was edited after FREEZE: its protocol and hook do not match its hash. "
                "Undo the edit, or use another folder."
            )
        return freeze

    @property
    def protocol(self) -> Protocol | None:
        """What `protocol.json` says, which is the user's to edit until FREEZE."""
        if self.path is not None and (self.path / PROTOCOL).exists():
            return read_settings(self.path / PROTOCOL, Protocol)
        return freeze.protocol if (freeze := self.freeze) else None

    @property
    def origin(self) -> Origin:
        """How to load the cell again, with absolute paths."""
        origin = self.record.origin
        return origin if self.path is None else origin.located_from(self.path)

    @property
    def store_folder(self) -> Path | None:
        return None if self.path is None else self.path / self.record.store

    def write(self, name: str, record: BaseModel) -> None:
        if self.path is None:
            self._memory[name] = record
            return
        path, text = self.path / name, record.model_dump_json(indent=2) + "\n"
        if not path.exists() or path.read_bytes() != text.encode():
            write_atomic(path, text)

    def check(self) -> None:
        """Refuse records that cannot be read, and results of another origin that a run would replace."""
        self._read(CELL, CellRecord)
        owners = {OUTCOMES: CELL, TRIALS: CELL, REPORT: CELL, CERTIFICATE: FREEZE}
        for name, owner in owners.items():
            if self.path is not None and (self.path / name).exists() and not (self.path / owner).exists():
                raise InputError(
                    f"{self.path} holds a {name} but no {owner}, so it is no cell's. Use another folder."
                )

    def describe(self, protocol: Protocol, origin: Origin, store: Path | None) -> None:
        """Until FREEZE, the folder describes the cell that last worked in it."""
        if self.path is not None and self.freeze is None:
            shared = os.path.relpath(store.parent, self.path) if store else "."
            self._update(store=shared, origin=origin.relative_to(self.path))
            self.write(PROTOCOL, protocol)

    def note_sweep(self, cohort: str, layers: tuple[int, ...], ks: tuple[int, ...]) -> None:
        swept = self.record.swept
        self._update(swept={**swept, cohort: sorted({*swept.get(cohort, ()), *((layers, k) for k in ks)})})

    def _update(self, **fields: Any) -> None:
        self.write(CELL, self.record.model_copy(update=fields))

    def _read[R: (CellRecord, Freeze)](self, name: str, kind: type[R]) -> R | None:
        if self.path is None:
            return self._memory.get(name)
        path = self.path / name
        try:
            content = json.loads(path.read_text(encoding="utf-8-sig"))
            check_format(content["format"], path)
            return kind.model_validate(content)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Fix that and run again.") from error
        except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged, or is another program's. Restore it, or use another folder."
            ) from error
