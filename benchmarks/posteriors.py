"""Each row's posterior over a root of a random sparse graph, beside pyAgrum's LazyPropagation.

    python benchmarks/posteriors.py [--units 30 60] [--graphs 1]

Every leaf is observed. Times are CPU time. Ours is that of `predict_proba` on the whole
frame, with its planning; pyAgrum is timed on the first rows, and its time is scaled up.
"""

import argparse
import sys
import time

import numpy as np
from harness import best_time, machine
from peers import pyagrum_model, pyagrum_posteriors

import sbn_pgm as sbn

ROWS, GOAL = 10_000, 15
PARENTS, WINDOW = 3, 12
"""A unit has up to this many parents, among this many units before it."""


def sparse_graph(units: int, seed: int) -> sbn.Network:
    """A network whose leaves are its outputs."""
    rng, weights = np.random.default_rng([units, seed]), {}
    for unit in range(units):
        earlier = np.arange(max(0, unit - WINDOW), unit)
        parents = rng.permutation(earlier)[: rng.integers(1, PARENTS + 1)]
        weights[f"u{unit}"] = {f"u{parent}": rng.normal(0, 2) for parent in parents}
    leaves = [name for name in weights if not any(name in parents for parents in weights.values())]
    return sbn.Network.from_graph(weights, {name: rng.normal() for name in weights}, (), leaves)


def compare(units: int, seed: int, gaps: float) -> bool:
    net = sparse_graph(units, seed)
    leaves = [variable.name for variable in net.outputs]
    rows = sbn.sample(net, ROWS, seed=seed)[leaves].astype(int)
    is_gap = np.random.default_rng(seed).random(rows.shape) < gaps
    frame = rows.mask(is_gap) if gaps else rows
    ours, result = best_time(
        lambda: sbn.predict_proba(net, frame, given=leaves, variables="u0"), 0.3, time.process_time
    )
    theirs, expected = pyagrum_posteriors(pyagrum_model(net), rows.mask(is_gap, -1), "u0")
    error = np.abs(result.to_numpy()[: len(expected)] - expected).max()
    is_met = theirs >= GOAL * ours and error < 1e-9 and result.attrs["exact"]
    print(
        f"{units:5} {len(leaves):6} {gaps:5.0%} {len(frame.drop_duplicates()):9,} {ours:8.3f} "
        f"{theirs:8.2f} {theirs / ours:6.0f}× {error:10.0e}  ≥ {GOAL}×: "
        f"{'met' if is_met else 'MISSED'}",
        flush=True,
    )
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--units", type=int, nargs="+", default=[30, 60, 100, 200])
    parser.add_argument("--graphs", type=int, default=2, help="how many of each size")
    arguments = parser.parse_args()
    print(f"{machine()}; seconds for {ROWS:,} rows")
    print("units leaves  gaps  distinct     ours  pyAgrum   ratio difference")
    results = [
        compare(units, seed, gaps)
        for units in arguments.units
        for seed in range(arguments.graphs)
        for gaps in (0, 0.2)
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
