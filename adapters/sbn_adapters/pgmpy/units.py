"""A node for every unit of a network, with chains of running sums for those of many parents."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sbn_adapters.pgmpy.cpd import LogisticCPD, SigmoidCPD, SoftmaxCPD
from sbn_adapters.pgmpy.drafts import Draft, table_draft
from sbn_adapters.pgmpy.nodes import Node, SingleStateOutput, bit_name, sum_name
from sbn_adapters.pgmpy.ordering import Elimination, Skeleton
from sbn_adapters.pgmpy.priors import prior_drafts
from sbn_adapters.pgmpy.sum_chains import MAX_STATES, Link, running_sums
from sbn_adapters.pgmpy.tables import MAX_ENTRIES, States, one_hot, plain_cpd
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import bit_table

__all__ = ["UnitNodes", "bit_of", "spelled"]

_MANY_PARENTS, _SOME_PARENTS = 16, 8
_SMALL_TABLE = 2**20
_MOST_TRIED = 500
"""Chains for more narrow units than this are slow to try, and add too many nodes to pay."""


def bit_of(size: int, bit: int) -> Floats:
    """The table of one bit, counted from the highest, given a variable with `size` states."""
    return one_hot(bit_table((size - 1).bit_length())[:size, bit], 2)


def spelled(size: int) -> Floats:
    """The table of a variable given its bits. Unused codes count as the last state."""
    return one_hot(np.minimum(np.arange(2 ** (size - 1).bit_length()), size - 1), size)


class UnitNodes:
    """Drafts the nodes of a network. Units are numbered as in its wiring.

    A binary unit is a node. The units of a one-hot input or a softmax output are the states of one.
    """

    def __init__(self, net: Network, inputs: tuple[Variable, ...]) -> None:
        self.net, self.wiring, self.inputs = net, net.wiring, inputs
        hidden, variables = net.hidden_names, inputs + net.outputs
        self.taken = {*hidden, *(str(variable.name) for variable in variables)}
        self.prior = prior_drafts(net.compact_prior, self._fresh)
        self.bits = {v.name: self._bits(v, net.encoding.one_hot) for v in inputs}
        self.bits |= {v.name: self._bits(v, net.heads.softmax) for v in net.outputs}
        self.names: list[Node] = [*self._nodes(inputs), *hidden, *self._nodes(net.outputs)]
        """For each unit, its node."""
        self.states: dict[Node, Sequence[Any]] = dict.fromkeys(self.names, (0, 1))
        self.states |= {variable.name: variable.states for variable in variables}
        self.offsets = np.searchsorted(self.wiring.children, np.arange(self.wiring.units + 1))
        self.is_state = np.array([len(self.states[name]) > 2 for name in self.names])
        """For each unit, whether it is one state of its node."""
        self.fan_in = np.where(self.is_state, 0, np.diff(self.offsets))
        """The parents of each unit that can have a chain, which adds up binary nodes only."""
        self.fan_in[self.wiring.children[self.is_state[self.wiring.parents]]] = 0
        self.chains: dict[int, list[Link] | None] = {}
        self.plans: dict[frozenset[int], Elimination] = {}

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
            plan = self.row_plan(chained)
            if plan.largest <= _SMALL_TABLE:
                return chained
            options.append((plan.seconds, chained))
        return min(options, key=lambda option: option[0])[1]

    def drafts(self, chained: set[int]) -> Iterator[Draft]:
        """Every node, in topological order."""
        yield from self.prior
        for variable in self.inputs:
            for number, bit in enumerate(self.bits[variable.name]):
                yield table_draft(self._scope([bit, variable.name]), bit_of, variable.size, number)
        first_output = int(self.wiring.starts[-2])
        for unit in range(self.net.d, first_output):
            yield from self._sigmoid_drafts(unit, unit in chained)
        for variable, own in zip(self.net.outputs, self.net.heads.slices, strict=True):
            units = range(first_output + own.start, first_output + own.stop)
            if not units:
                build = partial(plain_cpd, table=[1.0], kind=SingleStateOutput)
                yield Draft(self._scope([variable.name]), build)
            elif self.is_state[units[0]]:
                yield self._softmax_draft(units)
            else:
                for unit in units:
                    yield from self._sigmoid_drafts(unit, unit in chained)
            if bits := self.bits[variable.name]:
                yield table_draft(self._scope([variable.name, *bits]), spelled, variable.size)

    def row_plan(self, chained: set[int]) -> Elimination:
        """How pgmpy would compute one row of p(y|x), if those units had chains."""
        if (key := frozenset(chained)) not in self.plans:
            asked, given = [v.name for v in self.net.outputs], [v.name for v in self.inputs]
            self.plans[key] = self._skeleton(chained).plan(asked, given)
        return self.plans[key]

    def _skeleton(self, chained: set[int]) -> Skeleton:
        drafts = {draft.name: draft for draft in self.drafts(chained)}
        return Skeleton(
            {name: draft.parents for name, draft in drafts.items()},
            {name: len(draft.states[name]) for name, draft in drafts.items()},
            {name: draft.rank for name, draft in drafts.items() if draft.rank is not None},
            {bit for variable in self.inputs for bit in self.bits[variable.name]},
        )

    def _sigmoid_drafts(self, unit: int, chained: bool) -> Iterator[Draft]:
        name = self.names[unit]
        if not (chained and (chain := self._chain(unit))):
            weights = self._weights(unit)
            yield self._logistic(SigmoidCPD, unit, weights, self._bias(unit), self._scope(weights))
            return
        before: dict[Node, Sequence[Any]] = {}
        for (parent, _), link in zip(self._ranked_terms(unit), chain, strict=True):
            rank = self._ranks[parent]
            own: dict[Node, Sequence[Any]] = {self._fresh(sum_name(name, rank)): link.states}
            draft = table_draft(own | before | self._scope([self.names[parent]]), link.table)
            yield Draft(draft.states, draft.build, rank)
            before = own
        yield self._logistic(SigmoidCPD, unit, dict.fromkeys(before, chain[-1].logits), 0.0, before)

    def _softmax_draft(self, units: range) -> Draft:
        weights: dict[Node, Floats] = {}
        for state, unit in enumerate(units):
            for parent, weight in self._weights(unit).items():
                weights.setdefault(parent, np.zeros((*np.shape(weight), len(units))))
                weights[parent][..., state] = weight
        biases = [self._bias(unit) for unit in units]
        return self._logistic(SoftmaxCPD, units[0], weights, biases, self._scope(weights))

    def _logistic(
        self, kind: type[LogisticCPD], unit: int, weights: Any, bias: Any, parents: States
    ) -> Draft:
        def build(states: States) -> LogisticCPD:
            cpd = kind(self.names[unit], weights, bias, states)
            if unit >= self.wiring.starts[-2]:
                cpd.layer = len(self.net.widths) - 1
            return cpd

        return Draft({**self._scope([self.names[unit]]), **parents}, build)

    def _chain(self, unit: int) -> list[Link] | None:
        if unit not in self.chains:
            weights = [weight for _, weight in self._ranked_terms(unit)]
            self.chains[unit] = running_sums(weights, self._bias(unit))
        return self.chains[unit]

    def _terms(self, unit: int) -> Iterator[tuple[int, float]]:
        """The unit's parent units, with their weights."""
        own = slice(self.offsets[unit], self.offsets[unit + 1])
        return zip(
            self.wiring.parents[own].tolist(), self.net.parameters[own].tolist(), strict=True
        )

    def _ranked_terms(self, unit: int) -> list[tuple[int, float]]:
        return sorted(self._terms(unit), key=lambda term: self._ranks[term[0]])

    def _weights(self, unit: int) -> dict[Node, Any]:
        """The unit's parent nodes, with a weight each, or one for each state of a one-hot input."""
        weights: dict[Node, Any] = {}
        for parent, weight in self._terms(unit):
            name = self.names[parent]
            if self.is_state[parent]:
                per_state = weights.setdefault(name, np.zeros(len(self.states[name])))
                per_state[self.net.encoding.ranks[parent]] = weight
            else:
                weights[name] = weight
        return weights

    def _bias(self, unit: int) -> float:
        return float(self.net.parameters[self.wiring.bias_index(np.array(unit))])

    @cached_property
    def _ranks(self) -> list[int]:
        """One order of the units for all chains, so that a query can follow them in step.

        Large weights come first, because totals then settle early. Sections stay together.
        """
        wiring, numbers = self.wiring, np.arange(self.wiring.units)
        largest = np.zeros(wiring.units)
        np.maximum.at(largest, wiring.parents, np.abs(self.net.parameters[: wiring.connections]))
        inner = (wiring.parents >= self.net.d) & (wiring.children < wiring.starts[-2])
        edges = (wiring.children[inner], wiring.parents[inner])
        graph = sparse.coo_array((np.ones(inner.sum()), edges), shape=(wiring.units,) * 2)
        layers = wiring.layer_of(numbers)
        sections = connected_components(graph, directed=False)[1]
        groups = np.unique(layers * wiring.units + sections, return_inverse=True)[1]
        heaviest = np.zeros(wiring.units)
        np.maximum.at(heaviest, groups, largest)
        order = np.lexsort((-largest, groups, -heaviest[groups], layers))
        return (np.argsort(order) + 1).tolist()

    def _bits(self, variable: Variable, unit_per_state: bool) -> list[Node]:
        """The added nodes that spell a variable in binary code, highest bit first."""
        count = 0 if unit_per_state or variable.size <= 2 else variable.bits
        return [self._fresh(bit_name(variable.name, bit + 1)) for bit in range(count)]

    def _nodes(self, variables: Sequence[Variable]) -> Iterator[Node]:
        """The node of each of the variables' units."""
        for v in variables:
            yield from self.bits[v.name] or [v.name] * (v.size if v.size > 2 else v.bits)

    def _scope(self, names: Any) -> dict[Node, Sequence[Any]]:
        return {name: self.states[name] for name in names}

    def _fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        return name
