"""An elimination order that suits whichever query it is given to."""

from collections.abc import Iterable

from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.callers import Order
from sbn_adapters.pgmpy.nodes import Nodes
from sbn_adapters.pgmpy.ordering import plan_query
from sbn_adapters.pgmpy.tables import Node, family_of

__all__ = ["elimination_order"]


def elimination_order(
    model: DiscreteBayesianNetwork,
    variables: Iterable[Node] | None = None,
    evidence: Iterable[Node] | None = None,
) -> list[Node]:
    """An order for `VariableElimination.query` and `map_query` that keeps their tables small.

    Our own models find one by themselves; those from pgmpy's readers need this. By default it lists
    the latent nodes. In a query that leaves other nodes out, it has them eliminated too.

    Args:
        model: Any discrete model.
        variables: The nodes that the query asks for; needed if one of them is latent.
        evidence: The nodes that it observes, likewise.

    Example:
        >>> import sbn_pgm as sbn
        >>> from sbn_adapters import to_pgmpy
        >>> elimination_order(to_pgmpy(sbn.Network([([[2.0, 1.0]], [-1.0]), ([[3.0]], [-1.0])])))
        ['h1_1']
    """
    nodes = Nodes(model)
    observed = nodes.listed(evidence)
    if variables is None and evidence is None:
        observed = nodes.inputs
    asked = nodes.visible if variables is None else nodes.listed(variables)
    return Order(plan_query(map(family_of, nodes.cpds.values()), asked, observed).order)
