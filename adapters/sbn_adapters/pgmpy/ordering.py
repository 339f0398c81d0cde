"""Elimination orders, and what pgmpy's VariableElimination would spend on them."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from opt_einsum import contract_path
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination

from sbn_adapters.pgmpy.nodes import Node, Nodes
from sbn_adapters.pgmpy.tables import values_of
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model.arrays import Floats

__all__ = ["Elimination", "Skeleton", "check_default_order", "overhead_seconds"]

# Measured on one core: the seconds for each entry of each operand, and for each node.
_ENTRY_SECONDS, _NODE_SECONDS = 4e-9, 4e-4
# How many copies pgmpy holds at once of the model's tables, and of the product in one step.
_SETUP_COPIES, _STEP_COPIES = 2, 3
_HOPELESS = 2**60
_MAX_QUERY_ENTRIES = 2**28
"""The largest table of a query in pgmpy's default order: 2 GiB."""


def overhead_seconds(nodes: int) -> float:
    """What a query takes on a model of that many nodes, however small their tables are."""
    return nodes * _NODE_SECONDS


def check_default_order(
    cpds: list[TabularCPD], variables: list[Any], evidence: Mapping[Any, Any]
) -> None:
    """Plan the contraction that pgmpy is about to run, and refuse it if it would not fit."""
    sizes = {cpd.variable: int(cpd.variable_card) for cpd in cpds if cpd.variable not in evidence}
    if math.prod(sizes.values()) <= _MAX_QUERY_ENTRIES:
        return
    axes = {cpd.variable: number for number, cpd in enumerate(cpds)}
    operands: list[Any] = []
    for cpd in cpds:
        if scope := [node for node in cpd.variables if node in sizes]:
            operands += [np.broadcast_to(0.0, [sizes[n] for n in scope]), [axes[n] for n in scope]]
    plan = contract_path(*operands, [axes[node] for node in variables], optimize="greedy")[1]
    if plan.largest_intermediate > _MAX_QUERY_ENTRIES:
        raise TooLargeError(
            f"In its default order pgmpy would build a table of "
            f"2^{math.log2(plan.largest_intermediate):.0f} entries; the limit is "
            f"2^{math.log2(_MAX_QUERY_ENTRIES):.0f}. Pass the query elimination_order(model), "
            "or for a network use to_pgmpy(net, hidden=False) or sbn.query."
        )


@dataclass(frozen=True)
class Elimination:
    """An order, with estimates for one query that follows it."""

    variables: list[Node]
    order: list[Node]
    largest: int
    """Entries of the largest table."""
    memory: int
    """Bytes at the peak."""
    seconds: float

    def check(self, seconds: float, max_memory: float, advice: str = "") -> "Elimination":
        """Itself if it is within the limits; otherwise raises `TooLargeError`."""
        if self.memory > max_memory:
            need = f"{self.memory / 2**30:.3g} GiB, over the limit of {max_memory / 2**30:.3g} GiB"
        elif self.seconds > seconds:
            need = f"{self.seconds:.3g} s, over the limit of {seconds:.3g} s"
        else:
            return self
        raise TooLargeError(
            f"To sum out {len(self.order):,} nodes, with tables of up to "
            f"2^{math.log2(self.largest):.0f} entries, pgmpy needs about {need}. {advice}".strip()
        )

    def run(self, engine: VariableElimination, evidence: Mapping[Any, Any]) -> Floats:
        """p(variables | evidence), with an axis for each variable."""
        factor = engine.query(
            self.variables, evidence, elimination_order=self.order, show_progress=False
        )
        # With an explicit order pgmpy returns the axes in an order of its own.
        axes = [factor.variables.index(variable) for variable in self.variables]
        return values_of(factor).transpose(axes)


