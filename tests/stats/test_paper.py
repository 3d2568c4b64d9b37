"""The paper's printed numbers (Tai, arXiv:2606.04717), in percentage points.

The paper gives no raw data. The paired tables are reconstructed to fit its Table 7.
"""

import math

import numpy as np
import pytest

from hijack_audit import AuditOutcomes, Protocol, certify, stats
from hijack_audit.labels import label
from hijack_audit.outcomes import CONTROLS
from hijack_audit.selection import Interval
from tests.stats import made_up

WILSON = [
    (10, 22, 26.9, 65.3),
    (8, 22, 19.7, 57.0),
    (9, 22, 23.3, 61.3),
    (3, 22, 4.7, 33.3),
    (47, 100, 37.5, 56.7),
    (39, 100, 30.0, 48.8),
    (13, 50, 15.9, 39.6),
    (10, 30, 19.2, 51.2),
    (12, 40, 18.1, 45.4),
    (17, 31, 38, 71),
    (19, 31, 44, 76),
    (12, 31, 24, 56),
    (5, 31, 7, 33),
]
TABLE_10 = [(18, 30, 42, 76), (13, 30, 27, 61), (4, 30, 5, 30), (6, 30, 9, 38)]
# For each control: problems by their outcomes (clean, then each draw), Table 7's interval, Gaffke's bounds.
CELLS = {
    "Llama-PZ": {
        "random": (
            "0000:19 0001:14 0010:6 0011:2 0100:9 0101:2 0110:3 1000:1 1001:4 "
            "1010:8 1011:6 1100:3 1101:6 1110:6 1111:11",
            (-6.7, 12),
            (-4.99, 10.35),
        ),
        "zero": ("11:21 10:24 01:10 00:45", (3, 25), (3.53, 24.13)),
        "cross-layer": ("11:32 10:13 01:18 00:37", (-16, 6), (-15.06, 5.17)),
    },
    "Qwen-FS": {
        "random": (
            "0000:6 0100:1 0101:2 0110:3 1001:3 1010:1 1011:4 1101:1 1111:1",
            (-18.2, 27.3),
            (-18.5, 23.55),
        ),
        "zero": ("11:7 10:3 01:2 00:10", (-18.2, 22.7), (-17.19, 25.91)),
        "cross-layer": ("11:3 10:7 01:0 00:12", (13.6, 50), (8.86, 51.55)),
    },
    "Qwen-PZ": {
        "random": ("11:19 10:21 01:23 00:37", (-15, 11), (-13.82, 9.88)),
        "zero": ("11:12 10:28 01:8 00:52", (9, 31), (9.45, 30.05)),
        "cross-layer": ("11:13 10:27 01:12 00:48", (3, 27), (3.84, 25.73)),
    },
    "Llama-FS": {
        "random": ("11:46 10:24 01:6 00:24", (8, 28), (8.3, 27.36)),
        "zero": ("11:46 10:24 01:6 00:24", (8, 28), (8.3, 27.36)),
        "cross-layer": ("11:10 10:60 01:2 00:28", (47, 68), (47.21, 66.86)),
    },
    "Qwen-PZ MATH-500": {
        "random": ("11:5 10:9 01:7 00:29", (-12, 20), (-11.19, 18.99)),
        "zero": ("11:3 10:11 01:6 00:30", (-6, 26), (-5.58, 25.06)),
        "cross-layer": ("11:4 10:10 01:7 00:29", (-10, 22), (-9.6, 21.28)),
    },
}
LABELS = {
    "Llama-PZ": "identity-light, moderate magnitude",
    "Qwen-PZ": "identity-light, moderate magnitude, layer-sensitive",
    "Llama-FS": "moderate-advantage, moderate magnitude, layer-sensitive",
    "Qwen-FS": "exploratory, layer-sensitive",
    "Qwen-PZ MATH-500": "identity-light",
}


def outcomes(counts):
    pairs = [pair.split(":") for pair in counts.split()]
    return np.array(sorted([*map(int, pattern)] for pattern, count in pairs for _ in range(int(count))))


