"""The only place where names and cells become arrays, and arrays become the user's states."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sbn_pgm.errors import unknown
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.variable import Input, Real, State, Variable, fold

__all__ = [
    "MISSING_TEXT",
    "cell_value",
    "decode",
    "encode",
    "encode_inputs",
    "encode_rows",
    "find_name",
    "state_index",
    "to_states",
]

MISSING_TEXT = ("", "NA", "?")


def encode(variables: Sequence[Variable], frame: pd.DataFrame) -> Ints:
    """The positions of the states in `frame`, which needs a column for each variable."""
    positions = np.empty((len(frame), len(variables)), dtype=np.int64)
    for column, variable in enumerate(variables):
        cells = _column(frame, variable)
        codes, values = pd.factorize(cells)
        # factorize gives −1 to None and NaN, which picks the entry appended here.
        lookup = np.array([*(_position(variable, value) for value in values), MISSING])
        positions[:, column] = lookup[codes]
        if None in variable.states:
            positions[[cell is None for cell in cells], column] = variable.index(None)
    return positions


def encode_inputs(inputs: Sequence[Input], frame: pd.DataFrame) -> Floats:
    """The input values in `frame`, rows × inputs: a position or a real number, NaN if missing."""
    x = np.empty((len(frame), len(inputs)), order="F")
    for place, variable in enumerate(inputs):
        if isinstance(variable, Real):
            x[:, place] = [variable.value(cell) for cell in _column(frame, variable)]
        else:
            positions = encode([variable], frame)[:, 0]
            x[:, place] = np.where(positions == MISSING, np.nan, positions)
    return x


def encode_rows(
    inputs: Sequence[Input], outputs: Sequence[Variable], frame: pd.DataFrame
) -> tuple[Floats, Ints]:
    """The input values and output positions in `frame`. An absent output is all missing."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"Expected a DataFrame, got a {type(frame).__name__}.")
    labels = {fold(label) for label in frame.columns}
    spare = labels - {fold(variable.name) for variable in (*inputs, *outputs)}
    present = [i for i, variable in enumerate(outputs) if fold(variable.name) in labels]
    for place, variable in enumerate(outputs):
        # An absent column is summed out, so one under another name must not pass for absent.
        if place not in present and (spare or not present):
            raise unknown("column", variable.name, frame.columns)
    y = np.full((len(frame), len(outputs)), MISSING)
    y[:, present] = encode([outputs[place] for place in present], frame)
    return encode_inputs(inputs, frame), y


def cell_value(variable: Input, cell: object) -> float:
    """One cell as a position or a real number, or NaN if it says that nothing was observed."""
    frame = pd.DataFrame({variable.name: pd.Series([cell], dtype=object)})
    return float(encode_inputs([variable], frame)[0, 0])


def find_name(names: Sequence[object], name: object) -> list[int]:
    """The places in `names` that `name` may mean. Case and spaces count only if ambiguous."""
    return [i for i, own in enumerate(names) if own == name] or [
        i for i, own in enumerate(names) if fold(own) == fold(name)
    ]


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


def _column(frame: pd.DataFrame, variable: Input) -> pd.Series:
    labels = list(frame.columns)
    matches = find_name(labels, variable.name)
    if not matches:
        raise unknown("column", variable.name, labels)
    if len(matches) > 1:
        raise ValueError(f"Expected one column called {variable.name!r}, got {len(matches)}.")
    return frame.iloc[:, matches[0]]


def _position(variable: Variable, value: object) -> int:
    if isinstance(value, str) and value not in variable.states and value.strip() in MISSING_TEXT:
        return MISSING
    return variable.index(value)
