"""Elimination orders, and what pgmpy's VariableElimination would spend on them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
from pgmpy.inference import VariableElimination

from sbn_adapters.pgmpy.nodes import Node, Nodes
from sbn_adapters.pgmpy.tables import values_of
from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.elimination.ordering import greedy_order
from sbn_pgm.model.arrays import Floats

__all__ = ["QueryPlan", "Skeleton", "ancestors", "overhead_seconds"]

# Measured on one core: the seconds for each entry of each operand, and for each node.
_ENTRY_SECONDS, _NODE_SECONDS = 4e-9, 4e-4
# How many copies pgmpy holds at once of the model's tables, and of the product in one step.
_SETUP_COPIES, _STEP_COPIES = 2, 3
_HOPELESS = 2**60
_WORTH_SEARCHING = 1.25, 10
"""The times, in overheads, above which a greedy search is made by weight, and then by fill."""
_ADVICE = "Ask for fewer nodes or, for a network, use to_pgmpy(net, hidden=False) or sbn.query."


def overhead_seconds(nodes: int) -> float:
    """What a query takes on a model of that many nodes, however small their tables are."""
    return nodes * _NODE_SECONDS


def ancestors(
    parents: Mapping[Node, Iterable[Node]], nodes: Iterable[Node], done: set[Node]
) -> Iterator[Node]:
    """`nodes` and their ancestors, but for those in `done`, to which they are added."""
    stack = list(nodes)
    while stack:
        if (node := stack.pop()) not in done:
            done.add(node)
            stack.extend(parents[node])
            yield node


@dataclass(frozen=True)
class QueryPlan:
    """An order, with estimates for one query that follows it."""

    variables: list[Node]
    order: list[Node]
    largest: int
    """Entries of the largest table."""
    memory: int
    """Bytes at the peak."""
    seconds: float

    def check(
        self, seconds: float = 300, max_memory: float = 2**31, advice: str = _ADVICE
    ) -> "QueryPlan":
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
        """p(variables | evidence), with an axis for each variable. The model is one of ours."""
        return values_of(engine.query(self.variables, evidence, None, self, show_progress=False))


class Skeleton:
    """A model without its numbers. `sums` and `input_bits` are an export's added nodes."""

    def __init__(
        self,
        parents: Mapping[Node, Sequence[Node]],
        sizes: Mapping[Node, int],
        sums: Mapping[Node, int],
        input_bits: Collection[Node],
    ) -> None:
        self.parents = {node: parents[node] for node in nx.dfs_postorder_nodes(nx.DiGraph(parents))}
        """The nodes in the model's order, except that each comes after its parents."""
        self.sizes, self.sums, self.input_bits = sizes, sums, input_bits

    @classmethod
    def of(cls, nodes: Nodes) -> "Skeleton":
        """The skeleton of a model."""
        sizes = {node: len(states) for node, states in nodes.states.items()}
        bits = {b for v, code in nodes.bits.items() for b in code.values() if v in nodes.parents[b]}
        return cls(nodes.parents, sizes, nodes.sums, bits)

    def plan(
        self,
        variables: Collection[Node],
        evidence: Collection[Node],
        suggested: Iterable[Node] = (),
        needed: Iterable[Node] = (),
    ) -> QueryPlan:
        """The cheapest of a few orders for p(variables | evidence).

        Args:
            variables: The nodes that are asked for.
            evidence: The nodes that are observed.
            suggested: An order to keep to, if it is complete and within the limits.
            needed: More nodes to sum out. pgmpy drops those that nothing else descends from.
        """
        observed, kept = set(evidence), {*variables, *evidence}
        needed = set(ancestors(self.parents, [*kept, *needed], set()))
        scopes = [{n, *self.parents[n]} - observed for n in self.parents if n in needed]
        plans: list[QueryPlan] = []
        free = needed - kept
        if len(order := [node for node in dict.fromkeys(suggested) if node in free]) == len(free):
            with suppress(TooLargeError):
                plans.append(QueryPlan(list(variables), order, *self._cost(order, scopes)).check())
        for order in () if plans else self._orders(free, scopes, kept, plans):
            plans.append(QueryPlan(list(variables), order, *self._cost(order, scopes)))
        best = min(plans, key=lambda plan: plan.seconds)
        best.order.extend(node for node in self.parents if node not in needed)
        return best

    def _orders(
        self, free: set[Node], scopes: Sequence[set[Node]], kept: set[Node], plans: list[QueryPlan]
    ) -> Iterator[list[Node]]:
        """Orders of the `free` nodes, for as long as the `plans` so far leave much to gain."""
        along = [node for node in self._along_chains() if node in free]
        # An input's bits tie all sections together, which pays only if there is one section.
        yield sorted(along, key=self.input_bits.__contains__)
        if not free.isdisjoint(self.input_bits):
            yield sorted(along, key=self.input_bits.__contains__, reverse=True)
        nodes = [*along, *kept]
        numbers = {node: number for number, node in enumerate(nodes)}
        bits = {number: math.log2(self.sizes[node]) for number, node in enumerate(nodes)}
        for attempt, worth in enumerate(_WORTH_SEARCHING):
            # A search is worth its own time only if the tables take a fair share of it all.
            if min(plan.seconds for plan in plans) > worth * overhead_seconds(len(self.parents)):
                near: dict[int, set[int]] = defaultdict(set)
                for scope in scopes:
                    for node in scope:
                        near[numbers[node]].update(numbers[other] for other in scope - {node})
                if order := greedy_order(near, bits, range(len(along), len(nodes)), attempt, None):
                    yield [nodes[number] for number in order[: len(along)]]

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
            earlier = ancestors(self.parents, [p for u in units for p in self.parents[u]], done)
            order += [*sorted(earlier, key=place.__getitem__), *before, *units]
        return list(dict.fromkeys([*order, *self.parents]))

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
        return sum(self._entries([node, *family]) for node, family in self.parents.items())

    def _entries(self, scope: Iterable[Node]) -> int:
        return min(math.prod(map(self.sizes.__getitem__, scope)), _HOPELESS)
