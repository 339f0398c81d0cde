"""Unweighted draws from the posterior of each row, by the first way that is affordable."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import batches
from sbn_pgm.inference.exact.choice import MAX_LAYERED_NODES, eliminating
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.pieces import pieces_of
from sbn_pgm.inference.exact.planning import MAX_MEMORY, scaled_tick
from sbn_pgm.inference.exact.posteriors import row_posterior
from sbn_pgm.inference.sampling.estimates import exact_budget
from sbn_pgm.inference.sampling.evidence import KEEP_STATES, Evidence, forward_cost
from sbn_pgm.inference.sampling.inputs import fill_from_prior
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.inference.sampling.weighing import Weighing
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, as_run, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.progress import progress_bar

__all__ = ["Drawing", "draw_given"]

_SECOND = 7e9
"""The work that takes about a second on one core."""
_CHUNK_VALUES = 2**22
"""The values of all units, in as many draws as are handled at a time."""
_KEPT_BYTES = 2**28
"""The most memory for the states that one `Weighing` keeps."""
_SMALL_TABLE, _FEW_ROWS, _MANY_ROWS = 2**16, 8, 512
"""Each row's table is a query of its own. Small ones for few rows are the first way to be tried."""
_SLOW_TO_PLAN = 500
"""Planning the elimination of so many nodes in layers takes about a second."""


def draw_given(
    net: Network,
    findings: Findings,
    count: int,
    rng: np.random.Generator,
    hidden: bool = True,
    device: Any = None,
    is_likely: bool = False,
) -> tuple[Floats, np.ndarray, dict[str, Any]]:
    """`count` draws for each row in turn: the input values, the positions, and `sample`'s attrs.

    The positions have a column for each node, of which the inputs' mean nothing; or without
    `hidden`, for each output. Where the evidence `is_likely`, rejection is over before an
    elimination could be planned, so it is tried first.
    """
    first, numbers = distinct_rows(findings.values)
    distinct = findings.take(first)
    drawing = Drawing(net, distinct, count * np.bincount(numbers), rng, hidden, device)
    ways: list[Callable[[Ints], None]] = [drawing.by_forward_draws]
    if is_likely or (net.is_layered and net.graph.node_count > _SLOW_TO_PLAN):
        seconds = max(0.1, net.graph.node_count / _SLOW_TO_PLAN)
        ways.append(partial(drawing.by_rejection, seconds=seconds))
    ways.append(partial(drawing.by_tables, cells=_SMALL_TABLE, most_rows=_FEW_ROWS))
    ways += drawing.by_elimination, drawing.by_rejection, drawing.by_tables, drawing.by_chains
    drawing.run(*ways)
    if (np.diff(numbers) >= 0).all():
        return drawing.x, drawing.positions, drawing.attrs
    order = (count * numbers.argsort(kind="stable").argsort()[:, None] + np.arange(count)).ravel()
    return drawing.x[order], drawing.positions[order], drawing.attrs


