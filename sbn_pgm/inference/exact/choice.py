"""The choice between the routes through layers and elimination, which serves any graph."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from sbn_pgm.inference.exact.elimination import Elimination, Findings, Goal
from sbn_pgm.inference.exact.layers.job import ELIMINATION, RouteChoice, Tuning
from sbn_pgm.inference.exact.layers.pricing import LayeredPlan
from sbn_pgm.inference.exact.pieces import node_tables
from sbn_pgm.inference.exact.planning import Plan
from sbn_pgm.model import Graph, Network

__all__ = ["MAX_LAYERED_NODES", "cheaper", "eliminating", "plan_of"]

_WORTH_PLANNING = 4e7
"""Layers that cost fewer operations than this, for each node, are over before an elimination
could have been planned several times."""
MAX_LAYERED_NODES = 5000
"""A layered network with more nodes is a construction or is dense, and too wide to eliminate."""


def cheaper(
    graph: Graph,
    route: RouteChoice,
    by_layers: Callable[[], LayeredPlan],
    by_elimination: Callable[[], Elimination],
) -> LayeredPlan | Elimination:
    """The route that was asked for where it applies, and otherwise the cheaper that fits."""
    wanted = Tuning.of(route).route
    if not graph.is_layered or wanted == ELIMINATION:
        return by_elimination()
    layers = by_layers()
    is_cheap = layers.fits and layers.cost < _WORTH_PLANNING * graph.node_count
    if wanted is not None or is_cheap or graph.node_count > MAX_LAYERED_NODES:
        return layers
    # Between dense layers elimination makes the same tables, only more slowly.
    wiring = graph.wiring
    pairs = sum(a * b for a, b in pairwise(wiring.widths[1:]))
    if layers.fits and 2 * (wiring.parents >= wiring.widths[0]).sum() > pairs:
        return layers
    elimination = by_elimination()
    is_better = elimination.plan.fits and (not layers.fits or elimination.plan.cost < layers.cost)
    return elimination if is_better else layers


def plan_of(way: LayeredPlan | Elimination) -> Plan:
    """The plan of either result of `cheaper`."""
    return way.plan if isinstance(way, Elimination) else way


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
