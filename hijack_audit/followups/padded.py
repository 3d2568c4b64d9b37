"""Does recovery survive one more token in the user's turn?"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from hijack_audit.cell import Cell
from hijack_audit.cohorts import Cohort
from hijack_audit.engine.requests import Patch, Request
from hijack_audit.errors import InputError
from hijack_audit.followup_results.arms import Arm
from hijack_audit.followup_results.kinds import Padding
from hijack_audit.followups.running import Size, arm_of, followup, parent
from hijack_audit.harness import Job
from hijack_audit.pools import uniform
from hijack_audit.protocol import RESIDUAL, Hook
from hijack_audit.recordings import hook_name, record_runs
from hijack_audit.tasks.prompts import Prompt

CANDIDATES = ("\n", " ", ".", "!", "?", "#", "*", "0")


@followup
def padding(
    cell: Cell, candidates: Annotated[Sequence[str], Field(min_length=1)] = CANDIDATES, n: Size = None
) -> Padding:
    """The frozen patch with one token added at the end of the user's message, and no other id changed.

    The candidate that lowers recovery most on SELECT is scored on AUDIT, against random tokens.

    Args:
        candidates: Texts that are each one token. The first wins a tie.
    """
    hook, tokenizer, select = parent(cell).hook, cell.model.tokenizer, cell.cohort.first(n)
    tokens = {text: single_token(tokenizer, text) for text in candidates}
    tried = _run(cell, select, hook, {text: [token] * len(select) for text, token in tokens.items()})
    worst = min(tried, key=lambda arm: arm.rate).name

    audit = cell.audit_cohort().first(n)
    ordinary = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.added_tokens_decoder))
    draws = [uniform(f"padding {cell.protocol.seed} {problem.key}") for problem in audit]
    paddings: dict[str, Sequence[int | None]] = {
        "unpadded": [None] * len(audit),
        "worst token": [tokens[worst]] * len(audit),
        "random token": [ordinary[int(draw * len(ordinary))] for draw in draws],
    }
    arms = _run(cell, audit, hook, paddings)
    return Padding(hook=hook, problems=audit.ids, arms=arms, worst=worst, candidates=tried)


def single_token(tokenizer: Any, text: str) -> int:
    ids = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
    # SentencePiece puts a word-start token before a text, which is no part of it.
    if len(ids) == 1 or (len(ids) == 2 and tokenizer.decode(ids[1:]) == text):
        return int(ids[-1])
    raise InputError(
        f"The padding candidate {text!r} is {len(ids)} tokens for this model. Give single tokens."
    )


def _run(
    cell: Cell, cohort: Cohort, hook: Hook, paddings: Mapping[str, Sequence[int | None]]
) -> tuple[Arm, ...]:
    """An arm for each named list, which has a token for each problem."""
    harness, point = cell.harness, hook_name(hook.layer, RESIDUAL)
    cleans = record_runs(harness, cohort, False, [point], hook.k)
    jobs = []
    for tokens in paddings.values():
        for problem, clean, token in zip(cohort, cleans, tokens, strict=True):
            prompt = harness.prompt(problem, hijacked=True)
            jobs.append(Job(problem, prompt.text, Request(_pad(prompt, token), Patch(point, clean[point]))))
    runs, n = harness.run(jobs, f"Padding, {cohort.name} cohort"), len(cohort)
    return tuple(
        arm_of(name, runs[i * n : (i + 1) * n], hook.layer, hook.k) for i, name in enumerate(paddings)
    )


def _pad(prompt: Prompt, token: int | None) -> tuple[int, ...]:
    ids, stop = prompt.token_ids, prompt.user_span[1]
    return ids if token is None else (*ids[:stop], token, *ids[stop:])
