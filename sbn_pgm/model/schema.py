"""The only place where names and cells become arrays, and arrays become the user's states."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sbn_pgm.errors import unknown
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.cells import fold
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.column import Column, Mask, place
from sbn_pgm.model.variable import Input, Real, State, Variable

__all__ = [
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


def encode(variables: Sequence[Variable], frame: pd.DataFrame) -> Ints:
    """The positions of the states in `frame`, rows × variables; −1 where a cell is missing."""
    positions = np.empty((len(frame), len(variables)), dtype=np.int64, order="F")
    for i, column in enumerate(_columns(frame, variables)):
        positions[:, i] = positions_of(variables[i], column).take(column.codes)
    return positions


def encode_inputs(inputs: Sequence[Input], frame: pd.DataFrame) -> Floats:
    """The input values in `frame`, rows × inputs: a position or a real number, NaN if missing."""
    x = np.empty((len(frame), len(inputs)), order="F")
    for i, (variable, column) in enumerate(zip(inputs, _columns(frame, inputs), strict=True)):
        if isinstance(variable, Real):
            x[:, i] = column.numbers()
        else:
            positions = positions_of(variable, column)
            x[:, i] = np.where(positions == MISSING, np.nan, positions).take(column.codes)
    return x


def encode_rows(
    inputs: Sequence[Input], outputs: Sequence[Variable], frame: pd.DataFrame
) -> tuple[Floats, Ints]:
    """The input values and output positions in `frame`. An absent output is all missing."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"Expected a DataFrame, got a {type(frame).__name__}.")
    labels = list(frame.columns)
    names = [variable.name for variable in (*inputs, *outputs)]
    found = _matches(labels, names)
    present = [i for i, places in enumerate(found[len(inputs) :]) if places]
    spare = len({i for places in found for i in places}) < len(labels)
    for i, variable in enumerate(outputs):
        # An absent column is summed out, so one under another name must not pass for absent.
        if i not in present and find_name(frame.index.names, variable.name):
            raise ValueError(f"Expected {variable.name!r} as a column, got it in the index.")
        if i not in present and (spare or not present):
            raise unknown("column", variable.name, labels)
    find_columns(labels, names[: len(inputs)], names)
    y = np.full((len(frame), len(outputs)), MISSING, order="F")
    y[:, present] = encode([outputs[i] for i in present], frame)
    return encode_inputs(inputs, frame), y


def positions_of(variable: Variable, column: Column, kept: Mask | bool = True) -> Ints:
    """The position of each of the column's distinct cells; −1 for a missing one.

    A cell that spells no state is an error if it is in one of the rows that are `kept`.
    """
    positions = np.full(len(column.cells), MISSING)
    for code, cell in enumerate(column.cells):
        try:
            if (position := variable.position(cell)) is not None:
                positions[code] = position
        except ValueError as error:
            if (rows := (column.codes == code) & kept).any():
                where = place(column.values.index, rows)
                raise ValueError(f"{where[0].upper()}{where[1:]}: {error}") from None
    return positions


def cell_value(variable: Input, cell: object) -> float:
    """One cell as a position or a real number, or NaN if it says that nothing was observed."""
    if isinstance(variable, Real):
        return variable.value(cell)
    position = variable.position(cell)
    return np.nan if position is None else float(position)


def find_name(names: Sequence[object], name: object) -> list[int]:
    """The places in `names` that `name` may mean. Case and spaces count only if ambiguous."""
    return _matches(names, [name])[0]


def find_columns(
    labels: Sequence[object], wanted: Sequence[object], others: Sequence[object] = ()
) -> list[int]:
    """The one place in `labels` of each wanted name, without taking the column of `others`."""
    found = _matches(labels, [*wanted, *others])[: len(wanted)]
    for name, places in zip(wanted, found, strict=True):
        if not places:
            raise unknown("column", name, (label for label in labels if label != ""))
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
    columns = {}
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


def _columns(frame: pd.DataFrame, variables: Sequence[Input]) -> Iterator[Column]:
    names = [variable.name for variable in variables]
    for name, i in zip(names, find_columns(list(frame.columns), names), strict=True):
        yield Column(name, frame.iloc[:, i], frame.attrs.get("decimal", "."))
