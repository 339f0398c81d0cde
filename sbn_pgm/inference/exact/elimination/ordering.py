"""Greedy orders of elimination. Finding the best order is NP-hard.

Summing a node out joins its neighbours, the nodes that share a factor with it. The *weight* rule
takes the node whose neighbours have the fewest combinations, and the *fill* rule the one that joins
the fewest pairs that were not yet neighbours (Kjærulff, 1990).
"""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping, Sequence

__all__ = ["greedy_order"]

_MAX_BITS = 45
"""An order is given up where a table would have more than 2^this entries."""


def greedy_order(
    scopes: Iterable[Collection[int]],
    sizes: Sequence[int] | Mapping[int, int],
    last: Collection[int],
    by_fill: bool,
) -> list[int] | None:
    """An order of the nodes of some factors, by weight or by fill, or None if it was given up.

    Args:
        scopes: The nodes of each factor.
        sizes: The number of states of each node.
        last: Nodes that must come after all others.
        by_fill: Whether to take the fill rule.

    Example:
        >>> greedy_order([[0, 1], [1, 2]], [2, 2, 3], last=[0], by_fill=False)
        [2, 1, 0]
    """
    neighbours: dict[int, set[int]] = {}
    for scope in scopes:
        if len(scope) > _MAX_BITS:
            return None
        for node in scope:
            neighbours.setdefault(node, set()).update(scope)
            neighbours[node].remove(node)
    bits = {node: math.log2(sizes[node]) for node in neighbours}

    def score(node: int) -> tuple[bool, float, float, int]:
        near = neighbours[node]
        weight = bits[node] + sum(map(bits.__getitem__, near))
        if weight > _MAX_BITS:
            return node in last, math.inf, weight, node
        fill = sum(len(near - neighbours[other]) - 1 for other in near) if by_fill else 0
        return node in last, fill, weight, node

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
