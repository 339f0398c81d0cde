"""Running blocks of chains on all cores.

The kernels release the GIL, so plain threads do. numba's own thread pools do not: depending on what
is installed, they abort when two Python threads use them, or in a forked process.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

__all__ = ["in_threads", "thread_count"]


def thread_count() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`, which joblib sets in workers."""
    import numba

    return int(vars(numba.config)["NUMBA_NUM_THREADS"])  # It is set at run time.


def in_threads(function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
    """The result of each job, in order. After an error or Ctrl-C, no further job starts.

    A job must not call this itself, since it would wait for the threads that it is using.
    """
    if len(jobs) < 2 or (threads := thread_count()) < 2:
        return [*map(function, jobs)]
    return list(_pool(os.getpid(), threads).map(function, jobs))


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Threads that are kept, as starting one takes as long as a sweep. A fork needs its own."""
    return ThreadPoolExecutor(threads, "sbn_pgm")
