"""Running blocks of rows or of chains on all cores.

NumPy and our compiled loops release the GIL, so plain threads will do. numba's own thread pools
will not: depending on what is installed, they abort when two Python threads use them, or in a
forked process.
"""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock, main_thread
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from sbn_pgm.model.arrays import Ints

__all__ = ["in_blocks", "in_threads", "thread_count"]

_BLOCK_VALUES = 2**18
"""An array of so many values stays in a core's cache, yet takes far longer than Python's calls."""
_CORES_IN_USE = Lock()


def thread_count() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`, which joblib sets in workers."""
    if not main_thread().is_alive():
        return 1  # Python lets other threads go on, but no pool may take a job any more.
    return int(os.environ.get("NUMBA_NUM_THREADS") or _cores())


def in_threads(function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
    """The result of each job, in order. After an error or Ctrl-C, no further job starts.

    One call at a time gets the cores. Any other, such as one from within a job, takes its jobs in
    turn, and so never waits for the threads that are waiting for it.
    """
    if len(jobs) < 2 or (threads := thread_count()) < 2 or not _CORES_IN_USE.acquire(False):
        return [*map(function, jobs)]
    try:
        # BLAS has threads of its own, which would compete with ours and spin after each product.
        with _blas().limit(limits=1):
            return list(_pool(os.getpid(), threads).map(function, jobs))
    finally:
        _CORES_IN_USE.release()


def in_blocks(function: Callable[[Ints], Any], rows: Ints, values_per_row: float) -> None:
    """Call `function` on small blocks of the `rows`, of which each core gets equally many."""
    if (blocks := math.ceil(len(rows) * values_per_row / _BLOCK_VALUES)) > 1:
        blocks += -blocks % thread_count()
    if len(rows):
        in_threads(function, np.array_split(rows, min(blocks, len(rows))))


@cache
def _cores() -> int:
    import joblib  # It knows a container's quota. Small jobs need not wait for its import.

    return int(joblib.cpu_count())


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Threads that are kept, as starting one takes as long as a sweep. A fork needs its own."""
    return ThreadPoolExecutor(threads, "sbn_pgm")
