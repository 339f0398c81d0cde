"""What a file of any format declares, checked as it is read."""

import math
from collections.abc import Sequence

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import TabularCPD

from sbn_adapters.pgmpy.model import Model
from sbn_adapters.pgmpy.tables import check_columns, plain_cpd
from sbn_pgm.errors import listing
from sbn_pgm.model.arrays import Floats

__all__ = ["Declarations", "numbers"]

Family = dict[str, list[str]]


class Declarations:
    """The variables of a file, all of which are added first, and then their tables."""

    def __init__(self) -> None:
        self.states: dict[str, list[str]] = {}
        self.cpds: dict[str, TabularCPD] = {}

    def add_variable(self, name: str, states: list[str]) -> None:
        """Declare a variable."""
        if name in self.states:
            raise ValueError(f"expected one declaration for each variable, got more for {name!r}.")
        if not (name and states and all(states)) or len(set(states)) < len(states):
            raise ValueError(f"expected a name and distinct states, got {name!r} with {states}.")
        self.states[name] = states

    def family(self, name: str, parents: Sequence[str]) -> Family:
        """The states of a variable and of its parents."""
        scope = [name, *parents]
        if strays := [own for own in scope if own not in self.states]:
            raise ValueError(f"a table has a variable that is not declared: {listing(strays)}.")
        if len(set(scope)) < len(scope):
            raise ValueError(f"expected distinct parents of {name!r}, got {listing(parents)}.")
        return {own: self.states[own] for own in scope}

    def add_table(self, family: Family, values: Floats, by_column: bool = True) -> None:
        """Give a variable its table. The last parent's state changes faster than the first's.

        The variable's own state changes fastest if the values are `by_column`, and else slowest.
        """
        name, entries = next(iter(family)), math.prod(map(len, family.values()))
        if name in self.cpds:
            raise ValueError(f"expected one table for each variable, got more for {name!r}.")
        if values.size != entries:
            raise ValueError(f"expected {entries} numbers for {name!r}, got {values.size}.")
        table = values.reshape(-1, len(family[name])).T if by_column else values
        self.cpds[name] = plain_cpd(family, table)
        check_columns(self.cpds[name])

    def model(self) -> Model:
        """The model, once nothing is found to be missing."""
        if not self.states:
            raise ValueError("expected BIF, XMLBIF, NET or XDSL, but found no variable.")
        if lacking := [name for name in self.states if name not in self.cpds]:
            raise ValueError(f"expected a table for {listing(lacking)}, got none.")
        model = Model.of(self.cpds[name] for name in self.states)
        if not nx.is_directed_acyclic_graph(model):
            cycle = [parent for parent, _ in nx.find_cycle(model)]
            raise ValueError(f"expected no cycle of parents, got {listing(cycle)}.")
        return model


def numbers(text: str, name: str) -> Floats:
    """The numbers in the table of `name`, between spaces, commas or brackets."""
    try:
        values = np.array(text.translate(str.maketrans(",()", "   ")).split(), dtype=np.float64)
    except ValueError as error:
        raise ValueError(f"expected numbers in the table of {name!r}, but {error}.") from None
    if not (values >= 0).all():
        raise ValueError(f"expected probabilities in the table of {name!r}, got {values.min()}.")
    return values
