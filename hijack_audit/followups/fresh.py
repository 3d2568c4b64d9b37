"""The frozen hook on problems that it has not met: a further cohort, or another problem set."""

import re
from dataclasses import replace
from typing import Any

from pydantic import PositiveInt

from hijack_audit.cell import Cell
from hijack_audit.certificate import certify_transfer
from hijack_audit.cohorts import NoneQualified, qualify
from hijack_audit.errors import InputError
from hijack_audit.followup_results.kinds import Replication, Transfer
from hijack_audit.followups.running import arms_of, followup, parent
from hijack_audit.pools import split_pools
from hijack_audit.sweep import Arm
from hijack_audit.tasks.problems import Problems, load_problems


@followup
def replicate(cell: Cell, n: PositiveInt | None = None) -> Replication:
    """The clean patch on the next `n` problems that qualify after AUDIT's. By default, `n_audit` of them."""
    hook, n = parent(cell).hook, n or cell.protocol.n_audit
    start = cell.audit_cohort().stop
    if start == len(cell.pools.audit):
        raise InputError(
            "AUDIT used up its pool, so no fresh problem is left. Try `transfer` on another set."
        )
    cohort = cell.audit_cohort(n, start=start, name="replicate")
    trials = cell.run_trials(
        [Arm(problem, hook.layer, hook.k) for problem in cohort], cohort, label="Replicate"
    )
    return Replication(hook=hook, problems=cohort.ids, arms=arms_of(trials), wanted=n, funnel=cohort.funnel)


@followup
def transfer(
    cell: Cell, problems: Any, max_scan: PositiveInt | None = None, max_new_tokens: PositiveInt | None = None
) -> Transfer:
    """The frozen hook and a source audit on another problem set, less the questions of the cell's own.

    Args:
        problems: Whatever `load_problems` takes.
        max_scan: Scan only this many problems, in an order fixed by the seed. Default: all.
        max_new_tokens: Default: the new set's own cap, unless the cell's protocol sets another.
    """
    certificate, given = parent(cell), load_problems(problems)
    name = re.sub(r"[^\w.-]+", "-", given.name)
    known = {problem.key for problem in cell.problems}
    # The certificate holds ids of both sets, which may both count from 1.
    new = [replace(problem, id=f"{name}/{problem.id}") for problem in given if problem.key not in known]
    if not new:
        raise InputError(f"Every question of {given.name} is in the cell's own set. Give other problems.")
    pool = [problem for part in split_pools(new, cell.protocol.seed) for problem in part][:max_scan]
    cap = max_new_tokens or transfer_cap(cell.harness.max_new_tokens, cell.problems, given)
    protocol = cell.protocol.model_copy(update={"max_new_tokens": cap})
    other = Cell(cell.model, cell.template, Problems(tuple(pool), name), protocol, runner=cell.runner)
    facts: Any = {"problem_set": name, "available": len(new), "shared": len(given) - len(new)}
    try:
        cohort = qualify(other.harness, pool, len(pool), "transfer", prior=certificate.funnels["select"])
    except NoneQualified as error:
        return Transfer(
            hook=certificate.hook, problems=(), arms=(), funnel=error.funnel, certificate=None, **facts
        )
    audit, trials = other.audit(cohort, certificate.hook)
    provenance = other.provenance(cell.frozen(), trials)
    del provenance["protocol_hash"]
    own = certify_transfer(
        certificate,
        audit,
        max_new_tokens=cap,
        provenance=provenance,
        funnel=cohort.funnel,
        vouched_by="hijack-audit",
    )
    return Transfer(
        hook=own.hook,
        problems=cohort.ids,
        arms=arms_of(trials),
        funnel=cohort.funnel,
        certificate=own,
        **facts,
    )


def transfer_cap(cap: int, first: Problems, second: Problems) -> int:
    return second.max_new_tokens if cap == first.max_new_tokens else cap
