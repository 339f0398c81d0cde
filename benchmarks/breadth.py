"""Every feature through Python, scikit-learn and the command line, on two sizes of input.

The larger input has ten times the rows, or eight times the table. A feature whose time grows much
faster than that, or whose small case is slow, is the next thing to profile.

    python benchmarks/breadth.py [WORD ...]    # only the features whose names hold one of the words
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import machine, run_capped

import sbn_adapters as adapters
import sbn_pgm as sbn

INPUTS, OUTPUTS = ["age", "income", "region", "sex"], ["party", "voted", "donated", "member"]
SIGNS = ["BP", "CVP", "HISTORY", "HRBP", "PCWP", "PRESS", "MINVOL", "EXPCO2"]


def shipped(name: str) -> Any:
    """One of pgmpy's example networks."""
    return files("pgmpy.utils") / "example_models" / f"{name}.bif.gz"


def survey(rows: int, seed: int = 0) -> pd.DataFrame:
    """Two real and two discrete inputs, and four outputs that share a hidden cause."""
    rng = np.random.default_rng(seed)
    age, income = rng.uniform(18, 90, rows).round(), rng.lognormal(10, 0.6, rows).round(2)
    region, keen = rng.integers(5, size=rows), rng.logistic(size=rows) < (age - 50) / 20
    leaning = np.log(income) - 10 + (region - 2) / 3 + rng.normal(size=rows)
    return pd.DataFrame(
        {
            "age": age,
            "income": income,
            "region": np.array(["north", "east", "south", "west", "islands"])[region],
            "sex": rng.choice(["f", "m"], rows),
            "party": np.array(["red", "green", "blue"])[np.digitize(leaning, [-0.5, 0.5])],
            **{name: rng.random(rows) < np.where(keen, 0.8, 0.15) for name in OUTPUTS[1:]},
        }
    )


class Inputs:
    """What the features work on at one scale. Each is made on first use, outside the timing."""

    def __init__(self, scale: int, folder: Path) -> None:
        self.scale, self.folder = scale, folder
        self.training, self.rows = survey(1000 * scale), survey(20_000 * scale, seed=1)
        rng = np.random.default_rng(0)
        self.target = sbn.Kernel(rng.dirichlet(np.ones(8), 8 if scale == 1 else 64))
        shapes = [(64, 4), (40, 64)]
        self.wide = sbn.Network([(rng.normal(0, 0.4, s), np.zeros(s[0])) for s in shapes])
        self.wide_rows = sbn.sample(self.wide, 20 * scale, seed=0)

    @cached_property
    def built(self) -> sbn.Network:
        return sbn.construct(self.target)

    @cached_property
    def fitted(self) -> sbn.Network:
        return adapters.fit(self.training[:500], INPUTS, OUTPUTS, max_steps=50, seed=0).network

    @cached_property
    def classifier(self) -> Any:
        some = self.training[:500]
        return adapters.SBNClassifier(max_steps=50).fit(some[INPUTS], some[OUTPUTS[1:]])

    @cached_property
    def classes(self) -> Any:
        edges = [("age", "keen"), ("sex", "keen"), *(("keen", name) for name in OUTPUTS)]
        return adapters.fit(self.training, ["age", "sex"], OUTPUTS, graph=edges, hidden=["keen"])

    @cached_property
    def alarm(self) -> sbn.Network:
        return adapters.construct_from_pgmpy(shipped("alarm"))

    @cached_property
    def patients(self) -> pd.DataFrame:
        return sbn.sample(self.alarm, 20_000 * self.scale, seed=0)[SIGNS]

    @cached_property
    def gaps(self) -> pd.DataFrame:
        missing = np.random.default_rng(0).random(self.rows.shape) < 0.2
        return self.rows.mask(missing & ~self.rows.columns.isin(["age", "income"]))

    def refit_classes(self) -> Any:
        vars(self).pop("classes", None)
        return self.classes

    def file(self, name: str) -> str:
        """The path of a network or table, as in "built.sbn" or "rows.csv"."""
        path = self.folder / name
        if not path.exists() and path.stem != "out":
            write = sbn.save if path.suffix == ".sbn" else sbn.write_table
            write(getattr(self, path.stem), path)
        return str(path)

    def command(self, line: str) -> None:
        words = [self.file(w) if w.endswith((".sbn", ".csv")) else w for w in line.split()]
        command = [sys.executable, "-m", "sbn_pgm", *words]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder)

    def learn_dag(self) -> None:
        from pgmpy.models import DiscreteBayesianNetwork

        edges = [("region", "party"), ("sex", "party"), ("party", "voted"), ("voted", "member")]
        dag = DiscreteBayesianNetwork(edges)
        dag.fit(self.training[list(dag)], estimator=adapters.LogisticEstimator())


