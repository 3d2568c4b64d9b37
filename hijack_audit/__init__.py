"""Find where a patch undoes an answer hijack, and certify what the recovery depends on.

Public names load on first use, so that work without a model never imports torch.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hijack_audit.errors import InputError as InputError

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
        return version("hijack-audit")
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
