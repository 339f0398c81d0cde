"""The only place where names and cells become arrays, and arrays become the user's states."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.errors import DataWarning, listing, suggestion
from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.cells import fold
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.column import Column, Mask, place
from sbn_pgm.model.variable import Input, Real, State, Variable

__all__ = [
    "Unknown",
    "cell_value",
    "decode",
    "encode",
    "encode_inputs",
    "encode_rows",
    "find_columns",
    "find_name",
    "positions_of",
    "state_index",
    "to_states",
]

Unknown = Literal["error", "missing"]
"""What a cell is that spells none of its variable's states."""

_TOO_LARGE = "is too large to compute with. If it is a code for a gap, leave the cell empty"


def encode(variables: Sequence[Variable], frame: pd.DataFrame, unknown: Unknown = "error") -> Ints:
    """The positions of the states in `frame`, rows × variables; −1 where a cell is missing."""
    return _encoded(variables, frame, unknown, MISSING)


def encode_inputs(
    inputs: Sequence[Input], frame: pd.DataFrame, unknown: Unknown = "error"
) -> Floats:
    """The input values in `frame`, rows × inputs: a position or a real number, NaN if missing."""
    return _encoded(inputs, frame, unknown, np.nan)


def encode_rows(
    inputs: Sequence[Input],
    outputs: Sequence[Variable],
    frame: pd.DataFrame,
    unknown: Unknown = "error",
) -> tuple[Floats, Ints]:
    """The input values and output positions in `frame`. An absent output is all missing."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"Expected a DataFrame, got a {type(frame).__name__}.")
    labels = frame.columns.tolist()
    names = [variable.name for variable in (*inputs, *outputs)]
    found = _matches(labels, names)
    present = [i for i, places in enumerate(found[len(inputs) :]) if places]
    spare = len({i for places in found for i in places}) < len(labels)
    for variable, places in zip(outputs, found[len(inputs) :], strict=True):
        # An absent column is summed out, so one under another name must not pass for absent.
        if not places and find_name(frame.index.names, variable.name):
            raise ValueError(f"Expected {variable.name!r} as a column, got it in the index.")
        if not places and (spare or not present):
            raise _lacking(variable.name, labels)
    x = _encoded(inputs, frame, unknown, np.nan, names)
    if len(present) == len(outputs):
        return x, encode(outputs, frame, unknown)
    y = np.full((len(frame), len(outputs)), MISSING, order="F")
    y[:, present] = encode([outputs[i] for i in present], frame, unknown)
    return x, y


def positions_of(
    variable: Variable, column: Column, kept: Mask | bool = True, unknown: Unknown = "error"
) -> Ints:
    """The position of each of the column's distinct cells; −1 for a missing one.

    A cell that spells no state matters only if it is in one of the rows that are `kept`.
    """
    positions, moved = np.full(len(column.cells), MISSING), []
    for code, cell in enumerate(column.cells):
        try:
            position = variable.position(cell)
        except ValueError as error:
            position = variable.nearest_position(cell)
            if position is not None:
                moved.append(code)
            elif unknown == "error" and (rows := (column.codes == code) & kept).any():
                where = place(column.values.index, rows)
                raise ValueError(f"{where[0].upper()}{where[1:]}: {error}") from None
        positions[code] = MISSING if position is None else position
    if moved and (rows := np.isin(column.codes, moved) & kept).any():
        first = f"{column.text_at(rows)} in {place(column.values.index, rows)}"
        _warn_of_nearest(variable, first + (f" and {rows.sum() - 1:,} more" * int(rows.sum() > 1)))
    return positions


def cell_value(variable: Input, cell: object) -> float:
    """One cell as a position or a real number, or NaN if it says that nothing was observed."""
    if isinstance(variable, Real):
        if abs(value := variable.value(cell)) > variable.limit:
            raise ValueError(f"The value {value:g} of {variable.name!r} {_TOO_LARGE}.")
        return value
    try:
        position = variable.position(cell)
    except ValueError:
        if (position := variable.nearest_position(cell)) is None:
            raise
        _warn_of_nearest(variable, str(cell))
    return np.nan if position is None else float(position)


def find_name(names: Sequence[object], name: object) -> list[int]:
    """The places in `names` that `name` may mean. Case and spaces count only if ambiguous."""
    return [i for i, other in enumerate(names) if other == name] or _matches(names, [name])[0]


def find_columns(
    labels: Sequence[object], wanted: Sequence[object], others: Sequence[object] = ()
) -> list[int]:
    """The one place in `labels` of each wanted name, without taking the column of `others`."""
    found = _matches(labels, [*wanted, *others])[: len(wanted)]
    for name, places in zip(wanted, found, strict=True):
        if not places:
            raise _lacking(name, labels)
        if len(places) > 1:
            raise ValueError(f"Expected one column called {name!r}, got {len(places)}.")
    return [places[0] for places in found]


def to_states(variables: Sequence[Variable], positions: Ints) -> list[tuple[State, ...]]:
    """A tuple of states for each row of positions, none of which may be missing."""
    return [
        tuple(variable.states[position] for variable, position in zip(variables, row, strict=True))
        for row in positions.tolist()
    ]


def decode(variables: Sequence[Variable], positions: Ints) -> pd.DataFrame:
    """A column of states for each variable, from positions none of which may be missing."""
    columns, names = {}, [variable.name for variable in variables]
    if names and all(repr(v.states) == repr((*range(v.size),)) for v in variables):
        # Where the positions are the states, one block saves pandas' time for each column.
        return pd.DataFrame(positions.astype(np.int64), columns=names, copy=False)
    for variable, column in zip(variables, positions.T, strict=True):
        labels = _labels(variable)
        columns[variable.name] = pd.Series(labels.take(column), dtype=labels.dtype)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(positions)))


def state_index(variables: Sequence[Variable]) -> pd.Index:
    """Labels for every joint state, in table order."""
    if not variables:
        return pd.RangeIndex(1)
    if len(variables) == 1:
        return _labels(variables[0])
    return pd.MultiIndex.from_product([_labels(variable) for variable in variables])


def _labels(variable: Variable) -> pd.Index:
    # Left to itself pandas would turn None into NaN, and 1 beside 0.5 into 1.0.
    mixed = len({type(state) for state in variable.states}) > 1
    return pd.Index(list(variable.states), name=variable.name, dtype=object if mixed else None)


def _matches(names: Sequence[object], wanted: Sequence[object]) -> list[list[int]]:
    exact: dict[object, list[int]] = {}
    folded: dict[str, list[int]] = {}
    claimed = set(wanted)
    for i, name in enumerate(names):
        exact.setdefault(name, []).append(i)
        # Where both t and T are wanted, the column t must not stand in for an absent T.
        if name not in claimed:
            folded.setdefault(fold(name), []).append(i)
    return [exact.get(name) or folded.get(fold(name), []) for name in wanted]


def _lacking(name: object, labels: Sequence[object]) -> ValueError:
    labels = [label for label in labels if label != ""]
    return ValueError(
        f"Expected a column that is not there: the table lacks {name!r}. "
        f"It has {listing(labels) or 'no columns'}.{suggestion(name, labels)}"
    )


def _warn_of_nearest(variable: Variable, cells: str) -> None:
    warnings.warn(
        f"{variable.name!r} has the states {listing(variable.states)}; the nearest of them "
        f"stands in for {cells}.",
        DataWarning,
        stacklevel=4,
    )


def _encoded(
    variables: Sequence[Input],
    frame: pd.DataFrame,
    unknown: Unknown,
    gap: float,
    others: Sequence[object] = (),
) -> NDArray[Any]:
    """Rows × variables, of the type of `gap`, which stands for a missing cell."""
    if unknown not in get_args(Unknown):
        raise ValueError(f"Expected unknown as 'error' or 'missing', got {unknown!r}.")
    places = find_columns(frame.columns.tolist(), [v.name for v in variables], others)
    table = np.empty((len(frame), len(variables)), dtype=type(gap), order="F")
    for i in _copy_plain_numbers(variables, frame, np.array(places, dtype=np.int64), table):
        variable, decimal = variables[i], frame.attrs.get("decimal", ".")
        column = Column(variable.name, frame.iloc[:, places[i]], decimal)
        if isinstance(variable, Real):
            table[:, i] = column.numbers()
            if (rows := np.abs(table[:, i]) > variable.limit).any():
                raise column.refusal(rows, _TOO_LARGE)
        else:
            positions = positions_of(variable, column, unknown=unknown)
            table[:, i] = np.where(positions == MISSING, gap, positions).take(column.codes)
    return table


def _copy_plain_numbers(
    variables: Sequence[Input], frame: pd.DataFrame, places: Ints, table: NDArray[Any]
) -> list[int]:
    """Fill the columns of `table` whose cells are numbers that need no reading, and list the rest.

    They are copied in blocks of one type, since pandas takes 50 µs to hand out a single column.
    """
    lows, highs = np.reshape([_bounds(variable) for variable in variables], (-1, 2)).T
    is_discrete = np.array([isinstance(variable, Variable) for variable in variables], dtype=bool)
    dtypes, is_left = frame.dtypes.to_numpy()[places], np.ones(len(places), dtype=bool)
    for dtype in set(dtypes) if len(frame) else ():
        if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
            continue
        chosen = np.flatnonzero(np.array([other == dtype for other in dtypes]) & (lows <= highs))
        block = frame.iloc[:, as_run(places[chosen])].to_numpy(dtype).T
        is_left[chosen] = np.fmin.reduce(block, axis=1) < lows[chosen]
        is_left[chosen] |= np.fmax.reduce(block, axis=1) > highs[chosen]
        if dtype.kind == "f":
            states = as_run(np.flatnonzero(is_discrete[chosen]))
            is_left[chosen[states]] |= (np.floor(block[states]) < block[states]).any(axis=1)
        if (firsts := np.where(is_discrete, lows, 0)[chosen, None]).any():
            block = block - firsts
        if block.dtype.kind == "f" and table.dtype.kind != "f":
            block = np.fmax(block, MISSING).clip(max=2**15)
        table.T[as_run(chosen)] = block
    return np.flatnonzero(is_left).tolist()


def _bounds(variable: Input) -> tuple[float, float]:
    """The range of a real input, or of states that count up by 1; an empty one for other states."""
    if isinstance(variable, Real):
        return -variable.limit, variable.limit
    first = variable.states[0]
    if not isinstance(first, int) or abs(first) + variable.size >= 2**15:
        return 1, 0
    last = first + variable.size - 1
    return (first, last) if variable.states == (*range(first, last + 1),) else (1, 0)
