"""`LogisticEstimator` beside pgmpy's K2 and BDeu estimators, on the same rows.

    python benchmarks/logistic_cpds.py DATA_FOLDER [--seeds 5]

DATA_FOLDER holds nltcs.train.data and nltcs.test.data (Lowd and Davis, 2010), and alarm.bif and
insurance.bif from the bnlearn repository. Scores are test negative log-likelihoods in nats a row.
"""

import argparse
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import machine
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteBayesianEstimator

from sbn_adapters.pgmpy import LogisticEstimator, read_model

Task = tuple[DiscreteBayesianNetwork, pd.DataFrame, pd.DataFrame]
"""A graph, training rows and test rows."""

NLTCS_NATS, MARGIN_NATS, ALARM_SECONDS = 6.22, 0.03, 1.0


def estimators(states: dict) -> Iterator[tuple[str, Any]]:
    yield "K2", DiscreteBayesianEstimator(states, prior_type="K2")
    for size in 1, 5, 10:
        yield f"BDeu {size}", DiscreteBayesianEstimator(states, equivalent_sample_size=size)
    yield "Logistic", LogisticEstimator(states)
    yield "`keep_tables`", LogisticEstimator(states, keep_tables=True)


def loss(cpds: list, rows: pd.DataFrame) -> float:
    total = 0.0
    for cpd in cpds:
        cells = (rows[v].map(cpd.name_to_no[v]).to_numpy(int) for v in cpd.variables)
        total -= np.log(cpd.values[tuple(cells)]).mean()
    return total


def compare(name: str, tasks: list[Task], states: dict) -> tuple[float, float, float]:
    """Prints a row of mean scores. Returns pgmpy's best, and ours without and with tables."""
    scores = [
        np.mean(
            [loss(estimator.fit(graph, train).parameters_, test) for graph, train, test in tasks]
        )
        for _, estimator in estimators(states)
    ]
    print(f"| {name} | " + " | ".join(f"{score:.3f}" for score in scores) + " |", flush=True)
    return min(scores[:-2]), scores[-2], scores[-1]


def nltcs(folder: Path) -> Task:
    train, test = (
        pd.read_csv(folder / f"nltcs.{part}.data", header=None).add_prefix("v")
        for part in ("train", "test")
    )
    edges = [(f"v{i}", f"v{j}") for j in range(16) for i in range(max(0, j - 8), j)]
    return DiscreteBayesianNetwork(edges), train[:1000], test


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    logging.getLogger("pgmpy").setLevel(logging.ERROR)

    print(machine())
    print("| Task | " + " | ".join(name for name, _ in estimators({})) + " |\n" + "|---" * 7 + "|")
    met = compare("NLTCS, 1,000 rows", [nltcs(options.folder)], {})[1] <= NLTCS_NATS
    for name in "insurance", "alarm":
        model = read_model(options.folder / f"{name}.bif")
        rows = model.simulate(10_000 + 500 * options.seeds, seed=0, show_progress=False)
        test, starts = rows[:10_000], range(10_000, len(rows), 500)
        tasks = [(model, rows[start : start + 500], test) for start in starts]
        best, _, ours = compare(f"{name}, 500 rows", tasks, model.states)
        met &= ours <= best + MARGIN_NATS

    print("\nCPU seconds to fit alarm to 10,000 rows:")
    for label, estimator in estimators(model.states):
        start = time.process_time()
        estimator.fit(model, test)
        print(f"{label}: {(seconds := time.process_time() - start):.2f}")
        met &= seconds < ALARM_SECONDS or label != "Logistic"
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
