"""Tables in place of some nodes' weights, under a Dirichlet prior whose strength is chosen."""

from typing import Any

import numpy as np
from scipy.special import gammaln, softmax

from sbn_pgm.inference.exact.elimination import Elimination, Findings, Goal
from sbn_pgm.learning.data import deal_folds
from sbn_pgm.learning.graphs import node_cells, part_of
from sbn_pgm.learning.losses import table_loss
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.learning.polish import polish
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.prior import ConditionalTable

__all__ = ["smoothed_tables"]

_PSEUDO_COUNTS = np.geomspace(0.01, 30, 25)
_USUAL, _SPREAD = 0.4, 1.0
"""The median of the pseudo-count of a cell before any data, and the deviation of its logarithm."""
_FOLDS = 10
_FEW_ROWS, _MARGIN_NATS = 10, 4.0
"""Cross-validation hardly tests a combination of parents with so few rows, and that is where
weights may be confidently wrong. They must then beat the table by this much over all rows."""
_CASES, _ROUNDS, _ROW_COST = 2**15, 3, 1e6
"""Rows with gaps are filled about so many times in all, under so many sets of tables in turn. One
that would take more operations than this keeps its gaps."""
_DEAR_ROUND = 1e10
"""A round of so many operations takes seconds, and the small gain of another is not worth them."""


def smoothed_tables(
    weights: Weights,
    prior: WeightPrior,
    rows: Observations,
    compete: bool,
    rng: np.random.Generator,
) -> dict[int, Floats]:
    """For each node that gets one, a table with an axis for each parent and a last for the node.

    Args:
        weights: Those of a graph without inputs, whose `start` has been fitted. Hidden nodes and
            gaps are drawn under them.
        prior: What they were fitted under.
        rows: The observations.
        compete: Whether a node with parents gets a table too, if that wins in cross-validation.
        rng: The source of the draws.
    """
    graph, parameters = weights.graph, weights.parameters(weights.start)
    cells, families, tables = node_cells(graph, rows).astype(np.int64), {}, {}
    for node in range(graph.node_count):
        family = np.append(graph.parents(node), node)
        if len(family) > 1 and not (compete and _wins(weights, prior, family, cells, rows.counts)):
            continue
        families[node] = family
        tables[node] = _table(graph.sizes[family], cells[:, family], rows.counts)
        if len(family) == 1 and (cells[:, node] == MISSING).any():
            # Counting the cells that are there is biased if others decide which are missing.
            biases = parameters[graph.wiring.bias_index(graph.units_of([node]))]
            tables[node] = softmax(np.pad(biases, (graph.sizes[node] - len(biases), 0)))
    open_tables = [n for n, f in families.items() if len(f) > 1 and (cells[:, f] == MISSING).any()]
    draws, findings = -(-_CASES // len(cells)), Findings.of_rows(graph, rows.x, rows.y)
    for _ in range(_ROUNDS if open_tables else 0):
        given = {n: ConditionalTable(tuple(families[n][:-1]), np.log(tables[n])) for n in tables}
        options: Any = {"tables": given, "draws": draws, "max_row_cost": _ROW_COST}
        filling = Elimination(graph, findings, range(graph.node_count), Goal.DRAWS, **options)
        filled = filling.run(parameters, rng=rng).values
        filled[filling.unreached] = cells[filling.unreached, None]
        filled, counts = filled.reshape(-1, graph.node_count), rows.counts.repeat(draws) / draws
        for node in open_tables:
            tables[node] = _table(graph.sizes[families[node]], filled[:, families[node]], counts)
        if filling.plan.cost > _DEAR_ROUND:
            break
    return tables


def _wins(weights: Weights, prior: WeightPrior, family: Ints, cells: Ints, counts: Floats) -> bool:
    """Whether a table for the last of a `family` of nodes predicts its complete rows better."""
    if not (whole := (cells[:, family] != MISSING).all(axis=1)).any():
        return False
    weights, rows, places = part_of(weights, family[-1:], cells[whole], counts[whole])
    sizes, cells = weights.graph.sizes, np.hstack([rows.x, rows.y]).astype(np.int64)
    lead = _MARGIN_NATS * (_count(sizes, cells, rows.counts).sum(axis=1).min() < _FEW_ROWS)
    held = deal_folds(rows, _FOLDS)
    held = held[(rows.counts - held > 1e-9).any(axis=1)]
    kept, loss = (rows.counts - held).clip(0), table_loss(weights, rows, None)
    prior = WeightPrior.normal(weights.centre, prior.scales[places], kept.sum(1, keepdims=True))
    starts = np.tile(weights.start, (len(held), 1))
    fitted = polish(loss.with_counts(kept), prior, starts, tolerance=1e-6)
    for values, others, tested in zip(fitted, kept, held, strict=True):
        logs = np.log(_table(sizes, cells, others))[tuple(cells.T)]
        lead += tested @ (logs - loss.log_probs(values))
    return bool(lead > 0)


def _count(sizes: Ints, cells: Ints, counts: Floats) -> Floats:
    """Combinations of the first columns × states of the last, over the rows without a gap."""
    whole = (cells != MISSING).all(axis=1)
    places = np.ravel_multi_index(tuple(cells[whole].T), sizes)
    return np.bincount(places, counts[whole], sizes.prod()).astype(float).reshape(-1, sizes[-1])


def _table(sizes: Ints, cells: Ints, counts: Floats) -> Floats:
    """The mean of the table over all pseudo-counts, each weighted by its evidence."""
    counts = _count(sizes, cells, counts)
    cell, totals = _PSEUDO_COUNTS[:, None], counts.sum(axis=1)
    met = totals > 0
    column, means = cell * counts.shape[1], np.full(counts.shape, 1 / counts.shape[1])
    log_weights = (
        (gammaln(cell + counts[counts > 0]) - gammaln(cell)).sum(axis=1)
        - (gammaln(column + totals[met]) - gammaln(column)).sum(axis=1)
        - (np.log(_PSEUDO_COUNTS / _USUAL) / _SPREAD) ** 2 / 2
    )
    shares = softmax(log_weights)[:, None] / (column + totals[met])
    means[met] = counts[met] * shares.sum(axis=0)[:, None] + (shares * cell).sum(axis=0)[:, None]
    return means.reshape(sizes)
