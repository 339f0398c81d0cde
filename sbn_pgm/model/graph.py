"""A network without its numbers: the variables, their units, and which feeds which."""

import operator
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import starmap, zip_longest

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from sbn_pgm.errors import listing, unknown
from sbn_pgm.model.arrays import Frozen, Ints
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.heads import OutputHeads
from sbn_pgm.model.schema import find_name
from sbn_pgm.model.units import UnitLayout, has_unit_per_state
from sbn_pgm.model.variable import Input, Name, Real, Variable, checked_variables, unnamed
from sbn_pgm.model.wiring import Wiring

__all__ = ["Graph", "hidden_name"]


def hidden_name(layer: int, number: int) -> str:
    """The name of a hidden unit that was given none; both arguments count from 1."""
    return f"h{layer}_{number}"


class Graph(Frozen):
    """The variables of a network and the connections between their units, without a cycle.

    A *node* is a variable's number: the inputs come first, then the hidden variables, and last the
    outputs, so the nodes are in the order of their units. A node of over two states has several
    units. It is a softmax over them, and its children see them one-hot. Only inputs, and outputs
    without children, may take a binary code instead.

    Args:
        wiring: The connections. Unless they are layered, the hidden layers are joined into one.
        inputs: The input variables.
        outputs: The output variables.
        hidden: The hidden variables, by default a binary one for each unit, named by its layer.
        one_hot: Whether inputs of over two states have a unit for each state, or a binary code.
        softmax: The same for the outputs.

    Example:
        >>> a, b, c = Variable("a"), Variable("b", range(3)), Variable("c")
        >>> graph = Graph.from_edges([("c", "b"), ("b", "a"), ("c", "a")], [], [a, c], hidden=[b])
        >>> graph.unit_starts, graph.parents(graph.node("a")), graph.order
        (array([0, 3, 4, 5]), array([0, 2]), array([2, 0, 1]))
    """

    wiring: Wiring
    inputs: tuple[Input, ...]
    outputs: tuple[Variable, ...]
    encoding: InputEncoding
    heads: OutputHeads
    named_hidden: tuple[Variable, ...] | None
    """The hidden variables, or None if they are the default ones, which can be millions."""
    is_layered: bool
    """Whether the hidden units are binary, and each layer feeds only the next."""

    def __init__(
        self,
        wiring: Wiring,
        inputs: Iterable[Input],
        outputs: Iterable[Variable],
        hidden: Iterable[Variable] | None = None,
        *,
        one_hot: bool = True,
        softmax: bool = True,
    ) -> None:
        inputs, outputs = checked_variables(inputs, outputs)
        named = None if hidden is None else tuple(hidden)
        self._set(wiring=wiring, inputs=inputs, outputs=outputs, named_hidden=None)
        self._set(encoding=InputEncoding(inputs, one_hot), heads=OutputHeads(outputs, softmax))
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
    def of_wiring(
        cls,
        wiring: Wiring,
        inputs: Iterable[Input] | None = None,
        outputs: Iterable[Variable] | None = None,
    ) -> "Graph":
        """The graph whose encoding and heads are those that fit the first and the last width.

        The variables are binary ones called x1, … and y1, … by default.
        """
        d, s = wiring.widths[0], wiring.widths[-1]
        inputs, outputs = checked_variables(
            unnamed("x", d) if inputs is None else inputs,
            unnamed("y", s) if outputs is None else outputs,
        )
        one_hot = has_unit_per_state(inputs, d, "inputs")
        softmax = has_unit_per_state(outputs, s, "outputs")
        return cls(wiring, inputs, outputs, one_hot=one_hot, softmax=softmax)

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
        sides: list[Sequence[Input]] = [inputs, hidden, checked_variables(inputs, outputs)[1]]
        widths = [UnitLayout(side, per_state=True).width for side in sides]
        bare = cls(Wiring(widths, [], []), inputs, outputs, hidden)
        pairs = sorted({(bare.node(child), bare.node(parent)) for parent, child in edges})
        for child, parent in pairs:
            if child < len(inputs):
                names = inputs[child].name, bare.variable(parent).name
                raise ValueError("Expected no parent for the input {!r}, got {!r}.".format(*names))
        graph = bare._joining(pairs, widths)
        if any(variable.size != 2 for variable in hidden):
            return graph
        # In layers, a hidden unit stands as far before the outputs as its longest path is long.
        heights = np.zeros(graph.node_count, dtype=np.int64)
        for node in graph.order[::-1].tolist():
            parents = graph.parents(node)
            heights[parents] = np.maximum(heights[parents], heights[node] + 1)
        heights = heights[graph.first_hidden : graph.first_output]
        if not heights.all():
            return graph
        ranks, nodes = np.argsort(-heights, kind="stable"), np.arange(graph.node_count)
        nodes[graph.first_hidden + ranks] = graph.first_hidden + np.arange(len(hidden))
        layered = cls(bare.wiring, inputs, outputs, [hidden[rank] for rank in ranks])._joining(
            [(nodes[child], nodes[parent]) for child, parent in pairs],
            [widths[0], *np.bincount(heights)[:0:-1], widths[2]],
        )
        return layered if layered.is_layered else graph

    def with_wiring(self, wiring: Wiring, inputs: Iterable[Input] | None = None) -> "Graph":
        """The same variables, or the same but for the `inputs`, under other connections."""
        return Graph(
            wiring,
            self.inputs if inputs is None else inputs,
            self.outputs,
            self.named_hidden,
            one_hot=self.encoding.one_hot,
            softmax=self.heads.softmax,
        )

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
        sizes = np.full(self.node_count, 2)
        for node in self._named_nodes.values():
            variable = self.variable(node)
            sizes[node] = 0 if isinstance(variable, Real) else variable.size
        return sizes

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
        shape = self.node_count, self.node_count
        edges = sparse.csr_array((np.ones(len(ends[0]), dtype=bool), ends), shape=shape)
        edges.sum_duplicates()
        return edges

    def parents(self, node: int) -> Ints:
        """The parents of a node, ascending."""
        edges = self.edges
        return edges.indices[edges.indptr[node] : edges.indptr[node + 1]].astype(np.int64)

    def ancestors(self, nodes: Sequence[int] | Ints) -> NDArray[np.bool_]:
        """A mask of `nodes` and all their ancestors."""
        if not len(nodes):
            return np.zeros(self.node_count, dtype=bool)
        steps = csgraph.dijkstra(self.edges, indices=nodes, unweighted=True, min_only=True)
        return np.isfinite(steps)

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
            raise self._cycle_error(waiting > 0)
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

    def _joining(self, pairs: Sequence[tuple[int, int]], widths: Sequence[int]) -> "Graph":
        """These variables, with all units of each (child, parent) pair of nodes connected."""
        ends, shape = np.array(pairs, dtype=np.int64).reshape(-1, 2).T, (self.node_count,) * 2
        edges = sparse.csr_array((np.ones(len(pairs)), tuple(ends)), shape=shape)
        units = edges[self.node_of][:, self.node_of].sorted_indices().tocoo()
        return Graph(Wiring(widths, units.row, units.col), self.inputs, self.outputs, self.hidden)

    def _check_variables(self) -> None:
        widths = self.wiring.widths
        hidden = self.named_hidden
        for variable in hidden or ():
            if not isinstance(variable, Variable):
                raise ValueError(f"Expected discrete hidden variables, got {variable!r}.")
        checked_variables(self.inputs + (hidden or ()), self.outputs)
        for name in (variable.name for variable in self.inputs + self.outputs):
            if self._default_node(name) is not None:
                raise ValueError(f"{name!r} is the name of a hidden unit; rename the variable.")
        expected = widths[0], sum(widths[1:-1]), widths[-1]
        hidden_units = expected[1] if hidden is None else UnitLayout(hidden, per_state=True).width
        if (got := (self.encoding.width, hidden_units, self.heads.width)) != expected:
            raise ValueError(f"Expected variables with {expected} units, got {got}.")

    def _check_connections(self) -> None:
        self.depths  # noqa: B018 (finding the depths is what refuses a cycle)
        parents = np.unique(self.edges.indices)
        outputs = [self.variable(node) for node in parents[parents >= self.first_output].tolist()]
        coded = [v.name for v in outputs if isinstance(v, Variable) and v.size > 2]
        if coded and not self.heads.softmax:
            raise ValueError(f"Expected a softmax for {listing(coded)}, since they have children.")

    def _cycle_error(self, stuck: NDArray[np.bool_]) -> ValueError:
        """The error that names a cycle among the `stuck` nodes, which each have a stuck parent."""
        path = [int(stuck.argmax())]
        while path[-1] not in path[:-1]:
            parents = self.parents(path[-1])
            path.append(int(parents[stuck[parents]][0]))
        cycle = [repr(self.variable(node).name) for node in path[path.index(path[-1]) :]]
        return ValueError(f"Expected a graph without a cycle, got {' → '.join(cycle[::-1])}.")

    def _real_readings(self) -> list[tuple[object, ...]]:
        return [(v.mean, v.squash) for v in self.inputs if isinstance(v, Real)]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Graph)
            and (self.inputs, self.outputs) == (other.inputs, other.outputs)
            and self.named_hidden == other.named_hidden
            and self._real_readings() == other._real_readings()
            and self.wiring == other.wiring
        )

    def __repr__(self) -> str:
        return f"Graph({self.node_count} nodes, {self.wiring.connections} connections)"


def _default_names(widths: Sequence[int]) -> Iterable[str]:
    for layer, width in enumerate(widths[1:-1], start=1):
        yield from (hidden_name(layer, number) for number in range(1, width + 1))


def _default_hidden(widths: Sequence[int]) -> tuple[Variable, ...]:
    return tuple(map(Variable, _default_names(widths)))
