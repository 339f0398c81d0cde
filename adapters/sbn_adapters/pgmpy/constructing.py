"""Any discrete Bayesian network as a sigmoid belief network."""

import os

from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.nodes import Nodes
from sbn_adapters.pgmpy.reading import read_model
from sbn_adapters.pgmpy.tables import check_columns, table_of
from sbn_pgm.constructions.building import Options
from sbn_pgm.constructions.joining import construct_nodes
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.model import Network

__all__ = ["construct_from_pgmpy"]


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
    is_path = isinstance(model_or_path, str | os.PathLike)
    nodes = Nodes(read_model(model_or_path) if is_path else model_or_path)
    for cpd in nodes.cpds.values():
        check_columns(cpd)
    places = {node: place for place, node in enumerate(nodes.cpds)}
    tables = [table_of(cpd).T for cpd in nodes.cpds.values()]
    parents = [[places[parent] for parent in nodes.parents[node]] for node in places]
    return construct_nodes([*map(nodes.variable, places)], parents, tables, options)
