import numpy as np
import pytest
from scipy import stats as reference

from hijack_audit import InputError, stats
from hijack_audit.stats.bounds import MAX_PROBLEMS


@pytest.mark.parametrize(("k", "n"), [(0, 1), (0, 30), (7, 30), (30, 30), (400, 1000)])
def test_gaffke_on_two_values_is_clopper_pearson(k, n):
    interval = reference.binomtest(k, n).proportion_ci(0.9, "exact")
    bounds = stats.paired_bounds([1] * k + [-1] * (n - k), 0.05)
    assert bounds == pytest.approx([2 * interval.low - 1, 2 * interval.high - 1], abs=1e-9)


@pytest.mark.parametrize("n", [1, 3, 22, 100])
def test_gaffke_is_the_quantile_of_a_sampled_dirichlet_mean(n):
    rng = np.random.default_rng(n)
    values = rng.integers(-2, 4, n) / 3
    weights = rng.dirichlet(np.ones(n + 1), 50_000)
    lower, upper = stats.paired_bounds(values, 0.05)
    assert np.mean(weights @ np.append(values, -1) < lower) == pytest.approx(0.05, abs=0.004)
    assert np.mean(weights @ np.append(values, 1) > upper) == pytest.approx(0.05, abs=0.004)


@pytest.mark.parametrize("n", [1, 10, 3000])
@pytest.mark.parametrize("alpha", [0.5, 0.05, 1e-12])
def test_all_zero_differences_keep_a_width(n, alpha):
    width = 1 - alpha ** (1 / n)
    assert stats.paired_bounds(np.zeros(n), alpha) == pytest.approx((-width, width), abs=1e-11)


@pytest.mark.filterwarnings("error")
def test_one_far_outlier_does_not_underflow():
    lower, upper = stats.paired_bounds([-0.9999] * 999 + [1], 0.05)
    assert (lower, upper) == pytest.approx(stats.paired_bounds([-1] * 999 + [1], 0.05), abs=2e-4)


@pytest.mark.parametrize(
    ("differences", "alpha"),
    [
        ([], 0.05),
        ([2], 0.05),
        ([np.nan], 0.05),
        ([[0]], 0.05),
        ([0], 0),
        ([0], 0.95),
        ([0] * (MAX_PROBLEMS + 1), 0.05),
    ],
)
def test_bad_input_is_refused(differences, alpha):
    with pytest.raises(InputError):
        stats.paired_bounds(differences, alpha)


@pytest.mark.parametrize("k", [0, 1, 13, 30])
def test_wilson_is_scipys(k):
    interval = reference.binomtest(k, 30).proportion_ci(0.9, "wilson")
    assert stats.wilson(k, 30, 0.9) == pytest.approx(tuple(interval))


def test_wilson_needs_trials():
    with pytest.raises(InputError, match="n > 0"):
        stats.wilson(0, 0)


def test_the_bootstrap_resamples_draws_too():
    # Every problem is alike, so only the choice of draws can vary.
    assert stats.bootstrap_bounds(np.ones(20), np.tile([0, 1], (20, 1)), 0.05) == (0, 1)
