"""Learning a logistic CPD for every node of a user's own graph."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD
from pgmpy.parameter_estimator.base import DiscreteParameterEstimator

from sbn_adapters.pgmpy.cpd import SigmoidCPD, SoftmaxCPD, check_entries, has_weights
from sbn_adapters.pgmpy.gaps import Gaps
from sbn_adapters.pgmpy.smoothed_tables import fewest_rows, smoothed_table, table_loss
from sbn_adapters.pgmpy.tables import States, plain_cpd
from sbn_pgm.errors import listing
from sbn_pgm.files.states import GIVE_STATES, find_states
from sbn_pgm.learning.logistic import fit_logistic
from sbn_pgm.model import Observations, Variable
from sbn_pgm.model.arrays import Floats, Ints, finite
from sbn_pgm.model.cells import as_state
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.column import Column
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.schema import find_columns, positions_of

__all__ = ["LogisticEstimator"]

_FOLDS = 10
_ROUNDS, _SWEEPS = 15, 2
"""The rounds of EM if cells are missing, and the Gibbs sweeps over them in each."""
_FEW_ROWS, _MARGIN_NATS = 10, 4.0
"""Cross-validation hardly tests a combination of parents with so few rows, and that is where
weights may be confidently wrong. They must then beat the table by this much over all rows."""


class LogisticEstimator(DiscreteParameterEstimator):
    """For `model.fit`: gives each node with parents a `SigmoidCPD` or a `SoftmaxCPD`.

    A table has a free distribution for each combination of parents, and these have a weight for
    each parent's state, so they need far fewer rows. Each node's regularisation is chosen from the
    data. Nodes without parents get smoothed tables. Missing cells are inferred from the rest of
    their rows, by Monte Carlo EM with a fixed seed.

    Args:
        state_names: The states of some or all nodes, in order. They may include states that are
            not in the data. By default a node's states are its column's values, sorted.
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
            data: A column for each node.
            sample_weight: How many observations each row stands for.
        """
        if not isinstance(data, pd.DataFrame):
            raise ValueError(f"Expected a DataFrame, got a {type(data).__name__}.")
        if model.latents:
            raise ValueError(
                f"Expected a column for every node, but {listing(model.latents)} are latent. "
                "Give the model start CPDs, and fit to_pyro(model) with SVI."
            )
        counts = _checked_counts(sample_weight, len(data))
        given = {} if self.state_names is None else self.state_names
        states, positions = {}, {}
        for node, place in zip(model, find_columns(list(data.columns), list(model)), strict=True):
            column = Column(str(node), data.iloc[:, place])
            states[node] = list(given[node]) if node in given else _states_in(column)
            variable = Variable(column.name, map(as_state, states[node]))
            positions[node] = positions_of(variable, column).take(column.codes)
        families = [{name: states[name] for name in (node, *model.pred[node])} for node in model]
        for family in families:
            check_entries({name: len(own) for name, own in family.items()})
        cpds = [_cpd(own, _rows(own, positions, counts), self.keep_tables) for own in families]
        self.parameters_ = _refitted(cpds, families, Gaps(model, positions, counts))
        self.state_names_ = states
        return self


def _refitted(cpds: list[TabularCPD], families: Sequence[States], gaps: Gaps) -> list[TabularCPD]:
    """The CPDs after Monte Carlo EM: draw the missing cells, fit to the result, and repeat.

    Each CPD stays of its kind, since draws from it would only vote for that kind.
    """
    cpds = list(cpds)
    for _ in range(_ROUNDS if gaps.open else 0):
        for _ in range(_SWEEPS):
            gaps.sweep(cpds)
        for place, family in enumerate(families):
            if any(name in gaps.open for name in family):
                rows = _rows(family, gaps.positions, gaps.counts)
                logistic = has_weights(cpds[place])
                cpds[place] = (
                    _cpd(family, rows) if logistic else plain_cpd(family, smoothed_table(rows))
                )
    return cpds


def _cpd(family: States, rows: Observations, keep_tables: bool = False) -> TabularCPD:
    node, *parents = family
    if not parents or len(family[node]) == 1 or not len(rows.counts):
        return plain_cpd(family, smoothed_table(rows))
    # A table learns only from the rows without a gap, so the two are compared on those.
    folds = _folds(rows.counts) * ~np.isnan(rows.x).any(axis=1) if keep_tables else None
    fitted = fit_logistic(rows, folds=folds)
    if folds is not None and _table_wins(rows, folds, fitted.cross_validated_loss):
        return plain_cpd(family, smoothed_table(rows))
    weights = {}
    for parent, own in zip(parents, InputEncoding(rows.inputs, True).slices, strict=True):
        weights[parent] = _parent_weight(fitted.weight[:, own].T)
    if len(family[node]) > 2:
        return SoftmaxCPD(node, weights, fitted.bias, family)
    return SigmoidCPD(node, {p: w[..., 0] for p, w in weights.items()}, fitted.bias[0], family)


def _table_wins(rows: Observations, folds: Floats, logistic_loss: float | None) -> bool:
    """Whether to keep a table, given the cross-validated nats a row of the logistic CPD."""
    if logistic_loss is None:
        return False
    margin = _MARGIN_NATS if fewest_rows(rows) < _FEW_ROWS else 0.0
    return table_loss(rows, folds) < logistic_loss + margin / folds.sum()


def _parent_weight(features: Floats) -> Floats:
    """A parent's weight as a CPD takes it, from its features × the node's units."""
    if not len(features):  # The parent has one state.
        return np.zeros((1, features.shape[1]))
    return features[0] if len(features) == 1 else features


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
        variable = find_states(column, every, ordered=declared, repeats=True, few_are_states=True)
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


def _rows(family: States, positions: Mapping[Hashable, Ints], counts: Floats) -> Observations:
    """The distinct rows of a node, the output, and its parents, the inputs."""
    sizes = [len(states) for states in family.values()]
    output, *inputs = (Variable(place, range(size)) for place, size in enumerate(sizes))
    cells = np.column_stack([positions[name] for name in family])
    kept = (counts > 0) & (cells[:, 0] != MISSING)
    # The distinct rows are sorted, so that the order of the user's rows changes nothing.
    keys = np.ravel_multi_index(tuple(cells[kept].T), np.add(sizes, 1), mode="wrap")
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    y, x = np.hsplit(cells[kept][first], [1])
    x = np.where(x == MISSING, np.nan, x)
    totals = np.bincount(numbers, counts[kept]).astype(np.float64)
    return Observations(tuple(inputs), (output,), x, y, totals, 0)


def _folds(counts: Floats) -> Floats:
    """Folds × rows: single observations assigned at random, however they were counted.

    Equal shares of every row would leave each fold a copy of the rest, which flatters tables.
    """
    pieces = np.ceil(counts).astype(np.int64)
    drawn = np.random.default_rng(0).multinomial(pieces, np.full(_FOLDS, 1 / _FOLDS))
    return drawn.T * (counts / pieces)
