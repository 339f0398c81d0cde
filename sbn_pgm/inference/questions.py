"""Users' questions in the engine's terms: names to units, states to positions, rows to tables."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing, unknown
from sbn_pgm.model import Input, Name, Network, Real, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import MISSING, check_table_size, combinations
from sbn_pgm.model.schema import cell_value, encode_rows, find_name

__all__ = ["Given", "Question", "observed_rows"]

Given = Mapping[Name, object] | None


class Question:
    """The variables asked for and those given, sorted into inputs, hidden units and outputs.

    `inputs` and `outputs` map a variable's place, and `hidden` a unit's number, to the position of
    its given state, or to `MISSING` if it is asked for. Each is sorted by its keys. Places and
    numbers are those of `net`, in which the real inputs are fixed at their values in `reals`.
    A value in `given` that is missing, such as NaN, is not evidence.
    """

    def __init__(self, net: Network, variables: Name | Iterable[Name], given: Given) -> None:
        check_network(net)
        several = isinstance(variables, Iterable) and not isinstance(variables, str)
        names: list[Any] = list(variables) if several else [variables]  # type: ignore[arg-type]
        if not isinstance(given, Mapping | pd.Series | None):
            raise ValueError(f"Expected given as a dict of name: state, got {given!r}.")
        values = _observed(net, {} if given is None else dict(given))
        self.reals: dict[Name, float] = {}
        for name in list(values):
            if isinstance(variable := _locate(net, name)[2], Real):
                if variable.name in self.reals:
                    raise ValueError(f"Expected each variable once, got {name!r} twice.")
                self.reals[variable.name] = values.pop(name)
        for name in names:
            if isinstance(_locate(net, name)[2], Real):
                raise ValueError(f"{name!r} is a real input, which can be given but not asked for.")
        net = net.fix_inputs(self.reals)
        self.input_variables = net.discrete_inputs("Name each in given: they have no prior.")
        given = {name: int(position) for name, position in values.items()}
        sides: tuple[dict[int, int], ...] = ({}, {}, {})
        located: dict[Name, Any] = {name: _locate(net, name) for name in [*names, *given]}
        places = Counter(located[name][:2] for name in [*names, *given])
        if twice := [name for name in located if places[located[name][:2]] > 1]:
            raise ValueError(
                f"Expected each variable once, asked for or given, got {listing(twice)} twice."
            )
        for name, (side, key, _) in sorted(located.items(), key=lambda item: item[1][:2]):
            sides[side][key] = given.get(name, MISSING)
        self.inputs, self.hidden, self.outputs = sides
        # With every input given, p(y|x) needs no prior, even one that rules this x out.
        every_input = len(self.given(self.inputs)) == len(net.inputs)
        self.net = net.with_prior(None) if every_input else net
        self.variables: list[Variable] = [located[name][2] for name in names]
        """The variables asked for, in the user's order."""
        self._sorted = sorted(range(len(names)), key=lambda i: located[names[i]][:2])
        check_table_size(combinations(self.variables), "The answer", "Ask for fewer variables.")

    @staticmethod
    def asked(side: Mapping[int, int]) -> list[int]:
        """The keys of one side that are asked for."""
        return [key for key, position in side.items() if position == MISSING]

    @staticmethod
    def given(side: Mapping[int, int]) -> dict[int, int]:
        """The entries of one side that are given."""
        return {key: position for key, position in side.items() if position != MISSING}

    def in_users_order(self, table: np.ndarray) -> np.ndarray:
        """A flat table over the variables in the user's order, from one over inputs, hidden units
        and outputs."""
        shaped = table.reshape([self.variables[i].size for i in self._sorted])
        return shaped.transpose(np.argsort(self._sorted)).ravel()


def observed_rows(net: Network, frame: pd.DataFrame) -> tuple[Floats, Ints]:
    """The input values and the output positions in `frame`; any of them may be missing."""
    check_network(net)
    return encode_rows(net.inputs, net.outputs, frame)


def _observed(net: Network, given: Mapping[Name, object]) -> dict[Name, float]:
    """The position or number of each cell in `given` that is not missing."""
    values = {name: cell_value(_locate(net, name)[2], cell) for name, cell in given.items()}
    return {name: value for name, value in values.items() if not np.isnan(value)}


def _locate(net: Network, name: Name) -> tuple[int, int, Input]:
    """The side (0 for inputs, 1 hidden, 2 outputs), the place or unit, and the variable."""
    if (unit := net.hidden_unit(name)) is not None:
        return 1, unit, Variable(name)
    variables = net.inputs + net.outputs
    names = [variable.name for variable in variables]
    if len(found := find_name(names, name)) != 1:
        raise unknown("variable", name, [*names, *net.hidden_names])
    place, inputs = found[0], len(net.inputs)
    return (0, place, variables[place]) if place < inputs else (2, place - inputs, variables[place])
