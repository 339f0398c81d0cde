"""Where the nodes of a graph stand: in columns, ordered so that few edges cross.

This is the method of Sugiyama, Tagawa and Toda (1981). An edge that skips columns gets a *waypoint*
in each of them, which takes up room as a node does, so that no edge runs behind a name.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression

from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["arrange", "columns_by_depth"]

_SWEEPS = 24


def columns_by_depth(count: int, edges: Sequence[tuple[int, int]]) -> Ints:
    """A column for each node, to the right of its parents'. The edges are (parent, child) pairs,
    and those into a node come before those out of it."""
    columns, first_child = np.zeros(count, dtype=np.int64), np.full(count, count)
    for parent, child in edges:
        columns[child] = max(columns[child], columns[parent] + 1)
    # A node with more children than parents moves up to them, which shortens the edges in all.
    surplus = np.zeros(count)
    np.add.at(surplus, np.array(edges, dtype=np.int64).reshape(-1, 2), [1, -1])
    for parent, child in reversed(edges):
        first_child[parent] = min(first_child[parent], columns[child])
        if surplus[parent] > 0:
            columns[parent] = first_child[parent] - 1
    return columns


def arrange(
    columns: Ints, edges: Sequence[tuple[int, int]], waypoint_height: float
) -> tuple[Ints, Floats, list[list[int]]]:
    """The column and the height of each node and then each waypoint, and the route of each edge.

    A node takes a height of 1.
    """
    places, routes = columns.tolist(), []
    for parent, child in edges:
        skipped = range(places[parent] + 1, places[child])
        routes.append([parent, *range(len(places), len(places) + len(skipped)), child])
        places += skipped
    column_of = np.array(places)
    pairs = [pair for route in routes for pair in pairwise(route)]
    steps = np.array(pairs, np.int64).reshape(-1, 2)
    steps = steps[column_of[steps[:, 0]] != column_of[steps[:, 1]]]
    room = np.where(np.arange(len(places)) < len(columns), 1.0, waypoint_height)
    members = [np.flatnonzero(column_of == column) for column in np.unique(column_of)]
    heights = np.zeros(len(places))
    for sweep in range(_SWEEPS):
        # The first sweeps pull each node towards one side's neighbours, and the last towards all.
        direction = (-1) ** sweep
        pulls = np.vstack([steps, steps[:, ::-1]]) if sweep > _SWEEPS / 2 else steps[:, ::direction]
        degrees = np.bincount(pulls[:, 1], minlength=len(places))
        for nodes in members[::direction]:
            totals = np.bincount(pulls[:, 1], heights[pulls[:, 0]], len(places))[nodes]
            wanted = np.divide(totals, degrees[nodes], heights[nodes], where=degrees[nodes] > 0)
            order = np.argsort(wanted, kind="stable")
            nodes, packed = nodes[order], room[nodes[order]].cumsum() - room[nodes[order]] / 2
            # The nearest heights that keep this order and leave each its room.
            heights[nodes] = packed + isotonic_regression(wanted[order] - packed).x
    return column_of, heights, routes
