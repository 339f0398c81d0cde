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
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import has_real_gaps
from sbn_pgm.inference.components import SEARCH_START, Components, drawn_mixture, split
from sbn_pgm.inference.exact.choice import MAX_LAYERED_NODES, eliminating
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.planning import (
    MAX_COST,
    MAX_MEMORY,
    Device,
    Tick,
    check_limits,
    scaled_tick,
)
from sbn_pgm.inference.exact.posteriors import row_posterior
from sbn_pgm.inference.folding import folded
from sbn_pgm.inference.mixtures import Mixture, TableMixture
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.sampling.posterior import draw_posterior
from sbn_pgm.inference.support import check_rows
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, as_run, distinct_rows
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import MISSING, combinations
from sbn_pgm.model.column import place
from sbn_pgm.progress import progress_bar

__all__ = ["Goal", "Prediction", "entropy_of", "predict_arrays"]

_STANDARD_ERROR = 0.01
"""A row is drawn again, and more often, until none of its cells has a larger standard error."""
_MAX_DRAWS = 2**18
"""A row that is not precise after this many draws, or would need far more, is refused."""
_SWEEPS_OF_A_DRAW = 32
"""The work for each draw of a row with evidence, until forward draws have proved to serve it."""
_READS = 16
"""Annealing a chain takes far longer than moving it on, so later chains are read so often."""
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
            findings = Findings(seen, cells[as_run(first)])
            limits = {"max_memory": max_memory, "max_cost": max_cost * len(rows) / count}
            tick = scaled_tick(bar, len(rows) / len(first))
            job = _Job(part, findings, index[rows[first]], nodes + shift, *options, limits, tick)
            values[rows] = job.run(np.empty((len(first), columns), values.dtype))[numbers]
            exact &= not (job.standard_error or job.is_guessed.any())
            error = max(error, job.standard_error)
    return Prediction(values, exact, error)


