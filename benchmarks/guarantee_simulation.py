"""SELECT, FREEZE and AUDIT on made-up worlds whose truth is known: false claims, and power.

python -m benchmarks.guarantee_simulation [RUNS]
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from hijack_audit import stats
from hijack_audit.labels import Labels, Verdict, judge
from hijack_audit.outcomes import CONTROLS, AuditOutcomes, RecoveryGrid
from hijack_audit.protocol import METHODS, Method, Protocol
from hijack_audit.selection import freeze, select

LAYERS = 15
PROTOCOL = Protocol(resamples=999)
Sweep = Callable[[Generator, int], np.ndarray]


def flat(rng: Generator, n: int) -> np.ndarray:
    """Every layer alike, at 30%, with easy and hard problems."""
    return rng.random((n, LAYERS)) < rng.beta(1.5, 3.5, (n, 1))


def blocks(rng: Generator, n: int) -> np.ndarray:
    """30% everywhere, but each five neighbouring layers mostly share one outcome."""
    shared = rng.random((n, 3)).repeat(5, axis=1)
    return np.where(rng.random((n, LAYERS)) < 0.8, shared, rng.random((n, LAYERS))) < 0.3


def skewed(rng: Generator, n: int) -> np.ndarray:
    """30% everywhere: five layers recover all or none, and ten follow a skewed difficulty."""
    together = (rng.random((n, 1)) < 0.3).repeat(5, axis=1)
    return np.hstack([rng.random((n, 10)) < rng.beta(0.3, 0.7, (n, 1)), together])


def weak_band(rng: Generator, n: int) -> np.ndarray:
    """Five layers at 35%, and ten at 20%."""
    return rng.random((n, LAYERS)) < np.repeat([0.2, 0.35], [10, 5])


def clear_band(rng: Generator, n: int) -> np.ndarray:
    """Five layers at 55%, and ten at 15%."""
    return rng.random((n, LAYERS)) < np.repeat([0.15, 0.55], [10, 5])


class World(NamedTuple):
    """At any hook the clean source recovers 55% in AUDIT, and each control `difference` less.

    `coupling` is the chance that a control's run has the same luck as the problem's clean run.
    """

    sweep: Sweep
    difference: float
    coupling: float = 0.5
    n_audit: int = 100

    @property
    def localized(self) -> bool:
        return self.sweep in (weak_band, clear_band)


WORLDS = (
    World(flat, 0.0),
    World(blocks, 0.251),
    World(skewed, 0.249),
    World(weak_band, 0.1),
    World(clear_band, 0.0),
    World(clear_band, 0.249),
    World(clear_band, 0.251),
    World(clear_band, 0.251, coupling=1, n_audit=22),
    World(clear_band, 0.4),
)


def sample(world: World, rng: Generator, protocol: Protocol) -> tuple[RecoveryGrid, dict[str, np.ndarray]]:
    """A sweep, and the audit's outcomes for each source."""
    sweeps = np.stack([world.sweep(rng, protocol.n_select) for _ in protocol.ks], axis=2)
    luck = rng.random((world.n_audit, 1))
    recovered = {"clean": luck < 0.55}
    for source in CONTROLS:
        shape = (world.n_audit, protocol.draws if source == "random" else 1)
        own = np.where(rng.random(shape) < world.coupling, luck, rng.random(shape))
        recovered[source] = own < 0.55 - world.difference
    return RecoveryGrid([f"s{i}" for i in range(len(sweeps))], range(LAYERS), protocol.ks, sweeps), recovered


def verdicts(
    grid: RecoveryGrid, recovered: dict[str, np.ndarray], protocol: Protocol
) -> dict[Method, Verdict]:
    """What `certify` concludes under each method, each at its own hook, with the sweep tested only once."""
    selection, found = select(grid, protocol), {}
    for method in METHODS:
        hook = freeze(selection.per_k, method)
        audit = AuditOutcomes([f"a{i}" for i in range(len(recovered["clean"]))], hook, recovered)
        found[method] = judge(audit, selection.model_copy(update={"hook": hook}), protocol, method)
    return found


def wrong(labels: Labels, difference: float, delta: float) -> bool:
    """Whether any label's claim about the true difference is false."""
    true = {"identity-light": difference <= delta, "strong": difference >= delta, "moderate": difference > 0}
    claims = [
        labels.identity.removesuffix("-advantage"),
        labels.magnitude,
        labels.layer_sensitive and "moderate",
    ]
    return not all(true.get(claim, True) for claim in claims)


def simulate(world: World, runs: int, protocol: Protocol = PROTOCOL) -> dict[Method, dict[str, float]]:
    """The share of runs with each event. Every run has its own resampling seed."""
    rng = np.random.default_rng(WORLDS.index(world))
    counts = {method: Counter() for method in METHODS}
    best = "identity-light" if world.difference <= protocol.delta else "strong-advantage"
    for seed in range(runs):
        found = verdicts(*sample(world, rng, protocol), protocol.model_copy(update={"seed": seed}))
        for method, verdict in found.items():
            confirmed = verdict.localization == "confirmatory"
            mislabelled = wrong(verdict.labels, world.difference, protocol.delta)
            counts[method].update(
                {
                    "any false claim": int(mislabelled or (confirmed and not world.localized)),
                    "wrong label": int(mislabelled),
                    "confirmatory": int(confirmed),
                    "right identity label": int(verdict.labels.identity == best),
                }
            )
    return {method: {event: count / runs for event, count in counts[method].items()} for method in METHODS}


def rejections(sweep: Sweep, runs: int, level: float = 0.01) -> np.ndarray:
    """How often the layer test rejects at one K: the default, the paper's, and Q with permutations alone."""
    rng = np.random.default_rng(0)
    tests = [stats.layer_tests(sweep(rng, 30), PROTOCOL.resamples, seed) for seed in range(runs)]
    p = [(max(test.q_permuted, test.q_flipped), test.spread_permuted, test.q_permuted) for test in tests]
    return stats.at_least(level, np.array(p)).mean(axis=0)


def main(runs: int = 1000) -> None:
    print("| layers | exact | paper | Q, permutations alone |\n|---|---|---|---|")
    for sweep in (flat, blocks, skewed, weak_band):
        print(f"| {sweep.__name__} | {' | '.join(f'{share:.1%}' for share in rejections(sweep, 4 * runs))} |")
    for world in WORLDS:
        exact, paper = simulate(world, runs).values()
        if world == WORLDS[0]:
            print(f"\n| layers | D | AUDIT n | {' | '.join(exact)} |\n" + "|---" * (3 + len(exact)) + "|")
        shares = " | ".join(f"{exact[event]:.1%} / {paper[event]:.1%}" for event in exact)
        print(f"| {world.sweep.__name__} | {world.difference:g} | {world.n_audit} | {shares} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