FEATURES: dict[str, Callable[[Inputs], object]] = {
    "read_table": lambda x: sbn.read_table(x.file("rows.csv"), INPUTS[2:], OUTPUTS),
    "write_table": lambda x: sbn.write_table(x.rows, x.file("out.csv")),
    "construct, deep": lambda x: sbn.construct(x.target),
    "construct, lookup": lambda x: sbn.construct(x.target, "lookup"),
    "infer": lambda x: sbn.infer(x.built),
    "query": lambda x: sbn.query(x.built, ["x1"], {"y1": 1}),
    "sample": lambda x: sbn.sample(x.built, 10_000, seed=0),
    "save and load": lambda x: (sbn.save(x.built, x.file("out.sbn")), sbn.load(x.file("out.sbn"))),
    "to_pgmpy": lambda x: adapters.to_pgmpy(x.built),
    "to_pyro, one run": lambda x: adapters.to_pyro(x.built)(rows=10),
    "cross_check": lambda x: adapters.cross_check(x.built),
    "fit": lambda x: adapters.fit(x.training, INPUTS, OUTPUTS, seed=0),
    "log_prob": lambda x: sbn.log_prob(x.fitted, x.rows),
    "predict": lambda x: sbn.predict(x.fitted, x.rows),
    "predict_proba, given": lambda x: sbn.predict_proba(x.fitted, x.rows, given=["party"]),
    "impute": lambda x: sbn.impute(x.fitted, x.gaps),
    "sample, given rows": lambda x: sbn.sample(x.fitted, 1, x.gaps, seed=0),
    "graph fit": Inputs.refit_classes,
    "summary and effects, with their fit": lambda x: (
        (r := x.refit_classes()).summary(),
        r.effects(),
    ),
    "memberships": lambda x: sbn.predict_proba(
        x.classes.network, x.rows, given=OUTPUTS, variables="keen"
    ),
    "construct_from_pgmpy": lambda x: adapters.construct_from_pgmpy(
        shipped("child" if x.scale == 1 else "andes")
    ),
    "query, soft evidence and do": lambda x: sbn.query(
        x.alarm, "HYPOVOLEMIA", likelihood={"BP": [3, 2, 1]}, do={"CO": "LOW"}
    ),
    "diagnoses": lambda x: sbn.predict_proba(
        x.alarm, x.patients, given=SIGNS, variables="HYPOVOLEMIA"
    ),
    "predict, wide": lambda x: sbn.predict(x.wide, x.wide_rows, seed=0),
    "estimate_log_prob, wide": lambda x: sbn.estimate_log_prob(x.wide, x.wide_rows, seed=0),
    "sample given outputs, wide": lambda x: sbn.sample(x.wide, 100 * x.scale, {"y1": 1}, seed=0),
    "LogisticEstimator": Inputs.learn_dag,
    "SBNClassifier.fit": lambda x: adapters.SBNClassifier(random_state=0).fit(
        x.training[INPUTS], x.training[OUTPUTS[1:]]
    ),
    "SBNClassifier.predict": lambda x: x.classifier.predict(x.rows[INPUTS]),
    "sbn-pgm --help": lambda x: x.command("--help"),
    "sbn-pgm build": lambda x: x.command("build rows.csv --inputs region --outputs party,voted"),
    "sbn-pgm show": lambda x: x.command("show built.sbn"),
    "sbn-pgm query": lambda x: x.command("query built.sbn x1 --given y1=1"),
    "sbn-pgm sample": lambda x: x.command("sample built.sbn -n 10000 -o out.csv"),
    "sbn-pgm export": lambda x: x.command("export built.sbn -o out.bifxml"),
    "sbn-pgm plot": lambda x: x.command("plot built.sbn -o out.png"),
    "sbn-pgm fit": lambda x: x.command("fit training.csv --all-inputs --outputs party,voted"),
    "sbn-pgm predict": lambda x: x.command("predict fitted.sbn rows.csv -o out.csv"),
    "sbn-pgm impute": lambda x: x.command("impute fitted.sbn gaps.csv -o out.csv"),
    "sbn-pgm score": lambda x: x.command("score fitted.sbn rows.csv"),
}


def measure(name: str) -> list[float]:
    """Seconds at each scale, after one call that loads libraries and makes the inputs."""
    warnings.simplefilter("ignore")
    seconds = []
    for scale in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            inputs = Inputs(scale, Path(folder))
            # A large fit has no inputs to make, and is too long to run twice.
            if scale == 1 or not name.endswith("fit"):
                FEATURES[name](inputs)
            start = time.perf_counter()
            FEATURES[name](inputs)
            seconds.append(time.perf_counter() - start)
    return seconds


def measure_all(names: list[str]) -> None:
    for name in names:
        small, large = measure(name)
        print(f"{name:38}{small:10.3f}{large:10.3f}{large / small:7.1f}×", flush=True)


def main(words: list[str]) -> None:
    print(machine())
    print(f"{'feature':38}{'small, s':>10}{'large, s':>10}{'growth':>8}", flush=True)
    names = [name for name in FEATURES if not words or any(word in name for word in words)]
    run_capped(measure_all, names, seconds=1200)


if __name__ == "__main__":
    main(sys.argv[1:])
