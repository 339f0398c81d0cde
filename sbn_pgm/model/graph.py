"""A network without its numbers: the variables, their units, and which feeds which."""

import operator
import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import starmap, zip_longest

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from sbn_pgm.errors import listing, unknown
from sbn_pgm.model.arrays import Floats, Ints, Value
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.heads import OutputHeads
from sbn_pgm.model.schema import find_name
from sbn_pgm.model.variable import Input, Name, Real, Variable, checked_variables, unnamed
from sbn_pgm.model.wiring import Wiring

__all__ = ["Graph", "hidden_name"]


def hidden_name(layer: int, number: int) -> str:
    """The name of a hidden unit that was given none; both arguments count from 1."""
    return f"h{layer}_{number}"


class Graph(Value):
    """The variables of a network and the connections between their units, without a cycle.

    A *node* is a variable's number: the inputs come first, then the hidden variables, and last the
    outputs, so the nodes are in the order of their units. A node of over two states has several
    units. It is a softmax over them, and its children see them one-hot. Only inputs, and outputs
    without children, may take a binary code instead. They do if their layer has fewer units than
    one for each state would take.

    Args:
        wiring: The connections. Unless they are layered, the hidden layers are joined into one.
        inputs: The input variables, by default binary ones called x1, ….
        outputs: The output variables, by default binary ones called y1, ….
        hidden: The hidden variables, by default a binary one for each unit, named by its layer.

    Example:
        >>> a, b, c = Variable("a"), Variable("b", range(3)), Variable("c")
        >>> graph = Graph.from_edges([("c", "b"), ("b", "a"), ("c", "a")], [], [a, c], hidden=[b])
        >>> graph.unit_starts, graph.parents(graph.node("a")), graph.order
        (array([0, 3, 4, 5]), array([0, 2]), array([2, 0, 1]))
    """

    wiring: Wiring
    inputs: tuple[Input, ...]
    outputs: tuple[Variable, ...]
    encoding: Encoding
    heads: OutputHeads
    named_hidden: tuple[Variable, ...] | None
    """The hidden variables, or None if they are the default ones, which can be millions."""
    is_layered: bool
    """Whether the hidden units are binary, and each layer feeds only the next."""
    _compared = "outputs", "inputs", "named_hidden", "_real_readings", "wiring"

    def __init__(
        self,
        wiring: Wiring,
        inputs: Iterable[Input] | None = None,
        outputs: Iterable[Variable] | None = None,
        hidden: Iterable[Variable] | None = None,
    ) -> None:
        d, s = wiring.widths[0], wiring.widths[-1]
        inputs, outputs = checked_variables(
            unnamed("x", d) if inputs is None else inputs,
            unnamed("y", s) if outputs is None else outputs,
        )
        named = None if hidden is None else tuple(hidden)
        self._set(wiring=wiring, inputs=inputs, outputs=outputs, named_hidden=None)
        self._set(encoding=_fitting(Encoding, inputs, d, "inputs"))
        self._set(heads=_fitting(OutputHeads, outputs, s, "outputs"))
        self._set(is_layered=wiring.is_layered and all(v.size == 2 for v in named or ()))
        if not self.is_layered and len(wiring.widths) != 3:
            named = _default_hidden(wiring.widths) if named is None else named
            widths = wiring.widths[0], sum(wiring.widths[1:-1]), wiring.widths[-1]
            self._set(wiring=Wiring(widths, wiring.children, wiring.parents))
        defaults = map(Variable, _default_names(self.wiring.widths))
        if named is not None and any(starmap(operator.ne, zip_longest(named, defaults))):
            self._set(named_hidden=named)
        self._check_variables()
        if not self.is_layered:
            self._check_connections()

    @classmethod
    def from_edges(
        cls,
        edges: Iterable[tuple[Name, Name]],
        inputs: Sequence[Input],
        outputs: Sequence[Variable],
        hidden: Sequence[Variable] = (),
    ) -> "Graph":
        """The graph that joins all units of each (parent, child) pair of names.

        If it can be drawn in layers it is layered, and its hidden variables are sorted by layer.
        """
        inputs, outputs = checked_variables(inputs, outputs)
        d, s, edges = Encoding(inputs).width, Encoding(outputs).width, list(edges)

        def joined(hidden: Sequence[Variable], widths: Sequence[int] | Ints) -> Graph:
            bare = cls(Wiring([d, *widths, s], [], []), inputs, outputs, hidden)
            node = cache(bare.node)
            joins = [(node(child), node(parent)) for parent, child in edges]
            for child, parent in joins:
                if child < len(inputs):
                    raise ValueError(
                        f"Expected no parent for the input {inputs[child].name!r}, "
                        f"got {bare.variable(parent).name!r}."
                    )
            children, parents = np.array(joins, dtype=np.int64).reshape(-1, 2).T
            nodes = _adjacency(children, parents, bare.node_count)
            units = nodes[bare.node_of][:, bare.node_of].sorted_indices().tocoo()
            return cls(Wiring([d, *widths, s], units.row, units.col), inputs, outputs, hidden)

        graph = joined(hidden, [Encoding(hidden).width])
        # In layers, a hidden unit stands as far before the outputs as any path to them is long.
        heights = graph._steps_up(np.arange(graph.first_output, graph.node_count))
        heights = heights[graph.first_hidden : graph.first_output]
        has_links = (graph.edges.indices >= graph.first_output).any()
        if has_links or np.isinf(heights).any() or any(variable.size != 2 for variable in hidden):
            return graph
        by_layer = [hidden[place] for place in np.argsort(-heights, kind="stable")]
        layered = joined(by_layer, np.bincount(heights.astype(np.int64))[:0:-1])
        return layered if layered.is_layered else graph

    def with_wiring(self, wiring: Wiring, inputs: Iterable[Input] | None = None) -> "Graph":
        """The same variables, or the same but for the `inputs`, under other connections."""
        inputs = self.inputs if inputs is None else inputs
        return Graph(wiring, inputs, self.outputs, self.named_hidden)

    @property
    def first_hidden(self) -> int:
        """The node at which the hidden variables start."""
        return len(self.inputs)

    @property
    def first_output(self) -> int:
        """The node at which the outputs start."""
        named = self.named_hidden
        units = int(self.wiring.starts[-2] - self.wiring.starts[1])
        return len(self.inputs) + (units if named is None else len(named))

    @property
    def node_count(self) -> int:
        """The number of variables, hidden ones included."""
        return self.first_output + len(self.outputs)

    @cached_property
    def hidden(self) -> tuple[Variable, ...]:
        """The hidden variables."""
        return self.named_hidden or _default_hidden(self.wiring.widths)

    @property
    def hidden_names(self) -> tuple[Name, ...]:
        """The names of the hidden variables."""
        if self.named_hidden is None:
            return tuple(_default_names(self.wiring.widths))
        return tuple(variable.name for variable in self.named_hidden)

    @property
    def variables(self) -> tuple[Input, ...]:
        """The variable of each node."""
        return self.inputs + self.hidden + self.outputs

    def variable(self, node: int) -> Input:
        """The variable of one node, without making those of all hidden units."""
        if node < self.first_hidden:
            return self.inputs[node]
        if node >= self.first_output:
            return self.outputs[node - self.first_output]
        if self.named_hidden is not None:
            return self.named_hidden[node - self.first_hidden]
        unit = node - self.first_hidden + self.wiring.widths[0]
        layer = int(self.wiring.layer_of(np.array(unit)))
        return Variable(hidden_name(layer, unit - int(self.wiring.starts[layer]) + 1))

    def node(self, name: object) -> int:
        """The node called `name`. Case and spaces count only if they are ambiguous."""
        if (node := self._default_node(name)) is not None:
            return node
        if isinstance(name, Name) and name in self._named_nodes:
            return self._named_nodes[name]
        names = list(self._named_nodes)
        if len(found := find_name(names, name)) != 1:
            known = [variable.name for variable in self.inputs + self.outputs]
            raise unknown("variable", name, [*known, *self.hidden_names])
        return self._named_nodes[names[found[0]]]

    @cached_property
    def sizes(self) -> Ints:
        """The number of states of each node; 0 for a real input."""
        sizes = np.full(self.first_output - self.first_hidden, 2)
        if self.named_hidden:
            sizes[:] = [variable.size for variable in self.named_hidden]
        return np.concatenate([self.encoding.sizes, sizes, self.heads.sizes])

    @cached_property
    def unit_starts(self) -> Ints:
        """Node i has the units from `unit_starts[i]` up to `unit_starts[i + 1]`."""
        sizes = self.sizes[self.first_hidden : self.first_output]
        hidden = np.where(sizes > 2, sizes, sizes - 1)
        return np.concatenate([[0], self.encoding.widths, hidden, self.heads.widths]).cumsum()

    @cached_property
    def node_of(self) -> Ints:
        """The node of each unit."""
        return np.repeat(np.arange(self.node_count), np.diff(self.unit_starts))

    def units(self, node: int) -> slice:
        """The units of a node."""
        return slice(int(self.unit_starts[node]), int(self.unit_starts[node + 1]))

    def units_of(self, nodes: Iterable[int]) -> Ints:
        """The units of each of `nodes` in turn."""
        starts = self.unit_starts
        units = [unit for node in nodes for unit in range(starts[node], starts[node + 1])]
        return np.array(units, dtype=np.int64)

    @cached_property
    def edges(self) -> sparse.csr_array:
        """Children × parents, over the nodes: true where any of their units are connected."""
        ends = self.node_of[self.wiring.children], self.node_of[self.wiring.parents]
        return _adjacency(*ends, self.node_count)

    def parents(self, node: int) -> Ints:
        """The parents of a node, ascending."""
        edges = self.edges
        return edges.indices[edges.indptr[node] : edges.indptr[node + 1]].astype(np.int64)

    def ancestors(self, nodes: Sequence[int] | Ints) -> NDArray[np.bool_]:
        """A mask of `nodes` and all their ancestors."""
        return np.isfinite(self._steps_up(nodes))

    @cached_property
    def depths(self) -> Ints:
        """For each node a number above those of its parents, and 0 only for the inputs.

        Nodes of one depth are independent given those before them. In a layered graph a node's
        depth is its layer, and otherwise it is as small as it can be.
        """
        if self.is_layered:
            last = len(self.wiring.widths) - 1
            hidden = np.repeat(np.arange(1, last), self.wiring.widths[1:-1])
            return np.pad(hidden, (len(self.inputs), len(self.outputs)), constant_values=(0, last))
        children, waiting = self.edges.T.tocsr(), np.diff(self.edges.indptr)
        depths = (np.arange(self.node_count) >= self.first_hidden).astype(np.int64)
        ready = np.flatnonzero(waiting == 0).tolist()
        for node in ready:
            followers = children.indices[children.indptr[node] : children.indptr[node + 1]]
            depths[followers] = np.maximum(depths[followers], depths[node] + 1)
            waiting[followers] -= 1
            ready += followers[waiting[followers] == 0].tolist()
        if waiting.any():
            import networkx as nx  # Only this error needs it, and it is slow to import.

            edges = nx.find_cycle(nx.DiGraph(children))
            cycle = " → ".join(repr(self.variable(node).name) for node, _ in [*edges, edges[0]])
            raise ValueError(f"Expected a graph without a cycle, got {cycle}.")
        return depths

    @property
    def order(self) -> Ints:
        """The nodes, each after its parents."""
        return np.argsort(self.depths, kind="stable")

    @cached_property
    def _named_nodes(self) -> dict[Name, int]:
        sides = (self.inputs, self.named_hidden or (), self.outputs)
        firsts = 0, self.first_hidden, self.first_output
        return {
            variable.name: first + place
            for side, first in zip(sides, firsts, strict=True)
            for place, variable in enumerate(side)
        }

    def _default_node(self, name: object) -> int | None:
        """The node of a hidden unit that is called h{layer}_{number} by default."""
        match = re.fullmatch(r"h([1-9][0-9]*)_([1-9][0-9]*)", str(name))
        if match and self.named_hidden is None:
            (layer, number), widths = map(int, match.groups()), self.wiring.widths
            if layer < len(widths) - 1 and number <= widths[layer]:
                return self.first_hidden + int(self.wiring.starts[layer]) - widths[0] + number - 1
        return None

    def _steps_up(self, nodes: Sequence[int] | Ints) -> Floats:
        """For each node, the length of its shortest path to any of `nodes`; inf if it has none."""
        return csgraph.dijkstra(self.edges, indices=nodes, unweighted=True, min_only=True)

    def _check_variables(self) -> None:
        hidden = self.named_hidden or ()
        for variable in hidden:
            if not isinstance(variable, Variable):
                raise ValueError(f"Expected discrete hidden variables, got {variable!r}.")
        checked_variables(self.inputs + hidden, self.outputs)
        for name in (variable.name for variable in self.inputs + self.outputs):
            if self._default_node(name) is not None:
                raise ValueError(f"{name!r} is the name of a hidden unit; rename the variable.")
        units = sum(self.wiring.widths[1:-1])
        if self.named_hidden is not None and (got := Encoding(hidden).width) != units:
            raise ValueError(f"Expected hidden variables with {units} units, got {got}.")

    def _check_connections(self) -> None:
        self.depths  # noqa: B018 (finding the depths is what refuses a cycle)
        places = np.unique(self.edges.indices) - self.first_output
        coded = [self.outputs[i].name for i in places[places >= 0] if self.outputs[i].size > 2]
        if coded and not self.heads.softmax:
            raise ValueError(f"Expected a softmax for {listing(coded)}, since they have children.")

    @property
    def _real_readings(self) -> list[tuple[object, ...]]:
        return [(v.mean, v.squash) for v in self.inputs if isinstance(v, Real)]

    def __repr__(self) -> str:
        return f"Graph({self.node_count} nodes, {self.wiring.connections} connections)"


def _fitting(kind: type[Encoding], variables: Sequence[Input], width: int, side: str) -> Encoding:
    """The encoding, one-hot or else in binary codes, that gives the variables `width` units.

    The width tells, because a variable of over two states has more states than bits.
    """
    if (one_hot := kind(variables, True)).width == width:
        return one_hot
    if (coded := kind(variables, False)).width == width:
        return coded
    other = f", or {one_hot.width} with a unit for each state" if one_hot.one_hot else ""
    raise ValueError(f"Expected {side} that take {width} bits, got {coded.width} bits{other}.")


def _adjacency(children: Ints, parents: Ints, count: int) -> sparse.csr_array:
    """Children × parents over `count` nodes: true for each pair, however often it is listed."""
    return sparse.csr_array((np.ones(len(children), bool), (children, parents)), (count, count))


def _default_names(widths: Sequence[int]) -> Iterable[str]:
    for layer, width in enumerate(widths[1:-1], start=1):
        yield from (hidden_name(layer, number) for number in range(1, width + 1))


def _default_hidden(widths: Sequence[int]) -> tuple[Variable, ...]:
    return tuple(map(Variable, _default_names(widths)))
