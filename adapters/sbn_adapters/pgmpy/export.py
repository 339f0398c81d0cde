"""A network as a pgmpy model."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import torch
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.model import Model
from sbn_adapters.pgmpy.nodes import MARKS, ROWS, Marks
from sbn_adapters.pgmpy.tables import MAX_ENTRIES, Draft
from sbn_adapters.pgmpy.units import unit_drafts
from sbn_adapters.pgmpy.visible import visible_drafts
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import MAX_TABLE

__all__ = ["to_pgmpy"]

MAX_NODES = 50_000
_ADVICE = "Fix some inputs with `given`, switch `hidden`, or use sbn.query, sbn.sample or to_pyro."


def to_pgmpy(
    net: Network | torch.nn.Module,
    *,
    hidden: bool = True,
    given: Mapping[Any, object] | None = None,
    max_parents: int | None = None,
    values: Any = None,
) -> DiscreteBayesianNetwork:
    """The network as a `DiscreteBayesianNetwork`, under the user's names and states.

    Args:
        net: The network, or a module from `to_pyro` with its current parameters. The module of a
            pgmpy model gives that model back, and takes no other argument than `values`.
        hidden: Whether to keep the hidden units, as latent nodes with a logistic CPD each. Without
            them the model has the same joint distribution in plain tables.
        given: Values for some inputs, which are then no nodes. Every real input needs one.
        max_parents: A unit with more parents than this, all binary, gets a chain of running sums.
            By default a unit does if its plain table would be too large to store or to eliminate.
        values: For a module whose weights have a prior, a guide or a draw, as in `from_pyro`.

    Example:
        >>> from sbn_pgm import Real, Variable
        >>> layers = [([[2.0, 0.1]], [-4.0]), ([[3.0]], [-1.0])]
        >>> net = Network(layers, [Variable("smokes"), Real("age")], [Variable("coughs")])
        >>> list(to_pgmpy(net, given={"age": 40}).edges)
        [('smokes', 'h1_1'), ('h1_1', 'coughs')]
        >>> list(to_pgmpy(net, given={"age": 40}, hidden=False).edges)
        [('smokes', 'coughs')]
    """
    if isinstance(net, torch.nn.Module):
        from sbn_adapters.pyro import from_pyro

        if isinstance(source := from_pyro(cast(Any, net), values), Network):
            return to_pgmpy(source, hidden=hidden, given=given, max_parents=max_parents)
        if (hidden, given, max_parents) != (True, None, None):
            raise ValueError("Expected no options with the module of a pgmpy model.")
        return source
    check_network(net)
    if values is not None:
        raise ValueError("Expected a module from to_pyro with values=, got a network.")
    if max_parents is not None and not max_parents >= 1:
        raise ValueError(f"Expected max_parents of 1 or more, got {max_parents}.")
    net = net.fix_inputs({} if given is None else given)
    net.discrete_inputs("pgmpy's nodes are discrete, so fix each one with `given`.")
    if hidden:
        _check_nodes(net.wiring.units)
    drafts, confounded = (unit_drafts(net, max_parents), ()) if hidden else visible_drafts(net)
    _check_sizes(drafts)
    model = Model.of(build(states) for states, build in drafts)
    model.latents = set(model) - {variable.name for variable in net.inputs + net.outputs}
    model.graph |= {MARKS: _marks(net, hidden, confounded), ROWS: net.compact_prior.rows}
    return model


def _marks(net: Network, hidden: bool, confounded: Collection[int]) -> Marks:
    """What a graph cannot show: roles, empty layers, and which edges say nothing of causes."""
    graph, last = net.graph, len(net.widths) - 1
    marks: Marks = {variable.name: {"role": "input"} for variable in net.inputs}
    for node, name in enumerate(net.hidden_names if hidden else (), start=graph.first_hidden):
        layer = int(graph.depths[node]) if net.is_layered else 1
        # The hidden units of a construction are ours, even where its outputs' edges are the user's.
        causes = net.causal and net.construction is None
        marks[name] = {"role": "hidden", "layer": layer, "causes": causes}
    for node, variable in enumerate(net.outputs, start=graph.first_output):
        causes = net.causal and node not in confounded
        marks[variable.name] = {"role": "output", "layer": last if hidden else 1, "causes": causes}
    return marks


def _check_sizes(drafts: Sequence[Draft]) -> None:
    _check_nodes(len(drafts))
    entries = {tuple(states): math.prod(map(len, states.values())) for states, _ in drafts}
    total, largest = sum(entries.values()), max(entries, key=entries.__getitem__)
    if total > MAX_TABLE or entries[largest] > MAX_ENTRIES:
        raise TooLargeError(
            f"The network has no small exact form in pgmpy: its tables would have "
            f"2^{math.log2(total):.1f} entries, 2^{math.log2(entries[largest]):.1f} of them for "
            f"{largest[0]!r} given {len(largest) - 1} parent(s); the limits are "
            f"2^{math.log2(MAX_TABLE):.0f} and 2^{math.log2(MAX_ENTRIES):.0f}. {_ADVICE}"
        )


def _check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise TooLargeError(
            f"The model would have {count:,} nodes or more, and the limit for pgmpy is "
            f"{MAX_NODES:,}. Use hidden=False, sbn.query, sbn.sample or to_pyro instead."
        )
