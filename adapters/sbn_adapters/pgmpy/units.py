"""A node for every unit of a network, with chains of running sums for those of many parents."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sbn_adapters.pgmpy.cpd import SigmoidCPD, SoftmaxCPD
from sbn_adapters.pgmpy.nodes import NONE_ON
from sbn_adapters.pgmpy.ordering import QueryPlan, plan_query
from sbn_adapters.pgmpy.priors import factorised, prior_drafts
from sbn_adapters.pgmpy.sum_chains import MAX_STATES, Link, running_sums
from sbn_adapters.pgmpy.tables import MAX_ENTRIES, Draft, Node, one_hot, table_draft
from sbn_pgm.constructions.records import exclusive_units
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import bit_table, combinations
from sbn_pgm.model.variable import discrete

__all__ = ["bit_of", "last_on", "spelled", "unit_drafts"]

_MANY_PARENTS, _SOME_PARENTS = 16, 8
_FEW_EXCLUSIVE = 4
"""A selector for so few units would make no query cheaper."""
_SMALL_TABLE = 2**20
_MOST_TRIED = 500
"""Chains for more narrow units than this are slow to try, and add too many nodes to pay."""


def unit_drafts(net: Network, max_parents: int | None) -> list[Draft]:
    """Every node of the full export of a network without real inputs."""
    nodes = _UnitNodes(net, max_parents)
    chained = nodes.best_chains() if max_parents is None else nodes.chains_over(max_parents)
    return list(nodes.drafts(chained))


def bit_of(size: int, bit: int) -> Floats:
    """The table of one bit, counted from the highest, given a variable with `size` states."""
    return one_hot(bit_table((size - 1).bit_length())[:size, bit], 2)


def spelled(size: int) -> Floats:
    """The table of a variable given its bits. Unused codes count as the last state."""
    return one_hot(np.minimum(np.arange(2 ** (size - 1).bit_length()), size - 1), size)


def last_on(count: int) -> Floats:
    """The table of the last of `count` units that is on, or 0, given the same of those before the
    last unit, and that unit."""
    return one_hot(np.where([False, True], count, np.arange(count)[:, None]).ravel(), count + 1)


class _UnitNodes:
    """Drafts the nodes of a network. Units are numbered as in its wiring.

    A binary unit is a node. The units of a one-hot input or of a softmax are the states of one.

    If a unit with over `max_parents` parents has no small chain, then each group of
    `exclusive_units` is read through a *selector*: an added node that says which of them is on.
    """

    def __init__(self, net: Network, max_parents: int | None) -> None:
        self.net, self.wiring, self.variables = net, net.wiring, discrete(net.graph.variables)
        self.taken = {str(variable.name) for variable in self.variables}
        self.prior = prior_drafts(factorised(net.compact_prior), self._fresh)
        self.bits: dict[Node, list[Node]] = {}
        """The added nodes that spell a variable in binary code, highest bit first."""
        self.names: list[Node] = []
        """For each unit, its node."""
        for v, width in zip(self.variables, np.diff(net.graph.unit_starts).tolist(), strict=True):
            if v.size > 2 and width != v.size:
                self.bits[v.name] = [self._fresh(f"{v.name}_bit{k + 1}") for k in range(width)]
            self.names += self.bits.get(v.name, [v.name] * width)
        self.states: dict[Node, Sequence[Any]] = dict.fromkeys(self.names, (0, 1))
        self.states |= {variable.name: variable.states for variable in self.variables}
        self.offsets = np.searchsorted(self.wiring.children, np.arange(self.wiring.units + 1))
        is_state = np.array([len(self.states[name]) > 2 for name in self.names])
        self.read_as: dict[int, tuple[Node, int]] = {
            unit: (self.names[unit], unit - net.graph.unit_starts[net.graph.node_of[unit]])
            for unit in np.flatnonzero(is_state).tolist()
        }
        """The node and the position by which a unit's children see it, if not as a binary node."""
        self.fan_in = np.where(is_state, 0, np.diff(self.offsets))
        """The parents of each unit that can have a chain, which adds up binary nodes only."""
        self.fan_in[self.wiring.children[is_state[self.wiring.parents]]] = 0
        self.chains: dict[int, list[Link] | None] = {}
        self.selectors: list[Draft] = []
        wide = np.flatnonzero(self.fan_in > (max_parents or _MANY_PARENTS)).tolist()
        for group in () if all(map(self._chain, wide)) else exclusive_units(net):
            if len(group) > _FEW_EXCLUSIVE:
                self._add_selector(group.tolist())
        self.fan_in[self.wiring.children[np.isin(self.wiring.parents, [*self.read_as])]] = 0

    def chains_over(self, max_parents: int) -> set[int]:
        """The units with more parents than that, each of which must have a small chain."""
        units = np.flatnonzero(self.fan_in > max_parents).tolist()
        for unit in units:
            if self._chain(unit) is None:
                raise TooLargeError(
                    f"{self.names[unit]!r} has no small exact form in pgmpy: its "
                    f"{self.fan_in[unit]} parents need a table of 2^{self.fan_in[unit] + 1} "
                    f"entries, and its weights give over {MAX_STATES} different running sums, as "
                    "in any wide dense or tuned layer. Use hidden=False, sbn.query, sbn.sample or "
                    "to_pyro."
                )
        return set(units)

    def best_chains(self) -> set[int]:
        """As few chains as make a query small; failing that, those that make it fastest."""
        chained = self.chains_over(MAX_ENTRIES.bit_length() - 2)
        is_output = np.arange(self.wiring.units) >= self.wiring.starts[-2]
        stages = [self.fan_in > _MANY_PARENTS, is_output & (self.fan_in > 2)]
        if (self.fan_in > _SOME_PARENTS).sum() <= _MOST_TRIED:
            stages.append(self.fan_in > _SOME_PARENTS)
        if not any(wide.any() for wide in stages):
            return chained
        options: list[tuple[float, set[int]]] = []
        for wide in stages:
            chained = chained | {u for u in np.flatnonzero(wide).tolist() if self._chain(u)}
            if options and chained == options[-1][1]:
                continue
            plan = self._typical_plan(chained)
            if plan.largest <= _SMALL_TABLE:
                return chained
            options.append((plan.seconds, chained))
        return min(options, key=lambda option: option[0])[1]

    def drafts(self, chained: set[int]) -> Iterator[Draft]:
        """Every node, with the variables in the network's order."""
        yield from self.prior
        starts = self.net.graph.unit_starts.tolist()
        for node, variable in enumerate(self.variables):
            name, units = variable.name, range(starts[node], starts[node + 1])
            bits = self.bits.get(name, [])
            if node < len(self.net.inputs):
                for number, bit in enumerate(bits):
                    yield table_draft(self._scope([bit, name]), bit_of, variable.size, number)
            elif len(units) == variable.size:
                yield self._draft(units)
            else:
                for unit in units:
                    chain = self._chain(unit) if unit in chained else None
                    yield from self._chain_drafts(unit, chain) if chain else [self._draft([unit])]
                if variable.size != 2:
                    yield table_draft(self._scope([name, *bits]), spelled, variable.size)
        yield from self.selectors

    def _add_selector(self, group: list[int]) -> None:
        """A node for each unit after the first, which says which of those so far is on."""
        node = self.names[group[0]]
        for count, unit in enumerate(group[1:], start=2):
            before, node = node, self._fresh(f"{self.names[unit]}_which")
            self.states[node] = [NONE_ON, *(f"unit{k + 1}" for k in range(count))]
            scope = self._scope([node, before, self.names[unit]])
            self.selectors.append(table_draft(scope, last_on, count))
        self.read_as |= {unit: (node, place) for place, unit in enumerate(group, start=1)}

    def _typical_plan(self, chained: set[int]) -> QueryPlan:
        """The plan for a row of p(y|x) if those units had chains, or else for a diagnosis."""
        families = [draft.states for draft in self.drafts(chained)]
        inputs, outputs = ([v.name for v in side] for side in (self.net.inputs, self.net.outputs))
        if combinations(self.net.outputs) <= _SMALL_TABLE:
            return plan_query(families, outputs, inputs)
        parents = {parent for _, *others in families for parent in others}
        return plan_query(families, [], inputs + [name for name in outputs if name not in parents])

    def _draft(self, units: Sequence[int]) -> Draft:
        """A sigmoid of one unit, or a softmax of several."""
        blocks: dict[Node, Floats] = {}
        for state, unit in enumerate(units):
            for parent, weight in self._terms(unit):
                node, row = self.read_as.get(parent, (self.names[parent], 0))
                # A binary parent has one row of weights, and any other a row for each state.
                rows = len(self.states[node]) if parent in self.read_as else 1
                blocks.setdefault(node, np.zeros((rows, len(units))))[row, state] = weight
        name, kind = self.names[units[0]], SoftmaxCPD if len(units) > 1 else SigmoidCPD
        weights = {node: block.squeeze() for node, block in blocks.items()}
        bias = self.net.biases[np.subtract(units, self.net.d)].squeeze()
        return Draft(self._scope([name, *weights]), partial(kind, name, weights, bias))

    def _chain_drafts(self, unit: int, chain: list[Link]) -> Iterator[Draft]:
        """A link for each parent, and then the unit as the sigmoid of the last total."""
        name = self.names[unit]
        before: dict[Node, Sequence[Any]] = {}
        for (parent, _), link in zip(self._ranked_terms(unit), chain, strict=True):
            total: Any = {self._fresh(f"{name}_sum{self._ranks[parent]}"): link.states}
            yield table_draft(total | before | self._scope([self.names[parent]]), link.table)
            before = total
        weights = dict.fromkeys(before, chain[-1].logits)
        yield Draft(self._scope([name]) | before, partial(SigmoidCPD, name, weights, 0.0))

    def _chain(self, unit: int) -> list[Link] | None:
        if unit not in self.chains:
            weights = [weight for _, weight in self._ranked_terms(unit)]
            self.chains[unit] = running_sums(weights, float(self.net.biases[unit - self.net.d]))
        return self.chains[unit]

    def _terms(self, unit: int) -> Iterator[tuple[int, float]]:
        """The unit's parent units, with their weights."""
        span = slice(self.offsets[unit], self.offsets[unit + 1])
        parents, weights = self.wiring.parents[span], self.net.parameters[span]
        return zip(parents.tolist(), weights.tolist(), strict=True)

    def _ranked_terms(self, unit: int) -> list[tuple[int, float]]:
        return sorted(self._terms(unit), key=lambda term: self._ranks[term[0]])

    @cached_property
    def _ranks(self) -> list[int]:
        """One order of the units for all chains, so that a query can follow them in step.

        Large weights come first, because totals then settle early. Sections stay together, or a
        query on a trained deep network would have to hold them all at once.
        """
        wiring, layers = self.wiring, self.net.graph.depths[self.net.graph.node_of]
        largest = np.zeros(wiring.units)
        np.maximum.at(largest, wiring.parents, np.abs(self.net.parameters[: wiring.connections]))
        ends = np.array([wiring.children, wiring.parents])
        inner = ((ends >= self.net.d) & (ends < wiring.starts[-2])).all(axis=0)
        graph = sparse.coo_array((np.ones(inner.sum()), ends[:, inner]), shape=(wiring.units,) * 2)
        sections = connected_components(graph, directed=False)[1]
        groups = np.unique(layers * wiring.units + sections, return_inverse=True)[1]
        heaviest = np.zeros(wiring.units)
        np.maximum.at(heaviest, groups, largest)
        order = np.lexsort((-largest, groups, -heaviest[groups], layers))
        return (np.argsort(order) + 1).tolist()

    def _scope(self, names: Iterable[Node]) -> dict[Node, Sequence[Any]]:
        return {name: self.states[name] for name in names}

    def _fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        return name
