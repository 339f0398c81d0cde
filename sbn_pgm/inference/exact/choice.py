"""The choice between the routes through layers and elimination, which serves any graph."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from sbn_pgm.errors import unknown
from sbn_pgm.inference.exact.elimination import Elimination, Findings, Goal
from sbn_pgm.inference.exact.pieces import node_tables
from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY, check_limits
from sbn_pgm.model import Graph, Network

__all__ = ["MAX_LAYERED_NODES", "cheaper", "check_options", "eliminating"]

_ROUTES = ("product", "running sums", "spectrum", "likely states", "tilting", "elimination")
_WORTH_PLANNING = 4e7
"""Layers that cost fewer operations than this, for each node, are over before an elimination
could have been planned several times."""
MAX_LAYERED_NODES = 5000
"""A layered network with more nodes is a construction or is dense, and too wide to eliminate."""


def cheaper(
    graph: Graph,
    by_layers: Callable[..., Any] | None,
    by_elimination: Callable[..., Elimination],
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    route: str | None = None,
) -> Any:
    """The way of the `route` that was asked for where it applies, and else the cheaper that fits.

    Each function takes the limits, `by_layers` also the route, and gives a way with a `plan`.
    """
    check_options(max_memory, max_cost, route)
    limits = {"max_memory": max_memory, "max_cost": max_cost}
    if by_layers is None or not graph.is_layered or route == "elimination":
        return by_elimination(**limits)
    layers = by_layers(**limits, route=route)
    is_cheap = layers.plan.fits and layers.plan.cost < _WORTH_PLANNING * graph.node_count
    if route is not None or is_cheap or graph.node_count > MAX_LAYERED_NODES:
        return layers
    # Between dense layers elimination makes the same tables, only more slowly.
    wiring = graph.wiring
    pairs = sum(a * b for a, b in pairwise(wiring.widths[1:]))
    if layers.plan.fits and 2 * (wiring.parents >= wiring.widths[0]).sum() > pairs:
        return layers
    ways = [way for way in (layers, by_elimination(**limits)) if way.plan.fits]
    return min(ways, key=lambda way: way.plan.cost, default=layers)


def check_options(max_memory: float, max_cost: float, route: str | None) -> None:
    """Refuse limits that are not positive numbers, and a route that does not exist."""
    check_limits(max_memory, max_cost)
    if route is not None and route not in _ROUTES:
        raise unknown("route", route, _ROUTES)


def eliminating(
    net: Network,
    findings: Findings,
    asked: Sequence[int] = (),
    goal: Goal = Goal.EVIDENCE,
    *,
    zeros: bool = True,
    **options: Any,
) -> Elimination:
    """The `Elimination` for a network whose parameters will not change.

    With `zeros`, a row that the source of a construction rules out has a log probability of −∞.
    Evidence on a hidden unit may be that it misfired, and so takes the weights as they are.
    """
    given, graph = [*findings.nodes.tolist(), *findings.likelihoods], net.graph
    zeros = zeros and not any(graph.first_hidden <= node < graph.first_output for node in given)
    tables = node_tables(net, [*given, *asked], zeros)
    return Elimination(
        net.graph, findings, asked, goal, prior=net.compact_prior, tables=tables, **options
    )
