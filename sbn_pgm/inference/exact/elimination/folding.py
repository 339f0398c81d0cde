"""For a single row, summing out the cheap nodes at once, which is quicker than planning to."""

import math
from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np

from sbn_pgm.model.arrays import Floats

__all__ = ["folded"]

_LIMITS = 16, 64, 256, 1024
"""Each sweep takes the nodes whose product has at most so many entries: the smallest go first."""

Table = tuple[Sequence[int], Floats]
"""Some nodes, and logs with an axis for each."""


def folded(
    tables: Sequence[Table], known: dict[int, int], sizes: Sequence[int], spared: Collection[int]
) -> list[Table]:
    """Fewer tables, whose product is that of `tables` summed over some nodes.

    Args:
        tables: The tables.
        known: The position of each known node.
        sizes: The number of states of each node.
        spared: Nodes that must stay.

    Example:
        >>> tables = [([0], np.log([0.5, 0.5])), ([0, 1], np.log([[0.9, 0.1], [0.5, 0.5]]))]
        >>> [(nodes, logs)] = folded(tables, {1: 0}, [2, 2], [])
        >>> nodes, np.exp(logs).round(9).item()
        ([], 0.7)
    """
    terms: dict[int, Table] = {}
    holders: dict[int, set[int]] = {}

    def add(number: int, scope: list[int], logs: Floats) -> None:
        terms[number] = scope, logs
        for node in scope:
            holders.setdefault(node, set()).add(number)

    # With the axes of every table in the order of their nodes, a reshape aligns any two.
    for number, (nodes, logs) in enumerate(tables):
        free = [node for node in nodes if node not in known]
        logs, scope = logs[tuple([known.get(n, slice(None)) for n in nodes])], sorted(free)
        add(number, scope, logs if scope == free else logs.transpose([*map(free.index, scope)]))
    for limit in _LIMITS:
        for node in [node for node in holders if node not in spared][::-1]:
            numbers = holders[node]
            scope = sorted({other for number in numbers for other in terms[number][0]})
            if math.prod([sizes[other] for other in scope]) <= limit:
                parts = [
                    logs.reshape([sizes[other] if other in nodes else 1 for other in scope])
                    for nodes, logs in map(terms.pop, holders.pop(node))
                ]
                logs = np.logaddexp.reduce(reduce(np.add, parts), scope.index(node))
                scope.remove(node)
                for other in scope:
                    holders[other] -= numbers
                add(min(numbers), scope, logs)
    merged: dict[tuple[int, ...], Floats] = {}
    for nodes, logs in terms.values():
        merged[tuple(nodes)] = logs + merged.get(tuple(nodes), 0)
    return [(list(nodes), np.asarray(logs)) for nodes, logs in merged.items()]
