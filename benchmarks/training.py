"""`fit` with its default settings on real and simulated tables, beside peers in the same run.

    python benchmarks/training.py [DATA_FOLDER] [--task digits] [--seeds 1]

DATA_FOLDER holds nltcs.train.data and nltcs.test.data (Lowd and Davis, 2010), and
multilabel/NAME-train.csv.gz and NAME-test.csv.gz for the multi-label tasks (Mulan's splits).
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from baselines import (
    TunedLogistic,
    enumeration_step,
    forest_loss,
    logistic_loss,
    renyi,
    smoothed_loss,
)
from harness import best_time, machine, run_capped
from scipy.special import softmax
from sklearn import datasets
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sbn_pgm as sbn
from sbn_adapters import cross_check, fit

BATCH_SIZE, PARTICLES = 64, 100
"""What a step of RenyiELBO is timed with."""
PREDICTED_ROWS = 100_000
TABLES_PER_SEED = 6
"""How many tables of each kind the credible intervals are tried on."""

Simulated = tuple[pd.DataFrame, pd.DataFrame, np.ndarray]
"""Training rows, cases, and each case's true p(y|x)."""


class Row(NamedTuple):
    what: str
    value: str
    goal: str = ""
    met: bool = True


class Run(NamedTuple):
    network: sbn.Network
    estimator: str
    seconds: float
    step: float
    """Seconds a step, with reading, planning and scoring spread over the steps."""


def timed_fit(*args: Any, **options: Any) -> Run:
    start = time.perf_counter()
    result = fit(*args, progress=False, **options)
    seconds = time.perf_counter() - start
    return Run(result.network, result.estimator, seconds, seconds / len(result.losses))


def at_most(what: str, values: list[float], goal: float, style: str) -> Row:
    median = np.median(values)
    each = ", ".join(format(value, style) for value in values)
    return Row(what, f"{median:{style}} (seeds: {each})", f"≤ {goal:g}", bool(median <= goal))


def speed(peer: str, peer_step: float, runs: list[Run], goal: int) -> Iterator[Row]:
    step = np.median([run.step for run in runs])
    yield Row(f"a step of {peer}", f"{1e3 * peer_step:,.1f} ms")
    ratio = peer_step / step
    yield Row("a step of fit", f"{1e3 * step:.1f} ms, {ratio:.1f}×", f"≥ {goal}×", ratio >= goal)


def closing(runs: list[Run], check: bool = True, limit: int = 60) -> Iterator[Row]:
    seconds = [run.seconds for run in runs]
    yield at_most(f"seconds a fit ({runs[0].estimator})", seconds, limit, ".1f")
    if check:
        passed = sum(cross_check(run.network).ok for run in runs)
        yield Row("cross_check", f"{passed} of {len(runs)} pass", "all", passed == len(runs))


def coal_miners(seeds: range, folder: Path | None) -> Iterator[Row]:
    frame = sbn.datasets.coal_miners()
    table = sbn.read_table(frame, ["Age"], ["Breathless", "Wheeze"], weight="Freq")
    start = sbn.construct(sbn.Kernel(np.full((9, 4), 0.25), table.inputs, table.outputs))
    runs = [timed_fit(frame, start=start, weight="Freq", seed=seed) for seed in seeds]
    distances = [sbn.infer(run.network).distance(table) for run in runs]
    yield at_most("distance from the empirical table", distances, 1e-3, ".1e")
    yield from closing(runs)