class Drawing:
    """`counts` draws for each row. Each way draws for those of some rows that it can afford."""

    def __init__(
        self,
        net: Network,
        findings: Findings,
        counts: Ints,
        rng: np.random.Generator,
        hidden: bool = True,
        device: Any = None,
    ) -> None:
        graph = net.graph
        self._net, self._findings, self._counts, self._rng = net, findings, counts, rng
        self._hidden, self._evidence = hidden, Evidence(net, findings, device=device)
        self._nodes = np.r_[graph.first_hidden if hidden else graph.first_output : graph.node_count]
        self._chunk = max(16, _CHUNK_VALUES // net.wiring.units)
        self._lacking, self._ends = counts.copy(), counts.cumsum()
        self._device, self._forward = device, self._evidence.forward.with_rng(rng)
        self.x = np.empty((counts.sum(), graph.first_hidden))
        columns = graph.node_count if hidden else len(net.outputs)
        self.positions = np.zeros((len(self.x), columns), self._forward.dtype, order="F")
        self.attrs: dict[str, Any] = {"exact": True, "method": "forward"}
        """The method is the last that any row needed."""

    def run(self, *ways: Callable[[Ints], None]) -> None:
        """Try the ways in turn, on the rows that still lack draws."""
        with progress_bar(len(self.x), "Sampling") as self._bar:
            for way in ways:
                if len(rows := np.flatnonzero(self._lacking)):
                    way(rows)

    def by_forward_draws(self, rows: Ints) -> None:
        """Exact draws for the rows that know nothing but inputs."""
        rows = rows[~self._evidence.has_evidence[rows]]
        rows = rows.repeat(self._lacking[rows])
        x = fill_from_prior(self._net, self._evidence.x, rows, self._rng)
        self._keep("forward", rows, x, self._forward.draw(x, self._nodes))

    def by_tables(self, rows: Ints, cells: float = np.inf, most_rows: int = _MANY_ROWS) -> None:
        """Exact draws from `query`, which sums out wider layers than elimination can."""
        net, graph, findings = self._net, self._net.graph, self._findings
        if not net.is_layered or len(rows) > most_rows or (self._hidden and len(net.widths) > 2):
            return
        visible = np.r_[: graph.first_hidden, graph.first_output : graph.node_count]
        budget = exact_budget(net, 1000 * self._counts[rows].sum()) / len(rows)
        for row in self._without_real_gaps(rows):
            known = np.full(graph.node_count, np.nan)
            known[findings.nodes] = findings.values[row]
            is_asked, count = np.isnan(known[visible]), self._lacking[row]
            sizes = graph.sizes[asked := visible[is_asked]]
            if np.log2(sizes).sum() > np.log2(cells):
                continue
            with suppress(TooLargeError):
                values = known[None, visible].repeat(count, axis=0)
                if len(asked):
                    case = findings.take(np.array([row]))
                    probs = row_posterior(net, case, asked, MAX_MEMORY, budget, self._device)
                    drawn = self._rng.choice(len(probs), count, p=probs)
                    values[:, is_asked] = np.transpose(np.unravel_index(drawn, sizes))
                x, y = np.hsplit(values, [graph.first_hidden])
                self._keep("table", np.full(count, row), x, y)

    def by_elimination(self, rows: Ints) -> None:
        """Exact draws of the nodes behind the evidence, from which the rest are drawn forward."""
        net, graph, evidence = self._net, self._net.graph, self._evidence
        rows, is_asked = self._without_real_gaps(rows), evidence.relevant & (graph.sizes > 1)
        if not len(rows) or (net.is_layered and is_asked.sum() > MAX_LAYERED_NODES):
            return
        is_named = np.isin(np.arange(graph.node_count), evidence.witnesses)
        pieces = {n: p for n, p in pieces_of(net).items() if not is_named[p.hidden].any()}
        for piece in pieces.values():
            is_asked[piece.hidden] = False
        # A row that needs more draws than the others, or than fit in memory, is several cases.
        asked, most = np.flatnonzero(is_asked), 4 * _CHUNK_VALUES
        draws = int(min(np.gcd.reduce(self._counts[rows]), -(-most // len(asked))))
        cases = rows.repeat(-(-self._counts[rows] // draws))
        budget = exact_budget(net, 100 * self._counts[rows].sum()) / len(cases)
        options: Any = {"draws": draws, "max_cost": np.inf, "max_row_cost": budget}
        for span in batches(np.full(len(cases), draws * len(asked)), most):
            values = self._findings.values[cases[span]]
            findings = Findings(self._findings.nodes, values, evidence.likelihoods)
            way = eliminating(net, findings, asked.tolist(), Goal.DRAWS, **options)
            if way.unreached.all():
                continue
            log_probs, positions = way.run(net.parameters, rng=self._rng)
            if np.isneginf(log_probs).any():
                raise ValueError("The evidence is impossible: the network gives it probability 0.")
            reached = cases[span][~way.unreached].repeat(draws)
            positions = positions[~way.unreached].reshape(len(reached), len(asked))
            for part in batches(np.ones(len(reached)), self._chunk):
                self._complete(reached[part], asked, positions[part], pieces)

    def by_rejection(self, rows: Ints, seconds: float = 5) -> None:
        """Exact draws: forward ones, each kept with the probability that it gives the evidence."""
        evidence, counts, work = self._evidence, self._counts, seconds * _SECOND / len(rows)
        affordable = np.maximum(work / forward_cost(self._net), 20 * counts)
        # By then a row that is just affordable should have had four draws kept.
        patience = np.minimum(4 * affordable / counts, affordable / 16) + 64
        trials, hits = np.zeros((2, len(counts)))
        while len(rows):
            wanted = 1.2 * self._lacking[rows] * (trials[rows] + 1) / (hits[rows] + 0.1)
            sizes = np.minimum(wanted, 4 * trials[rows] + 16).clip(1, self._chunk).astype(np.int64)
            span = next(batches(sizes.astype(np.float64), self._chunk))
            cases = rows[span].repeat(sizes[span])
            drawn = evidence.draw(cases, Path.FORWARD, 1, self._rng, KEEP_STATES)
            weights = np.exp(drawn.log_weights)
            kept = self._rng.random(len(weights)) < weights
            # A kept draw's weight must not decide what happens next, which would bias the draws.
            hits += np.bincount(drawn.rows, np.where(kept, 1, weights), len(hits))
            trials[rows[span]] += sizes[span]
            self._keep_states("rejection", drawn.rows[kept], drawn.records[kept, 0])
            is_hopeless = (trials >= patience) & (hits * affordable < counts * trials)
            rows = rows[(self._lacking > 0)[rows] & ~is_hopeless[rows]]

    def by_chains(self, rows: Ints) -> None:
        """Approximate draws: each picks an annealed chain by its weight, and sweeps on."""
        evidence, count = self._evidence, self._lacking[rows].max()
        # There are 500 sweeps for each draw, but they take from about half a second to ten in all.
        per_second = _SECOND / evidence.sweep_cost / len(rows)
        fewest, most = min(per_second / 2, 2e5), min(10 * per_second, 2e6)
        sweeps = max(2000, int(np.clip(500 * count, fewest, most)))
        particles, effective = max(4, _KEPT_BYTES // evidence.state_type.itemsize), np.inf
        with progress_bar(sweeps * len(rows), "Annealing") as bar:
            options = sweeps, self._rng, KEEP_STATES, particles, scaled_tick(bar, 1)
            for span in batches(np.full(len(rows), sweeps), particles):
                sample, _, biases = Weighing(evidence, rows[span], *options).weigh()
                effective = min(effective, (sample.effective * np.isfinite(biases)).min())
                cases = rows[span].repeat(self._lacking[rows[span]])
                for some in np.array_split(cases, -(-len(cases) // self._chunk)):
                    states = sample.records[sample.pick(some, self._rng), 0]
                    evidence.advance(some, states, int(np.clip(sweeps / count, 10, 200)), self._rng)
                    self._keep_states("Markov chain", some, states)
        self.attrs |= {"exact": False, "effective_samples": float(effective)}

    def _without_real_gaps(self, rows: Ints) -> Ints:
        return rows[~np.isnan(self._evidence.x[:, self._net.encoding.is_real][rows]).any(axis=1)]

    def _complete(self, rows: Ints, nodes: Ints, positions: Ints, pieces: dict[int, Any]) -> None:
        """Keep draws of which some `nodes` are known, unless `MISSING`, and lead to no evidence."""
        net, inputs = self._net, nodes < self._net.graph.first_hidden
        x, drawn = self._evidence.x[rows], positions[:, inputs]
        x[:, nodes[inputs]] = np.where(drawn == MISSING, x[:, nodes[inputs]], drawn)
        x = fill_from_prior(net, x, np.arange(len(x)), self._rng)
        cells = np.full((len(x), net.graph.node_count), MISSING, self._forward.dtype, order="F")
        cells[:, nodes] = positions
        cells[:, self._nodes] = self._forward.draw(x, self._nodes, cells)
        cells[:, : x.shape[1]] = np.where(net.encoding.is_real, 0, x)
        for node, piece in pieces.items() if self._hidden else ():
            # Given its parents and its output, a piece is independent of everything else.
            graph = piece.network.graph
            findings = Findings.of_rows(graph, cells[:, piece.parents], cells[:, [node]])
            _, drawn, attrs = draw_given(piece.network, findings, 1, self._rng)
            cells[:, piece.hidden] = drawn[:, graph.first_hidden : -1]
            self.attrs |= {} if attrs["exact"] else attrs
        self._keep("elimination", rows, x, cells[:, -len(self._nodes) :])

    def _keep_states(self, method: str, rows: Ints, states: np.ndarray) -> None:
        self._keep(method, rows, states["x"], states["positions"][:, self._nodes])

    def _keep(self, method: str, rows: Ints, x: Floats, positions: np.ndarray) -> None:
        """Keep draws for the ascending `rows`, as far as they lack any."""
        counts = np.bincount(rows, minlength=len(self._lacking))
        ranks = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
        wanted = as_run(np.flatnonzero(ranks < self._lacking[rows]))
        to = as_run(slots := ((self._ends - self._lacking)[rows] + ranks)[wanted])
        self.x[to], self.positions[to, -len(self._nodes) :] = x[wanted], positions[wanted]
        self._lacking -= np.minimum(counts, self._lacking)
        if len(slots) and self.attrs["exact"]:
            self.attrs["method"] = method
        self._bar.update(len(slots))
