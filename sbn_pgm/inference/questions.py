"""Users' questions in the engine's terms: names to units, states to positions, rows to tables."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing, unknown
from sbn_pgm.model import Name, Network, Variable, Wiring
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import MISSING, check_table_size, combinations
from sbn_pgm.model.schema import encode
from sbn_pgm.model.variable import fold

__all__ = ["Given", "Question", "observed_rows", "output_units"]

Given = Mapping[Name, object] | None


def output_units(wiring: Wiring, outputs: Sequence[Variable], chosen: Iterable[int]) -> Ints:
    """The units that spell the outputs at the places `chosen`."""
    owners = np.repeat(np.arange(len(outputs)), [variable.bits for variable in outputs])
    wanted = np.zeros(len(outputs), dtype=bool)
    wanted[list(chosen)] = True
    return wiring.starts[-2] + np.flatnonzero(wanted[owners])


class Question:
    """The variables asked for and those given, sorted into inputs, hidden units and outputs.

    `inputs` and `outputs` map a variable's place, and `hidden` a unit's number, to the position of
    its given state, or to `MISSING` if it is asked for. Each is sorted by its keys.
    """

    def __init__(self, net: Network, variables: Name | Iterable[Name], given: Given) -> None:
        check_network(net)
        several = isinstance(variables, Iterable) and not isinstance(variables, str)
        names: list[Any] = list(variables) if several else [variables]  # type: ignore[arg-type]
        if not isinstance(given, Mapping | pd.Series | None):
            raise ValueError(f"Expected given as a dict of name: state, got {given!r}.")
        given = {} if given is None else dict(given)
        sides: tuple[dict[int, int], ...] = ({}, {}, {})
        located = {name: _locate(net, name) for name in [*names, *given]}
        places = Counter(located[name][:2] for name in [*names, *given])
        if twice := [name for name in located if places[located[name][:2]] > 1]:
            raise ValueError(
                f"Expected each variable once, asked for or given, got {listing(twice)} twice."
            )
        for name, (side, key, variable) in sorted(located.items(), key=lambda item: item[1][:2]):
            sides[side][key] = variable.index(given[name]) if name in given else MISSING
        self.inputs, self.hidden, self.outputs = sides
        self.variables = [located[name][2] for name in names]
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


def observed_rows(net: Network, frame: pd.DataFrame) -> tuple[Ints, Ints]:
    """The positions of the inputs and the outputs in `frame`; outputs may be missing."""
    check_network(net)
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"Expected a DataFrame, got a {type(frame).__name__}.")
    x = encode(net.inputs, frame)
    if (x == MISSING).any():
        row, column = np.argwhere(x == MISSING)[0]
        raise ValueError(
            f"Expected every input in every row, but {net.inputs[column].name!r} is missing in "
            f"row {frame.index[row]}. Drop such rows, or use query, which sums over the prior."
        )
    labels = {fold(label) for label in frame.columns}
    spare = labels - {fold(variable.name) for variable in net.inputs + net.outputs}
    present = [i for i, variable in enumerate(net.outputs) if fold(variable.name) in labels]
    for place, variable in enumerate(net.outputs):
        # An absent column is summed out, so a misspelt one must not pass for absent.
        if place not in present and (
            not present or difflib.get_close_matches(fold(variable.name), spare)
        ):
            raise unknown("column", variable.name, frame.columns)
    y = np.full((len(frame), len(net.outputs)), MISSING)
    y[:, present] = encode([net.outputs[place] for place in present], frame)
    return x, y


def _locate(net: Network, name: Name) -> tuple[int, int, Variable]:
    known = [
        (side, place, variable)
        for side, variables in ((0, net.inputs), (2, net.outputs))
        for place, variable in enumerate(variables)
    ]
    found = [own for own in known if own[2].name == name]
    # As with states, case and 1 against "1" count only if ambiguous.
    if not found and net.hidden_unit(name) is None:
        found = [own for own in known if fold(own[2].name) == fold(name)]
    if len(found) == 1:
        return found[0]
    if (unit := net.hidden_unit(name)) is not None:
        return 1, unit, Variable(name)
    visible = [variable.name for variable in net.inputs + net.outputs]
    raise unknown("variable", name, [*visible, *net.hidden_names])
