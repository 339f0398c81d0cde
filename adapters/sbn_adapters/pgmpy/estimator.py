"""Learning a logistic CPD for every node of a user's own graph."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD
from pgmpy.parameter_estimator.base import DiscreteParameterEstimator

from sbn_adapters.pgmpy.cpd import SigmoidCPD, SoftmaxCPD, check_entries
from sbn_adapters.pgmpy.tables import States, plain_cpd
from sbn_pgm.files.states import GIVE_STATES, find_states
from sbn_pgm.learning.data import tally
from sbn_pgm.learning.graphs import GraphFit
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.learning.smoothed_tables import smoothed_tables
from sbn_pgm.model import Graph, Observations, Variable
from sbn_pgm.model.arrays import Floats, finite
from sbn_pgm.model.cells import as_state
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.column import Column
from sbn_pgm.model.schema import find_columns, positions_of

__all__ = ["LogisticEstimator"]


class LogisticEstimator(DiscreteParameterEstimator):
    """For `model.fit`: gives each node with parents a `SigmoidCPD` or a `SoftmaxCPD`.

    A table has a free distribution for each combination of parents, and these have a weight for
    each parent's state, so they need far fewer rows. Each node's regularisation is chosen from the
    data. Nodes without parents get smoothed tables. Missing cells and the model's `latents` are
    summed out. This is `fit(graph=)` with a fixed seed.

    Args:
        state_names: The states of some or all nodes, in order. They may include states that are
            not in the data. By default a node's states are its column's values, sorted, and a
            latent node's are 0 and 1.
        keep_tables: Leave a smoothed table wherever that predicts better in cross-validation,
            or nearly as well while some combination of parents is rare.

    Attributes:
        parameters_: The fitted CPDs, in the order of the nodes.
        state_names_: The states of every node.

    Example:
        >>> from pgmpy.models import DiscreteBayesianNetwork
        >>> rows = pd.DataFrame({"rain": [0, 0, 1, 1], "grass": ["dry", "wet", "dry", "wet"]})
        >>> model = DiscreteBayesianNetwork([("rain", "grass")])
        >>> model = model.fit(rows, LogisticEstimator(), sample_weight=[800, 200, 100, 900])
        >>> round(model.get_cpds("grass").weights["rain"], 1)  # The log odds ratio is 3.58.
        3.6
    """

    _tags = {"supports_weighted_data": True}  # noqa: RUF012  pgmpy's base class reads it.

    def __init__(self, state_names: States | None = None, *, keep_tables: bool = False) -> None:
        self.keep_tables = keep_tables
        super().__init__(state_names)

    def fit(self, model: DAG, data: pd.DataFrame, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate `parameters_`, and leave `model` as it is.

        Args:
            model: The graph.
            data: A column for each node that is not latent.
            sample_weight: How many observations each row stands for.
        """
        if not isinstance(data, pd.DataFrame):
            raise ValueError(f"Expected a DataFrame, got a {type(data).__name__}.")
        counts = _checked_counts(sample_weight, len(data))
        given = {} if self.state_names is None else self.state_names
        seen = [node for node in model if node not in model.latents]
        states = {node: list(given.get(node, (0, 1))) for node in model}
        y = np.empty((len(data), len(seen)), dtype=np.int64, order="F")
        for i, place in enumerate(find_columns(list(data.columns), seen)):
            node, column = seen[i], Column(str(seen[i]), data.iloc[:, place])
            states[node] = states[node] if node in given else _states_in(column)
            variable = Variable(column.name, map(as_state, states[node]))
            y[:, i] = positions_of(variable, column).take(column.codes)
        families = [{name: states[name] for name in (node, *model.pred[node])} for node in model]
        for family in families:
            check_entries({name: len(family[name]) for name in family})

        # pgmpy's nodes and states may be any objects, so the graph has numbers in their place.
        variables = {node: Variable(i, range(len(states[node]))) for i, node in enumerate(model)}
        outputs = tuple(variables[node] for node in seen)
        hidden = [variables[node] for node in model if node in model.latents]
        edges = [(variables[parent].name, variables[child].name) for parent, child in model.edges]
        graph = Graph.from_edges(edges, (), outputs, hidden)
        rows = tally(Observations((), outputs, np.empty((len(y), 0)), y, counts))
        weights, rng = Weights(graph, rows, causal=True), np.random.default_rng(0)
        prior = GraphFit(None, rng).fit(weights, rows, None)
        parameters = weights.parameters(weights.start)
        tables = smoothed_tables(weights, prior, rows, self.keep_tables, rng)
        self.parameters_ = [
            _cpd(family, [graph.node(variables[n].name) for n in family], graph, parameters, tables)
            for family in families
        ]
        self.state_names_ = states
        return self


def _cpd(
    family: States,
    nodes: list[int],
    graph: Graph,
    parameters: Floats,
    tables: dict[int, Floats],
) -> TabularCPD:
    """The CPD of the first of a `family`, whose members are these `nodes` of the graph."""
    (name, *parents), wiring, units = family, graph.wiring, graph.units_of(nodes[:1])
    if not len(units):
        return plain_cpd(family, np.ones(graph.sizes[nodes].prod()))
    if nodes[0] in tables:
        axes = np.searchsorted(
            graph.parents(nodes[0]), [n for n in nodes[1:] if graph.sizes[n] > 1]
        )
        return plain_cpd(family, tables[nodes[0]].transpose(-1, *axes))
    weights, bias = {}, parameters[wiring.bias_index(units)]
    for parent, node in zip(parents, nodes[1:], strict=True):
        block = parameters[wiring.places(units, graph.units_of([node]))].T
        # A binary parent has one weight, and a parent of one state has none.
        weights[parent] = block[0] if len(block) == 1 else block if len(block) else 0 * bias[None]
    if len(units) > 1:
        return SoftmaxCPD(name, weights, bias, family)
    return SigmoidCPD(name, {p: w[..., 0] for p, w in weights.items()}, bias[0], family)


def _checked_counts(sample_weight: ArrayLike | None, rows: int) -> Floats:
    counts = np.ones(rows) if sample_weight is None else finite(sample_weight, "sample_weight")
    if counts.size != rows:
        raise ValueError(f"Expected a sample_weight for each of {rows} rows, got {counts.size}.")
    if (counts < 0).any() or not counts.any():
        raise ValueError("Expected some rows, with weights that are not negative and not all 0.")
    return counts.ravel()


def _states_in(column: Column) -> list[Any]:
    """The states that `fit` would find, as the column's own values, which pgmpy matches exactly."""
    every = np.ones(len(column.values), dtype=bool)
    declared = isinstance(column.values.dtype, pd.CategoricalDtype)
    try:
        variable = find_states(column, every, ordered=declared)
    except ValueError as error:
        raise ValueError(str(error).replace(GIVE_STATES, "list them in state_names")) from None
    states: list[Any] = list(variable.states)
    positions = positions_of(variable, column)
    # The commonest spelling of a state comes last, and so names it.
    for code in np.argsort(np.bincount(column.codes, minlength=len(positions)), kind="stable"):
        if positions[code] != MISSING:
            cell = column.cells[code]
            states[positions[code]] = as_state(cell) if isinstance(cell, int | np.integer) else cell
    return sorted(states, key=lambda state: (isinstance(state, str), state))