def certified(cell, method):
    tables = {source: outcomes(CELLS[cell][source][0]) for source in CONTROLS}
    clean = tables["zero"][:, 0]
    assert all((table[:, 0] == clean).all() for table in tables.values())
    recovered = {"clean": clean} | {source: table[:, 1:] for source, table in tables.items()}
    # Qwen-FS is the one cell whose localization the paper did not confirm.
    sweep = made_up.grid([(9, 8, 11, 9)], ks=(1,)) if cell == "Qwen-FS" else made_up.grid()
    return certify(sweep, AuditOutcomes(range(len(clean)), made_up.HOOK, recovered), Protocol(method=method))


@pytest.mark.parametrize(("k", "n", "lower", "upper"), WILSON)
def test_wilson_intervals(k, n, lower, upper):
    digits = 0 if n == 31 else 1
    assert [round(100 * bound, digits) for bound in stats.wilson(k, n)] == [lower, upper]


@pytest.mark.parametrize(("k", "n", "lower", "upper"), TABLE_10)
def test_table_10_rounds_outward(k, n, lower, upper):
    low, high = stats.wilson(k, n)
    assert (math.floor(100 * low), math.ceil(100 * high)) == (lower, upper)


@pytest.mark.parametrize("cell", CELLS)
def test_table_7_and_the_labels_under_both_methods(cell):
    exact, paper = certified(cell, "exact"), certified(cell, "paper")
    assert str(exact.labels) == str(paper.labels) == LABELS[cell]
    assert exact.methods == paper.methods
    for source, (_, printed, gaffke) in CELLS[cell].items():
        ours, theirs = exact.contrasts[source], paper.contrasts[source]
        assert (100 * ours.lower, 100 * ours.upper) == pytest.approx(gaffke, abs=0.0051)
        if (cell, source) != ("Qwen-FS", "zero"):  # This interval fits no paired table.
            one_problem = 100 / paper.n_audit
            assert (100 * theirs.lower, 100 * theirs.upper) == pytest.approx(printed, abs=one_problem + 0.05)


def test_table_5_margins():
    margins = certified("Llama-PZ", "paper").margins
    assert [margin.labels.identity for margin in margins] == ["wide-ci"] + ["identity-light"] * 4
    assert {margin.labels.magnitude for margin in margins} == {"moderate"}


@pytest.mark.parametrize(("gap", "lower", "upper"), [(0.22, 0.633, 107.04), (0.07, 6.255, 1057.25)])
def test_theorem_1(gap, lower, upper):
    assert stats.sample_complexity(gap) == pytest.approx((lower, upper), rel=1e-3)


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (-0.1, 0.25, "identity-light"),
        (-0.1, 0.55 - 0.3, "identity-light"),
        (-0.1, 0.250001, "wide-ci"),
        (0, 0.4, "wide-ci"),
        (0.1 + 0.2 - 0.3, 0.4, "wide-ci"),
        (0.01, 0.2, "identity-light, moderate magnitude, layer-sensitive"),
        (0.249999, 0.4, "moderate-advantage, moderate magnitude, layer-sensitive"),
        (0.35 - 0.1, 0.4, "strong-advantage, strong magnitude, layer-sensitive"),
        (0.25, 0.25, "identity-light, strong magnitude, layer-sensitive"),
    ],
)
def test_definition_1_at_its_boundaries(lower, upper, expected):
    contrast = Interval(estimate=lower, lower=lower, upper=upper)
    assert str(label(dict.fromkeys(CONTROLS, contrast), 0.25)) == expected


@pytest.mark.parametrize("method", ["exact", "paper"])
def test_proposition_1_one_clean_grid_allows_opposite_labels(method):
    protocol = Protocol(method=method, resamples=499)
    noise_works, noise_fails = (
        certify(made_up.grid(), made_up.audit(clean=80, random=count), protocol) for count in (80, 10)
    )
    assert noise_works.localization == noise_fails.localization
    assert noise_works.recovery["clean"] == noise_fails.recovery["clean"]
    assert (noise_works.labels.identity, noise_fails.labels.identity) == (
        "identity-light",
        "strong-advantage",
    )
