"""A network's inputs and outputs alone, with the hidden units summed out.

Outputs that share hidden units form a *district*. Their tables follow the chain rule: each has as
parents the earlier outputs of its district, and the earlier variables that the district reads. So
an output that shares none keeps its true parents. Hidden layers make one district of all outputs.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sbn_adapters.pgmpy.priors import factorised, prior_drafts
from sbn_adapters.pgmpy.tables import Draft, table_draft
from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference import infer, log_prob, plan
from sbn_pgm.inference.exact.choice import eliminating
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.pieces import source_table
from sbn_pgm.model import Graph, Network
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.schema import decode
from sbn_pgm.model.variable import discrete

__all__ = ["visible_drafts"]

_RARE = 1e-7
"""Above this, the absolute error of `infer` is small in relative terms too."""


def visible_drafts(net: Network) -> tuple[list[Draft], set[int]]:
    """A node for each variable, and the outputs whose edges stand in for shared hidden units.

    Nothing is computed before the first table is built.
    """
    prior, inputs = factorised(net.compact_prior), list(range(len(net.inputs)))
    if prior.share or len(prior.tree.tables) > len(inputs):
        drafts = list(_chain_rule(net.graph, [], inputs, prior.dense))
    else:
        drafts = prior_drafts(prior, str)
    outputs: dict[int, Draft] = {}
    confounded: set[int] = set()
    for given, members, compute in _districts(net):
        outputs.update(zip(members, _chain_rule(net.graph, given, members, compute), strict=True))
        confounded.update(members if len(members) > 1 else ())
    return drafts + [outputs[node] for node in sorted(outputs)], confounded


def _chain_rule(
    graph: Graph, given: list[int], members: list[int], compute: Callable[[], Floats]
) -> Iterator[Draft]:
    """A table for each member, given the nodes before it, from p(members | given)."""
    probs, sizes, depths = cache(compute), graph.sizes, graph.depths

    def table(node: int, reads: list[int], before: list[int]) -> Floats:
        # The node does not depend on those of `given` that follow it.
        rows = probs().reshape(sizes[reads].prod(), sizes[given[len(reads) :]].prod(), -1)[:, 0]
        joint = rows.reshape(sizes[reads + before].prod(), sizes[node], -1).sum(axis=2)
        # pgmpy needs a distribution even for parents that never occur together: the pooled one.
        joint[~joint.any(axis=1)] = joint.sum(axis=0)
        return joint.T / joint.sum(axis=1)

    for place, node in enumerate(members):
        reads = [n for n in given if (depths[n], n) < (depths[node], node) or node == members[-1]]
        family = discrete([*map(graph.variable, [node, *reads, *members[:place]])])
        yield table_draft({v.name: v.states for v in family}, table, node, reads, members[:place])


def _districts(net: Network) -> Iterator[tuple[list[int], list[int], Callable[[], Floats]]]:
    """The nodes that each district reads, its outputs, and how to get p(outputs | do(those))."""
    graph, record = net.graph, net.construction
    outputs = list(range(graph.first_output, graph.node_count))
    if record is not None and record.edges is not None:
        for node, (parents, _) in zip(outputs, record.supports(net.outputs), strict=True):
            given = (parents + graph.first_output).tolist()
            yield given, [node], partial(_node_probs, net, given, [node])
        return
    if net.is_layered and len(net.widths) > 2:
        yield list(range(graph.first_hidden)), outputs, partial(_layered_probs, net)
        return
    edges = graph.edges.tocoo()
    ends = np.array([edges.row, edges.col])[:, graph.ancestors(outputs)[edges.row]]
    is_inner = (ends[1] >= graph.first_hidden) & (ends[1] < graph.first_output)
    inner = sparse.coo_array((np.ones(is_inner.sum()), ends[:, is_inner]), edges.shape)
    districts = connected_components(inner, directed=False)[1]
    for district in np.unique(districts[outputs]):
        nodes = graph.order[districts[graph.order] == district]
        read = np.setdiff1d(ends[1, districts[ends[0]] == district], nodes)
        given = graph.order[np.isin(graph.order, read)].tolist()
        members = nodes[nodes >= graph.first_output].tolist()
        compute = _district_probs if len(nodes) > 1 else _node_probs
        yield given, members, partial(compute, net, given, members)


def _layered_probs(net: Network) -> Floats:
    """p(y|x), with tiny entries right in relative terms: posteriors of rare evidence need that."""
    probs = infer(net).probs.copy()
    rare = probs < _RARE
    if net.construction is not None and (support := net.construction.support) is not None:
        # A default construction stands for its target, so its leak is to explain no evidence.
        probs, rare = probs * support, rare & support
    # The other routes leave out a little mass, which may be more than a whole entry.
    if rare.any() and plan(net).route != "product":
        variables = discrete(net.inputs) + net.outputs
        cells = np.unravel_index(np.flatnonzero(rare), [variable.size for variable in variables])
        with suppress(TooLargeError):  # Absolute accuracy is then the best that can be had.
            probs[rare] = np.exp(log_prob(net, decode(variables, np.transpose(cells))))
    return probs


def _district_probs(net: Network, given: list[int], members: list[int]) -> Floats:
    """Combinations of the given nodes × those of the members, with hidden nodes eliminated."""
    cut = net.with_prior(None).without_parents([n for n in given if n >= len(net.inputs)])
    x = all_positions(discrete([*map(net.graph.variable, given)])).astype(np.float64)
    way = eliminating(cut, Findings(np.array(given, dtype=np.int64), x), members, Goal.JOINT)
    way.plan.check()
    return way.run(cut.parameters).values


def _node_probs(net: Network, given: list[int], members: list[int]) -> Floats:
    """The same for one output that has no hidden units, or those of its own construction."""
    return np.exp(source_table(net, members[0], np.array(given, dtype=np.int64)))
