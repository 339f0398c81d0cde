"""The part that each node of a model plays in a network.

An export *marks* its variables, and our files keep the marks. The nodes that it adds are known by
their names, and so are default hidden units, since other programs keep nothing else.
"""

import re
from collections.abc import Iterable
from typing import Any

from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.cpd import has_weights
from sbn_adapters.pgmpy.sum_chains import parse_state
from sbn_adapters.pgmpy.tables import Node, values_of
from sbn_pgm.errors import unknown
from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.cells import as_state
from sbn_pgm.model.schema import find_name

__all__ = ["ADDED", "MARKS", "NONE_ON", "ROWS", "Marks", "Nodes", "default_place"]

Marks = dict[Node, dict[str, Any]]
"""For each variable its "role", its "layer", and whether its parents are its "causes"."""

MARKS = "marks"
"""The key of the `Marks` in `model.graph`."""
ROWS = "prior_rows"
"""The key there for the number of observations behind a fitted prior."""
ADDED = "prior", "bit", "sum", "selector"
"""The roles of the nodes that are no variables of the network."""
NONE_ON = "no_unit"
"""The first state of a selector."""


def default_place(node: Node) -> tuple[int, int] | None:
    """The layer and the number of a node that is named like h2_3."""
    match = re.fullmatch(r"h([1-9]\d*)_([1-9]\d*)", str(node))
    return match and (int(match[1]), int(match[2]))


class Nodes:
    """The nodes of any discrete model, once its tables are known to fit its graph."""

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
        self.latents: set[Node] = model.latents
        self.marks: Marks = {node: model.graph.get(MARKS, {}).get(node, {}) for node in model}
        self.bits: dict[Node, dict[int, Node]] = {}
        """The units that spell a variable, by their numbers. Bit 1 is the highest."""
        self.roles: dict[Node, str | None] = {node: self._role(node) for node in model}
        """"input", "hidden", "output" or one of `ADDED`; None where the model does not say."""

    def having(self, *roles: str | None) -> list[Node]:
        """The nodes of these roles, in the model's order."""
        return [node for node, role in self.roles.items() if role in roles]

    @property
    def visible(self) -> list[Node]:
        """The nodes that are neither hidden nor added."""
        return self.having("input", "output", None)

    @property
    def inputs(self) -> list[Node]:
        """The nodes that are marked as inputs, and the visible roots without a mark."""
        inputs, past_inputs = [], False
        for node, role in self.roles.items():
            starts = all(self.roles[parent] == "prior" for parent in self.parents[node])
            if not self.parents[node] and not self.children[node]:
                # A node without edges gives the same joint distribution on either side.
                starts = not past_inputs and not has_weights(self.cpds[node])
            if role == "input" or (role is None and starts):
                inputs.append(node)
            past_inputs |= not starts
        return inputs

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

    def table(self, node: Node, axes: Iterable[Node]) -> Floats:
        """The node's table, with the members of its family in the order of `axes`."""
        return values_of(self.cpds[node]).transpose([*map(self.cpds[node].variables.index, axes)])

    def _spelt(self, name: Node) -> Node:
        nodes = list(self.cpds)
        if len(found := find_name(nodes, name)) != 1:
            raise unknown("variable", name, self.visible)
        return nodes[found[0]]

    def _role(self, node: Node) -> str | None:
        is_latent = node in self.latents
        if role := self.marks[node].get("role"):
            return "hidden" if is_latent else role
        if self.latents and not is_latent:
            return None
        # A trailing underscore keeps an added name apart from one of the user's.
        name, first_state = str(node).rstrip("_"), self.states[node][0]
        if re.search(r"_sum\d+$", name) and parse_state(first_state):
            return "sum"
        if name.endswith("_which") and first_state == NONE_ON:
            return "selector"
        if match := re.fullmatch(r"(?s)(.*)_bit(\d+)", name):
            for other in self.parents[node] + self.children[node]:
                if str(other) == match[1] and len(self.states[other]) > 2:
                    self.bits.setdefault(other, {})[int(match[2])] = node
                    return "bit"
        is_named = re.fullmatch(r"(?s)input_(combination|source|group\d+|natural_.*)", name)
        if is_named and (is_latent or first_state in ("row1", "independent", "group1")):
            return "prior"
        return "hidden" if is_latent or default_place(node) else None
