"""One reader for tables of observations: CSV, TSV, xlsx and DataFrames."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbn_pgm.errors import DataWarning, TooLargeError
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.cells import Column, is_missing, key
from sbn_pgm.files.rows import read_counts, refuse_repeated_header, refuse_strays, refuse_totals
from sbn_pgm.files.sources import Header, Table, read_columns
from sbn_pgm.files.states import find_states, position
from sbn_pgm.model import Kernel, Name, Variable
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING, check_table_size, combinations, flat_index
from sbn_pgm.model.variable import checked_variables

__all__ = ["Observations", "read_observations", "read_table"]

Columns = Iterable[Name | Variable] | Name | Variable
_MAX_INPUTS = 2**20
"""Each combination without data is listed in the kernel, at some hundred bytes."""


@dataclass(frozen=True, eq=False)
class Observations:
    """The distinct rows of a table, in table order, and how often each occurs."""

    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    x: Ints
    """Positions of the input states, rows × inputs."""
    y: Ints
    """Positions of the output states, rows × outputs; −1 where missing."""
    counts: Floats
    """Positive, one a row."""
    dropped_rows: int
    """Rows of the source that were left out for a missing cell."""


def read_table(
    source: FilePath | pd.DataFrame,
    inputs: Columns = (),
    outputs: Columns = (),
    *,
    weight: Name | None = None,
    smoothing: float = 0.0,
    header: Header = True,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> Kernel:
    """p(outputs | inputs) and the prior p(inputs), from a table with a row per observation.

    `source` is a CSV, TSV or xlsx file, or a DataFrame. A column is given by its name, or as a
    `Variable` to fix its states and their order. `weight` names a column of counts, and
    `smoothing` is added to every count. With `header=False` the columns are called 0, 1, …;
    `header` may also be a list of names for them.

    Rows with a missing cell are dropped, and input combinations without data get the pooled
    output distribution. The kernel's `dropped_rows` and `empty_inputs`, and a `DataWarning`,
    report both.
    """
    data = read_observations(
        source,
        inputs,
        outputs,
        weight=weight,
        header=header,
        sheet=sheet,
        encoding=encoding,
        complete=True,
    )
    shape = combinations(data.inputs), combinations(data.outputs)
    advice = "Use fewer columns, or fit, which needs no full table."
    check_table_size(shape[0] * shape[1], "The table", advice)
    if shape[0] > _MAX_INPUTS:
        raise TooLargeError(
            f"Expected at most {_MAX_INPUTS:,} input combinations, got {shape[0]:,}. {advice}"
        )
    counts = np.zeros(shape)
    counts[flat_index(data.inputs, data.x), flat_index(data.outputs, data.y)] = data.counts
    return Kernel.from_counts(
        counts, data.inputs, data.outputs, smoothing=smoothing, dropped_rows=data.dropped_rows
    )


def read_observations(
    source: FilePath | pd.DataFrame,
    inputs: Columns,
    outputs: Columns,
    *,
    weight: Name | None = None,
    header: Header = True,
    sheet: str | None = None,
    encoding: str = "utf-8",
    complete: bool = False,
) -> Observations:
    """The rows of a table, with the arguments of `read_table`.

    A row is dropped if an input or its count is missing; with `complete`, also if an output is.
    """
    inputs, outputs = _as_list(inputs), _as_list(outputs)
    if not outputs:
        raise ValueError("Expected the name of at least one output column, got none.")
    asked = inputs + outputs
    names = [item.name if isinstance(item, Variable) else item for item in asked]
    table = read_columns(
        source, names + ([] if weight is None else [weight]), header, sheet, encoding
    )
    if not len(table.lines):
        raise ValueError("Expected rows of data below the header, got none.")
    columns = table.columns[: len(asked)]
    free = [c for c, item in zip(columns, asked, strict=True) if not isinstance(item, Variable)]
    refuse_repeated_header(table, free)
    counts = None if weight is None else read_counts(table, table.columns[-1])
    refuse_totals(table, free, counts)
    refuse_strays(table, free)
    if counts is None:
        _warn_of_unused_counts(table, names)
        counts = np.ones(len(table.lines))

    known = {
        place: (item, _known_positions(table, columns[place], item))
        for place, item in enumerate(asked)
        if isinstance(item, Variable)
    }
    kept = ~np.isnan(counts)
    if not (counts > 0).any():
        raise ValueError(f"Expected a positive count in column {weight!r}, got none.")
    for place, column in enumerate(columns if complete else columns[: len(inputs)]):
        if place in known:
            kept &= column.spread([own != MISSING for own in known[place][1]])
        else:
            kept &= column.spread([not is_missing(cell) for cell in column.cells])
        if not counts[kept].any():
            raise ValueError(
                f"No row is left once those with a missing {column.name!r} are dropped."
            )
    used = kept & (counts > 0)

    # A frequency table of one variable names each state once.
    repeats = weight is None or len(asked) > 1
    variables, positions = [], np.empty((used.sum(), len(asked)), dtype=np.int32, order="F")
    for place, column in enumerate(columns):
        variable, lookup = known.get(place) or find_states(column, kept, repeats)
        variables.append(variable)
        positions[:, place] = np.array(lookup, dtype=np.int32)[column.codes[used]]
    rows, totals = _tally(positions, counts[used])
    split = len(inputs)
    sides = checked_variables(variables[:split], variables[split:])
    return Observations(*sides, rows[:, :split], rows[:, split:], totals, int((~kept).sum()))


def _as_list(columns: Columns | None) -> list[Name | Variable]:
    if isinstance(columns, set | frozenset):
        raise ValueError("Expected a list of columns, got a set, which has no order.")
    if isinstance(columns, Name | Variable):
        return [columns]
    return [] if columns is None else list(columns)


def _known_positions(table: Table, column: Column, variable: Variable) -> list[int]:
    positions = []
    for code, cell in enumerate(column.cells):
        try:
            positions.append(position(variable, cell))
        except ValueError as error:
            if (rows := column.codes == code).any():
                raise ValueError(f"{table.place(rows).capitalize()}: {error}") from None
            positions.append(MISSING)  # A category that no row has.
    return positions


def _warn_of_unused_counts(table: Table, used: Sequence[Name]) -> None:
    for name in table.names:
        if key(name) in {"freq", "frequency", "count", "counts"} - set(map(key, used)):
            message = f"Each row counts once. If {name!r} holds counts, name it as the weight."
            warnings.warn(message, DataWarning, stacklevel=4)


def _tally(positions: np.ndarray, counts: Floats) -> tuple[Ints, Floats]:
    """The distinct rows, sorted, and the total count of each."""
    first, numbers = distinct_rows(positions)
    # Adding the smallest first makes even the rounding independent of the order of rows.
    ascending = np.argsort(counts, kind="stable")
    totals = np.bincount(numbers[ascending], counts[ascending]).astype(np.float64)
    order = np.lexsort(positions[first].T[::-1])
    return positions[first[order]].astype(np.int64), totals[order]
