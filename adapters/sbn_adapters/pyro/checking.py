"""p(y|x) of an exported model by Pyro alone: enumeration of its sites, or forward samples."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.ops.einsum.torch_log import einsum
from torch import Tensor

from sbn_adapters.pyro.model import NetworkModule
from sbn_adapters.pyro.state import isolated
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import all_positions, check_table_size, combinations, flat_index

__all__ = ["pyro_counts", "pyro_table"]

_MAX_DIMS = 64
"""The most axes of a torch tensor."""
_MAX_ENTRIES = 2**24
"""The most entries that one pass holds at once, in its sites and in its largest product."""
_ENTRIES_A_SECOND = 4e7
_SITE_WORK = 2**16
"""Pyro's overhead for one site, in entries that take as long."""

_Factor = tuple[str, Tensor]
"""A symbol for each axis, and log probabilities."""


def pyro_table(module: NetworkModule, seconds: float = 30) -> Floats:
    """p(y|x), inputs × outputs, from Pyro's parallel enumeration of the module's sample sites.

    Raises `TooLargeError` before allocating if the network is too wide or would pass `seconds`.
    """
    net = module.source
    chunk = _rows_per_pass(net, seconds)
    x = torch.from_numpy(all_positions(net.inputs))
    with isolated(0), torch.no_grad():
        return torch.cat([_enumerate(module, rows) for rows in x.split(chunk)]).exp().cpu().numpy()


def pyro_counts(module: NetworkModule, x: Ints, samples: int, seed: int | None) -> Ints:
    """For each row of positions `x`, how often each output combination comes in forward samples."""
    net = module.source
    columns, total = combinations(net.outputs), len(x) * samples
    check_table_size(len(x) * columns, "The table of counts", "Check fewer inputs or outputs.")
    counts = np.zeros(len(x) * columns, dtype=np.int64)
    chunk = max(1, 2 * _MAX_ENTRIES // net.wiring.units)
    with isolated(seed, module.biases.device), torch.no_grad():
        for start in range(0, total, chunk):
            rows = np.arange(start, min(start + chunk, total)) // samples
            sites = module(x[rows])
            y = np.stack([sites[str(v.name)].long().cpu().numpy() for v in net.outputs], axis=1)
            np.add.at(counts, rows * columns + flat_index(net.outputs, y), 1)
    return counts.reshape(len(x), columns)


def _enumerate(module: NetworkModule, x: Tensor) -> Tensor:
    """log p(y|x) for some rows.

    These are the steps of `TraceEnum_ELBO`, but that the outputs are kept, and that hidden units
    are summed out layer by layer: the order is then known, and with it the memory.
    """
    net = module.source
    trace = poutine.trace(poutine.enum(module, first_available_dim=-2)).get_trace(x)
    trace = poutine.util.prune_subsample_sites(trace)
    trace.compute_log_prob()
    trace.pack_tensors()
    outputs = [str(variable.name) for variable in net.outputs if variable.size > 1]
    sites: list[Any] = [trace.nodes[name] for name in (*net.hidden_names, *outputs)]
    symbols = [site["infer"]["_dim_to_symbol"][site["infer"]["_enumerate_dim"]] for site in sites]
    hidden = {symbol: place for place, symbol in enumerate(symbols[: -len(outputs)])}

    buckets: dict[int, list[_Factor]] = defaultdict(list)

    def file(dims: str, table: Tensor) -> None:
        first = min((hidden[dim] for dim in dims if dim in hidden), default=len(hidden))
        buckets[first].append((dims, table))

    for site in sites:
        file(site["packed"]["log_prob"]._pyro_dims, site["packed"]["log_prob"])
    for symbol, place in hidden.items():
        dims, table = _product(buckets.pop(place))
        kept = dims.replace(symbol, "")
        file(kept, einsum(f"{dims}->{kept}", table))
    dims, table = _product(buckets.pop(len(hidden)))
    row = "".join(trace.plate_to_symbol.values()) if len(x) > 1 else ""
    order = row + "".join(symbols[len(hidden) :])
    return table.permute([dims.index(dim) for dim in order]).reshape(len(x), -1)


def _product(factors: Iterable[_Factor]) -> _Factor:
    (dims, table), *others = sorted(factors, key=lambda factor: factor[1].numel())
    for other_dims, other in others:
        joined = "".join(dict.fromkeys(dims + other_dims))
        dims, table = joined, einsum(f"{dims},{other_dims}->{joined}", table, other)
    return dims, table


def _rows_per_pass(net: Network, seconds: float) -> int:
    """How many inputs to enumerate at once, from a dry run of the elimination on sets of units."""
    rows, columns = combinations(net.inputs), combinations(net.outputs)
    check_table_size(rows * columns, "The table of p(y|x)", "Use fewer variables.")
    widest = max(map(sum, pairwise([0, *net.widths[1:-1], len(net.outputs)])))
    if widest >= _MAX_DIMS:
        raise TooLargeError(
            f"Pyro gives each unit of two adjacent layers a tensor axis: {widest} here, "
            f"and the limit is {_MAX_DIMS - 1}."
        )
    wiring = net.wiring
    first_output = wiring.units - net.s
    # An output variable is one site. It takes the number of its first unit.
    bits = [variable.bits for variable in net.outputs]
    site = np.r_[:first_output, np.repeat(first_output + np.cumsum(bits) - bits, bits)].tolist()
    sizes = defaultdict(lambda: 2, {site[-sum(bits[i:])]: 2**b for i, b in enumerate(bits) if b})
    scopes = {unit: {unit} for unit in site[net.d :]}
    for child, parent in zip(wiring.children.tolist(), wiring.parents.tolist(), strict=True):
        if parent >= net.d:
            scopes[site[child]].add(parent)

    def entries(scope: set[int]) -> int:
        return math.prod(sizes[unit] for unit in scope)

    stored = work = sum(map(entries, scopes.values()))
    largest = columns
    buckets: dict[int, list[set[int]]] = defaultdict(list)
    for scope in scopes.values():
        buckets[min(scope)].append(scope)
    for unit in range(net.d, first_output):
        joined = set().union(*buckets.pop(unit))
        largest = max(largest, entries(joined))
        work += 2 * entries(joined)
        if rest := joined - {unit}:
            buckets[min(rest)].append(rest)

    if stored + largest > _MAX_ENTRIES:
        raise TooLargeError(
            f"Pyro's enumeration would hold about 2^{math.log2(stored + largest):.0f} entries for "
            f"one input; the limit is 2^{math.log2(_MAX_ENTRIES):.0f}."
        )
    chunk = _MAX_ENTRIES // (stored + largest)
    work = rows * (work + columns) + math.ceil(rows / chunk) * len(scopes) * _SITE_WORK
    if (needed := work / _ENTRIES_A_SECOND) > seconds:
        raise TooLargeError(
            f"Pyro's enumeration would take about {needed:.2g} s; the limit is {seconds:g} s."
        )
    return chunk
