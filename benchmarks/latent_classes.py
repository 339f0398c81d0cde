"""Published latent-class likelihoods from the default starts, and the speed beside StepMix.

    python benchmarks/latent_classes.py [DATA_FOLDER] [--seeds 3] [--items 10 25] [--rows 100000]

DATA_FOLDER holds latent/values.csv and cheating.csv, from R's poLCA, and ecpe.csv and
ecpe-skills.csv, from R's CDM. Without it only the simulated tables are run.
"""

import argparse
import math
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import machine
from stepmix import StepMix

import sbn_pgm as sbn
from sbn_adapters import fit
from sbn_pgm.learning.graphs import STARTS

NATS, SPEED = 0.01, 2


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def classes(frame, items, count, inputs=(), seed=0):
    edges = [("class", item) for item in items] + [(cause.name, "class") for cause in inputs]
    options = {"graph": edges, "hidden": [sbn.Variable("class", range(count))], "seed": seed}
    return fit(frame, inputs, items, weight_scale=math.inf, **options)


def published(folder: Path, seeds: int) -> bool:
    names = "values", "cheating", "ecpe", "ecpe-skills"
    values, cheating, ecpe, needs = (pd.read_csv(folder / f"{name}.csv") for name in names)
    items, needs = list(cheating)[:4], needs.set_index("item")
    edges = [(skill, item) for skill in needs for item in needs.index[needs[skill] == 1]]
    edges += [("skill1", "skill2"), ("skill1", "skill3"), ("skill2", "skill3")]
    skills = {"graph": edges, "hidden": list(needs), "weight_scale": math.inf}
    models = {
        "values": (-504.4677, lambda s: classes(values, list(values), 2, seed=s)),
        "cheating": (-440.0271, lambda s: classes(cheating, items, 2, seed=s)),
        "with GPA": (
            -429.6384,
            lambda s: classes(cheating.dropna(), items, 2, [sbn.Real("GPA")], s),
        ),
        "ecpe": (-42745.13, lambda s: fit(ecpe, [], list(ecpe), seed=s, **skills)),
    }
    print(f"| Model | Published | Worst of {seeds} seeds | Median CPU s |\n|---|---|---|---|")
    met = True
    for name, (goal, run) in models.items():
        results, seconds = zip(*(timed(run, seed) for seed in range(seeds)), strict=True)
        worst = min(result.log_likelihood for result in results)
        print(f"| {name} | {goal} | {worst:.4f} | {np.median(seconds):.1f} |", flush=True)
        met &= abs(worst - goal) < NATS
    for name, frame in ("values", values), ("cheating", cheating[items]):
        scores = (f"{classes(frame, list(frame), count).bic:.2f}" for count in (2, 3, 4))
        print(f"BIC of {name} with 2, 3 and 4 classes:", ", ".join(scores))
    return met


def simulated(rows: int, items: int, peer_starts: int) -> bool:
    rng = np.random.default_rng(items)
    profiles = rng.uniform(0.1, 0.9, (4, items))[rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])]
    frame = pd.DataFrame(rng.random((rows, items)) < profiles).astype(int).add_prefix("item")
    result, seconds = timed(classes, frame, list(frame), 4)
    # StepMix's default tolerance, 1e-10, would take longer still.
    peer = StepMix(
        4, measurement="binary", n_init=peer_starts, abs_tol=1e-8, random_state=0, progress_bar=0
    )
    peer_seconds = timed(peer.fit, frame.to_numpy())[1]
    ours, theirs = result.log_likelihood, peer.score(frame.to_numpy()) * rows
    print(
        f"{rows:,} rows, {items} items, {STARTS} starts: {ours:.3f} in {seconds:.1f} CPU s; "
        f"StepMix, {peer_starts} starts: {theirs:.3f} in {peer_seconds:.1f}: "
        f"{peer_seconds / seconds:.0f} times (goal {SPEED})"
    )
    return ours > theirs - NATS and peer_seconds > SPEED * seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--items", type=int, nargs="*", default=[10, 25])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--peer-starts", type=int, default=STARTS, help="fewer shorten the run")
    options = parser.parse_args()
    print(machine())
    met = options.folder is None or published(options.folder / "latent", options.seeds)
    for items in options.items:
        met &= simulated(options.rows, items, options.peer_starts)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
