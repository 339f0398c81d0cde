"""The search for a cheap tree, from greedy orders. Finding the best order is NP-hard.

Summing a node out joins its neighbours, the nodes that share a factor with it. The *weight* rule
takes the node whose neighbours have the fewest combinations, and the *fill* rule the one that joins
the fewest pairs that were not yet neighbours (Kjærulff, 1990).
"""

import heapq
import math
import random
from collections.abc import Callable, Collection, Sequence

from sbn_pgm.inference.exact.elimination.tree import Tree

__all__ = ["Search", "greedy_order"]

_MAX_BITS = 45
"""An order is given up where a table would have more than 2^this entries."""
_ORDERING_COST = 2e6
"""The operations that finding one order is worth, for each factor."""
_MOVE_COST = 2e5
"""And those that trying one rotation is worth."""
_SEARCH_SHARE = 0.2
"""The search goes on while it has taken less than this share of the best tree's cost."""
_LONGEST_SEARCH = 8e10
"""But for no more than this many operations, which is about two seconds."""
_MOST_ORDERS = 32
"""Rotations gain more than further orders would."""
_MOST_GAIN = 1e3
"""No search is expected to make a tree more than this many times cheaper."""


class Search:
    """The cheapest tree so far for some factors, or None if every order was given up.

    Args:
        scopes: The nodes of each factor.
        sizes: The number of states of each node.
        kept: Nodes that stay.
        last: Nodes that must come after all others.
        tree: Gives the tree of an order.
    """

    def __init__(
        self,
        scopes: Sequence[Sequence[int]],
        sizes: Sequence[int],
        kept: Sequence[int],
        last: Collection[int],
        tree: Callable[[list[int]], Tree],
    ) -> None:
        self.tree: Tree | None = None
        self._kept, self._last, self._tree_of = set(kept), {*kept, *last}, tree
        self._terms, self._attempts = len(scopes), 0
        if max(map(len, [*scopes, kept])) > _MAX_BITS:
            return
        self._neighbours: dict[int, set[int]] = {}
        for scope in *scopes, kept:
            for node in scope:
                self._neighbours.setdefault(node, set()).update(scope)
        self._bits = {node: math.log2(sizes[node]) for node in self._neighbours}
        self._try_order()
        if self._terms * _ORDERING_COST < _SEARCH_SHARE * self._cost / 2:
            self._try_order()

    def improve(self, most: float) -> bool:
        """Try more orders and then rotations, for a tree that may cost `most`. True if cheaper."""
        before, effort = self._cost, self._terms * _ORDERING_COST

        def budget() -> float:
            return min(_SEARCH_SHARE * min(self._cost, most), _LONGEST_SEARCH)

        if self.tree is None or before > _MOST_GAIN * most:
            return False
        while self._attempts < _MOST_ORDERS and (self._attempts + 1) * effort < budget() / 3:
            self._try_order()
        # The runs double in length, so that the search stops soon after the cost has fallen.
        spent, moves = self._attempts * effort, 4 * self._terms
        while moves and spent + moves * _MOVE_COST < budget():
            self.tree.improve(moves)
            spent, moves = spent + moves * _MOVE_COST, 2 * moves
        return self._cost < before

    @property
    def _cost(self) -> float:
        return math.inf if self.tree is None else self.tree.cost

    def _try_order(self) -> None:
        # After one plain run of each rule, noise in the scores gives other orders to choose from.
        attempt, self._attempts = self._attempts, self._attempts + 1
        neighbours = {node: near - {node} for node, near in self._neighbours.items()}
        noise = random.Random(attempt) if attempt > 1 else None
        if (order := greedy_order(neighbours, self._bits, self._last, attempt, noise)) is not None:
            tree = self._tree_of([node for node in order if node not in self._kept])
            self.tree = tree if tree.cost < self._cost else self.tree


def greedy_order(
    neighbours: dict[int, set[int]],
    bits: dict[int, float],
    last: Collection[int],
    attempt: int,
    noise: random.Random | None,
) -> list[int] | None:
    """An order by weight in attempt 0 and by fill in 1, or None. It uses up the `neighbours`."""
    by_fill = attempt % 4 != 0

    def score(node: int) -> tuple[bool, float, float, int]:
        near = neighbours[node]
        weight = bits[node] + sum(map(bits.__getitem__, near))
        if weight > _MAX_BITS:
            return node in last, math.inf, weight, node
        fill = sum(len(near - neighbours[other]) - 1 for other in near) if by_fill else 2**weight
        return node in last, fill * (noise.uniform(1, 2) if noise else 1), weight, node

    scores = {node: score(node) for node in neighbours}
    heap, order = list(scores.values()), []
    heapq.heapify(heap)
    while heap:
        _, _, weight, node = entry = heapq.heappop(heap)
        if scores.get(node) != entry:
            continue  # The node has been taken, or scored again since.
        if weight > _MAX_BITS:
            return None
        order.append(node)
        near = neighbours.pop(node)
        del scores[node]
        changed = set(near)
        for other in near:
            joined = near - neighbours[other] - {other}
            neighbours[other] |= joined
            neighbours[other].discard(node)
            if by_fill and joined:
                changed |= neighbours[other]
        for other in changed:
            scores[other] = score(other)
            heapq.heappush(heap, scores[other])
    return order
