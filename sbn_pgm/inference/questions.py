"""Users' questions in the engine's terms: names to units, states to positions, rows to tables."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.model import Graph, Input, Name, Network, Real
from sbn_pgm.model.arrays import Floats, Ints, finite
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import check_table_size, combinations
from sbn_pgm.model.schema import Unknown, cell_value, encode_rows

__all__ = [
    "Given",
    "Likelihoods",
    "Question",
    "cell_of",
    "check_roles",
    "named_nodes",
    "observed_rows",
]

Given = Mapping[Name, object] | None
Likelihoods = Mapping[Name, Any] | None


class Question:
    """What is asked, observed and set, as nodes of a network that has the rest built in.

    In `net` the real inputs that were given are fixed at their values in `reals`, inputs that were
    set are gone, and other nodes that were set have no parents and count as observed. A value in
    `given` or `do` that is missing, such as NaN, says nothing. With `has_rows`, a table is yet to
    give the real inputs.
    """

    def __init__(
        self,
        net: Network,
        variables: Name | Iterable[Name],
        given: Given,
        likelihood: Likelihoods = None,
        do: Given = None,
        *,
        has_rows: bool = False,
    ) -> None:
        check_network(net)
        graph = net.graph
        asked = named_nodes(graph, variables)
        seen, settings = _cells(graph, "given", given), _cells(graph, "do", do)
        soft = _likelihoods(graph, likelihood)
        check_roles(graph, asked, [node for node, _ in seen + settings], [n for n, _ in soft])
        _check_interventions(net, [node for node, _ in settings])

        self.reals: dict[Name, float] = {
            graph.inputs[node].name: value
            for node, value in seen
            if isinstance(graph.variable(node), Real)
        }
        self.settings: dict[Name, object] = {
            graph.inputs[node].name: cell_of(graph.inputs[node], value)
            for node, value in settings
            if node < graph.first_hidden
        }
        """The inputs that were set, with their states or numbers."""
        if cut := [node for node, _ in settings if node >= graph.first_hidden]:
            net = net.without_parents(cut)
        net = net.fix_inputs(self.settings, intervene=True).fix_inputs(self.reals)
        if net.compact_prior.reals is None and not has_rows:
            net.discrete_inputs("Name each in given: they have no prior.")
        gone = sorted(graph.node(name) for name in self.reals | self.settings)

        def renumbered(node: int) -> int:
            return node - bisect_left(gone, node)

        self.nodes: list[int] = [*map(renumbered, asked)]
        """The nodes asked for, in the user's order."""
        self.variables: list[Any] = [*map(net.graph.variable, self.nodes)]
        self.observed: dict[int, int] = {
            renumbered(node): int(value) for node, value in seen + settings if node not in gone
        }
        self.likelihoods: dict[int, Floats] = {renumbered(node): weights for node, weights in soft}
        """For each node with soft evidence, a weight for each state; the largest is 1."""
        # With every input given, p(y|x) needs no prior, even one that rules this x out.
        every_input = all(node in self.observed for node in range(len(net.inputs)))
        self.net = net.with_prior(None) if every_input and net.inputs else net
        check_table_size(combinations(self.variables), "The answer", "Ask for fewer variables.")

    @property
    def findings(self) -> Findings:
        """The single row of what is known. With open real inputs, every input has a column."""
        inputs = len(self.net.inputs) if self.net.encoding.is_real.any() else 0
        cells = dict.fromkeys(range(inputs), np.nan) | self.observed
        values = np.array([[*cells.values()]], dtype=np.float64)
        return Findings(np.array([*cells], dtype=np.int64), values, self.likelihoods)


def observed_rows(
    net: Network, frame: pd.DataFrame, unknown: Unknown = "error"
) -> tuple[Floats, Ints]:
    """The input values and the output positions in `frame`; any of them may be missing."""
    check_network(net)
    return encode_rows(net.inputs, net.outputs, frame, unknown)


def named_nodes(graph: Graph, names: Any) -> list[int]:
    """The nodes of one name, or of several."""
    are_several = isinstance(names, Iterable) and not isinstance(names, str)
    return [*map(graph.node, names if are_several else [names])]


def _cells(graph: Graph, argument: str, cells: Given) -> list[tuple[int, float]]:
    """The node and the position or number of each cell that is not missing."""
    if not isinstance(cells, Mapping | pd.Series | None):
        raise ValueError(f"Expected {argument} as a dict of name: state, got {cells!r}.")
    pairs = [(graph.node(name), cell) for name, cell in ({} if cells is None else cells).items()]
    values = [(node, cell_value(graph.variable(node), cell)) for node, cell in pairs]
    return [(node, value) for node, value in values if not math.isnan(value)]


def cell_of(variable: Input, value: float) -> object:
    """The state at this position, or the number of a real input."""
    return value if isinstance(variable, Real) else variable.states[int(value)]


def _likelihoods(graph: Graph, likelihood: Likelihoods) -> list[tuple[int, Floats]]:
    """The node of each piece of soft evidence, and its weights, scaled to a peak of 1."""
    if not isinstance(likelihood, Mapping | None):
        raise ValueError(f"Expected likelihood as a dict of name: weights, got {likelihood!r}.")
    found = []
    for name, numbers in (likelihood or {}).items():
        node = graph.node(name)
        if isinstance(variable := graph.variable(node), Real):
            raise ValueError(f"{name!r} is a real input, which can be given but has no states.")
        order: Any = range(variable.size)
        if isinstance(numbers, Mapping | pd.Series):
            order = [variable.index(state) for state in numbers.keys()]  # noqa: SIM118
            numbers = [number for _, number in numbers.items()]
        weights = finite(numbers, f"weights in the likelihood of {name!r}")
        if weights.shape != (variable.size,) or sorted(order) != [*range(variable.size)]:
            raise ValueError(
                f"Expected a likelihood for each state of {name!r} ({listing(variable.states)}), "
                f"got {weights.size} number(s)."
            )
        if (weights < 0).any() or not weights.any():
            raise ValueError(
                f"Expected a likelihood of {name!r} that is 0 or more, and not 0 for every state, "
                f"got {weights.tolist()}."
            )
        found.append((node, weights[np.argsort(order)] / weights.max()))
    return found


def check_roles(graph: Graph, asked: list[int], fixed: list[int], soft: list[int]) -> None:
    """Refuse a node with two roles. Only soft evidence goes together with being asked for."""
    for node in asked:
        if isinstance(variable := graph.variable(node), Real):
            raise ValueError(
                f"{variable.name!r} is a real input, which can be given but not asked for."
            )
    for nodes in asked + fixed, soft + fixed:
        if twice := [graph.variable(n).name for n, count in Counter(nodes).items() if count > 1]:
            raise ValueError(
                f"Expected each variable once, asked for, given or set, got {listing(twice)} twice."
            )


def _check_interventions(net: Network, nodes: list[int]) -> None:
    """Refuse to set a node whose parents are not its causes."""
    graph = net.graph
    for node in nodes:
        # The hidden units of a construction are ours, even where its outputs' edges are the user's.
        is_ours = not net.causal or (net.construction is not None and node < graph.first_output)
        if node >= graph.first_hidden and is_ours:
            raise ValueError(
                f"Cannot set {graph.variable(node).name!r} by do: the edges into it were not given "
                "as causes, so only inputs can be set. Use construct_from_pgmpy on a Bayesian "
                "network, fit(graph=) on your own edges, or Network.from_graph."
            )
