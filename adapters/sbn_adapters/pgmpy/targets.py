"""Any discrete Bayesian network as the target of a construction: whole, or a few of its nodes."""

import os
from collections.abc import Iterable, Sequence

from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.model import posterior
from sbn_adapters.pgmpy.nodes import Nodes
from sbn_adapters.pgmpy.reading import read_model
from sbn_adapters.pgmpy.tables import Node, check_columns, family_of, table_of
from sbn_pgm.constructions.building import Options
from sbn_pgm.constructions.joining import construct_nodes
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.model import Kernel, Network, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import check_table_size, combinations
from sbn_pgm.model.variable import checked_variables

__all__ = ["construct_from_pgmpy", "joint_of", "kernel_from_pgmpy"]

_MAX_SECONDS, _MAX_MEMORY = 300, 2**32
_ADVICE = "Choose fewer inputs or outputs."


def construct_from_pgmpy(
    model_or_path: DiscreteBayesianNetwork | FilePath,
    method: str = "lookup",
    *,
    j: int | None = None,
    schedule: str | None = None,
    tolerance: float | None = None,
    eps: float | None = None,
    max_weight: float | None = None,
    calibrate: bool = False,
) -> Network:
    """The network that has a Bayesian network's nodes as its outputs, and answers as it does.

    Each node gets the hidden units that `construct` builds for its own table, or none if that is
    logistic. The joint distribution is within `error_bound` of the model's, in total variation,
    and so it is under any intervention. By default, evidence that the model rules out is refused.

    Args:
        model_or_path: A discrete model, or a file that `read_model` reads.
        method: As for `construct`.
        j: As for `construct`. A node with fewer input bits takes as many as it has.
        schedule: As for `construct`.
        tolerance: The error bound to keep, for the whole network.
        eps: As for `construct`.
        max_weight: As for `construct`.
        calibrate: As for `construct`.

    Example:
        >>> from pgmpy.factors.discrete import TabularCPD
        >>> from sbn_pgm import query
        >>> model = DiscreteBayesianNetwork([("rain", "wet"), ("hose", "wet")])
        >>> wet = [[1, 0.1, 0.2, 0.02], [0, 0.9, 0.8, 0.98]]
        >>> model.add_cpds(
        ...     TabularCPD("rain", 2, [[0.8], [0.2]]),
        ...     TabularCPD("hose", 2, [[0.9], [0.1]]),
        ...     TabularCPD("wet", 2, wet, ["rain", "hose"], [2, 2]),
        ... )
        >>> net = construct_from_pgmpy(model)
        >>> net.hidden_names
        ('wet_h1_1', 'wet_h1_2')
        >>> query(net, "rain", given={"wet": 1}).round(3).tolist()
        [0.306, 0.694]
    """
    options = Options(method, j, schedule, tolerance, eps, max_weight, calibrate)
    nodes = _checked_nodes(model_or_path)
    places = {node: place for place, node in enumerate(nodes.cpds)}
    tables = [table_of(cpd).T for cpd in nodes.cpds.values()]
    parents = [[places[parent] for parent in nodes.parents[node]] for node in places]
    return construct_nodes([*map(nodes.variable, places)], parents, tables, options)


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
    nodes = _checked_nodes(model)
    xs, ys = checked_variables(
        map(nodes.variable, nodes.listed(inputs)), map(nodes.variable, nodes.listed(outputs))
    )
    return Kernel.from_counts(joint_of(nodes, xs + ys).reshape(combinations(xs), -1), xs, ys)


def joint_of(nodes: Nodes, variables: Sequence[Variable]) -> Floats:
    """The joint distribution of `variables`, an axis each."""
    check_table_size(combinations(variables), "The joint distribution", _ADVICE)
    tables = [(family_of(cpd), table_of(cpd)) for cpd in nodes.cpds.values()]
    return posterior(tables, [v.name for v in variables], {}, _MAX_SECONDS, _MAX_MEMORY, _ADVICE)


def _checked_nodes(model: DiscreteBayesianNetwork | FilePath) -> Nodes:
    nodes = Nodes(read_model(model) if isinstance(model, str | os.PathLike) else model)
    for cpd in nodes.cpds.values():
        check_columns(cpd)
    return nodes