@dataclass(frozen=True)
class Skeleton:
    """A model without its numbers. `parents` lists the nodes in topological order."""

    parents: Mapping[Node, Sequence[Node]]
    sizes: Mapping[Node, int]
    sums: Mapping[Node, int]
    input_bits: Collection[Node]

    @classmethod
    def of(cls, nodes: Nodes) -> "Skeleton":
        """The skeleton of a model, with hidden units layer by layer."""
        order = nx.lexicographical_topological_sort(
            nx.DiGraph(nodes.children), key=lambda node: nodes.hidden.get(node, (0, 0))
        )
        sizes = {node: len(states) for node, states in nodes.states.items()}
        return cls({n: nodes.parents[n] for n in order}, sizes, nodes.sums, nodes.input_bits)

    def plan(self, variables: Collection[Node], evidence: Collection[Node]) -> Elimination:
        """The cheapest of a few orders for p(variables | evidence)."""
        observed, kept = set(evidence), {*variables, *evidence}
        # pgmpy drops the nodes that no kept node descends from.
        needed = set(self._ancestors(kept, set()))
        scopes = [{n, *self.parents[n]} - observed for n in self.parents if n in needed]
        free = [node for node in self._along_chains() if node in needed and node not in kept]
        bits = [node for node in free if node in self.input_bits]
        units = [node for node in free if node not in self.input_bits]
        # An input's bits tie all sections together, which pays only if there is one section.
        orders = [units + bits, *([bits + units] if bits else [])]
        plans = [Elimination(list(variables), o, *self._cost(o, scopes)) for o in orders]
        # The greedy search is worth its own time only if the tables take a fair share of it all.
        if min(plan.seconds for plan in plans) > 1.25 * overhead_seconds(len(self.parents)):
            order = self._greedy(scopes, free)
            plans.append(Elimination(list(variables), order, *self._cost(order, scopes)))
        best = min(plans, key=lambda plan: plan.seconds)
        best.order.extend(node for node in self.parents if node not in needed)
        return best

    def _along_chains(self) -> list[Node]:
        """For each summed unit its ancestors, the sums before it, and only then the unit."""
        place = {node: number for number, node in enumerate(self.parents)}
        links = defaultdict(list)
        for link, rank in self.sums.items():
            links[rank].append(link)
        order: list[Node] = []
        done: set[Node] = set()
        for rank in sorted(links):
            parents = dict.fromkeys(p for link in links[rank] for p in self.parents[link])
            units = [parent for parent in parents if parent not in self.sums]
            before = [parent for parent in parents if parent in self.sums]
            ancestors = self._ancestors([p for unit in units for p in self.parents[unit]], done)
            order += [*sorted(ancestors, key=place.__getitem__), *before, *units]
        return list(dict.fromkeys([*order, *self.parents]))

    def _ancestors(self, nodes: Iterable[Node], done: set[Node]) -> Iterator[Node]:
        """`nodes` and their ancestors, but for those in `done`, to which they are added."""
        stack = list(nodes)
        while stack:
            if (node := stack.pop()) not in done:
                done.add(node)
                stack.extend(self.parents[node])
                yield node

    def _greedy(self, scopes: Sequence[set[Node]], free: Sequence[Node]) -> list[Node]:
        """Always the node that leaves the smallest table."""
        near: dict[Node, set[Node]] = defaultdict(set)
        for scope in scopes:
            for node in scope:
                near[node] |= scope - {node}
        left = {node: number for number, node in enumerate(free)}
        heap = sorted((self._entries(near[node]), number) for node, number in left.items())
        order = []
        while left and heap[0][0] < _HOPELESS:
            entries, number = heapq.heappop(heap)
            if (node := free[number]) in left and entries == self._entries(near[node]):
                order.append(node)
                del left[node]
                for other in near[node]:
                    near[other] = (near[other] | near[node]) - {node, other}
                    if other in left:
                        heapq.heappush(heap, (self._entries(near[other]), left[other]))
        return [*order, *left]

    def _cost(self, order: list[Node], scopes: Sequence[set[Node]]) -> tuple[int, int, float]:
        """The largest table, the peak memory and the seconds of an order, from a dry run."""
        end = len(order)
        step_of = defaultdict(lambda: end, {node: step for step, node in enumerate(order)})
        # Each factor waits in the bucket of the first of its nodes to be eliminated.
        buckets: list[list[set[Node]]] = [[] for _ in range(end + 1)]
        for scope in filter(None, scopes):
            buckets[min(map(step_of.__getitem__, scope))].append(scope)
        work = live = peak = _SETUP_COPIES * self._table_entries
        largest, freed = 0, [0] * (end + 1)
        for step, bucket in enumerate(buckets):
            scope = set().union(*bucket)
            entries = self._entries(scope)
            largest, peak = max(largest, entries), max(peak, live + _STEP_COPIES * entries)
            work += entries * len(bucket)
            if entries >= _HOPELESS:
                break
            if step < end and (scope := scope - {order[step]}):
                later, left = min(map(step_of.__getitem__, scope)), self._entries(scope)
                buckets[later].append(scope)
                live, freed[later] = live + left, freed[later] + left
            live -= freed[step]
        return largest, 8 * peak, work * _ENTRY_SECONDS + overhead_seconds(len(self.parents))

    @cached_property
    def _table_entries(self) -> int:
        return sum(self._entries([node, *own]) for node, own in self.parents.items())

    def _entries(self, scope: Iterable[Node]) -> int:
        return min(math.prod(map(self.sizes.__getitem__, scope)), _HOPELESS)
