"""A network as a pgmpy model."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.drafts import assemble, check_nodes
from sbn_adapters.pgmpy.priors import ROWS
from sbn_adapters.pgmpy.units import UnitNodes
from sbn_adapters.pgmpy.visible import visible_drafts
from sbn_pgm.model import Network
from sbn_pgm.model.checks import check_network

__all__ = ["to_pgmpy"]


def to_pgmpy(
    net: Network | torch.nn.Module,
    *,
    hidden: bool = True,
    given: Mapping[Any, object] | None = None,
    max_parents: int | None = None,
) -> DiscreteBayesianNetwork:
    """The network as a `DiscreteBayesianNetwork`, under the user's names and states.

    Args:
        net: The network, or a module from `to_pyro` with its current parameters. The module of a
            pgmpy model gives that model back, and takes none of the other arguments.
        hidden: Whether to keep the hidden units, as latent nodes with a `SigmoidCPD` each. Without
            them the model has the same joint distribution in plain tables, and suits pgmpy's
            default arguments. With them, query wide networks with `elimination_order(model)`.
        given: Values for some inputs, which are then no nodes. Every real input needs one.
        max_parents: A unit with more parents than this, all binary, gets a chain of running sums.
            By default a unit does if its plain table would be too large to store or to eliminate.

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

        if isinstance(source := from_pyro(cast(Any, net)), Network):
            return to_pgmpy(source, hidden=hidden, given=given, max_parents=max_parents)
        if (hidden, given, max_parents) != (True, None, None):
            raise ValueError("Expected no options with the module of a pgmpy model.")
        return source
    check_network(net)
    if max_parents is not None and not max_parents >= 1:
        raise ValueError(f"Expected max_parents of 1 or more, got {max_parents}.")
    net = net.fix_inputs({} if given is None else given)
    inputs = net.discrete_inputs("pgmpy's nodes are discrete, so fix each one with `given`.")
    own = {variable.name for variable in inputs + net.outputs}
    if not hidden:
        return assemble(visible_drafts(net, inputs), own)
    check_nodes(net.wiring.units)
    nodes = UnitNodes(net, inputs)
    chained = nodes.best_chains() if max_parents is None else nodes.chains_over(max_parents)
    model = assemble(list(nodes.drafts(chained)), own)
    if net.compact_prior.rows:
        model.graph[ROWS] = net.compact_prior.rows
    return model
