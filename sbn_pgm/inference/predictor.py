"""Predictions for arrays of rows. Each row takes the first of these routes that can answer it.

| Route | Serves | Exact |
|---|---|---|
| Listed components | Outputs that few hidden states feed, directly or through layers | Yes |
| Elimination | Any variables of a sparse or narrow graph | Yes |
| One query a row | Any variables of a layered network that its engine reaches | Yes |
| Draws along links | The marginals of many linked outputs, where nothing is given | No |
| Posterior draws | Anything | No |
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.components import SEARCH_START, Components
from sbn_pgm.inference.estimation import estimate
from sbn_pgm.inference.exact.choice import MAX_LAYERED_NODES, eliminating
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY, Device, check_limits, scaled_tick
from sbn_pgm.inference.exact.posteriors import row_posterior
from sbn_pgm.inference.folding import folded
from sbn_pgm.inference.job import STANDARD_ERROR, Job
from sbn_pgm.inference.mixtures import Mixture, Table
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.support import check_rows
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Ints, as_run, distinct_rows
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import MISSING, combinations
from sbn_pgm.progress import progress_bar

__all__ = ["Goal", "Prediction", "entropy_of", "predict_arrays"]

_PATIENCE = 0.01
"""The share of max_cost for exact answers where a good estimate is quick, or is there already."""
_FEW_COMPONENTS, _QUICK = 256, 1e10
"""So few components, or layers that take so few operations in all, need no other plan first."""
_SEARCH_STEP = 4000
"""The operations for one step of the search along links."""
_QUERY_OVERHEAD, _QUERY_COLUMNS = 2e8, 2**16
"""The operations that planning one query is worth, and the most combinations that it asks for."""


class Prediction(NamedTuple):
    """The answers for some rows."""

    values: Any
    """A row for each, as the `Goal` says."""
    exact: bool
    """Whether nothing was drawn, and every combination is proven to be the most probable."""
    standard_error: float
    """The largest of any cell; 0 if nothing was drawn."""

    @property
    def attrs(self) -> dict[str, Any]:
        """How a frame says so."""
        error = {"standard_error": self.standard_error} if self.standard_error else {}
        return {"exact": self.exact} | error


def entropy_of(seed: Seed) -> int:
    """A whole number for `seed`, so that the same numbers can be drawn for every batch of rows."""
    return int(np.random.default_rng(0 if seed is None else seed).integers(2**63))


def predict_arrays(
    net: Network,
    x: Any,
    goal: Goal = Goal.MARGINALS,
    asked: Sequence[int] | None = None,
    given: Mapping[int, Ints] | None = None,
    *,
    index: pd.Index | None = None,
    samples: int = 256,
    seed: Seed = None,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
) -> Prediction:
    """What `predict` and `predict_proba` compute, without frames. The other options are theirs.

    Args:
        net: The network.
        x: Input values, rows × inputs, dense or sparse, with NaN where one is missing.
        goal: `MARGINALS`, `JOINT` or `MODE`.
        asked: The nodes to predict, by default the outputs.
        given: For each observed hidden or output node, its positions, with −1 for a gap.
        index: The labels by which an error names the rows, by default their numbers.

    Example:
        >>> net = Network.from_graph({"a": {"x": 2.0}, "b": {"a": -3.0}}, inputs=["x"])
        >>> predict_arrays(net, np.array([[0.0], [1.0]]), asked=[2]).values.round(2)
        array([[0.73, 0.27],
               [0.9 , 0.1 ]])
    """
    graph, given, count = net.graph, given or {}, x.shape[0]
    check_limits(max_memory, max_cost)
    options = goal, checked_integer("samples", samples, 2), entropy_of(seed), device
    nodes = np.arange(graph.first_output, graph.node_count) if asked is None else np.array(asked)
    sizes, index = graph.sizes[nodes].tolist(), pd.RangeIndex(count) if index is None else index
    columns = {Goal.MODE: len(sizes), Goal.MARGINALS: sum(sizes)}.get(goal) or math.prod(sizes)
    values = np.empty((count, columns), np.int64 if goal is Goal.MODE else np.float64)
    exact, error = True, 0.0
    with progress_bar(count, "Predicting") as bar:
        for rows, part, cells in folded(net, x, keeps_inputs=nodes.min() < graph.first_hidden):
            if given:
                cells = np.vstack([cells.T, *(c[as_run(rows)] for c in given.values())]).T
                evidence = cells[:, -len(given) :]
                evidence[evidence == MISSING] = np.nan
            # Discrete rows repeat, and each distinct one is answered once. Real ones hardly do.
            first = numbers = np.arange(len(rows))
            if not net.encoding.is_real.any():
                first, numbers = distinct_rows(cells)
            shift = part.graph.first_hidden - graph.first_hidden
            seen = np.array([*range(len(part.inputs)), *(node + shift for node in given)], np.int64)
            findings, labels = Findings(seen, cells[as_run(first)]), index[as_run(rows[first])]
            limits = {"max_memory": max_memory, "max_cost": max_cost * len(rows) / count}
            found = np.empty((len(first), columns), values.dtype)
            tick = scaled_tick(bar, len(rows) / len(first))
            job = Job(part, findings, labels, nodes + shift, found, *options, limits, tick)
            _run(job)
            values[as_run(rows)] = found[as_run(numbers)]
            exact &= not (job.errors.any() or job.is_guessed.any())
            error = max(error, float(job.errors.max()))
    return Prediction(values, exact, error)


def _run(job: Job) -> None:
    """Take the routes in turn, each for the rows that are still open."""
    net, components = job.net, Components(job)
    applies = components.cost <= _row_cost(job, 1)
    is_exact = applies and (not components.links or _can_search(job))
    to_beat = _cost_to_beat(job, components) if is_exact else math.inf
    _eliminate(job, to_beat)
    rows = np.flatnonzero(job.is_open & job.has_evidence)
    if len(rows) and net.construction is not None:
        outputs = np.arange(net.graph.first_output, net.graph.node_count)
        check_rows(net, job.x[rows], job.positions(rows, outputs), job.index[rows])
    if is_exact:
        components.posteriors(job.is_open & ~job.must_draw, job.answer)
        _eliminate(job, math.inf if to_beat < math.inf else 0)
    job.is_open &= ~job.is_guessed
    if net.is_layered:
        _query(job)
    if applies and components.links and job.goal is Goal.MARGINALS:
        is_served = job.is_open & ~job.has_evidence & ~np.isnan(job.x).any(axis=1)
        components.posteriors(is_served, partial(_draw_along_links, job))
    estimate(job)


def _draw_along_links(job: Job, rows: Ints, mixture: Mixture) -> None:
    means, errors = mixture.drawn_marginals(job.samples, STANDARD_ERROR, job.entropy)
    job.store(rows, means[:, : job.values.shape[1]], errors=errors)


def _row_cost(job: Job, share: float) -> float:
    """What an exact row may take: its part of a share of the limit, or as much as its draws."""
    drawing = 4000 * (job.net.wiring.connections + 50 * job.net.wiring.units)
    limit = job.limits["max_cost"]
    return max(share * limit / len(job.findings), min(drawing, limit))


def _can_search(job: Job) -> bool:
    """Whether a search along links can answer. For marginals it visits every combination."""
    is_few = _SEARCH_STEP * combinations(job.net.outputs) <= _row_cost(job, _PATIENCE)
    is_served = job.goal is Goal.MODE or (job.goal is Goal.MARGINALS and is_few)
    return is_served and len(job.asked) == len(job.net.outputs)


def _cost_to_beat(job: Job, components: Components) -> float:
    """The operations for a row below which elimination goes before the components."""
    net, rows, outputs = job.net, len(job.findings), len(job.net.outputs)
    if net.is_layered:
        return 0 if rows * components.cost < _QUICK else components.cost / 4
    # Elimination thrives on sparse links, and on small jobs it saves loading the search.
    is_small = rows * components.count * combinations(net.outputs) < SEARCH_START / _SEARCH_STEP
    if is_small or 0 < 4 * components.links < outputs**2 - outputs:
        return math.inf
    return 0 if components.count <= _FEW_COMPONENTS else components.cost


def _eliminate(job: Job, to_beat: float) -> None:
    """Impossible rows stay open, and are then refused by name."""
    net, rows = job.net, np.flatnonzero(job.is_open & ~job.must_draw)
    is_huge = net.is_layered and net.graph.node_count > MAX_LAYERED_NODES
    if not len(rows) or not to_beat or is_huge:
        return
    is_hard = (job.has_evidence & ~job.is_guessed)[rows].any()
    row_cost = min(to_beat, _row_cost(job, 1 if is_hard else _PATIENCE))
    limits: Any = job.limits | {"max_cost": math.inf, "max_row_cost": row_cost}
    way = eliminating(net, job.findings.take(rows), job.asked.tolist(), job.goal, **limits)
    if way.plan.fits and not way.unreached.all():
        scale = (~way.unreached).sum() / way.plan.cost
        logs, values = way.run(net.parameters, lambda cost: job.tick(scale * cost))
        done = np.flatnonzero(~way.unreached & (logs > -np.inf))
        job.values[rows[done]] = values[as_run(done)]
        job.is_open[rows[done]] = job.is_guessed[rows[done]] = False


def _query(job: Job) -> None:
    """Ask the layered engine about one row after another, until one is out of its reach."""
    limits: Any = job.limits | {"max_cost": _row_cost(job, 1), "device": job.device}
    if limits["max_cost"] < _QUERY_OVERHEAD or combinations(job.variables) > _QUERY_COLUMNS:
        return
    with suppress(TooLargeError):
        for row in np.flatnonzero(job.is_open & ~job.must_draw)[:, None]:
            probs = row_posterior(job.net, job.findings.take(row), job.asked, **limits)
            job.answer(row, Table(job.variables, probs[None]))
