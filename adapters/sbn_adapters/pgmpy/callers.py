"""The only reads of pgmpy's stack frames, for the faults that no argument or override can reach.

Users make pgmpy's engines themselves, so a model cannot choose their class. `GibbsSampling` does
not say that it means positions rather than names. And on a model that is not ours, an order is not
told which query it serves. Looking at the caller mends these without patching pgmpy for everyone.
It ties us to pgmpy's source, which is why its version is bounded and a test pins each fault.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import networkx as nx
from pgmpy.inference import ApproxInference, CausalInference, Inference, VariableElimination
from pgmpy.sampling import GibbsSampling

from sbn_adapters.pgmpy.engines import MENDED
from sbn_adapters.pgmpy.ordering import plan_query
from sbn_adapters.pgmpy.tables import Node, family_of

__all__ = ["Order", "is_for_gibbs", "mend_engine"]


def mend_engine() -> None:
    """If the model's method was called by an engine's constructor, give that our subclass."""
    for kind in Inference, CausalInference, ApproxInference:
        if (making := _locals_of(kind.__init__, 3)) and type(making["self"]) in MENDED:
            making["self"].__class__ = MENDED[type(making["self"])]


def is_for_gibbs() -> bool:
    """Whether the model's method was called by `GibbsSampling`."""
    return _locals_of(GibbsSampling._get_kernel_from_bayesian_model, 4) is not None


class Order(list[Node]):
    """A list to everyone but an engine that is not mended, for whose query it is completed."""

    def __iter__(self) -> Iterator[Node]:
        query = _locals_of(VariableElimination._get_elimination_order, 2)
        if query is None:
            return super().__iter__()
        engine, evidence = query["self"], query["evidence"] or {}
        families = map(family_of, engine.model.cpds)
        plan = plan_query(families, query["variables"], evidence, self[:]).check()
        if running := _locals_of(VariableElimination._variable_elimination, 4):
            # pgmpy counts equal factors once. With parents' evidence first, no two become equal.
            ordered = {n: evidence[n] for n in nx.topological_sort(engine.model) if n in evidence}
            running["working_factors"].update(engine._get_working_factors(ordered))
        # pgmpy takes a filtered copy of an order only if some entry is no node, so append one.
        return iter([*plan.order, Order])


def _locals_of(function: Callable[..., Any], depth: int) -> dict[str, Any] | None:
    """The local variables of `function`, if it is at most `depth` frames above this one."""
    frame = inspect.currentframe()
    for _ in range(depth):
        frame = frame and frame.f_back
        if frame and frame.f_code is function.__code__:
            return frame.f_locals
    return None
