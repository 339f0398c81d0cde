"""`fit` on wide networks, with default settings apart from `hidden`, beside published figures.

    python benchmarks/wide_training.py DATA_FOLDER [--task plants] [--split valid] [--save FOLDER]

DATA_FOLDER holds mnist_binarized.npz, whose arrays train, valid and test are bit-packed rows of 784
pixels, and density/NAME.{train,valid,test}.data.gz for the other tasks. Those on MNIST take half an
hour together, and each of the others up to a minute. With links, a task also sets the scale of
their prior, which may be chosen with --split valid.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import machine
from sklearn.datasets import load_digits
from wide_training_peer import wake_sleep

import sbn_pgm as sbn
from sbn_adapters import fit


class Task(NamedTuple):
    data: str
    inputs: int
    """How many columns, the first ones, are given."""
    hidden: list[int]
    published: str
    has_peer: bool = False
    link_scale: float | None = None
    """None for a network without links."""


TASKS = {
    "mnist-halves": Task("mnist", 392, [200, 200], "VIMCO 46.1"),
    "mnist": Task("mnist", 0, [200], "JSA 105.5", has_peer=True),
    "mnist-deep": Task("mnist", 0, [200, 200], "JSA 95.3"),
    "baudio": Task("baudio", 0, [32], "MADE 38.95, VAE 38.67"),
    "jester": Task("jester", 0, [32], "MADE 52.23, VAE 51.54"),
    "plants": Task("plants", 0, [64], "MADE 12.32, VAE 12.34"),
    "dna": Task("dna", 0, [8], "circuit 82.52; goal 79.5", link_scale=0.03),
    "accidents": Task("accidents", 0, [16], "circuit 27.91; goal 26.9", link_scale=0.3),
    "pumsb_star": Task("pumsb_star", 0, [16], "circuit 22.75; goal 22.0", link_scale=0.3),
    "bnetflix": Task("bnetflix", 0, [32], "circuit 55.71; goal 54.95", link_scale=0.03),
    "digits": Task("digits", 32, [64, 64], ""),
}
HEADER = "Task", "Hidden", "Nats a row", "Seconds to fit", "Seconds to score", "Published"


def load(folder: Path, data: str, split: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training rows, and the rows to score."""
    if data == "digits":
        pixels = pd.DataFrame((load_digits().data >= 8).astype(int))
        cut, end = (1400, None) if split == "test" else (1050, 1400)
        return pixels[:cut], pixels[cut:end]

    def read(part: str) -> pd.DataFrame:
        if data != "mnist":
            return pd.read_csv(folder / "density" / f"{data}.{part}.data.gz", header=None)
        with np.load(folder / "mnist_binarized.npz") as arrays:
            return pd.DataFrame(np.unpackbits(arrays[part], axis=1))

    return read("train"), read(split)


def score(net: sbn.Network, rows: pd.DataFrame) -> tuple[str, str]:
    """The negative log-likelihood with the standard error of its estimate, and the seconds."""
    start = time.perf_counter()
    table = sbn.estimate_log_prob(net, rows, seed=0)
    loss, error = -table["estimate"].mean(), table.attrs["standard_error_of_mean"]
    return f"{loss:.3f} ± {error:.3f}", f"{time.perf_counter() - start:.0f}"


def measure(name: str, arguments: argparse.Namespace) -> Iterator[tuple[object, ...]]:
    task = TASKS[name]
    train, unseen = load(arguments.folder, task.data, arguments.split)
    variables = [sbn.Variable(column) for column in train.columns]
    sides, start = (variables[: task.inputs], variables[task.inputs :]), time.perf_counter()
    links = {"links": True, "link_scale": task.link_scale} if task.link_scale else {}
    net = fit(train, *sides, hidden=task.hidden, seed=arguments.seed, **links).network
    seconds = time.perf_counter() - start
    if arguments.save:
        sbn.save(net, arguments.save / f"{name}.sbn")
    loss, scoring = score(net, unseen)
    label = f"{name}, links of scale {task.link_scale}" if links else name
    yield label, task.hidden, loss, f"{seconds:.0f}", scoring, task.published
    if task.has_peer:
        layers, steps = wake_sleep(train.to_numpy(), *task.hidden, seconds)
        loss, scoring = score(sbn.Network(layers, *sides), unseen)
        label = f"{name}, {steps:,} steps of ReweightedWakeSleep"
        yield label, task.hidden, loss, f"{seconds:.0f}", scoring, "RWS 108.0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the data sets are")
    parser.add_argument("--task", choices=TASKS, action="append", help="by default all")
    parser.add_argument("--split", choices=["test", "valid"], default="test", help="what to score")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="a folder for the trained networks")
    arguments = parser.parse_args()
    for folder in arguments.folder, arguments.save:
        if folder and not folder.is_dir():
            parser.error(f"expected a folder, got {folder}")
    print(f"{machine()}; {arguments.split} rows\n")
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    for name in arguments.task or TASKS:
        for row in measure(name, arguments):
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
