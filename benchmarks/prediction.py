"""Prediction by networks like those that `fit` chooses: direct weights, links and hidden units.

    python benchmarks/prediction.py [--part sets] [--part marginals]

The networks are random ones in the shapes of the emotions and enron tables.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from harness import best_time, machine

import sbn_pgm as sbn
from sbn_pgm.model import Graph

timed = partial(best_time, budget=1.0)


def linked(inputs: list, scale: float, hidden: int, outputs: int, bias: float) -> sbn.Network:
    """The inputs feed every unit, with weights of this `scale`, and each unit the later outputs."""
    rng = np.random.default_rng(0)
    causes, labels = (
        [sbn.Variable(f"{k}{i}") for i in range(n)] for k, n in [("h", hidden), ("y", outputs)]
    )
    units = causes + labels
    edges = [(parent.name, child.name) for parent in inputs for child in units]
    edges += [(p.name, c.name) for i, c in enumerate(labels) for p in units[: hidden + i]]
    graph = Graph.from_edges(edges, inputs, labels, causes)
    sides = np.searchsorted(graph.wiring.starts, graph.wiring.parents, side="right") - 1
    links = 0.6 * rng.standard_t(3, len(sides))
    weights = np.choose(
        sides, [rng.normal(0, scale, len(sides)), rng.normal(0, 1.5, len(sides)), links]
    )
    biases = np.append(np.zeros(hidden), rng.normal(bias, 1, outputs))
    return sbn.Network.from_parameters(graph, np.append(weights, biases))


def sets() -> Iterator[tuple[str, str, bool]]:
    """The most probable of 64 label sets, for 100,000 rows of 72 real inputs."""
    from baselines import TunedLogistic

    names = [f"x{i}" for i in range(72)]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 72)), columns=names)
    inputs = [sbn.Real(name, squash=(0, 3)) for name in names]
    nets = {hidden: linked(inputs, 0.2, hidden, 6, -1) for hidden in (0, 5)}
    table = sbn.sample(nets[0], 1, given=rows, seed=0)[names + [v.name for v in nets[0].outputs]]
    peer = TunedLogistic(table[:400].astype(float), len(names), chain=True)
    theirs, _ = timed(partial(peer.predict, table))
    for hidden, net in nets.items():
        sbn.predict(net, rows[:20_000])  # Loads the compiled search.
        ours, result = timed(partial(sbn.predict, net, rows))
        figures = f"{ours:.3f} s; scikit-learn's chain {theirs:.2f} s; {theirs / ours:.1f}×"
        is_met = theirs >= 5 * ours and result.attrs["exact"]
        yield f"{hidden} hidden units: {figures}", "≥ 5×, proven", is_met


def marginals() -> Iterator[tuple[str, str, bool]]:
    """The probabilities of 53 linked outputs, for 10,000 rows of 1,001 binary inputs."""
    names = [f"x{i}" for i in range(1001)]
    words = np.random.default_rng(0).random((10_000, len(names))) < 0.08
    rows = pd.DataFrame(words.astype(int), columns=names)
    for hidden in 0, 5:
        net = linked([*map(sbn.Variable, names)], 0.15, hidden, 53, -4)
        seconds, result = timed(partial(sbn.predict_proba, net, rows))
        error = result.attrs["standard_error"]
        precise = sbn.predict_proba(net, rows[:100], samples=2**15, seed=1)
        difference = (result - precise).abs().max(axis=None)
        yield (
            f"{hidden} hidden units: {seconds:.2f} s; largest standard error {error:.4f}; largest "
            f"difference from 32,768 draws, in 100 rows, {difference:.4f}",
            "≤ 10 s, ≤ 0.01",
            seconds <= 10 and error <= 0.01,
        )
        seconds, result = timed(partial(sbn.predict, net, rows))
        yield f"  predict: {seconds:.2f} s; all proven: {result.attrs['exact']}", "", True


def main() -> None:
    parts = {"sets": sets, "marginals": marginals}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--part", choices=parts, action="append", help="by default all")
    print(machine())
    are_met = True
    for name in parser.parse_args().part or parts:
        print(f"\n{parts[name].__doc__}")
        for figures, goal, is_met in parts[name]():
            print(
                f"  {figures}  {goal and f'{goal}: ' + ('met' if is_met else 'MISSED')}", flush=True
            )
            are_met &= is_met
    sys.exit(not are_met)


if __name__ == "__main__":
    main()
