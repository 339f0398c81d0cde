"""One reader for tables of observations: CSV, TSV, xlsx and DataFrames."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.counts import Weight, read_counts, refuse_unnamed_counts
from sbn_pgm.files.ranks import row_ranks
from sbn_pgm.files.rows import refuse_repeated_header, refuse_strays
from sbn_pgm.files.sources import Header, loaded, read_columns
from sbn_pgm.files.states import find_states, looks_real
from sbn_pgm.files.totals import refuse_totals
from sbn_pgm.model import Input, Kernel, Name, Observations, Real, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.cells import is_missing
from sbn_pgm.model.coding import MISSING, check_table_size, combinations, flat_index
from sbn_pgm.model.column import Column, Mask
from sbn_pgm.model.schema import positions_of
from sbn_pgm.model.variable import checked_variables, discrete

__all__ = ["read_observations", "read_table"]

Columns = Iterable[Name | Input] | Name | Input
_MAX_INPUTS = 2**20
"""Each combination without data is listed in the kernel, at some hundred bytes."""


def read_table(
    source: FilePath | pd.DataFrame,
    inputs: Columns = (),
    outputs: Columns = (),
    *,
    weight: Weight = None,
    smoothing: float = 0.0,
    header: Header = True,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> Kernel:
    """p(outputs | inputs) and the prior p(inputs), from a table with a row per observation.

    Rows with a missing cell are dropped, and input combinations without data get the pooled
    output distribution. The kernel's `dropped_rows` and `empty_inputs`, and a `DataWarning`,
    report both.

    Args:
        source: A CSV, TSV or xlsx file, or a DataFrame. A text file may be gzipped.
        inputs: Column names. A `Variable` in place of a name fixes the states and their order.
        outputs: Likewise.
        weight: The column of counts. Without one each row counts once; False says so for a table
            that looks as if it had counts.
        smoothing: Added to every count.
        header: False if there is none: the columns are then 0, 1, … Or a list of names for them.
        sheet: The sheet of a workbook. By default, the one that has the columns.
        encoding: Of a text file.

    Example:
        >>> frame = pd.DataFrame({"cured": ["yes", "no", "Yes", "yes"]})
        >>> read_table(frame, outputs=["cured"]).probs.tolist()
        [[0.25, 0.75]]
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
    given = discrete(data.inputs)
    shape = combinations(given), combinations(data.outputs)
    advice = "Use fewer columns, or fit, which needs no full table."
    check_table_size(shape[0] * shape[1], "The table", advice)
    if shape[0] > _MAX_INPUTS:
        raise TooLargeError(
            f"Expected at most {_MAX_INPUTS:,} input combinations, got {shape[0]:,}. {advice}"
        )
    counts = np.zeros(shape)
    rows = flat_index(given, data.x.astype(np.int64))
    counts[rows, flat_index(data.outputs, data.y)] = data.counts
    return Kernel.from_counts(
        counts, given, data.outputs, smoothing=smoothing, dropped_rows=data.dropped_rows
    )


def read_observations(
    source: FilePath | pd.DataFrame,
    inputs: Columns,
    outputs: Columns,
    *,
    weight: Weight = None,
    header: Header = True,
    sheet: str | None = None,
    encoding: str = "utf-8",
    complete: bool = False,
) -> Observations:
    """The rows of a table, with the arguments of `read_table`.

    A row is dropped if its count is missing, and an input of over 16 different numbers is real.
    With `complete`, any missing cell costs the row, and every column must be discrete.
    """
    inputs, outputs = _as_list(inputs), _as_list(outputs)
    if not outputs:
        raise ValueError("Expected the name of at least one output column, got none.")
    if weight is True or not isinstance(weight, Name | np.integer | None):
        raise ValueError(
            f"Expected the name of a column as weight, got a {type(weight).__name__}. "
            "Add the counts to the table as a column."
        )
    asked = inputs + outputs
    for item in asked if complete else outputs:
        if isinstance(item, Real):
            raise ValueError(
                f"Expected a discrete column, but {item.name!r} is real. Only the inputs of fit "
                "can be real. Group its values into a few bins, as pandas.cut does."
            )
    names = [item.name if isinstance(item, Input) else item for item in asked]
    counted = [] if weight is None or weight is False else [weight]
    maybe_real = {
        name
        for name, item in zip(names, () if complete else inputs, strict=False)
        if not isinstance(item, Variable)
    }
    source = loaded(source)
    table = read_columns(source, names + counted, {*maybe_real, *counted}, header, sheet, encoding)
    columns = table.columns[: len(asked)]
    ordered = [
        isinstance(source, pd.DataFrame) and isinstance(c.values.dtype, pd.CategoricalDtype)
        for c in columns
    ]
    for i in range(0 if complete else len(inputs)):
        if not isinstance(asked[i], Input) and not ordered[i] and looks_real(columns[i]):
            asked[i] = Real(names[i])
    free = [c for c, item in zip(columns, asked, strict=True) if not isinstance(item, Input)]
    refuse_repeated_header(table, free)
    counts = read_counts(table.columns[-1]) if counted else np.ones(len(table.lines))
    refuse_totals(table, columns, free, counts if counted else None)
    refuse_strays(table, free)
    if weight is None:
        refuse_unnamed_counts(columns[: len(inputs)], columns[len(inputs) :], table.unused)

    if not (counts > 0).any():
        raise ValueError(f"Expected a positive count in column {weight!r}, got none.")
    kept = _complete_rows(asked, columns, counts) if complete else ~np.isnan(counts)
    # A row without a count still shows states, unless it has no output, as a footnote has none.
    shown = kept
    if not complete and not kept.all():
        shown = kept | np.any([_observed(c.name, c) for c in columns[len(inputs) :]], axis=0)
    # A frequency table of one variable names each state once.
    repeats = not counted or len(asked) > 1
    variables: list[Any] = []
    values: list[NDArray[Any]] = []
    for i, (variable, column) in enumerate(zip(asked, columns, strict=True)):
        if not isinstance(variable, Input):
            lenient = not complete and i < len(inputs)
            variable = find_states(
                column, shown, ordered=ordered[i], repeats=repeats, few_are_states=lenient
            )
        variables.append(variable)
        values.append(_values(variable, column, kept))
    return _observations(variables, len(inputs), values, np.where(kept, counts, np.nan))


