import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import guarantee_enumeration as enumeration
from hijack_audit import InputError, Protocol, plan, stats
from hijack_audit.stats.sizes import chance_below


def exact_power(n, clean, control, claim):
    """Summed over every table, with the certificate's own bounds, for independent outcomes."""
    up, down = clean * (1 - control), control * (1 - clean)
    ups, downs, _ = enumeration.tables(n).T
    chances = binom.pmf(ups, n, up) * binom.pmf(downs, n - ups, down / (1 - up))
    return chances @ claim(*enumeration.both_sides(enumeration.gaffke, n, 0.05))


@pytest.mark.parametrize(
    ("clean", "control", "place", "claim"),
    [
        (0.4, 0.45, 0, lambda lower, upper: upper <= 0.25),
        (0.8, 0.25, 0, lambda lower, upper: lower >= 0.25),
        (0.6, 0.3, 1, lambda lower, upper: lower > 0),
    ],
)
def test_the_planned_n_has_the_power_and_a_fifth_fewer_has_not(clean, control, place, claim):
    n = plan(clean, control).needs[place].n
    assert exact_power(n, clean, control, claim) > 0.79 > exact_power(int(0.8 * n), clean, control, claim)


@pytest.mark.parametrize("counts", [(1, 2, 2, 0), (0, 20, 0, 0), (10, 50, 15, 25), (300, 900, 300, 500)])
def test_the_quick_chance_agrees_with_the_recursion(counts):
    values = np.array([-1, 0, 1 / 3, 1])
    lower, _ = stats.paired_bounds(np.repeat(values, counts), 0.05)
    assert chance_below(values, np.array([counts]), lower) == pytest.approx(0.05, abs=1e-4)


def test_pairing_and_independent_draws_save_problems():
    assert plan(0.4, 0.4, correlation=0.5).n < plan(0.4, 0.4).n > plan(0.4, 0.4, draw_correlation=0).n


def test_the_scan_follows_the_qualification_rate():
    need = plan(0.2, 0.5, qualification_rate=0.1, protocol=Protocol(n_select=2)).needs[0]
    assert (need.n, need.scan) == (20, 200)
    assert binom.sf(19, need.problem_set, 0.07) >= 0.95 > binom.sf(19, need.problem_set - 1, 0.07)


def test_theorem_1_and_its_assumption():
    inside, outside = plan(0.75, 0.55), plan(0.70, 0.52)
    assert (inside.theorem_applies, outside.theorem_applies) == (True, False)
    assert outside.theorem_upper == pytest.approx(1057.25, abs=0.01)
    assert "does not hold here" in " ".join(repr(outside).split())


def test_at_or_near_the_margin_no_size_is_enough():
    on, near = plan(0.55, 0.3), plan(0.55, 0.301)
    assert (on.theorem_upper, on.to_frame().claim.tolist()) == (None, ["D > 0"])
    assert near.n is None and "over 20,000" in repr(near)


@pytest.mark.parametrize(
    "options", [{"clean": 45}, {"power": 1}, {"qualification_rate": 0}, {"correlation": 1}, {"eta": 0.9}]
)
def test_impossible_guesses_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        plan(**options)
