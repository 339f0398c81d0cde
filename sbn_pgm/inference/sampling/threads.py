"""Running blocks of chains on all cores.

The kernels release the GIL, so plain threads do. numba's own thread pools do not: depending on what
is installed, they abort when two Python threads use them, or in a forked process.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

__all__ = ["in_threads", "thread_count"]

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def thread_count() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`, which joblib sets in workers."""
    import numba

    return int(vars(numba.config)["NUMBA_NUM_THREADS"])  # It is set at run time.


def in_threads(
    function: Callable[[_Job], _Result], jobs: Sequence[_Job], threads: int | None = None
) -> list[_Result]:
    """The result of each job, in order. After an error or Ctrl-C, no further job starts.

    The calling thread takes jobs too, so a busy machine never leaves it waiting for a start.
    """
    waiting = deque(range(len(jobs)))
    results: dict[int, _Result] = {}

    def work() -> None:
        try:
            while True:
                try:
                    number = waiting.popleft()
                except IndexError:
                    return
                results[number] = function(jobs[number])
        finally:
            waiting.clear()

    count = min(threads or thread_count(), len(jobs)) - 1
    futures = [_pool(os.getpid()).submit(work) for _ in range(count)]
    try:
        work()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()  # This raises the error of a job in that thread.
    return [results[number] for number in range(len(jobs))]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads that are kept, as starting one takes as long as a sweep. A fork needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), "sbn_pgm")
