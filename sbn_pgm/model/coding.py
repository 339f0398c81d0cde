"""Positions of states: their order in tables, and their binary codes.

A `positions` array has a row per case and a column per variable; −1 means missing. A variable's
bits spell its position, highest bit first. In every table the first variable varies slowest.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.errors import TooLargeError
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.variable import Variable

__all__ = [
    "MAX_TABLE",
    "MISSING",
    "all_positions",
    "bit_table",
    "check_table_size",
    "codes",
    "combinations",
    "count_fillings",
    "fillings",
    "flat_index",
    "states_of_codes",
    "subset_sums",
]

MISSING = -1
MAX_TABLE = 2**26
"""The most entries of one table of probabilities: 512 MiB."""


def combinations(variables: Sequence[Variable]) -> int:
    """The number of joint states."""
    return math.prod(variable.size for variable in variables)


def check_table_size(entries: int, what: str, advice: str) -> None:
    """Refuse a table of more than `MAX_TABLE` entries."""
    if entries > MAX_TABLE:
        raise TooLargeError(
            f"{what} would have about 2^{math.log2(entries):.0f} entries; "
            f"the limit is 2^{MAX_TABLE.bit_length() - 1}. {advice}"
        )


def all_positions(variables: Sequence[Variable]) -> Ints:
    """Every joint state, in table order."""
    count = stride = combinations(variables)
    positions = np.empty((count, len(variables)), dtype=np.int64)
    for column, variable in enumerate(variables):
        stride //= variable.size
        positions[:, column] = np.arange(count) // stride % variable.size
    return positions


def flat_index(variables: Sequence[Variable], positions: Ints) -> Ints:
    """Each case's place in table order."""
    index = np.zeros(len(positions), dtype=np.int64)
    for variable, column in zip(variables, positions.T, strict=True):
        index = index * variable.size + column
    return index


def count_fillings(gaps: NDArray[np.bool_], sizes: Ints) -> Floats:
    """For each row, the number of ways to fill its `gaps`; a float, since it can be huge."""
    columns = np.flatnonzero(gaps.any(axis=0))
    return np.rint(np.exp2(np.minimum(gaps[:, columns] @ np.log2(sizes[columns]), 200)))


def fillings(table: NDArray[Any], gaps: NDArray[np.bool_], sizes: Ints) -> tuple[Any, Ints]:
    """The rows with their `gaps` filled in every way, and the original row of each, ascending."""
    counts = count_fillings(gaps, sizes).astype(np.int64)
    rows = np.arange(len(table)).repeat(counts)
    # A filling's number within its row has a digit for each gap, in that column's own base.
    filled, numbers = table[rows], np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    for column in np.flatnonzero(gaps.any(axis=0)).tolist():
        is_gap = gaps[rows, column]
        numbers[is_gap], filled[is_gap, column] = np.divmod(numbers[is_gap], sizes[column])
    return filled, rows


def bit_table(width: int, numbers: Ints | None = None) -> Ints:
    """The bits of `numbers` (by default of 0 … 2^width − 1), a row each, highest bit first."""
    numbers = np.arange(2**width) if numbers is None else numbers
    return (numbers[:, None] >> np.arange(width - 1, -1, -1)) & 1


def subset_sums(values: NDArray[Any]) -> NDArray[Any]:
    """bits · values for every code in turn, [..., n] to [..., 2^n], without a table of bits."""
    high, low = (part @ bit_table(part.shape[-1]).T for part in np.array_split(values, 2, axis=-1))
    return (high[..., None] + low[..., None, :]).reshape(*values.shape[:-1], 1 << values.shape[-1])


def codes(variables: Sequence[Variable]) -> Ints:
    """The binary code of every joint state, in table order, as one number each."""
    found = np.zeros(1, dtype=np.int64)
    for variable in variables:
        found = (found[:, None] << variable.bits | np.arange(variable.size)).ravel()
    return found


def states_of_codes(variables: Sequence[Variable]) -> Ints:
    """For every binary code in turn, the place in table order of the joint state that it spells.

    An unused code counts as its variable's last state.
    """
    found = np.zeros(1, dtype=np.int64)
    for variable in variables:
        positions = np.minimum(np.arange(2**variable.bits), variable.size - 1)
        found = (found[:, None] * variable.size + positions).ravel()
    return found
