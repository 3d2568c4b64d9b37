"""The paper's follow-up experiments. Each takes a certified cell, and none changes its hook or certificate.

The names load on first use, so that the command line's help never imports torch.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

_HOMES = {
    "replicate": "fresh",
    "transfer": "fresh",
    "donors": "borrowed",
    "precision": "sweeps",
    "dense_k": "sweeps",
    "padding": "padded",
    "baselines": "defences",
}
NAMES = tuple(name.replace("_", "-") for name in _HOMES)
__all__ = [*_HOMES, "NAMES", "named"]


def named(name: str) -> Callable[..., Any]:
    """The follow-up that commands and studies call `name`.

    >>> named("dense-k").__name__
    'dense_k'
    """
    from hijack_audit.settings import fold, unknown

    if fold(name) not in _HOMES:
        raise unknown(name, NAMES, "follow-up")
    return __getattr__(fold(name))


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
