"""The default `fit` on many rows, and on a large sparse matrix, beside scikit-learn.

python benchmarks/large_tables.py [--task rows] [--rows 50000]
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from baselines import logistic_loss
from harness import machine, peak_memory, run_capped
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import sbn_pgm as sbn
from sbn_adapters import SBNClassifier, fit

INPUTS, OUTPUTS, TEST_ROWS = 40, 7, 20_000
DOCUMENTS, WORDS, WORDS_EACH, TOPICS = 20_000, 50_000, 100, 4


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the CPU seconds of all threads together."""
    start = time.process_time()
    return function(), time.process_time() - start


def labelled(rows: int) -> pd.DataFrame:
    """Real inputs, and labels that depend on them and on two unseen causes."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, INPUTS))
    causes = x @ rng.normal(0, 0.3, (INPUTS, 2)) + rng.logistic(size=(rows, 2)) > 0
    logits = x @ rng.normal(0, 0.2, (INPUTS, OUTPUTS)) + causes @ rng.normal(0, 2, (2, OUTPUTS))
    y = logits + rng.logistic(size=logits.shape) > 0
    return pd.DataFrame(x, copy=False).join(
        pd.DataFrame(y, columns=range(INPUTS, INPUTS + OUTPUTS))
    )


def many_rows(rows: int) -> bool:
    fit(labelled(50), [0], [INPUTS, INPUTS + 1], hidden=[2], links=True, max_steps=2)
    loaded, frame = peak_memory(), labelled(rows + TEST_ROWS)
    train, test = frame[:rows], frame[rows:]
    sides = range(INPUTS), range(INPUTS, INPUTS + OUTPUTS)
    result, ours = timed(lambda: fit(train, *sides, seed=0, progress=False))
    memory = (peak_memory() - loaded) / train.memory_usage().sum()
    loss = -sbn.log_prob(result.network, test).mean()
    train, test = train.astype(float), test.astype(float)
    chain, theirs = timed(lambda: logistic_loss(train, test, INPUTS, chain=True))
    print(f"{rows:,} rows of {INPUTS} real inputs and {OUTPUTS} labels")
    print(f"  untuned logistic chain  {chain:.4f} test nats a row in {theirs:.1f} s")
    print(f"  fit                     {loss:.4f} in {ours:.1f} s, {ours / theirs:.1f}× its time")
    print(f"  peak memory             {memory:.1f}× the table's, the table included")
    print(
        "  goal at 500,000 rows: a lower loss in at most 10× the time, and 3× as an aim", flush=True
    )
    return loss < chain and (ours <= 10 * theirs or rows < 500_000)


def many_words(_: int) -> bool:
    rng, rows = np.random.default_rng(0), DOCUMENTS + 2000
    topics, words = rng.integers(TOPICS, size=rows), np.empty((rows, WORDS_EACH), dtype=np.int32)
    for topic in range(TOPICS):
        # Zipf's law, with each word a little more or less common in each topic.
        rates = rng.lognormal(0, 0.3, WORDS) / np.arange(10, WORDS + 10)
        shape = (topics == topic).sum(), WORDS_EACH
        words[topics == topic] = rng.choice(WORDS, shape, p=rates / rates.sum())
    starts = np.arange(0, words.size + 1, WORDS_EACH)
    counts = sparse.csr_array((np.ones(words.size), words.ravel(), starts), (rows, WORDS))
    counts.sum_duplicates()
    print(f"{DOCUMENTS:,} rows by {WORDS:,} words, {TOPICS} classes")
    for model in LogisticRegression(max_iter=300), SBNClassifier(random_state=0):
        _, seconds = timed(lambda m=model: m.fit(counts[:DOCUMENTS], topics[:DOCUMENTS]))
        loss = log_loss(topics[DOCUMENTS:], model.predict_proba(counts[DOCUMENTS:]))
        print(f"  {type(model).__name__:24}{loss:.4f} test nats a row in {seconds:.1f} s")
    print(f"  peak memory             {peak_memory() / 2**30:.2f} GB; goal: 2 GB", flush=True)
    return peak_memory() <= 2 * 2**30


TASKS = {"rows": many_rows, "words": many_words}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--task", choices=TASKS, action="append", help="by default both")
    parser.add_argument("--rows", type=int, default=500_000)
    arguments = parser.parse_args()
    print(machine(), "; times are CPU seconds", sep="", flush=True)
    # Each task has a process of its own, whose peak memory is then the task's.
    limits = {"seconds": 900, "memory": 7 * 2**29}
    met = [run_capped(TASKS[name], arguments.rows, **limits) for name in arguments.task or TASKS]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
