"""p(y|x) of an exported model by Pyro alone: enumeration of its sites, or forward samples."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from sbn_adapters.pyro.model import NetworkModule
from sbn_adapters.pyro.state import isolated
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import combinations

__all__ = ["Enumeration", "pyro_samples", "pyro_table", "sampling_seconds"]

_MAX_DIMS = 64
"""The most axes of a torch tensor."""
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
    """The cost of enumerating a network's sites, from a dry run on sets of units."""

    rows_per_pass: int
    row_seconds: float
    pass_seconds: float

    @classmethod
    def of(cls, net: Network, max_entries: int = _MAX_ENTRIES) -> "Enumeration":
        """Raises `TooLargeError` if one row would hold more than `max_entries` entries."""
        widest = max(map(sum, pairwise([0, *net.widths[1:-1], len(net.outputs)])))
        if widest >= _MAX_DIMS:
            raise TooLargeError(
                f"To enumerate, Pyro gives each unit of two adjacent layers a tensor axis: "
                f"{widest:,} here, and the limit is {_MAX_DIMS - 1}."
            )
        held, work = _dry_run(net)
        if held > max_entries:
            raise TooLargeError(
                f"Pyro's enumeration would hold about 2^{math.log2(held):.0f} entries for one "
                f"input; the limit is 2^{math.log2(max_entries):.0f}."
            )
        sites = len(net.inputs) + sum(net.widths[1:-1]) + len(net.outputs)
        return cls(max_entries // held, work * _ENTRY_SECONDS, sites * _SITE_SECONDS)

    def seconds(self, rows: int) -> float:
        """The time that so many rows take."""
        return rows * self.row_seconds + math.ceil(rows / self.rows_per_pass) * self.pass_seconds


def pyro_table(module: NetworkModule, x: Floats | Ints, enumeration: Enumeration) -> Floats:
    """p(y|x), rows × combinations, by enumerating the sites of a module with one for each unit."""
    with isolated(0), torch.no_grad():
        passes = torch.tensor(x).split(enumeration.rows_per_pass)
        return torch.cat([_enumerate(module, rows) for rows in passes]).cpu().numpy()


def pyro_samples(module: NetworkModule, x: Floats | Ints, seed: int | None) -> Ints:
    """Output positions drawn for each row of `x`, from a module with a site for each layer."""
    y = np.empty((len(x), len(module.source.outputs)), dtype=np.int64)
    span = _cases_per_run(module.source)
    with isolated(seed, module.biases.device), torch.no_grad():
        for start in range(0, len(x), span):
            y[start : start + span] = module(x[start : start + span])["y"].cpu().numpy()
    return y


def sampling_seconds(net: Network) -> float:
    """About how long one of `pyro_samples` takes."""
    overhead = len(net.widths) * _LAYER_SECONDS / _cases_per_run(net)
    units, connections = net.wiring.units, net.wiring.connections
    return units * _UNIT_SECONDS + connections * _CONNECTION_SECONDS + overhead


def _cases_per_run(net: Network) -> int:
    most = min(_CACHED_ENTRIES // max(net.widths), _MAX_ENTRIES // 2 // net.wiring.units)
    return max(_FEWEST_CASES, most)


def _enumerate(module: NetworkModule, x: Tensor) -> Tensor:
    """p(y|x) for some rows.

    These are the steps of `TraceEnum_ELBO`, but that the outputs are kept, and that hidden units
    are summed out in their own order: the memory is then known beforehand. Logarithms are not
    needed, as no table exceeds 1 and a check compares absolute differences.
    """
    net = module.source
    trace = poutine.trace(poutine.enum(module, first_available_dim=-2)).get_trace(x)
    trace = poutine.util.prune_subsample_sites(trace)
    trace.compute_log_prob()
    trace.pack_tensors()
    outputs = [str(variable.name) for variable in net.outputs if variable.size > 1]
    sites: list[Any] = [trace.nodes[str(name)] for name in (*net.hidden_names, *outputs)]
    symbols = [site["infer"]["_enumerate_symbol"] for site in sites]
    hidden = {symbol: place for place, symbol in enumerate(symbols[: -len(outputs)])}

    # Bucket elimination: each factor waits for the first hidden unit that it depends on.
    buckets: dict[int, list[_Factor]] = defaultdict(list)

    def put_in_bucket(dims: str, table: Tensor) -> None:
        first = min((hidden[dim] for dim in dims if dim in hidden), default=len(hidden))
        buckets[first].append((dims, table))

    for site in sites:
        logs = site["packed"]["log_prob"]
        # Working in place halves the memory, but a broadcast view cannot be written to.
        put_in_bucket(logs._pyro_dims, logs.exp() if 0 in logs.stride() else logs.exp_())
    for symbol, place in hidden.items():
        put_in_bucket(*_sum_product(buckets.pop(place), symbol))
    dims, table = _sum_product(buckets.pop(len(hidden)))
    row = "".join(trace.plate_to_symbol.values()) if len(x) > 1 else ""
    order = row + "".join(symbols[len(hidden) :])
    return table.permute([dims.index(dim) for dim in order]).reshape(len(x), -1)


def _sum_product(factors: Sequence[_Factor], summed: str = "") -> _Factor:
    """The product of the factors, with the axis `summed` summed out."""
    # Every table has its axes in one order, so that no product needs a transposed copy.
    dims = "".join(sorted({dim for own, _ in factors for dim in own}, reverse=True))
    tables = sorted((_aligned(factor, dims) for factor in factors), key=torch.numel)
    largest, rest = tables.pop(), reduce(torch.mul, tables, torch.ones(()))
    if not summed:
        return dims, largest * rest
    # Adding the unit's two states at once spares the table that has both.
    axis = dims.index(summed)
    first, second = (own.unbind(axis) for own in torch.broadcast_tensors(largest, rest))
    return dims.replace(summed, ""), (first[0] * second[0]).addcmul_(first[1], second[1])


def _aligned(factor: _Factor, dims: str) -> Tensor:
    """The factor's table with an axis for each of `dims`, of length 1 where it has none."""
    own, table = factor
    table = table.permute([own.index(dim) for dim in dims if dim in own])
    return table[tuple(slice(None) if dim in own else None for dim in dims)]


def _dry_run(net: Network) -> tuple[int, int]:
    """The entries that `_enumerate` holds at once for one row, and those that it computes."""
    wiring, first_output = net.wiring, net.wiring.units - net.s
    # A hidden unit's site has the unit's number, and the outputs' sites follow those.
    site = np.r_[:first_output, first_output + net.heads.owners].tolist()
    output_sizes = {first_output + i: max(v.size, 2**v.bits) for i, v in enumerate(net.outputs)}
    scopes = {unit: {unit} for unit in site[net.d :]}
    for child, parent in zip(wiring.children.tolist(), wiring.parents.tolist(), strict=True):
        if parent >= net.d:
            scopes[site[child]].add(parent)

    def entries(scope: set[int]) -> int:
        return math.prod(output_sizes.get(unit, 2) for unit in scope)

    stored, largest = sum(map(entries, scopes.values())), combinations(net.outputs)
    work = stored + largest
    buckets: dict[int, list[set[int]]] = defaultdict(list)
    for scope in scopes.values():
        buckets[min(scope)].append(scope)
    for unit in range(net.d, first_output):
        joined = set().union(*buckets.pop(unit))
        largest = max(largest, entries(joined))
        work += 2 * entries(joined)
        if rest := joined - {unit}:
            buckets[min(rest)].append(rest)
    return stored + largest, work
