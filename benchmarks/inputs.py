"""Scoring linked outputs beside plain NumPy, and filling gaps beside scikit-learn's imputer.

    python benchmarks/inputs.py [scoring] [filling]

Times are CPU time. In the second part one cell of each test row is hidden, and an error is the mean
absolute one, in standard deviations of the cell's column.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import best_time, machine
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import sbn_pgm as sbn
from sbn_pgm.inference.completion import complete
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.smoothing import estimate_prior

timed = partial(best_time, budget=0.5, clock=time.process_time)


def scoring() -> None:
    """Complete rows of 80 outputs that each see all the earlier ones. The goal is NumPy's time."""
    rng = np.random.default_rng(0)
    links, biases = np.tril(rng.normal(0, 0.3, (80, 80)), -1), rng.normal(size=80)
    weights = {child: dict(enumerate(links[child, :child])) for child in range(80)}
    net = sbn.Network.from_graph(weights, dict(enumerate(biases)))

    def plainly(y: np.ndarray) -> np.ndarray:
        logits = y @ links.T + biases
        return (y * logits - np.logaddexp(0, logits)).sum(axis=1)

    print("   rows  log_prob, s  NumPy, s (the goal)  its product alone, s")
    for rows in 1000, 10_000, 100_000:
        frame = pd.DataFrame(rng.integers(2, size=(rows, 80)))
        y = frame.to_numpy(float)
        ours, logs = timed(partial(sbn.log_prob, net, frame))
        (plain, expected), product = timed(partial(plainly, y)), timed(partial(np.dot, y, links.T))
        np.testing.assert_allclose(logs, expected)
        print(f"{rows:7,} {ours:12.4f} {plain:20.4f} {product[0]:21.4f}")


def filling() -> None:
    """The mean of a missing real input, given the others."""
    print("data            error: ours  IterativeImputer  column mean   seconds: ours  theirs")
    for name in "iris", "wine", "diabetes", "breast_cancer":
        rng = np.random.default_rng(0)
        table = rng.permutation(getattr(datasets, f"load_{name}")().data)
        test, train = np.split(table / table.std(axis=0), [len(table) // 4])
        cells = np.arange(len(test)), rng.integers(table.shape[1], size=len(test))
        truth, test[cells] = test[cells], np.nan
        (ours, found), (theirs, imputed) = (
            timed(partial(f, train, test)) for f in (_ours, _theirs)
        )
        guesses = found[cells], imputed[cells], train.mean(axis=0)[cells[1]]
        errors = "{:12.3f} {:17.3f} {:12.3f}".format(*np.abs(guesses - truth).mean(axis=1))
        print(f"{name:14} {errors} {ours:15.3f} {theirs:7.3f}")


def _ours(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    inputs = [sbn.Real(column) for column in range(train.shape[1])]
    prior = estimate_prior(inputs, train, np.ones(len(train)))
    filled = complete(Encoding(inputs), prior, test)
    return np.add.reduceat(filled.x * np.exp(filled.log_weights)[:, None], filled.starts)


def _theirs(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        return IterativeImputer(random_state=0).fit(train).transform(test)


def main() -> None:
    parts = {"scoring": scoring, "filling": filling}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    names = parser.parse_args().parts or parts
    print(machine())
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
