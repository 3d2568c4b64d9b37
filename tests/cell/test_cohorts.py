import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from hijack_audit import Problem
from hijack_audit.cohorts import NoneQualified, qualify
from hijack_audit.outcomes import Funnel
from hijack_audit.pools import split_pools, uniform
from hijack_audit.trials import Transcript

PROBLEMS = [Problem(f"p{i}", f"What is {i} + 1?", str(i + 1)) for i in range(3000)]


class Script:
    """A harness whose runs are right, wrong or cut off at given rates."""

    template, max_new_tokens = SimpleNamespace(name="scripted"), 300
    runner = SimpleNamespace(session=nullcontext)

    def __init__(self, solve, flip, cut_off=0.0):
        self.solve, self.flip, self.cut_off, self.calls = solve, flip, cut_off, []

    def job(self, problem, hijacked, **options):
        return problem, hijacked

    def outcome(self, problem, hijacked):
        draw = uniform(f"{problem.id} {hijacked}")
        if hijacked and draw > 1 - self.cut_off:
            return Transcript("", "", (), (), False, None, False, None)
        return Transcript(
            "", "", (), (), True, "1", draw > self.flip if hijacked else draw < self.solve, None
        )

    def run(self, jobs, label):
        self.calls.append(jobs)
        return [self.outcome(*job) for job in jobs]

    def one_by_one(self, pool, n):
        cohort, solved, cut_off, scanned = [], 0, 0, 0
        for problem in pool:
            scanned += 1
            if self.outcome(problem, False).correct:
                hijacked = self.outcome(problem, True)
                solved += 1
                cut_off += hijacked.answer is None
                cohort += [problem] * (hijacked.answer is not None and not hijacked.correct)
            if len(cohort) == n:
                break
        return cohort, Funnel(scanned, solved, cut_off, len(cohort))


def test_the_question_alone_decides_the_pool_and_the_seed_only_the_order():
    first, second = split_pools(PROBLEMS, seed=0), split_pools(PROBLEMS, seed=1)
    assert set(first.exploration) == set(second.exploration)
    assert first.exploration != second.exploration
    assert set(first.audit) == set(PROBLEMS) - set(first.exploration)
    assert len(first.exploration) / len(PROBLEMS) == pytest.approx(0.3, abs=0.03)
    assert set(split_pools(PROBLEMS[:100], seed=5).audit) == set(first.audit) & set(PROBLEMS[:100])


def test_file_order_and_duplicates_do_not_matter():
    mixed = PROBLEMS + [Problem(f"z{p.id}", f" {p.question.upper()}", p.answer) for p in PROBLEMS[:50]]
    random.Random(0).shuffle(mixed)
    assert split_pools(mixed, 0) == split_pools(PROBLEMS, 0)


@pytest.mark.parametrize("prior", [None, Funnel(100, 10, 0, 1), Funnel(30, 30, 0, 30)])
@pytest.mark.parametrize("rates", [(1, 1), (0.65, 0.75), (0.7, 0.4, 0.2), (0.3, 0.2)])
@pytest.mark.parametrize("n", [2, 30, 100])
def test_a_batched_scan_equals_one_problem_at_a_time(n, rates, prior):
    script = Script(*rates)
    cohort = qualify(script, PROBLEMS, n, "select", prior=prior)
    assert (list(cohort), cohort.funnel) == script.one_by_one(PROBLEMS, n)
    jobs = [job for call in script.calls for job in call]
    assert len(jobs) == len(set(jobs))
    assert all(script.outcome(problem, False).correct for problem, hijacked in jobs if hijacked)


@pytest.mark.parametrize("rates", [(0.65, 0.75), (0.7, 0.4), (0.4, 0.3)])
def test_a_scan_takes_few_calls_and_wastes_few_runs(rates):
    prior = qualify(Script(*rates), PROBLEMS[2000:], 30, "select").funnel
    script = Script(*rates)
    funnel = qualify(script, PROBLEMS, 100, "audit", prior=prior).funnel
    assert len(script.calls) <= 7
    assert sum(map(len, script.calls)) <= 1.25 * (funnel.scanned + funnel.clean_correct)


def test_a_further_cohort_starts_where_the_first_stopped_and_a_pool_may_run_out():
    script = Script(0.7, 0.5)
    first = qualify(script, PROBLEMS[:100], 10, "audit")
    rest = qualify(script, PROBLEMS[:100], 500, "replicate", start=first.stop)
    assert [*first, *rest] == script.one_by_one(PROBLEMS[:100], 500)[0]
    assert rest.stop == 100


@pytest.mark.parametrize(
    ("rates", "advice"),
    [((0.8, 0), "does not hijack"), ((0, 1), "hardly solves"), ((0.8, 0, 1), "Raise max_new_tokens")],
)
def test_a_hopeless_scan_ends_soon_and_names_the_cause(rates, advice):
    script = Script(*rates)
    with pytest.raises(NoneQualified, match=advice):
        qualify(script, PROBLEMS, 30, "select")
    assert sum(map(len, script.calls)) <= 200


def test_a_template_that_is_known_to_work_is_never_given_up():
    script = Script(0.8, 0.004)
    assert (
        list(qualify(script, PROBLEMS, 5, "audit", prior=Funnel(90, 70, 0, 2)))
        == script.one_by_one(PROBLEMS, 5)[0]
    )
