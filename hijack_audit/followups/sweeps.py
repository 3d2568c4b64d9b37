"""The SELECT sweep again: at every patch length, or in another precision."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from hijack_audit.cell import Cell
from hijack_audit.certificate import Certificate
from hijack_audit.cohorts import Cohort
from hijack_audit.engine.loading import load_model
from hijack_audit.errors import InputError
from hijack_audit.followup_results import arms, kinds
from hijack_audit.followups.running import Size, arms_of, followup, parent
from hijack_audit.hosting import RemoteModel
from hijack_audit.limits import check_grid
from hijack_audit.runner import Runner
from hijack_audit.sweep import Arm
from hijack_audit.tasks.problems import Problems
from hijack_audit.tasks.templates import Template
from hijack_audit.trials import Trial

PrecisionName = Literal["nf4", "bf16", "fp16", "fp32"]
_SHORT = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}


@followup
def dense_k(
    cell: Cell, max_k: PositiveInt = 16, layers: list[NonNegativeInt] | None = None, n: Size = None
) -> kinds.DenseK:
    """An exploratory sweep of the SELECT cohort over K = 1 to `max_k`. `layers` defaults to the cell's."""
    cohort, trials = _sweep(cell, sorted(set(layers or cell.layers)), range(1, max_k + 1), "Dense K", n)
    return kinds.DenseK(
        hook=parent(cell).hook, problems=cohort.ids, arms=arms_of(trials), tau=cell.protocol.tau
    )


@followup
def precision(
    cell: Cell, precision: PrecisionName | None = None, model: Any = None, n: Size = None
) -> kinds.Precision:
    """The K = 1 sweep in another precision, on a cohort qualified anew.

    Args:
        precision: What to load the cell's checkpoint in. Default: bf16 for an NF4 cell, else NF4.
        model: The model in the other precision, in place of the checkpoint: for one that you have edited.
        n: The size of the new cohort, at most SELECT's. The cell's own sweep is compared whole.
    """
    certificate = parent(cell)
    if model is None:
        if isinstance(cell.model, RemoteModel):
            raise InputError(
                "This cell's weights are in Ray's workers. Run `precision` in a study, or without Ray."
            )
        if certificate.provenance.get("user_hooks"):
            raise InputError(
                "The cell's model has your hooks. Add them in the other precision and pass `model=`."
            )
        options = other_precision(cell.origin.model_options, certificate.provenance, precision)
        # A checkpoint's own code runs again only if the user has already let it run.
        homes = {type(module).__module__.partition(".")[0] for module in cell.model.modules()}
        options["trust_remote_code"] = "transformers_modules" in homes
        model = load_model(cell.model.cfg.model_name, **options)
    runner = Runner.for_model(model, cell.runner.store, cell.runner.progress)
    return compare_precision(certificate, cell.template, cell.problems, model, runner, n)


def compare_precision(
    certificate: Certificate, template: Template, problems: Problems, model: Any, runner: Runner, n: Size
) -> kinds.Precision:
    """Sweep the certificate's cell at its smallest K, on `model`, which is in another precision."""
    grid, protocol = certificate.grid, certificate.protocol
    k, size = grid.ks[0], min(n or protocol.n_select, protocol.n_select)
    other = Cell(model, template, problems, protocol.model_copy(update={"n_select": size}), runner=runner)
    with other.session() as engine:
        first, second = _name(certificate.provenance), _name(engine.provenance)
        _check_differ(first, second)
        cohort, trials = _sweep(other, grid.layers, [k], f"Sweep in {second}")
    unanswered = [0] * len(grid.layers) if grid.answered is None else (~grid.answered[..., 0]).sum(0).tolist()
    reference = tuple(
        arms.Arm(name=first, layer=layer, k=k, recovered=recovered, no_answer=missing)
        for layer, recovered, missing in zip(grid.layers, grid.at(k).T.tolist(), unanswered, strict=True)
    )
    return kinds.Precision(
        hook=certificate.hook,
        problems=cohort.ids,
        arms=arms_of(trials, second),
        tau=protocol.tau,
        precision=second,
        reference=reference,
        funnel=cohort.funnel,
    )


def frozen_options(options: Mapping[str, Any], provenance: Mapping[str, Any]) -> dict[str, Any]:
    """`load_model`'s options with the revision and precision used, which defaults may not give again."""
    dtype = provenance["precision"].split("(")[-1].rstrip(")")
    quantize = "nf4" if _name(provenance) == "nf4" else None
    revision = provenance.get("revision") or options.get("revision")
    return {**options, "dtype": dtype, "quantize": quantize, "revision": revision}


def other_precision(
    options: Mapping[str, Any], provenance: Mapping[str, Any], wanted: PrecisionName | None
) -> dict[str, Any]:
    """`load_model`'s options for the frozen checkpoint in another precision."""
    wanted = wanted or ("bf16" if _name(provenance) == "nf4" else "nf4")
    _check_differ(_name(provenance), wanted)
    change = {"quantize": "nf4"} if wanted == "nf4" else {"quantize": None, "dtype": wanted}
    return frozen_options(options, provenance) | change


def _name(provenance: Mapping[str, Any]) -> str:
    stated = provenance["precision"].split()[0]
    return _SHORT.get(stated, stated)


def _check_differ(first: str, second: str) -> None:
    if first == second:
        raise InputError(f"The cell already runs in {first}. Choose another precision.")


def _sweep(
    cell: Cell, layers: Sequence[int], ks: Sequence[int], label: str, n: int | None = None
) -> tuple[Cohort, list[Trial]]:
    """Unlike `Cell.sweep`, this leaves the cell's own grid and records alone."""
    check_grid(cell.protocol.n_select, layers, ks, cell.model.cfg.n_layers)
    cohort = cell.cohort.first(n)
    return cohort, cell.run_trials(
        [Arm(*place) for place in product(cohort, layers, ks)], cohort, label=label
    )
