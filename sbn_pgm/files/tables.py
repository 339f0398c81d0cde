"""One reader for tables of observations: CSV, TSV, xlsx and DataFrames."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.errors import TooLargeError, listing
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.counts import Weight, read_counts, read_weights, refuse_unnamed_counts
from sbn_pgm.files.formats import loaded
from sbn_pgm.files.ranks import tally_rows
from sbn_pgm.files.rows import refuse_repeated_header, refuse_strays, refuse_totals
from sbn_pgm.files.sources import Header, read_columns
from sbn_pgm.files.states import find_states, looks_real
from sbn_pgm.model import Input, Kernel, Name, Observations, Real, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.cells import is_missing
from sbn_pgm.model.coding import MISSING, check_table_size, combinations
from sbn_pgm.model.column import Column, Mask
from sbn_pgm.model.schema import positions_of
from sbn_pgm.model.variable import checked_variables, discrete

__all__ = ["distinct_observations", "read_observations", "read_table"]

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
    reading: dict[str, Any] = {"header": header, "sheet": sheet, "encoding": encoding}
    data = read_observations(source, inputs, outputs, weight=weight, complete=True, **reading)
    given = discrete(data.inputs)
    shape = combinations(given), combinations(data.outputs)
    advice = "Use fewer columns, or fit, which needs no full table."
    check_table_size(shape[0] * shape[1], "The table", advice)
    if shape[0] > _MAX_INPUTS:
        raise TooLargeError(
            f"Expected at most {_MAX_INPUTS:,} input combinations, got {shape[0]:,}. {advice}"
        )
    return Kernel.from_counts(
        data.cell_counts(), given, data.outputs, smoothing=smoothing, dropped_rows=data.dropped_rows
    )


def read_observations(
    source: FilePath | pd.DataFrame,
    inputs: Columns,
    outputs: Columns,
    *,
    weight: Weight = None,
    sampling_weight: Name | None = None,
    complete: bool = False,
    **reading: Any,
) -> Observations:
    """The rows of a table, with the arguments of `read_table`.

    A row is dropped if its count is missing, and an input with fractions or over 16 different
    numbers is real. Fractions in `weight` on rows of individuals are sampling weights. With
    `complete`, any missing cell costs the row, and every column must be discrete.
    """
    inputs, outputs = _as_list(inputs), _as_list(outputs)
    if not outputs:
        raise ValueError("Expected the name of at least one output column, got none.")
    for option, name in ("weight", weight), ("sampling_weight", sampling_weight):
        if name is True or not isinstance(name, Name | np.integer | None):
            raise ValueError(
                f"Expected the name of a column as {option}, got a {type(name).__name__}. "
                "Add the numbers to the table as a column."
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
    # Only the inputs of fit may be real, unless they bring their states.
    open_inputs = (
        [] if complete else [i for i, v in enumerate(inputs) if not isinstance(v, Variable)]
    )
    numbers = counted + ([] if sampling_weight is None else [sampling_weight])
    maybe_real = {*numbers, *(names[i] for i in open_inputs)}
    table = read_columns(source := loaded(source), names + numbers, maybe_real, **reading)
    columns = table.columns[: len(asked)]
    ordered = [isinstance(source, pd.DataFrame) and c.values.dtype == "category" for c in columns]
    for i in open_inputs:
        if not isinstance(asked[i], Real) and not ordered[i] and looks_real(columns[i]):
            asked[i] = Real(names[i])
    free = [c for c, item in zip(columns, asked, strict=True) if not isinstance(item, Input)]
    refuse_repeated_header(table, free)
    counts = read_counts(table.columns[len(asked)]) if counted else np.ones(len(table.lines))
    weights = None if sampling_weight is None else read_counts(table.columns[-1])
    refuse_totals(table, columns, free, counts if counted else None)
    refuse_strays(table, free)
    if weight is None and weights is None:
        refuse_unnamed_counts(columns[: len(inputs)], columns[len(inputs) :], table.unused)

    if weights is not None:
        counts, weights = counts * np.sign(weights), np.nan_to_num(weights)
    if not (counts > 0).any():
        raise ValueError(f"Expected a positive count in column {listing(numbers)}, got none.")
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
            for_fit = not complete and i < len(inputs)
            variable = find_states(
                column, shown, ordered=ordered[i], repeats=repeats, for_fit=for_fit
            )
        variables.append(variable)
        values.append(_values(variable, column, kept))
    values_in, values_out = values[: len(inputs)], values[len(inputs) :]
    dropped, counts = int((~kept).sum()), np.where(kept, counts, 0)
    records = None
    if weights is None and counted and not complete:
        counts, weights, records = read_weights(
            values_in, values_out, counts, counted[0], table.unused
        )
    for variable, cells in zip(variables, values_in, strict=False):
        if isinstance(variable, Real) and variable.mean is None and np.isnan(cells[kept]).all():
            raise ValueError(
                f"Expected numbers in column {variable.name!r}, got only missing cells."
            )
    sides = checked_variables(variables[: len(inputs)], variables[len(inputs) :])
    rows = distinct_observations(*sides, values, counts, weights, records)
    return replace(rows, dropped_rows=dropped)


def distinct_observations(
    inputs: tuple[Input, ...],
    outputs: tuple[Variable, ...],
    columns: Sequence[NDArray[Any]],
    counts: Floats,
    weights: Floats | None,
    records: Floats | None,
) -> Observations:
    """Each distinct row of positive count once, sorted, so that order and repeats do not matter.

    Args:
        inputs: The variables of the first columns. Real ones get their mean and scale.
        outputs: Those of the others.
        columns: Real numbers with NaN for a gap, or positions with −1.
        counts: The individuals in each row.
        weights: Their sampling weights, if any. Rows of different weights stay apart.
        records: As in `Observations`.
    """
    if weights is None:
        first, totals = tally_rows(columns, counts)
    else:
        first, totals = tally_rows([*columns, weights], counts * (weights > 0))
    x = np.empty((len(first), len(inputs)), order="F")
    y = np.empty((len(first), len(outputs)), dtype=np.int64, order="F")
    for target, column in zip([*x.T, *y.T], columns, strict=True):
        target[:] = column.take(first)
    for target, variable in zip(x.T, inputs, strict=True):
        if isinstance(variable, Variable):
            target[target == MISSING] = np.nan
    records = None if records is None else tally_rows(columns, records)[1]
    rows = Observations(inputs, outputs, x, y, totals, records=records)
    return (rows if weights is None else rows.with_sampling_weights(weights[first])).with_moments()


def _complete_rows(asked: list[Name | Input], columns: list[Column], counts: Floats) -> Mask:
    kept = ~np.isnan(counts)
    for item, column in zip(asked, columns, strict=True):
        kept &= _observed(item, column)
        if not counts[kept].any():
            raise ValueError(
                f"No row is left once those with a missing {column.name!r} are dropped."
            )
    return kept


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
