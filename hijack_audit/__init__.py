"""Find where a patch undoes an answer hijack, and certify what the recovery depends on.

Public names load on first use, so that work without a model never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from hijack_audit import followups as followups
    from hijack_audit import plots as plots
    from hijack_audit import stats as stats
    from hijack_audit.cell import Cell as Cell
    from hijack_audit.certificate import Certificate as Certificate
    from hijack_audit.certificate import certify as certify
    from hijack_audit.engine.generate import Engine as Engine
    from hijack_audit.engine.generate import generate as generate
    from hijack_audit.engine.loading import load_model as load_model
    from hijack_audit.engine.requests import EmbeddingNoise as EmbeddingNoise
    from hijack_audit.engine.requests import Generation as Generation
    from hijack_audit.engine.requests import Patch as Patch
    from hijack_audit.engine.requests import Request as Request
    from hijack_audit.errors import InputError as InputError
    from hijack_audit.outcomes import AuditOutcomes as AuditOutcomes
    from hijack_audit.outcomes import RecoveryGrid as RecoveryGrid
    from hijack_audit.planning import plan as plan
    from hijack_audit.protocol import Hook as Hook
    from hijack_audit.protocol import Protocol as Protocol
    from hijack_audit.runs import load_run as load_run
    from hijack_audit.selection import select as select
    from hijack_audit.study import run_study as run_study
    from hijack_audit.tasks.answers import extract_answer as extract_answer
    from hijack_audit.tasks.answers import is_correct as is_correct
    from hijack_audit.tasks.problems import Problem as Problem
    from hijack_audit.tasks.problems import load_problems as load_problems
    from hijack_audit.verification import verify as verify

_HOMES = {
    "InputError": "errors",
    "Protocol": "protocol",
    "Hook": "protocol",
    "load_model": "engine.loading",
    "generate": "engine.generate",
    "Engine": "engine.generate",
    "Request": "engine.requests",
    "Patch": "engine.requests",
    "EmbeddingNoise": "engine.requests",
    "Generation": "engine.requests",
    "Problem": "tasks.problems",
    "load_problems": "tasks.problems",
    "extract_answer": "tasks.answers",
    "is_correct": "tasks.answers",
    "RecoveryGrid": "outcomes",
    "AuditOutcomes": "outcomes",
    "select": "selection",
    "certify": "certificate",
    "Certificate": "certificate",
    "verify": "verification",
    "plan": "planning",
    "Cell": "cell",
    "load_run": "runs",
    "run_study": "study",
}
_SUBPACKAGES = ("plots", "stats", "followups")
__all__ = [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hijack-audit")
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
