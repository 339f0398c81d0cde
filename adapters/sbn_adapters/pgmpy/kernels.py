"""The conditional distribution between any variables of any discrete Bayesian network."""

import os
from collections.abc import Iterable, Sequence

from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.cpd import check_columns
from sbn_adapters.pgmpy.nodes import Node, Nodes
from sbn_adapters.pgmpy.ordering import Skeleton
from sbn_adapters.pgmpy.reading import read_model
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.model import Kernel, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import check_table_size, combinations
from sbn_pgm.model.variable import checked_variables

__all__ = ["joint_of", "kernel_from_pgmpy"]

_MAX_SECONDS, _MAX_MEMORY = 300, 2**32
_ADVICE = "Choose fewer inputs or outputs."


def kernel_from_pgmpy(
    model: DiscreteBayesianNetwork | FilePath, inputs: Iterable[Node], outputs: Iterable[Node]
) -> Kernel:
    """The exact p(outputs | inputs) and p(inputs) of a model, or of a file that `read_model` reads.

    Input combinations of probability 0 get the pooled output distribution; they are listed in the
    kernel's `empty_inputs` and in a `DataWarning`.
    """
    if isinstance(model, str | os.PathLike):
        model = read_model(model)
    nodes = Nodes(model)
    xs, ys = checked_variables(
        map(nodes.variable, nodes.listed(inputs)), map(nodes.variable, nodes.listed(outputs))
    )
    return Kernel.from_counts(joint_of(model, nodes, xs + ys).reshape(combinations(xs), -1), xs, ys)


def joint_of(model: DiscreteBayesianNetwork, nodes: Nodes, variables: Sequence[Variable]) -> Floats:
    """The joint distribution of `variables`, an axis each."""
    check_table_size(combinations(variables), "The joint distribution", _ADVICE)
    for cpd in model.cpds:
        check_columns(cpd)
    plan = Skeleton.of(nodes).plan([variable.name for variable in variables], [])
    return plan.check(_MAX_SECONDS, _MAX_MEMORY, _ADVICE).run(VariableElimination(model), {})
