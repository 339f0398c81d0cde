"""What a file of any format declares, checked as it is read."""

import json
import math
import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import TabularCPD

from sbn_adapters.pgmpy.cpd import SigmoidCPD, SoftmaxCPD
from sbn_adapters.pgmpy.model import Model
from sbn_adapters.pgmpy.nodes import MARKS
from sbn_adapters.pgmpy.tables import check_columns, plain_cpd, values_of
from sbn_pgm.errors import listing
from sbn_pgm.model.arrays import Floats

__all__ = ["PROPERTY", "Declarations", "numbers"]

PROPERTY = "sbn"
"""The name of the property in which a variable has its weights, marks and latent flag, as JSON."""

Family = dict[str, list[str]]


class Declarations:
    """The variables of a file, all of which are added first, and then their tables."""

    def __init__(self) -> None:
        self.states: dict[str, list[str]] = {}
        self.cpds: dict[str, TabularCPD] = {}
        self.records: dict[str, dict[str, Any]] = {}
        """What `write_model` has left in each variable's property."""

    def add_variable(self, name: str, states: list[str], properties: Iterable[str] = ()) -> None:
        """Declare a variable, with its properties as `name = value`."""
        if name in self.states:
            raise ValueError(f"expected one declaration for each variable, got more for {name!r}.")
        if not (name and states and all(states)) or len(set(states)) < len(states):
            raise ValueError(f"expected a name and distinct states, got {name!r} with {states}.")
        self.states[name], self.records[name] = states, {}
        for key, _, value in (text.partition("=") for text in properties):
            if key.strip() == PROPERTY:
                self.records[name] = _record(value, name)

    def family(self, name: str, parents: Sequence[str]) -> Family:
        """The states of a variable and of its parents."""
        scope = [name, *parents]
        if strays := [node for node in scope if node not in self.states]:
            raise ValueError(f"a table has a variable that is not declared: {listing(strays)}.")
        if len(set(scope)) < len(scope):
            raise ValueError(f"expected distinct parents of {name!r}, got {listing(parents)}.")
        return {node: self.states[node] for node in scope}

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
        # If another program has changed the table or its parents since, the weights are stale.
        with suppress(KeyError, TypeError, ValueError):
            weights, bias = self.records[name]["weights"], self.records[name]["bias"]
            kind = SoftmaxCPD if np.ndim(bias) else SigmoidCPD
            cpd = kind(name, dict(zip(list(family)[1:], weights, strict=True)), bias, family)
            if np.allclose(values_of(cpd), values_of(self.cpds[name]), rtol=1e-6, atol=1e-30):
                self.cpds[name] = cpd

    def model(self) -> Model:
        """The model, once nothing is found to be missing."""
        if not self.states:
            raise ValueError("expected BIF, XMLBIF, NET or XDSL, but found no variable.")
        if lacking := [name for name in self.states if name not in self.cpds]:
            raise ValueError(f"expected a table for {listing(lacking)}, got none.")
        model = Model.of(self.cpds[name] for name in self.states)
        model.latents = {name for name, record in self.records.items() if record.get("latent")}
        model.graph[MARKS] = {
            name: {key: record[key] for key in ("role", "layer", "causes") if key in record}
            for name, record in self.records.items()
        }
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


def _record(text: str, name: str) -> dict[str, Any]:
    """The JSON in a property. BIF has no way to escape a double quote, so single ones stand in."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        record = json.loads(text.replace("'", '"'))
        has_role = record.get("role", "input") in ("input", "hidden", "output")
        if has_role and 0 <= operator.index(record.get("layer", 0)) < 2**24:
            return record
    raise ValueError(f"expected the {PROPERTY} property of {name!r} as write_model left it.")
