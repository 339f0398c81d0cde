"""What the arguments `given` and `outputs` select from a kernel or a network."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing, unknown
from sbn_pgm.inference.questions import Given
from sbn_pgm.model import Input, Name, Real, State, Variable
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.schema import cell_value, decode, find_name

__all__ = ["Cases", "Outputs", "as_dict", "select_cases", "select_outputs"]

Outputs = Name | Iterable[Name] | None


@dataclass(frozen=True)
class Cases:
    """The input values that a picture covers: each combination of `varied`, beside `fixed`."""

    varied: tuple[Variable, ...]
    """The open inputs, and those given a list of values, with these values as their states."""
    fixed: dict[Name, State]

    def to_frame(self) -> pd.DataFrame:
        """A row for each case in table order, and a column for each input."""
        fixed = (Variable(name, [value]) for name, value in self.fixed.items())
        variables = [*self.varied, *fixed]
        return decode(variables, all_positions(variables))


def as_dict(given: Given) -> dict[Name, object]:
    """`given`, which may also be a row of a DataFrame, or None."""
    if not isinstance(given, Mapping | pd.Series | None):
        raise ValueError(f"Expected given as a dict of name: value, got {given!r}.")
    return {} if given is None else dict(given)


def select_cases(inputs: Sequence[Input], given: Given) -> Cases:
    """The cases for `given`, in which a missing value leaves its input open."""
    given = as_dict(given)
    cells = dict(zip(_places(inputs, given, "input"), given.values(), strict=True))
    varied, fixed, open_reals = [], {}, []
    for place, variable in enumerate(inputs):
        cell = cells.get(place, np.nan)
        values = [cell_value(variable, item) for item in _as_list(cell)]
        if np.isnan(values).any():
            if isinstance(variable, Real):
                open_reals.append(variable.name)
            else:
                varied.append(variable)
            continue
        states = values if isinstance(variable, Real) else [variable.states[int(v)] for v in values]
        if pd.api.types.is_list_like(cell):
            varied.append(Variable(variable.name, states))
        else:
            fixed[variable.name] = states[0]
    if open_reals:
        raise ValueError(
            f"Expected a value for the real input(s) {listing(open_reals)}. Name each in given."
        )
    return Cases(tuple(varied), fixed)


def select_outputs(variables: Sequence[Variable], outputs: Outputs) -> tuple[Variable, ...]:
    """Those of `variables` that are named in `outputs`, in their own order; by default all."""
    if outputs is None:
        return tuple(variables)
    return tuple(variables[i] for i in sorted(_places(variables, _as_list(outputs), "output")))


def _as_list(cell: object) -> list:
    return list(cell) if pd.api.types.is_list_like(cell) else [cell]  # type: ignore[call-overload]


def _places(variables: Sequence[Input], wanted: Iterable[Name], kind: str) -> list[int]:
    names, places = [variable.name for variable in variables], []
    for name in wanted:
        if len(found := find_name(names, name)) != 1:
            raise unknown(kind, name, names)
        if found[0] in places:
            raise ValueError(f"Expected each {kind} once, got {name!r} twice.")
        places.append(found[0])
    return places
