"""p(y|x) of a network's export by Pyro alone: enumeration of its sites, or forward samples."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sbn_adapters.check.reference import Batches, Cases
from sbn_adapters.pgmpy.ordering import NODE_SECONDS, plan_query
from sbn_adapters.pyro import NetworkModule, to_pyro
from sbn_adapters.pyro.forms import site_order
from sbn_adapters.pyro.sites import MAX_AXES
from sbn_adapters.pyro.state import isolated
from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.parameterization import full_shape
from sbn_pgm.model import Graph, Network
from sbn_pgm.model.arrays import Floats, Ints

# isort: split
# The adapter must be the first to import Pyro, since it does so without warnings.
from pyro import poutine

__all__ = ["answers", "module_of", "samples", "sampling_seconds"]

_MAX_ENTRIES = 2**24
"""The most entries that one run of a model holds at once."""
_CACHED_ENTRIES = 2**18
"""The entries of a layer's samples that stay in the processor's cache."""
_FEWEST_CASES = 32
"""The fewest samples in one run, below which a sparse product is inefficient."""

# Rough times in seconds, which decide how much is checked and never whether it agrees.
_TIME_RATIO = 1.5
"""Enumeration: Pyro's time over pgmpy's, on the same tables."""
_RUN_SHARE = 1 / 20
"""Enumeration: the share of the time limit that the rows of one run may take."""
_UNIT_SECONDS, _CONNECTION_SECONDS, _LAYER_SECONDS = 1e-8, 5e-10, 2e-4
"""Sampling: for a unit and a connection in one sample, and for a layer in one run."""

_Factor = tuple[str, Tensor]
"""A symbol for each axis, and probabilities."""


def module_of(net: Network, sites: Any) -> NetworkModule:
    """The Pyro model on the CPU, whatever the user's default device is."""
    with torch.device("cpu"):
        return to_pyro(net, sites=sites)


def answers(net: Network, cases: Cases, seconds: float) -> Batches:
    """Pyro's answers by enumeration, if one row is within the limits."""
    hidden, span = _plan(full_shape(net)[0], cases.y is not None, seconds)
    module = module_of(net, "units")
    for start in range(0, len(cases.x), span):
        rows = slice(start, start + span)
        with isolated(0), torch.no_grad():
            y = None if cases.y is None else torch.tensor(cases.y[rows])
            probs, scales = _enumerate(module, hidden, torch.tensor(cases.x[rows]), y)
        yield (probs if y is None else probs[:, 0].log() + scales).numpy()


def samples(module: NetworkModule, x: Floats | Ints, seed: int | None) -> Ints:
    """Output positions drawn for each row of `x`, from a module with a site for each layer."""
    y = np.empty((len(x), len(module.source.outputs)), dtype=np.int64)
    span = _cases_per_run(module.source)
    with isolated(seed, module.like.device), torch.no_grad():
        for start in range(0, len(x), span):
            y[start : start + span] = module(x[start : start + span])["y"].cpu().numpy()
    return y


def sampling_seconds(net: Network) -> float:
    """About how long one of `samples` takes."""
    depth, units = int(net.graph.depths.max()), net.wiring.units
    # Outputs with links are drawn anew for each depth.
    units += 0 if net.is_layered else depth * net.s
    overhead = (1 + depth) * _LAYER_SECONDS / _cases_per_run(net)
    return units * _UNIT_SECONDS + net.wiring.connections * _CONNECTION_SECONDS + overhead


