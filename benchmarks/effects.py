"""How often the 95% intervals of `effects` cover the truth, and their width beside statsmodels'.

    python benchmarks/effects.py [--settings lone null] [--tables 20] [--hidden 4] [--posterior]

Every fit has the default options, unless `--hidden` gives widths. statsmodels fits a logistic
regression for each output: on the complete rows where there are gaps, and with robust errors where
there are weights. `--posterior` takes the intervals from `fit(posterior=True)` instead.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import machine
from scipy.special import expit

from sbn_adapters import fit

COVERAGE, WIDTH, SECONDS = 0.9, 1.3, 30


@dataclass
class Table:
    """Simulated rows. The effect in question is that of the first input on the first output."""

    x: np.ndarray
    y: np.ndarray
    probs: Callable[[np.ndarray], np.ndarray]
    """The outputs' true probabilities for some inputs."""
    gaps: np.ndarray | None = None
    """The rows in which the second input is missing."""
    weights: np.ndarray | None = None


def logistic(rng, x, slopes, bias, weights=None):
    def probs(x):
        return expit(x @ slopes + bias)

    return Table(x, rng.random((len(x), slopes.shape[1])) < probs(x), probs, weights=weights)


def lone(rng, size=1.2, rows=600, inputs=10):
    """One of 10 covariates moves one of 7 rare outcomes."""
    x = np.c_[rng.integers(2, size=(rows, inputs // 2)), rng.normal(size=(rows, inputs // 2))]
    weights = np.zeros((inputs, 7))
    weights[0, 0] = size
    return logistic(rng, x, weights, -2)


def null(rng):
    return lone(rng, 0.0)


def confounded(rng, is_real=True, by_outcome=False, rows=1500):
    """A treatment without effect, and a confounder that is missing in 30% of the rows."""
    cause = rng.normal(size=rows) if is_real else 2.0 * rng.integers(2, size=rows) - 1
    x = np.c_[rng.random(rows) < expit(1.5 * cause), cause, rng.normal(size=rows)]
    table = logistic(rng, x, np.array([[0.0], [1.5], [0.3]]), 0)
    table.gaps = rng.random(rows) < 0.1 + 0.4 * (table.y[:, 0] if by_outcome else x[:, 0])
    return table


def weighted(rng):
    """The groups of the third input are sampled at different rates, and weighted back."""
    x = np.c_[rng.integers(2, size=800), rng.normal(size=800), rng.random(800) < 0.6]
    weights = 500 * rng.lognormal(0, 0.7, 800) * np.where(x[:, 2], 1, 3)
    return logistic(rng, x, np.array([[0.8, 0], [0.5, -0.5], [1, 0]]), -1, weights=weights)


def hidden_cause(rng, rows=1000, inputs=6):
    """Inputs move a hidden cause of 7 outcomes, so that no logistic regression is true."""
    x = np.c_[rng.integers(2, size=rows), rng.normal(size=(rows, inputs - 1))]
    loadings = np.linspace(3.5, 1.5, 7)

    def on(x):
        return expit(x[:, :3] @ [1.5, 1, -1] - 1)[:, None]

    def probs(x):
        return on(x) * expit(loadings - 2) + (1 - on(x)) * expit(-2)

    is_on = rng.random((rows, 1)) < on(x)
    return Table(x, rng.random((rows, 7)) < expit(is_on * loadings - 2), probs)


SETTINGS = {
    "lone": lone,
    "null": null,
    "real-gaps": confounded,
    "binary-gaps": lambda rng: confounded(rng, is_real=False),
    "gaps-by-outcome": lambda rng: confounded(rng, by_outcome=True),
    "weights": weighted,
    "hidden-cause": hidden_cause,
}


def settings_of(x, column):
    """The two copies of `x` whose difference, over the third result, is an input's effect."""
    low, high, states = x.copy(), x.copy(), np.unique(x[:, column])
    if len(states) == 2:
        low[:, column], high[:, column] = states
        return low, high, 1
    high[:, column] += 1e-6
    return low, high, 1e-6


def true_effects(table):
    """Inputs × outputs."""
    pairs = (settings_of(table.x, column) for column in range(table.x.shape[1]))
    changes = [(table.probs(high) - table.probs(low)) / step for low, high, step in pairs]
    return np.average(changes, axis=1, weights=table.weights)


def peer_intervals(table):
    """Inputs × outputs × 2, by the delta method on statsmodels' covariance."""
    kept = slice(None) if table.gaps is None else ~table.gaps
    x, found = np.c_[table.x, np.ones(len(table.x))], []
    for y in table.y.T:
        model = sm.GLM(y[kept], x[kept], sm.families.Binomial(), var_weights=table.weights)
        peer = model.fit(cov_type="nonrobust" if table.weights is None else "HC0")
        for column in range(table.x.shape[1]):
            low, high, step = settings_of(x, column)
            p, q = expit(low @ peer.params), expit(high @ peer.params)
            changes = np.c_[q - p, (high.T * q * (1 - q) - low.T * p * (1 - p)).T] / step
            estimate, *slopes = np.average(changes, axis=0, weights=table.weights)
            found.append(
                estimate + np.array([-1.96, 1.96]) * (slopes @ peer.cov_params() @ slopes) ** 0.5
            )
    return np.reshape(found, (table.y.shape[1], -1, 2)).swapaxes(0, 1)


def fitted(table, **options):
    x, y = pd.DataFrame(table.x).add_prefix("x"), pd.DataFrame(table.y).add_prefix("y")
    frame = x.join(y)
    if table.gaps is not None:
        frame["x1"] = frame["x1"].mask(table.gaps)
    if table.weights is not None:
        frame["w"], options["sampling_weight"] = table.weights, "w"
    return fit(frame, list(x), list(y), seed=0, **options), frame


def our_intervals(table, **options):
    """As `peer_intervals`. A posterior gives only the effect in question."""
    result, frame = fitted(table, **options)
    if result.posterior is None:
        return result.effects(frame)[["low", "high"]].to_numpy().reshape(table.x.shape[1], -1, 2)
    cases = frame.assign(**{output.name: None for output in result.network.outputs}).assign(y0=True)
    off, on = (result.posterior.probs(cases[:100].assign(x0=state)).mean() for state in (0, 1))
    return np.quantile(on - off, [0.025, 0.975])[None, None]


def measure(name, tables, **options):
    """Prints a row, and tells whether it meets the goals."""
    hits, widths = [], []
    for seed in range(tables):
        table = SETTINGS[name](np.random.default_rng([seed, *name.encode()]))
        ours = our_intervals(table, **options)
        both = np.array([ours, peer_intervals(table)[: len(ours), : ours.shape[1]]])
        truth = true_effects(table)[: len(ours), : ours.shape[1]]
        hits.append((both[..., 0] <= truth) & (truth <= both[..., 1]))
        widths.append(np.diff(both)[..., 0])
    first, every = np.mean(hits, axis=0)[:, 0, 0], np.mean(hits, axis=(0, 2, 3))
    ratios = np.divide(*np.mean(widths, axis=0))
    shares = " | ".join(f"{ours:.0%} ({peer:.0%})" for ours, peer in (first, every))
    print(f"| {name} | {shares} | {ratios[0, 0]:.2f} | {ratios.mean():.2f} |", flush=True)
    return every[0] >= COVERAGE and ratios.mean() <= WIDTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="*", choices=[*SETTINGS, "time"])
    parser.add_argument("--tables", type=int, default=20)
    parser.add_argument("--hidden", type=int, nargs="*")
    parser.add_argument("--estimator", default="auto")
    parser.add_argument("--posterior", action="store_true")
    options = vars(parser.parse_args())
    names, tables = options.pop("settings") or [*SETTINGS, "time"], options.pop("tables")
    warnings.filterwarnings("ignore", "cov_type not fully")

    print(
        f"{machine()}\nGoals: coverage {COVERAGE:.0%}, width {WIDTH} of statsmodels' (in brackets)"
    )
    print("| Setting | Covers the effect in question | Covers all | Width | Width of all |")
    print("|---" * 5 + "|")
    met = all([measure(name, tables, **options) for name in names if name != "time"])  # noqa: C419
    for simulate in (lone, hidden_cause) * ("time" in names):
        result, frame = fitted(simulate(np.random.default_rng(0), rows=2000, inputs=20), **options)
        start = time.process_time()
        result.effects(frame)
        print(
            f"{simulate.__name__}, 2,000 rows, 20 inputs, 7 outputs, {result.free_parameters} "
            f"coefficients: {(seconds := time.process_time() - start):.1f} CPU s (goal {SECONDS})"
        )
        met &= seconds < SECONDS
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
