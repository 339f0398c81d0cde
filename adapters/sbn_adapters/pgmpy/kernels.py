"""The conditional distribution between any variables of any discrete Bayesian network."""

import os
from collections.abc import Iterable, Sequence

from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.model import Model
from sbn_adapters.pgmpy.nodes import Nodes
from sbn_adapters.pgmpy.ordering import plan_query
from sbn_adapters.pgmpy.reading import read_model
from sbn_adapters.pgmpy.tables import (
    Node,
    check_columns,
    double_precision,
    family_of,
    plain_cpd,
    values_of,
)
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
    """The exact p(outputs | inputs) and p(inputs) of any discrete Bayesian network.

    The kernel keeps conditionals, not interventions: it says what to expect on seeing the inputs.
    `construct_from_pgmpy` keeps both.
    Input combinations of probability 0 get the pooled output distribution; they are listed in the
    kernel's `empty_inputs` and in a `DataWarning`.

    Args:
        model: A model, or a file that `read_model` reads.
        inputs: The nodes to condition on.
        outputs: The nodes to keep. All others are summed out.

    Example:
        >>> from sbn_adapters import SigmoidCPD
        >>> model = DiscreteBayesianNetwork([("rain", "wet")])
        >>> model.add_cpds(SigmoidCPD("rain", {}), SigmoidCPD("wet", {"rain": 4.0}, -2.0))
        >>> kernel_from_pgmpy(model, ["wet"], ["rain"]).probs.round(2)
        array([[0.88, 0.12],
               [0.12, 0.88]])
    """
    if isinstance(model, str | os.PathLike):
        model = read_model(model)
    nodes = Nodes(model)
    xs, ys = checked_variables(
        map(nodes.variable, nodes.listed(inputs)), map(nodes.variable, nodes.listed(outputs))
    )
    return Kernel.from_counts(joint_of(nodes, xs + ys).reshape(combinations(xs), -1), xs, ys)


def joint_of(nodes: Nodes, variables: Sequence[Variable]) -> Floats:
    """The joint distribution of `variables`, an axis each."""
    check_table_size(combinations(variables), "The joint distribution", _ADVICE)
    for cpd in nodes.cpds.values():
        check_columns(cpd)
    plan = plan_query(map(family_of, nodes.cpds.values()), [v.name for v in variables])
    plan.check(_MAX_SECONDS, _MAX_MEMORY, _ADVICE)
    with double_precision():
        model = Model.of(
            plain_cpd({name: nodes.states[name] for name in cpd.variables}, values_of(cpd))
            for cpd in nodes.cpds.values()
        )
        return plan.run(VariableElimination(model), {})
