"""Outcomes that are easy to reason about."""

import numpy as np
import pandas as pd

from hijack_audit import AuditOutcomes, Hook, Protocol, RecoveryGrid, certify

QUICK = Protocol(resamples=499)
HOOK = Hook(layer=4, k=1)


def grid(counts=((2, 3, 24, 20), (3, 3, 25, 27)), n=30, ks=(1, 4), seed=0):
    """`counts[i][j]` of the n problems recover at `ks[i]` and layer 2j."""
    rng = np.random.default_rng(seed)
    recovered = np.array([[rng.permutation(n) < count for count in row] for row in counts]).T
    return RecoveryGrid([f"s{i}" for i in range(n)], range(0, 2 * len(counts[0]), 2), ks, recovered)


def audit(n=100, clean=60, random=(55, 57, 59), zero=10, cross=45, hook=HOOK, **others):
    """Each source recovers the first so many problems."""
    counts = {"clean": clean, "random": random, "zero": zero, "cross-layer": cross, **others}
    recovered = {source: np.arange(n)[:, None] < np.atleast_1d(count) for source, count in counts.items()}
    return AuditOutcomes([f"a{i}" for i in range(n)], hook, recovered)


def certificate(**options):
    return certify(grid(), audit(), QUICK, **options)


def table():
    return pd.concat([grid().to_frame(), audit().to_frame()], ignore_index=True)
