"""Predictions for arrays of rows: exactly where that fits, and else from draws."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from sbn_pgm.inference.components import Components
from sbn_pgm.inference.exact.choice import eliminating
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import MISSING

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.engine import Device

__all__ = ["Goal", "Prediction", "predict_arrays"]

_CHUNK_CELLS = 2**22


class Prediction(NamedTuple):
    """The answers for some rows."""

    values: Any
    """A row for each, as the `Goal` says."""
    exact: bool
    standard_error: float
    """The largest of any cell; 0 if nothing was drawn."""


def predict_arrays(
    net: Network,
    x: Any,
    goal: Goal = Goal.MARGINALS,
    asked: Sequence[int] | None = None,
    given: Mapping[int, Ints] | None = None,
    *,
    samples: int = 1000,
    seed: Seed = None,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: "Device" = None,
) -> Prediction:
    """What `predict` and `predict_proba` compute, without frames."""
    graph, given = net.graph, given or {}
    if sparse.issparse(x):
        x, span = x.tocsr(), max(1, _CHUNK_CELLS // x.shape[1])
        parts = [
            predict_arrays(
                net,
                x[start : start + span].toarray(),
                goal,
                asked,
                {node: column[start : start + span] for node, column in given.items()},
                seed=seed,
            )
            for start in range(0, max(1, x.shape[0]), span)
        ]
        values, exact, errors = zip(*parts, strict=True)
        return Prediction(np.concatenate(values), all(exact), max(errors))
    outputs = list(range(graph.first_output, graph.node_count))
    asked = outputs if asked is None else list(asked)
    cells: Floats = np.column_stack([x, *(np.where(c < 0, np.nan, c) for c in given.values())])
    cells, numbers = cells.astype(float), np.arange(len(x))
    if not net.encoding.is_real.any():
        first, numbers = distinct_rows(cells)
        cells = cells[first]
    if not net.is_layered or asked != outputs or not set(given) <= set(outputs) or not len(x):
        findings = Findings(np.array([*range(graph.first_hidden), *given], dtype=int), cells)
        way = eliminating(net, findings, asked, goal, max_memory=max_memory, max_cost=max_cost)
        return Prediction(way.run(net.parameters).values[numbers], True, 0.0)
    y = np.full((len(cells), len(outputs)), MISSING)
    y[:, [node - graph.first_output for node in given]] = np.nan_to_num(
        cells[:, graph.first_hidden :], nan=MISSING
    )
    components = Components(
        net,
        len(cells),
        joint=goal is Goal.JOINT,
        samples=checked_integer("samples", samples, 2),
        rng=np.random.default_rng(seed),
        max_memory=max_memory,
        max_cost=max_cost,
        device=device,
    )
    order, answers, is_exact, error = [], [], True, 0.0
    for batch, mixture in components.mixtures(cells[:, : graph.first_hidden], y):
        answer = getattr(mixture, goal.name.lower())()
        order.append(batch)
        answers.append(answer[0])
        is_exact &= all(answer[2:]) and not mixture.drawn
        error = max(error, float(answer[1].max()))
    places = np.argsort(np.concatenate(order))[numbers]
    return Prediction(np.concatenate(answers)[places], is_exact, error)
