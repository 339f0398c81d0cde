"""The names of the nodes that an export adds, and how to know them again in a model.

Only names, states and the order of the nodes survive a file, so those must be enough. `latents`
and the classes of the CPDs settle the doubtful cases where they are there.
"""

import re
from collections.abc import Hashable, Iterable
from typing import Any

from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.cpd import LogisticCPD
from sbn_adapters.pgmpy.sum_chains import parse_state
from sbn_pgm.errors import unknown
from sbn_pgm.model import Variable
from sbn_pgm.model.cells import as_state
from sbn_pgm.model.schema import find_name

__all__ = [
    "EXPORTED",
    "PRIOR",
    "SOURCE",
    "SOURCES",
    "Node",
    "Nodes",
    "SingleStateOutput",
    "bit_name",
    "prior_states",
    "sum_name",
]

Node = Hashable

EXPORTED = "exported"
"""The key in `model.graph` which says that the added nodes are exactly the latent ones."""
PRIOR = "input_combination"
"""The common parent of inputs that depend on each other."""
SOURCE, SOURCES = "input_source", ["independent", "listed"]
"""The root that chooses between the two parts of a mixed prior, and its states."""


def prior_states(rows: int, mixed: bool) -> list[str]:
    """The states of the `PRIOR` node: the listed combinations, and in a mixture one for no row."""
    return [f"row{number}" for number in range(1, rows + 1)] + SOURCES[:mixed]


def bit_name(variable: Node, number: int) -> str:
    """The unit for one bit of a variable with over two states; bit 1 is the highest."""
    return f"{variable}_bit{number}"


def sum_name(unit: Node, rank: int) -> str:
    """A link of the chain of `unit`. Links that add the same parent have the same `rank`."""
    return f"{unit}_sum{rank}"


class SingleStateOutput(TabularCPD):
    """An output with one state. It has no units, so only its class tells it from an input."""

    def copy(self) -> "SingleStateOutput":
        """An independent copy of the same class."""
        return SingleStateOutput(self.variable, 1, self.get_values(), state_names=self.state_names)


class Nodes:
    """The nodes of any discrete model, by the part that they would play in an export."""

    def __init__(self, model: DiscreteBayesianNetwork) -> None:
        if not isinstance(model, DiscreteBayesianNetwork):
            raise ValueError(f"Expected a DiscreteBayesianNetwork, got {type(model).__name__}.")
        cpds = {cpd.variable: cpd for cpd in model.cpds}
        for node in model:
            if node not in cpds:
                raise ValueError(f"Expected a table for every node, got none for {node!r}.")
        self.cpds: dict[Node, Any] = {node: cpds[node] for node in model}
        self.parents: dict[Node, list[Node]] = {n: c.variables[1:] for n, c in self.cpds.items()}
        self.states: dict[Node, list[Any]] = {n: c.state_names[n] for n, c in self.cpds.items()}
        self.children: dict[Node, list[Node]] = {node: list(model.succ[node]) for node in model}
        for node, parents in self.parents.items():
            if set(parents) != set(model.pred[node]):
                raise ValueError(
                    f"Expected the table of {node!r} to have the parents "
                    f"{list(model.pred[node])} of the graph, got {parents}."
                )
            for parent in parents:
                if list(seen := self.cpds[node].state_names[parent]) != list(self.states[parent]):
                    raise ValueError(
                        f"Expected the states {self.states[parent]} of {parent!r} in the table of "
                        f"{node!r}, got {seen}."
                    )
        self.depth: int = max((getattr(cpd, "layer", 0) or 0 for cpd in model.cpds), default=0)
        """The output layer's number if the model records it, else 0."""
        self.hidden: dict[Node, tuple[int, int]] = {}
        """Layer and number of each node that is named like a hidden unit."""
        self.sums: dict[Node, int] = {}
        """The rank of each link."""
        self.bits: dict[Node, list[Node]] = {}
        """The units of each variable with over two states, highest bit first."""
        self.prior: Node | None = None
        self.source: Node | None = None
        for node in model.latents if model.latents or EXPORTED in model.graph else model:
            self._recognise(node)
        for bits in self.bits.values():
            bits.sort(key=lambda bit: int(str(bit).rpartition("_bit")[2].rstrip("_")))
        added = {*self.hidden, *self.sums, self.prior, self.source}.union(*self.bits.values())
        self.own: list[Node] = [node for node in model if node not in added]
        """The user's own variables."""

    @property
    def input_bits(self) -> set[Node]:
        """The units that repeat a bit of an input."""
        return {b for v, bits in self.bits.items() for b in bits if v in self.parents[b]}

    def listed(self, names: Iterable[Node] | Node | None) -> list[Node]:
        """The nodes that one name, several or None stand for."""
        if names is None:
            return []
        if isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        return [name if name in self.cpds else self._spelt(name) for name in names]

    def variable(self, node: Any) -> Variable:
        """The node with its states, in the model's order."""
        return Variable(node, map(as_state, self.states[node]))

    @property
    def inputs(self) -> list[Node]:
        """The user's variables that start the graph."""
        inputs, own, past_inputs = [], set(self.own), False
        for node, parents in self.parents.items():
            starts = set(parents) <= {self.prior}
            if not parents and not self.children[node]:
                starts = self._is_idle_input(node, past_inputs)
            if starts and node in own:
                inputs.append(node)
            past_inputs |= node in self.hidden or not starts
        return inputs

    def _spelt(self, name: Node) -> Node:
        nodes = list(self.cpds)
        if len(found := find_name(nodes, name)) != 1:
            raise unknown("variable", name, self.own)
        return nodes[found[0]]

    def _is_idle_input(self, node: Node, past_inputs: bool) -> bool:
        # A node without edges gives the same joint distribution on either side.
        if isinstance(self.cpds[node], LogisticCPD | SingleStateOutput):
            return False
        if not self.depth and re.fullmatch(r"[xy]\d+", str(node)):
            return str(node).startswith("x")
        return not past_inputs

    def _recognise(self, node: Node) -> None:
        # A trailing underscore keeps an added name apart from one of the user's.
        name = str(node).rstrip("_")
        if match := re.fullmatch(r"h([1-9]\d*)_([1-9]\d*)", str(node)):
            if not self.depth or int(match[1]) < self.depth:
                self.hidden[node] = int(match[1]), int(match[2])
        elif match := re.fullmatch(r"(?s).*_sum(\d+)", name):
            if parse_state(self.states[node][0]) and self.parents[node]:
                self.sums[node] = int(match[1])
        elif match := re.fullmatch(r"(?s)(.*)_bit\d+", name):
            for other in self.parents[node] + self.children[node]:
                if str(other) == match[1] and len(self.states[other]) > 2:
                    self.bits.setdefault(other, []).append(node)
        elif name == PRIOR:
            states, parents = self.states[node], self.parents[node]
            mixed = [list(self.states[parent]) for parent in parents] == [SOURCES]
            if mixed == bool(parents) and list(states) == prior_states(len(states) - mixed, mixed):
                self.prior, self.source = node, next(iter(parents), None)