def dirichlet(seeds: range, folder: Path | None) -> Iterator[Row]:
    runs, divergences = [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        source = sbn.construct(sbn.Kernel(rng.dirichlet(np.ones(8), 8)))
        frame = sbn.sample(source, 5000, seed=seed)
        names = list(frame.columns[:3]), list(frame.columns[3:])
        runs.append(timed_fit(frame, *names, hidden=[6, 6], weight_scale=np.inf, seed=seed))
        empirical = np.log(frame.groupby(names[0]).value_counts(normalize=True))
        best = empirical[pd.MultiIndex.from_frame(frame)].mean()
        divergences.append(best - sbn.log_prob(runs[-1].network, frame).mean())
    yield at_most("KL from the empirical table", divergences, 1e-3, ".1e")
    peer = run_capped(enumeration_step, runs[-1].network, frame, seconds=300)
    yield from speed("Pyro's enumeration per unit", peer, runs, 100)
    yield from closing(runs)


def nltcs(seeds: range, folder: Path | None) -> Iterator[Row]:
    paths = [(folder or Path()) / f"nltcs.{part}.data" for part in ("train", "test")]
    if folder is None or not all(path.exists() for path in paths):
        yield Row("skipped", "pass the folder with nltcs.train.data and nltcs.test.data")
        return
    train, test = (pd.read_csv(path, header=None) for path in paths)
    yield Row("independent logistic", f"{logistic_loss(train, test, 8, chain=False):.3f}")
    yield Row("smoothed table", f"{smoothed_loss(train, test, 8):.3f}")
    yield Row("logistic chain", f"{logistic_loss(train, test, 8, chain=True):.3f}")
    runs = [timed_fit(train, range(8), range(8, 16), hidden=[8], seed=seed) for seed in seeds]
    losses = [-sbn.log_prob(run.network, test).mean() for run in runs]
    yield at_most("fit, hidden [8]", losses, 2.555, ".3f")
    yield from closing(runs)


def digits(seeds: range, folder: Path | None) -> Iterator[Row]:
    pixels = pd.DataFrame((datasets.load_digits().data >= 8).astype(int))
    train, test = pixels[:1400], pixels[1400:]
    variables = [sbn.Variable(pixel) for pixel in range(64)]
    sides = variables[:32], variables[32:]

    def score(net: sbn.Network) -> tuple[float, float]:
        table = sbn.estimate_log_prob(net, test, seed=0)
        return -table["estimate"].mean(), np.linalg.norm(table["standard_error"]) / len(test)

    yield Row("independent logistic", f"{logistic_loss(train, test, 32, chain=False):.2f}")
    yield Row("logistic chain", f"{logistic_loss(train, test, 32, chain=True):.2f}")
    layers, _ = renyi(train, 32, [64, 64], batch_size=100, particles=20, steps=3000)
    tuned = score(sbn.Network(layers, *sides))
    yield Row("hand-tuned RenyiELBO, one seed", "{:.2f} ± {:.3f}".format(*tuned))
    runs = [timed_fit(train, *sides, hidden=[64, 64], seed=seed) for seed in seeds]
    losses, errors = zip(*(score(run.network) for run in runs), strict=True)
    yield at_most("fit, hidden [64, 64]", list(losses), 7.66, ".2f")
    yield Row("its Monte Carlo standard error", f"{max(errors):.3f}")
    _, peer = renyi(train, 32, [64, 64], batch_size=BATCH_SIZE, particles=PARTICLES, steps=200)
    yield from speed(f"RenyiELBO, {BATCH_SIZE} × {PARTICLES} particles", peer, runs, 2)
    yield from closing(runs, check=False)


def multilabel(
    name: str, labels: int, goal: float, limit: int, seeds: range, folder: Path | None
) -> Iterator[Row]:
    paths = [(folder or Path()) / f"multilabel/{name}-{part}.csv.gz" for part in ("train", "test")]
    if folder is None or not all(path.exists() for path in paths):
        yield Row("skipped", f"pass the folder with multilabel/{name}-train.csv.gz")
        return
    train, test = map(pd.read_csv, paths)
    inputs, outputs = list(train.columns[:-labels]), list(train.columns[-labels:])

    def accuracy(predicted: Any) -> float:
        return (np.asarray(predicted) == test[outputs].to_numpy()).all(axis=1).mean()

    peer = TunedLogistic(train, len(inputs), chain=True)
    yield Row("tuned logistic chain", f"{peer.loss(test):.3f}")
    yield Row("random forest", f"{forest_loss(train, test, len(inputs)):.3f}")
    runs = [timed_fit(train, inputs, outputs, seed=seed) for seed in seeds]
    losses = [-sbn.log_prob(run.network, test).mean() for run in runs]
    yield at_most("fit", losses, goal, ".3f")
    accuracies = [accuracy(sbn.predict(run.network, test[inputs])) for run in runs]
    yield Row("its subset accuracy", f"{np.median(accuracies):.3f}")
    yield from closing(runs, check=False, limit=limit)
    if name == "emotions":
        # Noise makes every row different, so that none can be answered from an equal one.
        rows = test.sample(PREDICTED_ROWS, replace=True, random_state=0, ignore_index=True)
        reals = [v.name for v in runs[0].network.inputs if isinstance(v, sbn.Real)]
        noise = np.random.default_rng(0).normal(0, 0.1, (len(rows), len(reals)))
        rows[reals] += noise * train[reals].std().to_numpy()
        features = rows[inputs].copy()
        theirs, _ = best_time(lambda: peer.predict(rows))
        ours, _ = best_time(lambda: sbn.predict(runs[0].network, features))
        yield Row(f"the chain's best sets, {len(rows):,} rows", f"{theirs:.2f} s")
        yield Row("predict", f"{ours:.3f} s, {theirs / ours:.1f}×", "≥ 5×", theirs >= 5 * ours)


def simulated_counts(each: int, rng: np.random.Generator) -> Simulated:
    """Six groups of `each` observations, whose three states have unrelated probabilities."""
    probs = rng.dirichlet([2, 2, 2], 6)
    cells = pd.DataFrame(list(np.ndindex(6, 3)), columns=["x", "y"])
    rows = cells.loc[cells.index.repeat(rng.multinomial(each, probs).ravel())]
    return rows, cells, probs.ravel()


def simulated_regression(real: bool, rng: np.random.Generator) -> Simulated:
    """400 rows of a softmax regression on five real or binary inputs, and 30 new cases."""
    x = rng.normal(size=(430, 5)) if real else rng.choice([-1, 1], (430, 5))
    logits = x @ rng.normal(0, 0.5, (5, 3))
    frame = pd.DataFrame(x).assign(y=(logits + rng.gumbel(size=logits.shape)).argmax(axis=1))
    cases = frame[400:].assign(y=np.arange(30) % 3)
    return frame[:400], cases, softmax(logits[400:], axis=1)[np.arange(30), cases["y"]]


def intervals(seeds: range, folder: Path | None) -> Iterator[Row]:
    for what, simulate, hidden in [
        ("counts, 30 a group", partial(simulated_counts, 30), None),
        ("counts, 1,000 a group", partial(simulated_counts, 1000), None),
        ("binary inputs", partial(simulated_regression, False), None),
        ("real inputs", partial(simulated_regression, True), None),
        ("real inputs, hidden []", partial(simulated_regression, True), []),
    ]:
        shares = []
        for seed in range(TABLES_PER_SEED * len(seeds)):
            rows, cases, truth = simulate(np.random.default_rng(seed))
            options = {"hidden": hidden, "posterior": True, "seed": seed, "progress": False}
            result = fit(rows, list(rows.columns[:-1]), ["y"], **options)
            table = result.posterior.intervals(0.9, cases)
            shares.append(((table["lower"] <= truth) & (truth <= table["upper"])).mean())
        mean, error = np.mean(shares), np.std(shares, ddof=1) / len(shares) ** 0.5
        yield Row(what, f"{mean:.1%} ± {error:.1%}", "85–95%", bool(0.85 <= mean <= 0.95))


def curved(name: str) -> tuple[np.ndarray, np.ndarray]:
    """600 rows of four real inputs, of which two decide the class, with some noise."""
    x = np.random.default_rng(0).normal(size=(600, 6))
    a, b = (x[:, :2] + 0.1 * x[:, 4:]).T
    return x[:, :4], a * b > 0 if name == "XOR" else a**2 + b**2 > 1.4


def one_output(seeds: range, folder: Path | None) -> Iterator[Row]:
    names = "iris", "wine", "breast_cancer", "digits"
    tables = {name: (getattr(datasets, f"load_{name}")(return_X_y=True), 1.1) for name in names}
    for name, ((x, y), goal) in (tables | {n: (curved(n), 0.6) for n in ("ring", "XOR")}).items():
        frame, inputs, ours, theirs = pd.DataFrame(x).assign(y=y), list(range(x.shape[1])), [], []
        for seed in range(2 * len(seeds)):
            train, test = train_test_split(frame, test_size=0.3, random_state=seed, stratify=y)
            with warnings.catch_warnings(action="ignore"):
                net = timed_fit(train, inputs, ["y"], seed=seed).network
                ours.append(-sbn.log_prob(net, test).mean())
                peer = LogisticRegressionCV(scoring="neg_log_loss", max_iter=300)
                peer = make_pipeline(StandardScaler(), peer).fit(train[inputs], train["y"])
                theirs.append(log_loss(test["y"], peer.predict_proba(test[inputs])))
        ratio = np.mean(ours) / np.mean(theirs)
        value = f"{np.mean(ours):.3f} against {np.mean(theirs):.3f}: {ratio:.2f}×"
        yield Row(name, value, f"≤ {goal}×", bool(ratio <= goal))


MULTILABEL = {
    "emotions": (6, 2.27, 30),
    "scene": (6, 0.93, 30),
    "yeast": (14, 3.80, 30),
    "flags": (7, 2.80, 30),
    "birds": (19, 2.55, 30),
    "medical": (45, 1.58, 60),
    "enron": (53, 6.28, 60),
}
"""Each table's labels, and the goals for its test nats a row and its seconds a fit."""

TASKS: dict[str, tuple[str, Callable[[range, Path | None], Iterator[Row]]]] = {
    "coal-miners": ("Coal miners, from the construction for a uniform target", coal_miners),
    "dirichlet": ("3-6-6-3, 5,000 rows from a Dirichlet(1) kernel", dirichlet),
    "nltcs": ("NLTCS, last 8 columns given the first 8; test nats a row", nltcs),
    "digits": ("Digits, bottom half given the top; test nats a row", digits),
    **{
        name: (f"{name.title()}; test nats a row", partial(multilabel, name, *facts))
        for name, facts in MULTILABEL.items()
    },
    "one-output": ("One output; mean test nats a row, against LogisticRegressionCV", one_output),
    "intervals": ("How often 90% credible intervals hold the true p(y|x)", intervals),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="where the data sets are")
    parser.add_argument("--task", choices=TASKS, action="append", help="by default all")
    parser.add_argument("--seeds", type=int, default=3, help="figures are their median")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error(f"expected 1 or more seeds, got {arguments.seeds}")
    print(machine())
    # The first fit of a process loads compiled code.
    fit(sbn.Kernel([0.5, 0.5]), max_steps=1)
    met = True
    for name in arguments.task or TASKS:
        title, task = TASKS[name]
        print(f"\n{title}")
        for row in task(range(arguments.seeds), arguments.folder):
            verdict = row.goal and f"{row.goal}: {'met' if row.met else 'MISSED'}"
            print(f"  {row.what:42}{row.value:46}{verdict}".rstrip(), flush=True)
            met &= row.met
    sys.exit(not met)


if __name__ == "__main__":
    main()
