"""p(y|x) of an exported model by Pyro alone: enumeration of its sites, or forward samples."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from sbn_adapters.pyro.forms import site_order
from sbn_adapters.pyro.model import NetworkModule
from sbn_adapters.pyro.sites import MAX_AXES
from sbn_adapters.pyro.state import isolated
from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.parameterization import full_shape
from sbn_pgm.model import Graph, Network
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Enumeration", "pyro_log_probs", "pyro_samples", "pyro_table", "sampling_seconds"]

_MAX_ENTRIES = 2**24
"""The most entries that one run of a model holds at once."""
_CACHED_ENTRIES = 2**18
"""The entries of a layer's samples that stay in the processor's cache."""
_FEWEST_CASES = 32
"""The fewest samples in one run, below which a sparse product is inefficient."""

# Rough times in seconds, which decide how much is checked and never whether it agrees.
_ENTRY_SECONDS, _SITE_SECONDS = 5e-9, 6e-4
"""Enumeration: for an entry of a table, and Pyro's overhead for a site."""
_UNIT_SECONDS, _CONNECTION_SECONDS, _LAYER_SECONDS = 1e-8, 5e-10, 2e-4
"""Sampling: for a unit and a connection in one sample, and for a layer in one run."""

_Factor = tuple[str, Tensor]
"""A symbol for each axis, and probabilities."""


