"""Running blocks of chains on all cores.

The kernels release the GIL, so plain threads do. numba's own thread pools do not: depending on what
is installed, they abort when two Python threads use them, or in a forked process.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

__all__ = ["in_threads", "thread_count"]

_Job, _Result = TypeVar("_Job"), TypeVar("_Result")


def thread_count() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`, which joblib sets in workers."""
    import numba

    return int(numba.config.NUMBA_NUM_THREADS)


def in_threads(
    function: Callable[[_Job], _Result], jobs: Sequence[_Job], threads: int | None = None
) -> Iterator[_Result]:
    """The result of each job, in order. After an error or Ctrl-C, no further job starts."""
    threads = min(threads or thread_count(), len(jobs))
    if threads <= 1:
        yield from map(function, jobs)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, jobs)