@dataclass
class _Job:
    """One question about some distinct rows, its routes, and what they have answered so far."""

    net: Network
    findings: Findings
    index: pd.Index
    asked: Ints
    goal: Goal
    samples: int
    entropy: int
    device: Device
    limits: dict[str, float]
    tick: Tick

    def __post_init__(self) -> None:
        net, count = self.net, len(self.findings)
        self.x, evidence = np.hsplit(self.findings.values, [len(net.inputs)])
        self.is_open, self.is_guessed = np.ones(count, dtype=bool), np.zeros(count, dtype=bool)
        """The rows without a final answer, and those whose mode is only the best that was found."""
        self.has_evidence: Any = ~np.isnan(evidence).all(axis=1)
        self.must_draw = has_real_gaps(net.encoding, net.compact_prior, self.x)
        self.standard_error, self._places = 0.0, self.asked - net.graph.first_output

    def run(self, values: Any) -> Any:
        """Fill in `values`, which have a row for each of the findings."""
        net, goal, self.values = self.net, self.goal, values
        components = Components(net, len(values), goal, self.device, **self.limits)
        # A mixture is about outputs alone.
        nodes = np.append(self.asked, self.findings.nodes[len(net.inputs) :])
        applies = nodes.min() >= net.graph.first_output and components.cost <= self._row_cost(1)
        is_exact = applies and (not components.links or self._can_search())
        to_beat = self._cost_to_beat(components) if is_exact else math.inf
        self._eliminate(to_beat)
        rows = np.flatnonzero(self.is_open & self.has_evidence)
        if len(rows) and net.construction is not None:
            check_rows(net, *self._cases(rows), self.index[rows])
        if is_exact:
            self._list(components)
            self._eliminate(math.inf if to_beat < math.inf else 0)
        self.is_open &= ~self.is_guessed
        if net.is_layered:
            self._query()
        if applies and components.links and goal is Goal.MARGINALS:
            self._draw_along_links(components)
        rng = np.random.default_rng(self.entropy)
        self._draw_size = net.graph.node_count + net.d + values.shape[1]
        for rows in split(np.flatnonzero(self.is_open), self.samples * self._draw_size):
            self._draw(rows, self.samples, rng)
        return values

    def _can_search(self) -> bool:
        """Whether a search along links can answer. For marginals it visits every combination."""
        outputs = self.net.outputs
        is_few = _SEARCH_STEP * combinations(outputs) <= self._row_cost(_PATIENCE)
        is_served = self.goal is Goal.MODE or (self.goal is Goal.MARGINALS and is_few)
        return is_served and len(self.asked) == len(outputs)

    def _cost_to_beat(self, components: Components) -> float:
        """The operations for a row below which elimination goes before the components."""
        net, rows, outputs = self.net, len(self.findings), len(self.net.outputs)
        if net.is_layered:
            return 0 if rows * components.cost < _QUICK else components.cost / 4
        # Elimination thrives on sparse links, and on small jobs it saves loading the search.
        is_small = rows * components.count * combinations(net.outputs) < SEARCH_START / _SEARCH_STEP
        if is_small or 0 < 4 * components.links < outputs**2 - outputs:
            return math.inf
        return 0 if components.count <= _FEW_COMPONENTS else components.cost

    def _row_cost(self, share: float) -> float:
        """What an exact row may take: its part of a share of the limit, or as much as its draws."""
        drawing = 4000 * (self.net.wiring.connections + 50 * self.net.wiring.units)
        limit = self.limits["max_cost"]
        return max(share * limit / len(self.findings), min(drawing, limit))

    def _positions(self, rows: Ints, nodes: Ints) -> Ints:
        """Rows × discrete nodes: what the rows observe, and else `MISSING`."""
        positions = np.full((len(rows), len(nodes)), MISSING)
        _, places, columns = np.intersect1d(nodes, self.findings.nodes, return_indices=True)
        positions[:, places] = np.fmax(self.findings.values[np.ix_(rows, columns)], MISSING)
        return positions

    def _cases(self, rows: Ints) -> tuple[Floats, Ints]:
        """The input values and the output positions of some rows."""
        outputs = np.arange(self.net.graph.first_output, self.net.graph.node_count)
        return self.x[as_run(rows)], self._positions(rows, outputs)

    def _answer(self, mixture: Mixture) -> tuple[Any, Floats, Any]:
        """The values, their standard errors, and which rows' are final."""
        if self.goal is Goal.MODE:
            return mixture.mode()
        return *(mixture.joint() if self.goal is Goal.JOINT else mixture.marginals()), True

    def _store(self, rows: Ints, values: Any, errors: Floats, is_final: Any = True) -> None:
        self.values[rows] = values
        self.is_open[rows] = self.is_guessed[rows] = np.logical_not(is_final)
        self.standard_error = max(self.standard_error, float(errors.max(initial=0)))
        self.tick(len(rows))

    def _list(self, components: Components) -> None:
        rows, places = np.flatnonzero(self.is_open & ~self.must_draw), self._places
        for batch, mixture in components.mixtures(*self._cases(rows)):
            self._store(rows[batch], *self._answer(mixture.select(places)))

    def _draw_along_links(self, components: Components) -> None:
        rows = np.flatnonzero(self.is_open & ~self.has_evidence & ~np.isnan(self.x).any(axis=1))
        for batch, mixture in components.mixtures(*self._cases(rows)):
            means, errors = mixture.drawn_marginals(self.samples, _STANDARD_ERROR, self.entropy)
            self._store(rows[batch], means[:, mixture.states(self._places)], errors)

    def _eliminate(self, to_beat: float) -> None:
        """Impossible rows stay open, and are then refused by name."""
        rows = np.flatnonzero(self.is_open & ~self.must_draw)
        is_huge = self.net.is_layered and self.net.graph.node_count > MAX_LAYERED_NODES
        if not len(rows) or not to_beat or is_huge:
            return
        is_hard = (self.has_evidence & ~self.is_guessed)[rows].any()
        row_cost = min(to_beat, self._row_cost(1 if is_hard else _PATIENCE))
        limits: Any = self.limits | {"max_cost": math.inf, "max_row_cost": row_cost}
        way = eliminating(
            self.net, self.findings.take(rows), self.asked.tolist(), self.goal, **limits
        )
        if way.plan.fits and not way.unreached.all():
            scale = (~way.unreached).sum() / way.plan.cost
            logs, values = way.run(self.net.parameters, lambda cost: self.tick(scale * cost))
            done = np.flatnonzero(~way.unreached & (logs > -np.inf))
            self.values[rows[done]] = values[as_run(done)]
            self.is_open[rows[done]] = self.is_guessed[rows[done]] = False

    def _query(self) -> None:
        """Ask the layered engine about one row after another, until one is out of its reach."""
        asked: Any = tuple(map(self.net.graph.variable, self.asked))
        limits: Any = self.limits | {"max_cost": self._row_cost(1), "device": self.device}
        if limits["max_cost"] < _QUERY_OVERHEAD or combinations(asked) > _QUERY_COLUMNS:
            return
        with suppress(TooLargeError):
            for row in np.flatnonzero(self.is_open & ~self.must_draw)[:, None]:
                table = row_posterior(self.net, self.findings.take(row), self.asked, **limits)
                parts = table[None], TableMixture.components(asked)
                mixture = TableMixture(asked, *parts, self._positions(row, self.asked))
                self._store(row, *self._answer(mixture))

    def _draw(self, rows: Ints, count: int, rng: np.random.Generator, reads: int = 1) -> None:
        """Estimate the rows from `count` posterior draws, and again from more if need be."""
        errors, growths, next_reads = np.empty((3, len(rows)))
        sweeps = max(_SWEEPS_OF_A_DRAW * (count if reads > 1 else self.samples), 2 * count)
        for places in split(np.arange(len(rows)), count * reads * self._draw_size):
            batch = rows[places]
            findings, given = self.findings.take(batch), self._positions(batch, self.asked)
            draws = draw_posterior(self.net, findings, count, sweeps, rng, self.device, reads)
            seen = findings.nodes[~np.isnan(findings.values).all(axis=0)]
            mixture = drawn_mixture(self.net, draws, self.asked, given, seen, self.goal)
            self.values[batch], cell_errors, is_sure = self._answer(mixture)
            # What no chain has come upon may still be as probable as one effective chain. The mode
            # is the one combination that they do come upon.
            by_reads = self.goal is Goal.MODE and draws.is_annealed.all()
            weights = mixture.weights if by_reads else mixture.chain_weights
            unseen = np.maximum(draws.doubts, (weights**2).sum(axis=1))
            if not np.all(is_sure) and np.isneginf(mixture.logits).any():
                # Where no combination of drawn states recurs, the most frequent is a matter of
                # luck, and each variable's own likeliest state is the better guess.
                means = drawn_mixture(self.net, draws, self.asked, given, seen, Goal.MARGINALS)
                ends = self.net.graph.sizes[self.asked].cumsum()[:-1]
                likeliest = [part.argmax(axis=1) for part in np.hsplit(means.marginals()[0], ends)]
                self.values[batch[~is_sure]] = np.transpose(likeliest)[~is_sure]
            errors[places] = np.maximum(spread := cell_errors.max(axis=1), unseen)
            # The spread falls with the root of the draws, and what is unseen with their number.
            growths[places] = np.maximum((spread / _STANDARD_ERROR) ** 2, unseen / _STANDARD_ERROR)
            next_reads[places] = np.where(draws.is_annealed, _READS, 1)
            worst = places[growths[places].argmax()]
            is_hopeless = count > self.samples and count * growths[worst] > 4 * _MAX_DRAWS
            is_spent = count >= _MAX_DRAWS and growths[worst] > 1
            if (is_hopeless or is_spent) and reads >= next_reads[worst]:
                where = place(self.index[rows], np.arange(len(rows)) == worst)
                raise TooLargeError(
                    f"After {count:,} draws, the prediction for {where} "
                    f"still has a standard error of {errors[worst]:.2g}, where {_STANDARD_ERROR} "
                    "is allowed. Raise samples, give fewer columns, or use estimate_query, which "
                    "returns an estimate of any error."
                )
        self.standard_error = max([self.standard_error, *errors[growths <= 1].tolist()])
        self.tick((growths <= 1).sum())
        # Chains are read more often before there are more of them.
        counts = count * np.where(next_reads > reads, 1, np.ceil(1.2 * growths).clip(max=16))
        plans = np.column_stack([counts.clip(max=_MAX_DRAWS), next_reads]).astype(int)
        # The worst rows go first, so that a refusal comes early.
        for plan in np.unique(plans[growths > 1], axis=0)[::-1].tolist():
            self._draw(rows[(growths > 1) & (plans == plan).all(axis=1)], plan[0], rng, plan[1])
