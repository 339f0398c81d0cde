"""A network as a pgmpy model."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sbn_adapters.pgmpy.cpd import MAX_ENTRIES, SigmoidCPD, plain_cpd
from sbn_adapters.pgmpy.nodes import PRIOR, Node, SingleStateOutput, bit_name, sum_name
from sbn_adapters.pgmpy.ordering import Skeleton
from sbn_adapters.pgmpy.sums import MAX_STATES, Link, running_sums
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import IndependentPrior, Network, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import MAX_TABLE, bit_table

__all__ = ["bit_of", "spelled", "to_pgmpy"]

MAX_NODES = 50_000
MAX_PRIOR_ROWS = 2**20
_MANY_PARENTS = 16
_SMALL_TABLE = 2**20
_MOST_TRIED = 500
"""Chains for more narrow units than this are slow to try, and add too many nodes to pay."""


def to_pgmpy(net: Network, *, max_parents: int | None = None) -> DiscreteBayesianNetwork:
    """The network as a `DiscreteBayesianNetwork`, with a `SigmoidCPD` for every unit.

    Inputs and outputs are nodes under the user's names and states; all other nodes are latent.
    A unit with more than `max_parents` parents gets a chain of running sums; by default, a unit
    whose plain table would be too large to store or to eliminate. For wide networks, query with
    `elimination_order(model)`.
    """
    check_network(net)
    if max_parents is not None and not max_parents >= 1:
        raise ValueError(f"Expected max_parents of 1 or more, got {max_parents}.")
    _check_nodes(net.wiring.units)
    export = _Export(net)
    chained = export.best_chains() if max_parents is None else export.chains_over(max_parents)
    drafts = list(export.drafts(chained))
    _check_nodes(len(drafts))
    _check_entries(drafts)
    model = DiscreteBayesianNetwork()
    for draft in drafts:
        model.add_node(draft.name)
        model.add_edges_from((parent, draft.name) for parent in draft.parents)
        model.cpds.append(draft.build(draft.states))  # add_cpds takes quadratic time
    model.latents = set(model) - {variable.name for variable in net.inputs + net.outputs}
    return model


def bit_of(size: int, bit: int) -> Floats:
    """The table of one bit, counted from the highest, given a variable with `size` states."""
    return _one_hot(bit_table((size - 1).bit_length())[:size, bit], 2)


def spelled(size: int) -> Floats:
    """The table of a variable given its bits. Unused codes count as the last state."""
    return _one_hot(np.minimum(np.arange(2 ** (size - 1).bit_length()), size - 1), size)


States = dict[Node, Sequence[Any]]


@dataclass(frozen=True)
class _Draft:
    """A node before its table is allocated. `states` has its own first, then its parents'."""

    states: States
    build: Callable[[States], TabularCPD]
    rank: int | None = None

    @property
    def name(self) -> Node:
        return next(iter(self.states))

    @property
    def parents(self) -> list[Node]:
        return list(self.states)[1:]

    @property
    def entries(self) -> int:
        return math.prod(map(len, self.states.values()))


