"""An elimination order that suits whichever query it is given to."""

from collections.abc import Iterable, Iterator
from typing import Any

from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.callers import locals_of
from sbn_adapters.pgmpy.model import Model
from sbn_adapters.pgmpy.nodes import Node, Nodes
from sbn_adapters.pgmpy.ordering import Skeleton

__all__ = ["elimination_order"]


def elimination_order(
    model: DiscreteBayesianNetwork,
    variables: Iterable[Node] | None = None,
    evidence: Iterable[Node] | None = None,
) -> list[Node]:
    """An order for `VariableElimination.query` and `map_query` that keeps their tables small.

    By default it lists every node but the user's own variables. In a query that leaves some of
    those out, it has them eliminated too.

    Args:
        model: Any discrete model.
        variables: The nodes that the query asks for; needed if one of them is latent.
        evidence: The nodes that it observes, likewise.

    Example:
        >>> import sbn_pgm as sbn
        >>> from sbn_adapters import to_pgmpy
        >>> model = to_pgmpy(sbn.Network([([[2.0, 1.0]], [-1.0]), ([[3.0]], [-1.0])]))
        >>> order = elimination_order(model)
        >>> order
        ['h1_1']
        >>> engine = VariableElimination(model)
        >>> engine.query(["y1"], {"x1": 1}, None, order, show_progress=False).values.round(2)
        array([0.24, 0.76])
    """
    nodes = Nodes(model)
    observed = nodes.listed(evidence)
    if variables is None and evidence is None:
        observed = nodes.inputs
    asked = nodes.own if variables is None else nodes.listed(variables)
    return _Order(Skeleton.of(nodes), [node for node in asked if node not in observed], observed)


class _Order(list[Node]):
    """A list to everyone but pgmpy's elimination, which would not notice that it is incomplete."""

    def __init__(self, skeleton: Skeleton, variables: list[Node], evidence: list[Node]) -> None:
        super().__init__(skeleton.plan(variables, evidence).order)
        self._skeleton = skeleton

    def __iter__(self) -> Iterator[Node]:
        query = locals_of(VariableElimination._get_elimination_order, depth=1)
        if query is None:
            return super().__iter__()
        order, evidence = self[:], query["evidence"] or {}
        if not query["to_eliminate"] <= set(order):
            order = self._skeleton.plan(
                self._known(query["variables"]), self._known(evidence)
            ).order
        if not isinstance(query["self"].model, Model):
            self._keep_factors_apart(query["self"], evidence)
        # Only if some entry is no node does pgmpy go on with what it read here, less that entry.
        return iter([*order, _Order])

    def _known(self, nodes: Iterable[Node]) -> list[Node]:
        """Those of `nodes` that are not pgmpy's stand-ins for virtual evidence."""
        return [node for node in nodes if node in self._skeleton.parents]

    def _keep_factors_apart(self, engine: VariableElimination, evidence: dict[Any, Any]) -> None:
        """Enter the evidence again, parents first, in which order no two factors become one."""
        if elimination := locals_of(VariableElimination._variable_elimination, depth=3):
            ordered = {node: evidence[node] for node in self._skeleton.parents if node in evidence}
            elimination["working_factors"].update(engine._get_working_factors(ordered | evidence))
