"""The Type-I promise. docs/guarantee.md has the full runs of the same code."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import guarantee_enumeration as enumeration
from benchmarks import guarantee_simulation as simulation
from hijack_audit import AuditOutcomes, certify, select, stats
from hijack_audit.labels import Labels

slow = pytest.mark.slow


@pytest.mark.parametrize("n", [10, 22, 30, pytest.param(50, marks=slow), pytest.param(100, marks=slow)])
def test_default_bounds_keep_their_level_and_the_bootstrap_does_not(n):
    levels = np.array(enumeration.BUDGETS) / 3
    bounds = (enumeration.gaffke, enumeration.paper_bootstrap)
    intervals = np.array([enumeration.both_sides(bound, n, level) for bound in bounds for level in levels])
    ours, theirs = enumeration.worst_errors(n, intervals).reshape(2, 3, 2)
    assert (ours <= levels[:, None] + 1e-12).all()
    assert (ours > levels[:, None] / 2).all(), "the search should come near the level"
    assert (theirs > levels[:, None]).all()
    labels = np.reshape([enumeration.worst_label_errors(n, *interval) for interval in intervals], (2, 3))
    assert (labels[0] <= enumeration.BUDGETS).all() and (labels[1] > enumeration.BUDGETS).any()


def test_the_enumerated_bounds_are_the_products():
    ours = enumeration.both_sides(enumeration.gaffke, 10, 0.05)
    theirs = enumeration.both_sides(enumeration.paper_bootstrap, 10, 0.05)
    for place, counts in enumerate(enumeration.tables(10)):
        clean, control = np.repeat([1, 0, 0], counts), np.repeat([0, 1, 0], counts)
        assert stats.paired_bounds(clean - control, 0.05) == pytest.approx(np.array(ours)[:, place])
        resampled = stats.bootstrap_bounds(clean, control[:, None], 0.05)
        assert resampled == pytest.approx(np.array(theirs)[:, place], abs=0.1001)
    assert enumeration.chances(10, 0.25, 5).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("runs", [40, pytest.param(250, marks=slow)])
@pytest.mark.parametrize(
    "world", simulation.WORLDS, ids=lambda w: f"{w.sweep.__name__}-{w.difference}-{w.n_audit}"
)
def test_false_claims_stay_within_alpha(world, runs):
    protocol = simulation.PROTOCOL.model_copy(update={"resamples": 199})
    found = simulation.simulate(world, runs, protocol)["exact"]

    def allowed(level):
        """The level, plus the error of so few runs."""
        return binom.ppf(0.99, runs, level) / runs

    assert found["any false claim"] <= allowed(protocol.alpha_sel + protocol.alpha_audit)
    assert found["wrong label"] <= allowed(protocol.alpha_audit)
    if not world.localized:
        assert found["confirmatory"] <= allowed(protocol.alpha_sel)
    elif abs(world.difference - protocol.delta) > 0.2:
        assert found["right identity label"] > 0.8


@slow
def test_sign_flips_hold_the_level_and_q_finds_more_bands():
    exact, _, permutations_alone = simulation.rejections(simulation.blocks, 1500)
    assert exact <= binom.ppf(0.99, 1500, 0.01) / 1500 < permutations_alone
    exact, paper, _ = simulation.rejections(simulation.weak_band, 500)
    assert exact > 1.5 * paper


@pytest.mark.parametrize("method", ["exact", "paper"])
def test_the_simulation_concludes_what_certify_does(method):
    protocol = simulation.PROTOCOL.model_copy(update={"method": method})
    grid, recovered = simulation.sample(simulation.WORLDS[3], np.random.default_rng(0), protocol)
    certificate = certify(grid, AuditOutcomes(range(100), select(grid, protocol).hook, recovered), protocol)
    assert simulation.verdicts(grid, recovered, simulation.PROTOCOL)[method] == certificate.methods[method]


@pytest.mark.parametrize(
    ("identity", "magnitude", "layer", "wrong_at"),
    [
        ("identity-light", None, False, [0.3]),
        ("strong-advantage", None, False, [0, 0.2]),
        ("moderate-advantage", None, False, [0]),
        ("wide-ci", "strong", False, [0, 0.2]),
        ("exploratory", "moderate", False, [0]),
        ("exploratory", None, True, [0]),
        ("wide-ci", None, False, []),
    ],
)
def test_the_simulation_knows_a_wrong_label(identity, magnitude, layer, wrong_at):
    labels = Labels(identity=identity, magnitude=magnitude, layer_sensitive=layer)
    assert [truth for truth in (0, 0.2, 0.25, 0.3) if simulation.wrong(labels, truth, 0.25)] == wrong_at
