"""Does recovery need this problem's own activation? Patch with other problems' instead."""

from itertools import product

from pydantic import NonNegativeInt

from hijack_audit.cell import Cell
from hijack_audit.errors import InputError
from hijack_audit.followup_results.kinds import Donors
from hijack_audit.followups.running import Size, arms_of, followup, parent
from hijack_audit.limits import check_grid
from hijack_audit.sweep import Arm

SOURCES = ("clean", "cross-problem", "donor", "mean")


@followup
def donors(cell: Cell, control_layer: NonNegativeInt | None = None, n: Size = None) -> Donors:
    """The `cross-problem`, `donor` and `mean` sources on the AUDIT cohort, at the frozen and a control layer.

    Args:
        control_layer: Default: the middle layer, or the one a quarter of the way up if the hook is there.
    """
    hook, depth = parent(cell).hook, cell.model.cfg.n_layers
    if control_layer is None:
        control_layer = depth // 4 if hook.layer == depth // 2 else depth // 2
    check_grid(1, [control_layer], [hook.k], depth)
    if control_layer == hook.layer:
        raise InputError(f"Layer {control_layer} is the frozen layer. Choose another control_layer.")
    cohort = cell.audit_cohort().first(n)
    places = product((hook.layer, control_layer), SOURCES, cohort)
    arms = [Arm(problem, layer, hook.k, source) for layer, source, problem in places]
    trials = cell.run_trials(arms, cohort, label="Donors")
    return Donors(
        hook=hook,
        problems=cohort.ids,
        arms=arms_of(trials),
        donor=cell.donor(cohort).id,
        control_layer=control_layer,
    )
