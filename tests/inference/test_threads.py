"""Work on several cores: the same answers, no deadlock, and BLAS left as it was."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from threadpoolctl import threadpool_info, threadpool_limits

import sbn_pgm as sbn
from sbn_pgm.inference.threads import in_threads

# Each batch of draws is a job, and searches for its rows' modes in jobs of its own.
NESTED = """
import numpy as np, pandas as pd, sbn_pgm as sbn
rng, names = np.random.default_rng(0), list("abcde")
layers = [(rng.normal(size=(40, 5)), np.zeros(40)), (rng.normal(size=(12, 40)), np.zeros(12))]
net = sbn.Network(layers, [sbn.Real(name) for name in names])
best = sbn.predict(net, pd.DataFrame(rng.normal(size=(100, 5)), columns=names))
assert best.shape == (100, 12) and not best.attrs["exact"]
"""


def test_an_estimated_prediction_of_many_rows_comes_to_an_end(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    # A deadlock would hang the whole run, so this has a process of its own.
    subprocess.run([sys.executable, "-c", NESTED], check=True, timeout=300)


def test_overlapping_calls_leave_the_threads_of_blas_as_they_were(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    matrices = [np.full((200, 200), float(number)) for number in range(4)]

    def traces(_):
        return in_threads(lambda matrix: np.trace(matrix @ matrix), matrices)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as users:
        before = threadpool_info()
        assert list(users.map(traces, range(12))) == [[0, 4e4, 16e4, 36e4]] * 12
        assert threadpool_info() == before


@pytest.mark.parametrize("threads", ["1", "3"])
def test_blocks_of_rows_get_the_most_probable_combination(monkeypatch, threads):
    monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(20)]
    x, direct = rng.normal(0, 2, (40_000, 20)), rng.normal(0, 0.3, (3, 20))
    of_h, of_a, of_b = (dict(zip(names, row, strict=True)) for row in direct)
    weights = {"h": of_h, "a": of_a | {"h": 2.0}, "b": of_b | {"h": -3.0, "a": 1.5}}
    inputs = [sbn.Real(name, squash=(0, 3)) for name in names]
    net = sbn.Network.from_graph(weights, inputs=inputs, outputs=["a", "b"])

    offsets, table = direct @ (x / np.sqrt(1 + x**2 / 9)).T, np.zeros((2, 2, len(x)))
    for h, a, b in np.ndindex(2, 2, 2):
        logits = offsets + np.array([[0], [2 * h], [1.5 * a - 3 * h]])
        table[a, b] += expit(logits * (2 * np.array([[h], [a], [b]]) - 1)).prod(axis=0)
    best = sbn.predict(net, pd.DataFrame(x, columns=names))
    np.testing.assert_array_equal(2 * best["a"] + best["b"], table.reshape(4, -1).argmax(axis=0))


OUTLIVING = """
import threading
from sbn_pgm.inference.threads import in_threads
def work():
    threading.main_thread().join()
    print(in_threads(abs, [-1, -2]))
threading.Thread(target=work).start()
"""


def test_a_thread_may_go_on_after_the_main_one_has_ended(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    done = subprocess.run([sys.executable, "-c", OUTLIVING], capture_output=True, timeout=300)
    assert (done.stdout.strip(), done.stderr) == (b"[1, 2]", b"")
