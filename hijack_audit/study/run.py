"""Running a study: each model loads once, and a part that fails does not stop the rest."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console

from hijack_audit import followups
from hijack_audit.cell import Cell
from hijack_audit.certificate import Certificate
from hijack_audit.errors import InputError
from hijack_audit.folder import CERTIFICATE, Origin
from hijack_audit.followups.running import keep
from hijack_audit.followups.sweeps import compare_precision, other_precision
from hijack_audit.hosting import Hosts
from hijack_audit.report import write_study_report
from hijack_audit.runs import Run, load_run
from hijack_audit.store import Store
from hijack_audit.study.file import Model, Study, load_study
from hijack_audit.tasks.problems import Problems, load_problems
from hijack_audit.tasks.templates import Template, load_template


@dataclass(frozen=True)
class StudyResult:
    """The certified cells by name, and for each `cell` or `cell: follow-up` that failed, why."""

    runs: Mapping[str, Run]
    failures: Mapping[str, str]
    report: Path


def run_study(
    study: Study | str | Path,
    out: str | Path,
    *,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    trust_remote_code: bool = False,
    max_rows: int | None = None,
    memory_gib: float | None = None,
) -> StudyResult:
    """Certify every cell, run its follow-ups, and write one report. A second call resumes the first.

    Args:
        study: A study file, or the result of `load_study`.
        out: Gets a folder for each cell, and the store that they share.
        ray: "local" to start Ray on this machine, or a cluster's address.
        workers: How many Ray workers. Default: one for each GPU.
    """
    study = study if isinstance(study, Study) else load_study(study)
    root, store = Path(out).expanduser(), Store(out)
    templates = {spec: load_template(spec) for spec in study.templates}
    problems = {spec: load_problems(spec) for spec in study.problem_sets}
    hosts = Hosts(
        store, ray, workers, progress, {"max_rows": max_rows, "memory_gib": memory_gib}, trust_remote_code
    )
    with store.open(), hosts:
        work = _Work(study, root, hosts, templates, problems)
        for model in study.models:
            work.run_model(model)
        runs = work.runs()
        return StudyResult(runs, work.failures, write_study_report(root, runs, work.failures))


@dataclass
class _Work:
    study: Study
    root: Path
    hosts: Hosts
    templates: Mapping[str, Template]
    problems: Mapping[str, Problems]
    certificates: dict[str, Certificate] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def runs(self) -> dict[str, Run]:
        """A cell that an earlier call certified stays in the report, even if it failed this time."""
        runs = {}
        for model in self.study.models:
            for name in self.study.cells_of(model):
                if (self.root / name / CERTIFICATE).exists():
                    with self._attempt(name):
                        runs[name] = load_run(self.root / name)
        return runs

    def run_model(self, model: Model) -> None:
        """Other precisions come last, so that the device never holds two models."""
        cells = self.study.cells_of(model)
        with self._attempt(*cells):
            self._run_cells(model, cells)
        checks: dict[str | None, dict[str, int | None]] = {}  # for each precision, its cells' cohort sizes
        for name in filter(self.certificates.__contains__, cells):
            for followup in self.study.followups_of(model, cells[name][0]):
                if followup.function is followups.precision:
                    checks.setdefault(followup.options["precision"], {})[name] = followup.options["n"]
        for precision, chosen in checks.items():
            with self._attempt(*(f"{name}: precision" for name in chosen)):
                self._run_precision(model, precision, chosen)

    def _run_cells(self, model: Model, cells: Mapping[str, tuple[str, str]]) -> None:
        self._say(f"Loading {model.name}")
        origin = Origin(model=model.name, model_options=model.options)
        with self.hosts.load(model.name, model.options) as (loaded, runner):
            for name, (template, problems) in cells.items():
                self._say(name)
                with self._attempt(name):
                    parts = self._parts(template, problems)
                    cell = Cell(
                        loaded, *parts, self.study.protocol, self.root / name, runner=runner, origin=origin
                    )
                    with cell.session():
                        self.certificates[name] = cell.certify()
                        self._run_followups(cell, name, model, template)

    def _run_followups(self, cell: Cell, name: str, model: Model, template: str) -> None:
        for followup in self.study.followups_of(model, template):
            if followup.function is not followups.precision:
                self._say(f"{name}: {followup.name}")
                options = followup.options
                if "problems" in options:
                    options["problems"] = self.problems[options["problems"]]
                with self._attempt(f"{name}: {followup.name}"):
                    followup.function(cell, **options)

    def _run_precision(self, model: Model, precision: Any, sizes: Mapping[str, int | None]) -> None:
        cells = self.study.cells_of(model)
        options = other_precision(model.options, self.certificates[next(iter(sizes))].provenance, precision)
        with self.hosts.load(model.name, options) as (loaded, runner):
            for name, n in sizes.items():
                self._say(f"{name}: precision")
                with self._attempt(f"{name}: precision"):
                    parts = self._parts(*cells[name])
                    result = compare_precision(self.certificates[name], *parts, loaded, runner, n)
                    keep(result, self.root / name)

    def _parts(self, template: str, problems: str) -> tuple[Template, Problems]:
        return self.templates[template], self.problems[problems]

    @contextmanager
    def _attempt(self, *names: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self.failures |= dict.fromkeys(names, reason)
            self._say(f"Failed: {reason}")

    def _say(self, line: str) -> None:
        if self.hosts.progress:
            Console(stderr=True, force_jupyter=False).out(line, highlight=False)
