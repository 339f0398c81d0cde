"""Between NumPy arrays and pgmpy's plain tables."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pgmpy import config
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD

from sbn_pgm.model.arrays import Floats, Ints

__all__ = [
    "MAX_ENTRIES",
    "Draft",
    "Node",
    "States",
    "check_columns",
    "double_precision",
    "family_of",
    "one_hot",
    "plain_cpd",
    "table_draft",
    "table_of",
    "values_of",
]

MAX_ENTRIES = 2**24
"""The largest table of one node: 128 MiB, or 23 binary parents."""

Node = Hashable
States = Mapping[Any, Sequence[Any]]
"""The states of each variable of a table: its own first, then its parents'."""

_SETTINGS = threading.RLock()


class Draft(NamedTuple):
    """A node before its table is allocated, so that the size of a model can be checked first."""

    states: States
    build: Callable[[States], TabularCPD]


def table_draft(states: States, table: Callable[..., ArrayLike], *args: Any) -> Draft:
    """The draft of a plain table, which `table(*args)` computes."""
    return Draft(states, lambda family: plain_cpd(family, table(*args)))


def plain_cpd(states: States, table: ArrayLike) -> TabularCPD:
    """The table of the first variable in `states`, given the others."""
    variable, *parents = states
    return TabularCPD(
        variable,
        len(states[variable]),
        np.reshape(table, (len(states[variable]), -1)),
        parents or None,
        [len(states[parent]) for parent in parents] or None,
        {name: list(labels) for name, labels in states.items()},
    )


def family_of(cpd: TabularCPD) -> dict[Any, Sequence[Any]]:
    """The states of the table's variable, and then of its parents."""
    return {name: cpd.state_names[name] for name in cpd.variables}


def one_hot(positions: Ints, size: int) -> Floats:
    """The table, `size` × columns, that is certain of one position in each column."""
    return (np.arange(size)[:, None] == positions).astype(np.float64)


def table_of(cpd: TabularCPD) -> Floats:
    """The table as own states × parent combinations."""
    return values_of(cpd).reshape(len(cpd.values), -1)


def values_of(factor: DiscreteFactor) -> Floats:
    """The values, with an axis for each variable, on either of pgmpy's backends."""
    values = factor.values
    return np.asarray(values if isinstance(values, np.ndarray) else values.cpu(), dtype=np.float64)


def check_columns(cpd: TabularCPD) -> None:
    """Refuse columns further from summing to 1 than rounding explains; pgmpy accepts 1.009."""
    table = table_of(cpd)
    totals = np.where((table >= 0).all(axis=0), table.sum(axis=0), np.nan)
    if not abs((worst := totals[np.abs(totals - 1).argmax()]) - 1) <= 2e-3:
        raise ValueError(
            f"Expected probabilities that sum to 1 in the table of {cpd.variable!r}, "
            f"but one set sums to {worst:.6g}."
        )


@contextmanager
def double_precision() -> Iterator[None]:
    """Let pgmpy compute in NumPy's float64, and then put the user's settings back.

    pgmpy's backend and dtype are global, and none of its calls takes them as an argument.
    """
    with _SETTINGS:
        before = config.BACKEND, config.DEVICE, config.DTYPE
        config.set_backend("numpy")
        try:
            yield
        finally:
            config.BACKEND, config.DEVICE, config.DTYPE = before
