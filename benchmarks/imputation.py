"""`impute` after a default `fit`, beside scikit-learn's imputers, on cells removed at random.

    python benchmarks/imputation.py DATA_FOLDER [--table votes] [--seeds 1]

DATA_FOLDER holds house-votes-84.csv (Schlimmer, 1987) and nltcs.test.data (Lowd and Davis, 2010).
Every method sees only the table with its gaps. Times are CPU time, with fitting.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import machine
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import sbn_pgm as sbn
from sbn_adapters import fit

REMOVED, DRAWS = 0.2, 5
LEVEL = 0.005
"""Accuracies that differ by less than this count as level."""


def votes(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "house-votes-84.csv", na_values="?", skipinitialspace=True)
    return table.apply(lambda column: (column == column.dropna().max()).where(column.notna()))


def nltcs(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "nltcs.test.data", header=None).add_prefix("item")


def trial(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """For each method: its accuracy, the mean error of its correlations, and its seconds."""
    is_removed = (np.random.default_rng(seed).random(table.shape) < REMOVED) & table.notna()
    gappy, figures = table.mask(is_removed), {}

    def record(name: str, best: np.ndarray, drawn: list, start: float) -> None:
        accuracy = ((best > 0.5) == table).to_numpy()[is_removed.to_numpy()].mean()
        copies = [
            pd.DataFrame(copy > 0.5, columns=table.columns).where(table.notna()) for copy in drawn
        ]
        shift = sum(copy.astype(float).corr() for copy in copies) / len(copies) - table.corr()
        figures[name] = accuracy, shift.abs().mean(axis=None), time.process_time() - start

    start = time.process_time()
    net = fit(gappy, [], list(table.columns), seed=seed, progress=False).network
    drawn = sbn.impute(net, gappy, draws=DRAWS, seed=seed).to_numpy()
    record("impute", sbn.impute(net, gappy).to_numpy(), np.split(drawn, DRAWS), start)
    start, best = time.process_time(), KNNImputer().fit_transform(gappy)
    record("KNNImputer", best, [best], start)
    start, best = time.process_time(), IterativeImputer().fit_transform(gappy)
    imputers = [IterativeImputer(sample_posterior=True, random_state=n) for n in range(DRAWS)]
    record("IterativeImputer", best, [imputer.fit_transform(gappy) for imputer in imputers], start)
    return pd.DataFrame(figures, ["accuracy", "mean error of correlations", "seconds"]).T


def main() -> None:
    tables = {"votes": votes, "nltcs": nltcs}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the data sets are")
    parser.add_argument("--table", choices=tables, action="append", help="by default both")
    parser.add_argument("--seeds", type=int, default=3, help="figures are their mean")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(machine())
    are_met = True
    for name in arguments.table or tables:
        table = tables[name](arguments.folder).astype(float)
        figures = sum(trial(table, seed) for seed in range(arguments.seeds)) / arguments.seeds
        ours, nearest, iterative = figures["accuracy"]
        is_met = ours > nearest and ours > iterative - LEVEL
        print(f"\n{name}, {len(table):,} rows, {REMOVED:.0%} removed\n{figures.round(4)}")
        print(f"above KNNImputer, and level with IterativeImputer: {'met' if is_met else 'MISSED'}")
        are_met &= is_met
    sys.exit(not are_met)


if __name__ == "__main__":
    main()
