"""Greedy orders in which to sum nodes out. Finding the best one is NP-hard, so several are tried.

Summing a node out joins its neighbours, the nodes that share a factor with it. The *weight* rule
takes the node whose neighbours have the fewest combinations, and the *fill* rule the one that joins
the fewest pairs that were not yet neighbours (Kjærulff, 1990).
"""

import heapq
import math
import random
from collections.abc import Collection, Iterator, Sequence
from itertools import count

__all__ = ["MAX_BITS", "orders"]

MAX_BITS = 45
"""An order is given up where a table would have more than 2^this entries."""


def orders(
    scopes: Sequence[Sequence[int]], sizes: Sequence[int], last: Collection[int]
) -> Iterator[list[int] | None]:
    """Orders of the nodes in `scopes` without end, the same in every run; None for one given up.

    Args:
        scopes: The nodes of each factor.
        sizes: The number of states of each node.
        last: Nodes that must come after all others.
    """
    neighbours: dict[int, set[int]] = {}
    for scope in scopes:
        for node in scope:
            neighbours.setdefault(node, set()).update(scope)
    bits = {node: math.log2(sizes[node]) for node in neighbours}
    for attempt in count():
        # After one plain run of each rule, noise in the scores gives other orders to choose from.
        noise = random.Random(attempt) if attempt > 1 else None
        yield _greedy({n: near - {n} for n, near in neighbours.items()}, bits, last, attempt, noise)


def _greedy(
    neighbours: dict[int, set[int]],
    bits: dict[int, float],
    last: Collection[int],
    attempt: int,
    noise: random.Random | None,
) -> list[int] | None:
    by_fill = attempt % 4 != 0

    def score(node: int) -> tuple[bool, float, float, int]:
        near = neighbours[node]
        weight = bits[node] + sum(map(bits.__getitem__, near))
        if weight > MAX_BITS:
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
        if weight > MAX_BITS:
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
