from dataclasses import replace

import numpy as np
import pytest

from hijack_audit import Hook, InputError, Protocol, RecoveryGrid, select
from hijack_audit.selection import splits
from tests.stats.made_up import QUICK, grid

FLAT, BAND = (3, 4, 3, 4), (2, 3, 24, 24)


def test_the_hook_is_the_lowest_peak_of_the_smallest_confirmatory_k():
    selection = select(grid([FLAT, BAND, (0, 0, 0, 30)], ks=(1, 2, 4)), QUICK)
    assert (selection.hook, selection.status) == (Hook(layer=4, k=2), "confirmatory")
    assert selection.at(2).peak_ties == selection.at(2).band == (4, 6)
    assert selection.temporal_diffuse
    assert selection.to_frame().status.tolist() == ["none", "confirmatory", "confirmatory"]
    assert "freeze layer 4, K = 2" in repr(selection)


def test_with_nothing_confirmed_the_hook_is_at_the_smallest_k():
    selection = select(grid([FLAT, (7, 5, 5, 5)]), QUICK)
    assert (selection.hook, selection.status) == (Hook(layer=2, k=1), "none")
    assert selection.recovers and not selection.temporal_diffuse


def test_a_rate_equal_to_tau_is_in_the_band():
    assert select(grid([(8, 9, 10, 0)], ks=(1,)), Protocol(tau=0.1 + 0.2)).at(1).band == (2, 4)


@pytest.mark.parametrize(
    ("extra", "status"), [(23, "confirmatory"), (24, "exploratory"), (98, "exploratory"), (99, "none")]
)
def test_earlier_sweeps_count_and_the_thresholds_are_included(extra, status):
    selection = select(grid(), QUICK, extra_tests=extra)
    assert selection.at(1).tests["exact"].p == 1 / 500
    assert (selection.n_tests, selection.status) == (2 + extra, status)


def test_a_small_p_without_a_gap_is_only_exploratory():
    selection = select(grid([(30, 30, 30, 18)], ks=(1,)), QUICK)
    assert selection.at(1).tests["exact"].p < 0.01
    assert (selection.at(1).gap, selection.status) == (None, "exploratory")


def test_each_method_has_its_own_test():
    # Six problems move twelve layers together, which makes only six independent observations.
    recovered = np.zeros((20, 24, 2), bool)
    recovered[:6, 12:, 0] = recovered[:, 0, 1] = True
    sweep = RecoveryGrid(range(20), range(24), (1, 2), recovered)
    tests = select(sweep, QUICK).at(1).tests
    assert tests["exact"].p == pytest.approx(2 / 2**6, abs=0.02)
    assert tests["exact"].p != tests["paper"].p
    assert select(sweep, Protocol(method="paper")).to_frame().statistic.tolist() == [0.3, 1]


@pytest.mark.parametrize(
    ("hook", "status", "recovers"),
    [((0, 1), "confirmatory", False), ((1, 1), "confirmatory", True), ((4, 3), "none", True)],
)
def test_a_preregistered_hook_is_frozen_on_or_off_the_grid(hook, status, recovers):
    hook = Hook(layer=hook[0], k=hook[1])
    selection = select(grid([(0, 3, 24, 24)], ks=(1,)), Protocol(hook=hook))
    assert (selection.hook, selection.status, selection.recovers) == (hook, status, recovers)


@pytest.mark.parametrize("sweep", [grid([(20,)], ks=(1,)), grid([(0, 1)], n=1, ks=(1,))])
def test_one_layer_or_one_problem_confirms_nothing(sweep):
    selection = select(sweep, QUICK)
    assert (selection.status, selection.at(1).gap, selection.recovers) == ("none", None, True)


def test_axes_in_any_order_give_the_same_selection():
    sweep = grid()
    backwards = RecoveryGrid(
        sweep.problems, sweep.layers[::-1], sweep.ks[::-1], sweep.recovered[:, ::-1, ::-1]
    )
    assert select(backwards, QUICK) == select(sweep, QUICK)


def test_splits_are_those_behind_the_gap():
    assert splits(grid(), 4, QUICK).gaps.mean() == select(grid(), QUICK).at(4).gap.estimate


@pytest.mark.parametrize("change", [{"source": "zero"}, {"site": "hook_mlp_out"}, {"direction": "noising"}])
def test_only_the_clean_sweep_selects(change):
    with pytest.raises(InputError, match="SELECT needs the clean source"):
        select(replace(grid(), **change))
