"""What a figure can be drawn from: a grid, a certificate, a run or a cell, alone or several by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool

from hijack_audit import stats
from hijack_audit.certificate import Certificate
from hijack_audit.errors import InputError
from hijack_audit.outcomes import RecoveryGrid
from hijack_audit.plots.look import share_text
from hijack_audit.protocol import Hook, Protocol
from hijack_audit.publish import cell_name


@dataclass(frozen=True)
class Sweep:
    """A grid, with the protocol that defines its band and, once certified, its frozen hook."""

    grid: RecoveryGrid
    protocol: Protocol
    hook: Hook | None = None

    @property
    def band(self) -> Bool[np.ndarray, "layer k"]:
        return np.asarray(stats.at_least(self.grid.rates, self.protocol.tau))

    @property
    def frozen(self) -> tuple[int, int] | None:
        """The hook's place in the grid. A pre-registered hook may lie outside it."""
        if self.hook and self.hook.layer in self.grid.layers and self.hook.k in self.grid.ks:
            return self.grid.layers.index(self.hook.layer), self.grid.ks.index(self.hook.k)
        return None

    @property
    def outcome(self) -> str:
        return "broken" if self.grid.direction == "noising" else "recovered"

    def describe(self, layer: int, k: int) -> str:
        """One square's counts and interval, by its place in the grid."""
        grid = self.grid
        share = share_text(int(grid.recovered[:, layer, k].sum()), len(grid.problems))
        silent = 0 if grid.answered is None else int((~grid.answered[:, layer, k]).sum())
        notes = [f"Layer {grid.layers[layer]}, K = {grid.ks[k]}: {self.outcome} {share}"]
        notes += [f"{silent} with no answer"] * bool(silent) + ["In the band"] * bool(self.band[layer, k])
        return ". ".join(notes + ["The frozen hook"] * (self.frozen == (layer, k))) + "."

    def k_or_default(self, k: int | None) -> int:
        """By default the frozen K, or else the smallest."""
        return self.grid.ks[self.frozen[1] if self.frozen else 0] if k is None else k


def sweep_of(subject: Any, protocol: Protocol | None = None) -> Sweep:
    """A certified subject gives its certificate's sweep."""
    subject = getattr(subject, "certificate", None) or subject
    grid = getattr(subject, "grid", subject)
    if not isinstance(grid, RecoveryGrid):
        raise InputError(
            f"This {type(subject).__name__} holds no sweep. Pass the result of `cell.sweep()`, "
            "a certificate, or `load_run(folder)`."
        )
    if hasattr(subject, "tau"):  # a follow-up's sweep
        protocol = protocol or Protocol(tau=subject.tau)
    hook = subject.hook if isinstance(subject, Certificate) else None
    return Sweep(grid, protocol or getattr(subject, "protocol", None) or Protocol(), hook)


def certificate_of(subject: Any) -> Certificate:
    certificate = getattr(subject, "certificate", subject)
    if not isinstance(certificate, Certificate):
        raise InputError(
            f"This {type(subject).__name__} holds no certificate. Pass the result of `cell.certify()`, "
            "or a run that has finished."
        )
    return certificate


def audited(subject: Any) -> Certificate:
    certificate = certificate_of(subject)
    if not certificate.n_audit:
        raise InputError("This certificate had nothing to audit, so it has no sources. Draw its `heatmap`.")
    return certificate


def named(subjects: Any) -> dict[str, Any]:
    """A mapping, a list or one subject, by name."""
    if isinstance(subjects, Mapping):
        return {str(name): subject for name, subject in subjects.items()}
    if not isinstance(subjects, list | tuple):
        subjects = [] if subjects is None else [subjects]
    found: dict[str, Any] = {}
    for number, subject in enumerate(subjects, 1):
        certificate = getattr(subject, "certificate", subject)
        name = cell_name(certificate) if isinstance(certificate, Certificate) else ""
        name = getattr(subject, "name", name) or f"cell {number}"
        found[f"{name} ({number})" if name in found else name] = subject
    return found


def audited_cells(subjects: Any) -> dict[str, Certificate]:
    """The certificates that have contrasts, by name."""
    certificates = {name: certificate_of(subject) for name, subject in named(subjects).items()}
    return {name: certificate for name, certificate in certificates.items() if certificate.n_audit}
