"""Ways to draw the unknown inputs and hidden units of one row from their posterior.

Each gives the `count` draws in chunks of `Evidence.state_type`. The exact ones give None instead if
they would take too long.
"""

from collections.abc import Iterator

import numpy as np

from sbn_pgm.inference.sampling.enumeration import LayerLists
from sbn_pgm.inference.sampling.evidence import KEEP_STATES, Evidence
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.inference.sampling.weighing import weigh
from sbn_pgm.progress import progress_bar

__all__ = ["by_chains", "by_enumeration", "by_rejection"]

Chunks = Iterator[np.ndarray]

_SECOND = 7e9
"""The work that takes about a second on one core."""
_CHUNK_VALUES = 2**22
"""The values of all units, in as many draws as are handled at a time."""
_KEPT_BYTES = 2**28
"""The most memory for the states that one run of `weigh` keeps."""


def by_enumeration(evidence: Evidence, count: int, rng: np.random.Generator) -> Chunks | None:
    """Exact draws from lists of the states of the open inputs and of each hidden layer."""
    lists = LayerLists(evidence)
    if lists.cost > 2 * _SECOND:
        return None
    lists.filter()
    return (lists.draw(len(own), rng) for own in _chunked(evidence, np.arange(count)))


def by_rejection(evidence: Evidence, count: int, rng: np.random.Generator) -> Chunks | None:
    """Exact draws: forward ones, each kept with the probability that it gives the evidence."""
    affordable = max(5 * _SECOND / evidence.forward_cost, 20 * count)
    # A pilot run finds the share that would be kept. It is long enough to expect four of them.
    trials = int(np.clip(4 * affordable / count, 64, affordable / 16 + 64))
    pilot = evidence.draw(np.zeros(trials, np.int64), Path.FORWARD, 1, rng)
    rate = np.exp(pilot.log_weights).mean()
    if count > rate * affordable:
        return None

    def chunks() -> Chunks:
        lacking = count
        while lacking:
            rows = np.zeros(min(int(1.2 * lacking / rate) + 16, _chunk(evidence)), np.int64)
            drawn = evidence.draw(rows, Path.FORWARD, 1, rng, KEEP_STATES)
            kept = drawn.records[rng.random(len(rows)) < np.exp(drawn.log_weights), 0][:lacking]
            lacking -= len(kept)
            yield kept

    return chunks()


def by_chains(evidence: Evidence, count: int, rng: np.random.Generator) -> tuple[Chunks, float]:
    """Approximate draws, and the effective number of the annealed chains that they descend from.

    Each draw picks a chain by its weight, and goes on from there with sweeps of its own.
    """
    # There are 500 sweeps for each draw, but they take from about half a second to ten in all.
    per_second = _SECOND / evidence.sweep_cost
    fewest, most = min(per_second / 2, 2e5), min(10 * per_second, 2e6)
    sweeps = max(2000, int(np.clip(500 * count, fewest, most)))
    with progress_bar(sweeps, "Annealing") as bar:
        particles = max(4, _KEPT_BYTES // max(1, evidence.state_type.itemsize))
        weighed = weigh(evidence, np.arange(1), sweeps, rng, KEEP_STATES, particles, bar)
    sample = weighed.sample

    def chunks() -> Chunks:
        for own in _chunked(evidence, rng.choice(len(sample.weights), count, p=sample.weights)):
            states, more = sample.particles.records[own, 0], int(np.clip(sweeps / count, 10, 200))
            evidence.advance(np.zeros(len(own), np.int64), states, more, rng)
            yield states

    return chunks(), 0.0 if np.isinf(weighed.biases[0]) else float(sample.effective[0])


def _chunk(evidence: Evidence) -> int:
    return max(16, _CHUNK_VALUES // evidence.net.wiring.units)


def _chunked(evidence: Evidence, values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, -(-len(values) // _chunk(evidence)))