@dataclass(frozen=True)
class Enumeration:
    """The cost of enumerating a network's sites, from a dry run on sets of nodes."""

    rows_per_pass: int
    row_seconds: float
    pass_seconds: float

    @classmethod
    def of(
        cls, net: Network, max_entries: int = _MAX_ENTRIES, observed: bool = False
    ) -> "Enumeration":
        """For `pyro_table` or, if the outputs are `observed`, for `pyro_log_probs`.

        Raises `TooLargeError` if one row would hold more than `max_entries` entries.
        """
        held, work = _dry_run(full_shape(net)[0], observed)
        if held > max_entries:
            raise TooLargeError(
                f"Pyro's enumeration would hold about 2^{math.log2(held):.0f} entries for one "
                f"input; the limit is 2^{math.log2(max_entries):.0f}."
            )
        seconds = work * _ENTRY_SECONDS, net.graph.node_count * _SITE_SECONDS
        return cls(max_entries // held, *seconds)

    def seconds(self, rows: int) -> float:
        """The time that so many rows take."""
        return rows * self.row_seconds + math.ceil(rows / self.rows_per_pass) * self.pass_seconds


def pyro_table(module: NetworkModule, x: Floats | Ints, enumeration: Enumeration) -> Floats:
    """p(y|x), rows × combinations, by enumerating the sites of a module with one for each unit."""
    with isolated(0), torch.no_grad():
        passes = torch.tensor(x).split(enumeration.rows_per_pass)
        return torch.cat([_enumerate(module, rows)[0] for rows in passes]).cpu().numpy()


def pyro_log_probs(
    module: NetworkModule, x: Floats | Ints, y: Ints, enumeration: Enumeration | None = None
) -> Floats:
    """log p(y|x) of rows without gaps, by enumerating the hidden sites of such a module."""
    span = (enumeration or Enumeration.of(module.source, observed=True)).rows_per_pass
    with isolated(0), torch.no_grad():
        passes = map(partial(_enumerate, module), *(torch.tensor(t).split(span) for t in (x, y)))
        return torch.cat([probs[:, 0].log() + scales for probs, scales in passes]).cpu().numpy()


def pyro_samples(module: NetworkModule, x: Floats | Ints, seed: int | None) -> Ints:
    """Output positions drawn for each row of `x`, from a module with a site for each layer."""
    y = np.empty((len(x), len(module.source.outputs)), dtype=np.int64)
    span = _cases_per_run(module.source)
    with isolated(seed, module.like.device), torch.no_grad():
        for start in range(0, len(x), span):
            y[start : start + span] = module(x[start : start + span])["y"].cpu().numpy()
    return y


def sampling_seconds(net: Network) -> float:
    """About how long one of `pyro_samples` takes."""
    depth, units = int(net.graph.depths.max()), net.wiring.units
    # Outputs with links are drawn anew for each depth.
    units += 0 if net.is_layered else depth * net.s
    overhead = (1 + depth) * _LAYER_SECONDS / _cases_per_run(net)
    return units * _UNIT_SECONDS + net.wiring.connections * _CONNECTION_SECONDS + overhead


def _cases_per_run(net: Network) -> int:
    most = min(_CACHED_ENTRIES // max(net.widths), _MAX_ENTRIES // 2 // net.wiring.units)
    return max(_FEWEST_CASES, most)


def _enumerate(module: NetworkModule, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """p(y|x) for some rows, of each combination or of `y` alone, and the logs of their divisors.

    These are the steps of `TraceEnum_ELBO`, but that the outputs are kept, and that hidden nodes
    are summed out in their own order: the memory is then known beforehand. Logarithms are not
    needed, as no table exceeds 1, and those of observed outputs are scaled to reach it.
    """
    graph = module.graph
    trace = poutine.trace(poutine.enum(module, first_available_dim=-2)).get_trace(x, y)
    trace = poutine.util.prune_subsample_sites(trace)
    trace.compute_log_prob()
    trace.pack_tensors()
    nodes = [node for node in site_order(graph) if graph.sizes[node] > 1]
    sites: dict[int, Any] = {node: trace.nodes[str(graph.variable(node).name)] for node in nodes}
    symbols = {node: site["infer"].get("_enumerate_symbol", "") for node, site in sites.items()}
    summed = [symbols[node] for node in nodes if node < graph.first_output]
    hidden = {symbol: place for place, symbol in enumerate(summed)}
    row, scales = "".join(trace.plate_to_symbol.values()) * (len(x) > 1), torch.zeros(len(x))

    # Bucket elimination: each factor waits for the first hidden unit that it depends on.
    buckets: dict[int, list[_Factor]] = defaultdict(list)

    def put_in_bucket(dims: str, table: Tensor) -> None:
        first = min((hidden[dim] for dim in dims if dim in hidden), default=len(hidden))
        buckets[first].append((dims, table))

    for site in sites.values():
        logs = site["packed"]["log_prob"]
        dims = logs._pyro_dims
        if site["is_observed"]:
            others = [axis for axis, dim in enumerate(dims) if dim != row]
            peaks = logs.amax(others, keepdim=True) if others else logs
            logs, scales = logs - peaks, scales + peaks.flatten()
        # Working in place halves the memory, but a broadcast view cannot be written to.
        put_in_bucket(dims, logs.exp() if 0 in logs.stride() else logs.exp_())
    for symbol, place in hidden.items():
        put_in_bucket(*_sum_product(buckets.pop(place), symbol))
    dims, table = _sum_product(buckets.pop(len(hidden)))
    order = row + "".join(symbols[node] for node in sorted(nodes) if node >= graph.first_output)
    return table.permute([dims.index(dim) for dim in order]).reshape(len(x), -1), scales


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


def _dry_run(graph: Graph, observed: bool) -> tuple[int, int]:
    """The entries that `_enumerate` holds at once for one row, and those that it computes."""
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
    sizes, turns = (
        graph.sizes.tolist(),
        {n: t for t, n in enumerate(order) if n < graph.first_output},
    )
    families = ([node, *graph.parents(node).tolist()] for node in order)
    scopes = [{node for node in family if is_enumerated[node]} for family in families]
    buckets: dict[int, list[set[int]]] = defaultdict(list)

    def entries(scope: set[int]) -> int:
        return math.prod(sizes[node] for node in scope)

    def put_in_bucket(scope: set[int]) -> None:
        buckets[min((turns[node] for node in scope if node in turns), default=-1)].append(scope)

    # Even an observed site has a logit for each of its states.
    stored = sum(entries(scope | {n}) for n, scope in zip(order, scopes, strict=True))
    for scope in scopes:
        put_in_bucket(scope)
    largest = 1 if observed else entries(set(range(graph.first_output, graph.node_count)))
    work = stored + largest
    for node, turn in turns.items():
        joined = set().union(*buckets.pop(turn, []))
        largest, work = max(largest, entries(joined)), work + 2 * entries(joined)
        put_in_bucket(joined - {node})
    return stored + largest, work
