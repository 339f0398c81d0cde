"""Elimination orders, and what pgmpy's VariableElimination would spend on them."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
from pgmpy.inference import VariableElimination

from sbn_adapters.pgmpy.tables import Node, States, values_of
from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.elimination.ordering import greedy_order
from sbn_pgm.model.arrays import Floats

__all__ = ["NODE_SECONDS", "QueryPlan", "ancestors", "plan_query"]

Parents = Mapping[Node, Iterable[Node]]

# Measured on one core: the seconds for each entry of each operand, and for each node.
_ENTRY_SECONDS, NODE_SECONDS = 4e-9, 4e-4
# How many copies pgmpy holds at once of the model's tables, and of the product in one step.
_SETUP_COPIES, _STEP_COPIES = 2, 3
_HOPELESS = 2**60
_WORTH_SEARCHING = 1.25, 10
"""The times, in overheads, above which a greedy search is made by weight, and then by fill."""
_ADVICE = "Ask for fewer nodes or, for a network, use to_pgmpy(net, hidden=False) or sbn.query."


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


def plan_query(
    families: Iterable[States],
    variables: Collection[Node] = (),
    evidence: Collection[Node] = (),
    suggested: Iterable[Node] = (),
) -> QueryPlan:
    """The cheapest of a few orders for p(variables | evidence), or for summing out every node.

    Args:
        families: The states in each table of the model.
        variables: The nodes that are asked for.
        evidence: The nodes that are observed.
        suggested: An order to try as well, if it is complete.
    """
    parents, sizes = {}, {}
    for family in families:
        node, *others = family
        parents[node], sizes[node] = others, len(family[node])
    observed, kept = set(evidence), {*variables, *evidence}
    # pgmpy drops the nodes that nothing asked or observed descends from.
    needed = ancestors(parents, kept or parents)
    scopes = [{node, *parents[node]} - observed for node in parents if node in needed]
    stored = sum(_entries([node, *parents[node]], sizes) for node in parents)
    overhead, free = len(parents) * NODE_SECONDS, needed - kept

    def plan_of(order: list[Node]) -> QueryPlan:
        largest, peak, work = _dry_run(order, scopes, sizes, _SETUP_COPIES * stored)
        order = order + [node for node in parents if node not in needed]
        seconds = work * _ENTRY_SECONDS + overhead
        return QueryPlan(list(variables), order, largest, 8 * peak, seconds)

    along = [node for node in _along_chains(parents) if node in free]
    given = [node for node in dict.fromkeys(suggested) if node in free]
    plans = [plan_of(order) for order in (given, along) if len(order) == len(free)]
    for by_fill, worth in zip((False, True), _WORTH_SEARCHING, strict=True):
        # A search is worth its own time only if the tables take a fair share of it all.
        is_slow = min(plan.seconds for plan in plans) > worth * overhead
        if is_slow and (order := _searched(along, kept, scopes, sizes, by_fill)):
            plans.append(plan_of(order))
    return min(plans, key=lambda plan: plan.seconds)


def ancestors(parents: Parents, nodes: Iterable[Node]) -> set[Node]:
    """`nodes` and their ancestors."""
    stack, found = list(nodes), set()
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack.extend(parents[node])
    return found


def _along_chains(parents: Parents) -> list[Node]:
    """Parents before their children, and each node when the first running sum needs it.

    The link y_sum7 adds the unit of rank 7, so all chains of an export advance in step. An input's
    bits tie all layers together, and come last.
    """
    order = list(nx.dfs_postorder_nodes(nx.DiGraph(parents)))
    ranks = {node: int(m[1]) for node in order if (m := re.search(r"_sum(\d+)_*$", str(node)))}
    bits = {node for node in order if re.search(r"_bit\d+_*$", str(node))}
    steps = dict.fromkeys(order, math.inf)
    for node in reversed(order):
        for parent in parents[node]:
            steps[parent] = min(steps[parent], ranks.get(node, steps[node]))
    # Within a step come the unit's ancestors, then the sums before it, and only then the unit.
    added = {parent for link in ranks for parent in parents[link]}
    return sorted(order, key=lambda n: (n in bits, steps[n], n in added, n not in ranks))


def _searched(
    free: list[Node],
    kept: Collection[Node],
    scopes: Sequence[set[Node]],
    sizes: Mapping[Node, int],
    by_fill: bool,
) -> list[Node]:
    """A greedy order of the `free` nodes; empty if its tables would be hopelessly large."""
    nodes = [*free, *kept]
    numbers = {node: number for number, node in enumerate(nodes)}
    numbered = [[numbers[node] for node in scope] for scope in scopes]
    last = range(len(free), len(nodes))
    order = greedy_order(numbered, [sizes[node] for node in nodes], last, by_fill) or []
    return [nodes[number] for number in order[: len(free)]]


def _dry_run(
    order: list[Node], scopes: Sequence[set[Node]], sizes: Mapping[Node, int], held: int
) -> tuple[int, int, int]:
    """The entries of the largest table, those in memory at the peak, and those that are read."""
    end = len(order)
    step_of = defaultdict(lambda: end, {node: step for step, node in enumerate(order)})
    # Each factor waits in the bucket of the first of its nodes to be eliminated.
    buckets: list[list[set[Node]]] = [[] for _ in range(end + 1)]
    for scope in filter(None, scopes):
        buckets[min(map(step_of.__getitem__, scope))].append(scope)
    largest, peak, work, freed = 0, held, held, [0] * (end + 1)
    for step, bucket in enumerate(buckets):
        scope = set().union(*bucket)
        entries = _entries(scope, sizes)
        largest, peak = max(largest, entries), max(peak, held + _STEP_COPIES * entries)
        work += entries * len(bucket)
        if entries >= _HOPELESS:
            break
        if step < end and (scope := scope - {order[step]}):
            later, left = min(map(step_of.__getitem__, scope)), _entries(scope, sizes)
            buckets[later].append(scope)
            held, freed[later] = held + left, freed[later] + left
        held -= freed[step]
    return largest, peak, work


def _entries(scope: Iterable[Node], sizes: Mapping[Node, int]) -> int:
    return min(math.prod(map(sizes.__getitem__, scope)), _HOPELESS)
