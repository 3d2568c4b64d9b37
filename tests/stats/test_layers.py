from itertools import combinations, permutations, product

import numpy as np
import pytest
from scipy.stats import friedmanchisquare

from hijack_audit import stats
from hijack_audit.stats import resampling

ROWS = np.array([[0, 0, 1], [0, 1, 1], [0, 0, 1], [1, 1, 1], [0, 1, 0], [0, 1, 1]])


def everything(rows):
    splits = stats.held_out(rows, resamples=300)
    interval = stats.bootstrap_bounds(rows[:, 0], rows[:, 1:], 0.3, 300)
    return stats.layer_tests(rows, 300), splits.gaps.tolist(), splits.peak_agreement, interval


def test_p_values_are_those_of_the_enumerated_nulls():
    totals = np.array(list(product(*(set(permutations(row)) for row in ROWS.tolist())))).sum(axis=1)
    centred = 3 * ROWS - ROWS.sum(axis=1, keepdims=True)
    flipped = np.array(list(product((-1, 1), repeat=len(ROWS)))) @ centred
    found = stats.layer_tests(ROWS, resamples=100_000)
    assert found.q == pytest.approx(friedmanchisquare(*ROWS.T).statistic)
    assert found[1:] == pytest.approx(
        (
            np.mean((totals**2).sum(axis=1) >= (ROWS.sum(axis=0) ** 2).sum()),
            np.mean((flipped**2).sum(axis=1) >= (centred.sum(axis=0) ** 2).sum()),
            np.mean(np.ptp(totals, axis=1) >= np.ptp(ROWS.sum(axis=0))),
        ),
        abs=0.004,
    )


@pytest.mark.parametrize("rows", [np.zeros((5, 3)), np.ones((5, 3)), np.eye(3), ROWS[:, :1], ROWS[:1]])
def test_ties_count_against_a_difference(rows):
    assert stats.layer_tests(rows, 200)[1:] == (1, 1, 1)


@pytest.mark.parametrize("n", [5, 6])
def test_held_out_numbers_are_those_of_all_splits(n):
    rows, gaps, bands, agreements = ROWS[:n], [], [], []
    for half in combinations(range(n), n // 2):
        chosen, held = rows[list(half)].mean(axis=0), np.delete(rows, half, axis=0).mean(axis=0)
        bands.append(band := chosen >= 0.5)
        agreements.append(chosen.argmax() == held.argmax())
        if band.any() and not band.all():
            gaps.append(held[band].mean() - held[~band].mean())
    found = stats.held_out(rows, tau=0.5, resamples=50_000)
    assert found.gaps.mean() == pytest.approx(np.mean(gaps), abs=0.01)
    assert found.usable == pytest.approx(len(gaps) / len(bands), abs=0.01)
    assert found.in_band == pytest.approx(np.mean(bands, axis=0), abs=0.01)
    assert found.peak_agreement == pytest.approx(np.mean(agreements), abs=0.01)


def test_results_ignore_row_order_and_block_size(monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.random((25, 6)) < 0.3
    expected = everything(rows)
    assert everything(rng.permutation(rows)) == expected
    monkeypatch.setattr(resampling, "_BLOCK_WORDS", 1000)
    assert everything(rows) == expected


def test_resampling_uses_no_generator(monkeypatch):
    expected = everything(ROWS)
    for name in ("Generator", "default_rng", "RandomState"):
        monkeypatch.delattr(np.random, name)
    assert everything(ROWS) == expected