def _complete_rows(asked: list[Name | Input], columns: list[Column], counts: Floats) -> Mask:
    kept = ~np.isnan(counts)
    for item, column in zip(asked, columns, strict=True):
        kept &= _observed(item, column)
        if not counts[kept].any():
            raise ValueError(
                f"No row is left once those with a missing {column.name!r} are dropped."
            )
    return kept


def _observations(
    variables: list[Any], split: int, values: list[NDArray[Any]], counts: Floats
) -> Observations:
    """The distinct rows of `values`, whose first `split` are inputs. A count of NaN drops a row."""
    first, totals = _tally(values, np.nan_to_num(counts))
    x = np.empty((len(first), split), order="F")
    y = np.empty((len(first), len(values) - split), dtype=np.int64, order="F")
    for i, own in enumerate(values):
        own = own.take(first)
        if i >= split:
            y[:, i - split] = own
        elif isinstance(variables[i], Real):
            x[:, i], variables[i] = own, _with_moments(variables[i], own, totals)
        else:
            x[:, i] = own
            x[own == MISSING, i] = np.nan
    sides = checked_variables(variables[:split], variables[split:])
    return Observations(*sides, x, y, totals, int(np.isnan(counts).sum()))


def _as_list(columns: Columns | None) -> list[Name | Input]:
    if isinstance(columns, set | frozenset):
        raise ValueError("Expected a list of columns, got a set, which has no order.")
    if isinstance(columns, Name | np.integer | Input):
        return [columns]
    return [] if columns is None else list(columns)


def _observed(item: Name | Input, column: Column) -> Mask:
    if isinstance(item, Variable):
        return column.spread(positions_of(item, column) != MISSING)
    return ~column.spread(map(is_missing, column.texts))


def _values(variable: Input, column: Column, kept: Mask) -> NDArray[Any]:
    """A real number or a position for each row. Rows that are not kept may hold any state."""
    if isinstance(variable, Real):
        return column.numbers()
    positions = positions_of(variable, column, kept)
    return positions.astype(np.min_scalar_type(-variable.size)).take(column.codes)


def _with_moments(variable: Real, values: Floats, counts: Floats) -> Real:
    """With the mean and standard deviation of `values`, unless it has a mean already."""
    if variable.mean is not None:
        return variable
    if (missing := np.isnan(values)).any():
        values, counts = values[~missing], counts[~missing]
    if not len(values):
        raise ValueError(f"Expected numbers in column {variable.name!r}, got only missing cells.")
    low, high = float(values.min()), float(values.max())
    if low == high:
        return Real(variable.name, low)
    # In units of the largest value no square can overflow or underflow.
    unit = max(-low, high)
    values, total = values / unit, counts.sum()
    mean = float(values @ counts / total)
    values -= mean
    variance = float(np.square(values, out=values) @ counts / total)
    return Real(variable.name, mean * unit, variance**0.5 * unit or 1.0)


def _tally(columns: Sequence[NDArray[Any]], counts: Floats) -> tuple[Ints, Floats]:
    """One row for each distinct row with a positive count, in sorted order, and its total count."""
    ranks = row_ranks(columns)
    # Adding the smallest first makes even the rounding independent of the order of rows.
    ascending = np.argsort(counts, kind="stable")
    totals = np.bincount(ranks[ascending], counts[ascending]).astype(np.float64)
    rows = np.empty(len(totals), dtype=np.int64)
    rows[ranks] = np.arange(len(ranks))
    return rows[totals > 0], totals[totals > 0]