def _cases_per_run(net: Network) -> int:
    most = min(_CACHED_ENTRIES // max(net.widths), _MAX_ENTRIES // 2 // net.wiring.units)
    return max(_FEWEST_CASES, most)


def _plan(graph: Graph, observed: bool, seconds: float) -> tuple[list[Any], int]:
    """The order in which to sum out the hidden nodes, and the number of rows in one run."""
    order, edges = site_order(graph), graph.edges.tocoo()
    is_enumerated, ranks = graph.sizes > 1, np.zeros(graph.node_count, dtype=np.int64)
    is_enumerated[: graph.first_hidden], ranks[order] = False, np.arange(len(order))
    is_enumerated[graph.first_output :] &= not observed
    # A site holds a tensor axis until its last child.
    ends = ranks.copy()
    np.maximum.at(ends, edges.col, ranks[edges.row])
    taken, freed = (np.bincount(steps, is_enumerated, len(order)) for steps in (ranks, ends))
    if (widest := int((taken - freed).cumsum().max())) >= MAX_AXES:
        raise TooLargeError(
            f"To enumerate, Pyro gives each unit a tensor axis until its last child: "
            f"{widest:,} here, and the limit is {MAX_AXES - 1}."
        )
    # Even an observed site has a logit for each of its states.
    scopes = ([n, *(p for p in graph.parents(n).tolist() if is_enumerated[p])] for n in order)
    families = [{node: range(graph.sizes[node]) for node in scope} for scope in scopes]
    outputs = range(graph.first_output, graph.node_count)
    plan = plan_query(families, (), outputs) if observed else plan_query(families, outputs)
    held = plan.largest + sum(math.prod(map(len, family.values())) for family in families)
    if held > _MAX_ENTRIES:
        raise TooLargeError(
            f"Pyro's enumeration would hold about 2^{math.log2(held):.0f} entries for one "
            f"input; the limit is 2^{math.log2(_MAX_ENTRIES):.0f}."
        )
    if (least := _TIME_RATIO * plan.seconds) > seconds:
        raise TooLargeError(
            f"Pyro's enumeration would take about {least:.2g} s for one input; "
            f"the limit is {seconds:g} s."
        )
    needed = set(np.flatnonzero(is_enumerated & graph.ancestors(outputs)).tolist())
    # The clock is read only between runs, so one run must take a small part of the time.
    overhead = _TIME_RATIO * len(families) * NODE_SECONDS
    rows = min(_MAX_ENTRIES // held, max(_RUN_SHARE * seconds, overhead) / (least - overhead))
    return [node for node in plan.order if node in needed], math.ceil(rows)


def _enumerate(module: NetworkModule, hidden: list[int], x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """p(y|x) for some rows, of each combination or of `y` alone, and the logs of their divisors.

    These are the steps of `TraceEnum_ELBO`, but that the outputs are kept, and that the `hidden`
    nodes are summed out in their own order: the memory is then known beforehand. Logarithms are not
    needed, as no table exceeds 1, and those of observed outputs are scaled to reach it.
    """
    graph = module.graph
    trace = poutine.trace(poutine.enum(module, first_available_dim=-2)).get_trace(x, y)
    trace = poutine.util.prune_subsample_sites(trace)
    trace.compute_log_prob()
    trace.pack_tensors()
    outputs = [n for n in range(graph.first_output, graph.node_count) if graph.sizes[n] > 1]
    sites: list[Any] = [trace.nodes[str(graph.variable(node).name)] for node in hidden + outputs]
    symbols = [site["infer"].get("_enumerate_symbol", "") for site in sites]
    steps = {symbol: step for step, symbol in enumerate(symbols[: len(hidden)])}
    row, scales = "".join(trace.plate_to_symbol.values()) * (len(x) > 1), torch.zeros(len(x))

    # Bucket elimination: each factor waits for the first hidden unit that it depends on.
    buckets: dict[int, list[_Factor]] = defaultdict(list)

    def put_in_bucket(dims: str, table: Tensor) -> None:
        buckets[min((steps[dim] for dim in dims if dim in steps), default=-1)].append((dims, table))

    for site in sites:
        logs = site["packed"]["log_prob"]
        dims = logs._pyro_dims
        if site["is_observed"]:
            others = [axis for axis, dim in enumerate(dims) if dim != row]
            peaks = logs.amax(others, keepdim=True) if others else logs
            logs, scales = logs - peaks, scales + peaks.flatten()
        # Working in place halves the memory, but a broadcast view cannot be written to.
        put_in_bucket(dims, logs.exp() if 0 in logs.stride() else logs.exp_())
    for symbol, step in steps.items():
        put_in_bucket(*_sum_product(buckets.pop(step), symbol))
    table = _aligned(_sum_product(buckets.pop(-1)), row + "".join(symbols[len(hidden) :]))
    return table.reshape(len(x), -1), scales


def _sum_product(factors: Sequence[_Factor], summed: str = "") -> _Factor:
    """The product of the factors, with the axis `summed` summed out."""
    # Every table has its axes in one order, so that no product needs a transposed copy.
    dims = "".join(sorted({dim for axes, _ in factors for dim in axes}, reverse=True))
    tables = sorted((_aligned(factor, dims) for factor in factors), key=torch.numel)
    largest, rest = tables.pop(), reduce(torch.mul, tables, torch.ones(()))
    if not summed:
        return dims, largest * rest
    # Adding up the node's states in turn spares the table that has them all.
    axis, pair = dims.index(summed), torch.broadcast_tensors(largest, rest)
    first, *others = zip(*(table.unbind(axis) for table in pair), strict=True)
    total = first[0] * first[1]
    for terms in others:
        total.addcmul_(*terms)
    return dims.replace(summed, ""), total


def _aligned(factor: _Factor, dims: str) -> Tensor:
    """The factor's table with an axis for each of `dims`, of length 1 where it has none."""
    axes, table = factor
    table = table.permute([axes.index(dim) for dim in dims if dim in axes])
    return table[tuple(slice(None) if dim in axes else None for dim in dims)]