class _Export:
    """Names and weights of a network's units, from which to draft its nodes."""

    def __init__(self, net: Network) -> None:
        self.net, self.wiring = net, net.wiring
        self.taken = {*net.hidden_names, *(str(v.name) for v in net.inputs + net.outputs)}
        self.units = {v.name: self._units_of(v) for v in net.inputs + net.outputs}
        self.states: States = dict.fromkeys(net.hidden_names, (0, 1))
        for variable in net.inputs + net.outputs:
            self.states |= dict.fromkeys(self.units[variable.name], (0, 1))
            self.states[variable.name] = variable.states
        self.names: list[Node] = [
            *(unit for variable in net.inputs for unit in self.units[variable.name]),
            *net.hidden_names,
            *(unit for variable in net.outputs for unit in self.units[variable.name]),
        ]
        self.offsets = np.searchsorted(self.wiring.children, np.arange(self.wiring.units + 1))
        self.fan_in = np.diff(self.offsets)
        self.chains: dict[int, list[Link] | None] = {}

    def chains_over(self, max_parents: int) -> set[int]:
        """The units with more parents than that, each of which must have a small chain."""
        units = np.flatnonzero(self.fan_in > max_parents).tolist()
        for unit in units:
            if self._chain(unit) is None:
                raise TooLargeError(
                    f"{self.names[unit]!r} has no small exact form in pgmpy: its "
                    f"{self.fan_in[unit]} parents need a table of 2^{self.fan_in[unit] + 1} "
                    f"entries, and its weights give over {MAX_STATES} different running sums, as "
                    "in any wide dense or tuned layer. Use sbn.query, sbn.sample or to_pyro."
                )
        return set(units)

    def best_chains(self) -> set[int]:
        """As few chains as make a query small; failing that, those that make it fastest."""
        chained = self.chains_over(MAX_ENTRIES.bit_length() - 2)
        is_output = np.arange(self.wiring.units) >= self.wiring.starts[-2]
        options: list[tuple[float, set[int]]] = []
        stages = [self.fan_in > _MANY_PARENTS, is_output & (self.fan_in > 2)]
        if (self.fan_in > 8).sum() <= _MOST_TRIED:
            stages.append(self.fan_in > 8)
        for wide in stages:
            chained = chained | {u for u in np.flatnonzero(wide).tolist() if self._chain(u)}
            if options and chained == options[-1][1]:
                continue
            plan = self._skeleton(chained).plan(
                [v.name for v in self.net.outputs], [v.name for v in self.net.inputs]
            )
            if plan.largest <= _SMALL_TABLE:
                return chained
            options.append((plan.seconds, chained))
        return min(options, key=lambda option: option[0])[1]

    def drafts(self, chained: set[int]) -> Iterator[_Draft]:
        """Every node, in topological order."""
        yield from self._prior_drafts
        for variable in self.net.inputs:
            for bit, unit in enumerate(self.units[variable.name] if variable.size > 2 else []):
                yield self._table([unit, variable.name], bit_of, variable.size, bit)
        numbers = iter(range(self.net.d, self.wiring.units))
        for unit in itertools.islice(numbers, len(self.net.hidden_names)):
            yield from self._unit_drafts(unit, unit in chained)
        for variable in self.net.outputs:
            for unit in itertools.islice(numbers, variable.bits):
                yield from self._unit_drafts(unit, unit in chained)
            if variable.size > 2:
                scope = [variable.name, *self.units[variable.name]]
                yield self._table(scope, spelled, variable.size)
            elif variable.size == 1:
                build = partial(plain_cpd, table=[1.0], kind=SingleStateOutput)
                yield _Draft({variable.name: variable.states}, build)

    def _skeleton(self, chained: set[int]) -> Skeleton:
        drafts = {draft.name: draft for draft in self.drafts(chained)}
        return Skeleton(
            {name: draft.parents for name, draft in drafts.items()},
            {name: len(draft.states[name]) for name, draft in drafts.items()},
            {name: draft.rank for name, draft in drafts.items() if draft.rank is not None},
            set(self.names[: self.net.d]) - set(self.units),
        )

    @cached_property
    def _prior_drafts(self) -> list[_Draft]:
        prior, inputs = self.net.compact_prior, self.net.inputs
        marginals: list[Any]
        if isinstance(prior, IndependentPrior):
            marginals = list(prior.marginals)
        else:
            columns = list(zip(inputs, prior.positions.T, strict=True))
            marginals = [np.bincount(column, prior.probs, v.size) for v, column in columns]
            if len(inputs) > 1 and prior != IndependentPrior(inputs, marginals):
                # One root holds p(x) bit for bit and stays sparse; the chain rule does neither.
                if (rows := len(prior.probs)) > MAX_PRIOR_ROWS:
                    raise TooLargeError(
                        f"The prior has {rows:,} input combinations, and pgmpy needs a state for "
                        f"each; the limit is {MAX_PRIOR_ROWS:,}. net.with_prior(None) has the "
                        "same p(y|x) with a uniform prior."
                    )
                root = self._fresh(PRIOR)
                self.states[root] = [f"row{number}" for number in range(1, rows + 1)]
                return [
                    self._table([root], np.array, prior.probs),
                    *(self._table([v.name, root], _one_hot, own, v.size) for v, own in columns),
                ]
        return [self._table([v.name], np.array, p) for v, p in zip(inputs, marginals, strict=True)]

    def _unit_drafts(self, unit: int, chained: bool) -> Iterator[_Draft]:
        name = self.names[unit]
        parents, values, bias = self._terms(unit, by_rank=chained)
        weights: dict[Node, Any] = {self.names[p]: w for p, w in zip(parents, values, strict=True)}
        before: States = {}
        if chained and (chain := self._chain(unit)):
            for parent, link in zip(parents, chain, strict=True):
                rank = self._ranks[parent]
                own: States = {self._fresh(sum_name(name, rank)): link.states}
                states = own | before | self._scope([self.names[parent]])
                yield _Draft(states, partial(_deferred, link.table), rank)
                before = own
            weights, bias = dict.fromkeys(before, chain[-1].logits), 0.0

        def build(states: States) -> SigmoidCPD:
            cpd = SigmoidCPD(name, weights, bias, states)
            if unit >= self.wiring.starts[-2]:
                cpd.layer = len(self.net.widths) - 1
            return cpd

        yield _Draft(self._scope([name]) | (before or self._scope(list(weights))), build)

    def _chain(self, unit: int) -> list[Link] | None:
        if unit not in self.chains:
            self.chains[unit] = running_sums(*self._terms(unit, by_rank=True)[1:])
        return self.chains[unit]

    def _terms(self, unit: int, by_rank: bool) -> tuple[list[int], list[float], float]:
        """The parents, weights and bias of a unit."""
        own = np.arange(self.offsets[unit], self.offsets[unit + 1])
        if by_rank:
            own = own[np.argsort([self._ranks[parent] for parent in self.wiring.parents[own]])]
        bias = self.net.parameters[self.wiring.bias_index(np.array(unit))]
        return self.wiring.parents[own].tolist(), self.net.parameters[own].tolist(), float(bias)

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

    def _table(self, scope: Sequence[Node], table: Callable[..., Floats], *args: Any) -> _Draft:
        return _Draft(self._scope(scope), partial(_deferred, partial(table, *args)))

    def _scope(self, names: Sequence[Node]) -> States:
        return {name: self.states[name] for name in names}

    def _units_of(self, variable: Variable) -> list[Node]:
        if variable.size == 2:
            return [variable.name]
        return [self._fresh(bit_name(variable.name, bit + 1)) for bit in range(variable.bits)]

    def _fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        return name


def _deferred(table: Callable[[], Floats], states: States) -> TabularCPD:
    return plain_cpd(states, table())


def _one_hot(positions: Ints, size: int) -> Floats:
    return (np.arange(size)[:, None] == positions).astype(np.float64)


def _check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise TooLargeError(
            f"The model would have {count:,} nodes or more, and pgmpy's checks take quadratic "
            f"time; the limit is {MAX_NODES:,}. Use sbn.query, sbn.sample or to_pyro instead."
        )


def _check_entries(drafts: Sequence[_Draft]) -> None:
    if (total := sum(draft.entries for draft in drafts)) > MAX_TABLE:
        largest = max(drafts, key=lambda draft: draft.entries)
        raise TooLargeError(
            f"The network has no small exact form in pgmpy: its tables would have {total:,} "
            f"entries, {largest.entries:,} of them for {largest.name!r} given "
            f"{len(largest.parents)} parent(s); the limit is {MAX_TABLE:,}. "
            "Use sbn.query, sbn.sample or to_pyro instead."
        )
