"""The progress bar of a long exact run, which moves with the operations done."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sbn_pgm.inference.exact.evaluation import Tick
from sbn_pgm.inference.exact.planning import Plan
from sbn_pgm.progress import progress_bar

__all__ = ["progress", "scaled_tick"]

_MIN_COST_FOR_BAR = 1e10
"""A run of fewer operations is over before a progress bar would appear."""


@contextmanager
def progress(checked: Plan) -> Iterator[Tick]:
    """Shows a progress bar during a long run, and yields its `tick`."""
    if checked.cost < _MIN_COST_FOR_BAR:
        yield float
        return
    with progress_bar(checked.cost, "Exact inference") as bar:
        yield scaled_tick(bar, 1.0)


def scaled_tick(bar: Any, scale: float) -> Tick:
    """A `tick` that moves the bar by `scale` for each operation, but never past its end."""
    return lambda operations: bar.update(min(scale * operations, max(0, bar.total - bar.n)))
