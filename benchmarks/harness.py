"""What the benchmarks share: capped child processes, timing and a description of the machine."""

import multiprocessing
import os
import platform
import resource
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

__all__ = ["GaveUp", "best_time", "machine", "peak_memory", "run_capped"]


class GaveUp(RuntimeError):
    """The child ran out of time or memory, or raised an error."""


def run_capped(
    function: Callable[..., Any], *args: Any, seconds: float = 60, memory: float = 8 * 2**30
) -> Any:
    """`function(*args)` in a fresh process that may take `seconds` and `memory` bytes of data."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(sender, int(memory), function, args))
    child.start()
    sender.close()
    try:
        if not receiver.poll(seconds):
            raise GaveUp(f"over {seconds:g} s")
        done, result = receiver.recv()
        child.join(10)  # Time to release what it holds.
    except EOFError:
        raise GaveUp("crashed") from None
    finally:
        child.kill()
        child.join()
    if not done:
        raise GaveUp(result)
    return result


def best_time(
    function: Callable[[], Any], budget: float = 2.0, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """The least time of as many calls as start within `budget` seconds, and the last result."""
    times, deadline = [], time.perf_counter() + budget
    while True:
        start = clock()
        result = function()
        times.append(clock() - start)
        if time.perf_counter() > deadline:
            return min(times), result


def peak_memory() -> int:
    """The most bytes that this process has held."""
    unit = 1 if platform.system() == "Darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def machine() -> str:
    """One line to print above the figures."""
    return f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"


def _serve(sender: Connection, memory: int, function: Callable[..., Any], args: Any) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    try:
        sender.send((True, function(*args)))
    except MemoryError:
        sender.send((False, "out of memory"))
    except Exception as error:
        sender.send((False, f"{type(error).__name__}: {error}"))
