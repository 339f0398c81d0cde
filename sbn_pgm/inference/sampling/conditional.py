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
from sbn_pgm.inference.sampling.weighing import weigh
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.progress import progress_bar

__all__ = ["Drawing", "draw_given"]

_SECOND = 7e9
"""The work that takes about a second on one core."""
_CHUNK_VALUES = 2**22
"""The values of all units, in as many draws as are handled at a time."""
_KEPT_BYTES = 2**28
"""The most memory for the states that one run of `weigh` keeps."""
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
    is_likely |= net.is_layered and net.graph.node_count > _SLOW_TO_PLAN
    drawing.run(
        drawing.by_forward_draws,
        *[partial(drawing.by_rejection, seconds=max(0.1, net.graph.node_count / _SLOW_TO_PLAN))]
        * is_likely,
        partial(drawing.by_tables, cells=_SMALL_TABLE, most_rows=_FEW_ROWS),
        drawing.by_elimination,
        drawing.by_rejection,
        drawing.by_tables,
        drawing.by_chains,
    )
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
        self._bar: Any = None
        self._device = device
        self.x = np.empty((counts.sum(), graph.first_hidden))
        columns = graph.node_count if hidden else len(net.outputs)
        self.positions = np.zeros((len(self.x), columns), self._evidence.forward.dtype, order="F")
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
        self._store("forward", rows, x, None)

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
        asked, draws = np.flatnonzero(is_asked), int(np.gcd.reduce(self._counts[rows]))
        rounds = -(-draws * len(asked) // (4 * _CHUNK_VALUES))
        cases, draws = rows.repeat(self._counts[rows] // draws), -(-draws // rounds)
        budget = exact_budget(net, 100 * self._counts[rows].sum()) / (len(cases) * rounds)
        for span in batches(np.full(len(cases), draws * len(asked)), 4 * _CHUNK_VALUES):
            findings = Findings(
                self._findings.nodes, self._findings.values[cases[span]], evidence.likelihoods
            )
            way = eliminating(
                net,
                findings,
                asked.tolist(),
                Goal.DRAWS,
                draws=draws,
                max_cost=np.inf,
                max_row_cost=budget,
            )
            for _ in range(rounds if not way.unreached.all() else 0):
                log_probs, positions = way.run(net.parameters, rng=self._rng)
                if np.isneginf(log_probs).any():
                    raise ValueError(
                        "The evidence is impossible: the network gives it probability 0."
                    )
                reached = cases[span][~way.unreached].repeat(draws)
                positions = positions[~way.unreached].reshape(len(reached), len(asked))
                self._complete(reached, asked, positions, pieces)

    def by_rejection(self, rows: Ints, seconds: float = 5) -> None:
        """Exact draws: forward ones, each kept with the probability that it gives the evidence."""
        evidence, counts = self._evidence, self._counts
        affordable = np.maximum(
            seconds * _SECOND / forward_cost(self._net) / len(rows), 20 * counts
        )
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
            for span in batches(np.full(len(rows), sweeps), particles):
                weighed = weigh(
                    evidence,
                    rows[span],
                    sweeps,
                    self._rng,
                    KEEP_STATES,
                    particles,
                    scaled_tick(bar, 1),
                )
                sample, cases = weighed.sample, rows[span].repeat(self._lacking[rows[span]])
                effective = min(effective, (sample.effective * np.isfinite(weighed.biases)).min())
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
        for start in range(0, len(rows), self._chunk):
            span = slice(start, start + self._chunk)
            x, drawn = self._evidence.x[rows[span]], positions[span][:, inputs]
            x[:, nodes[inputs]] = np.where(drawn == MISSING, x[:, nodes[inputs]], drawn)
            x = fill_from_prior(net, x, np.arange(len(x)), self._rng)
            known = np.full(
                (len(x), net.graph.node_count), MISSING, self.positions.dtype, order="F"
            )
            known[:, nodes] = positions[span]
            slots = self._store("elimination", rows[span], x, known)
            for node, piece in pieces.items() if self._hidden else ():
                # Given its parents and its output, a piece is independent of everything else.
                graph = piece.network.graph
                cells = self.positions[slots]
                cells[:, : x.shape[1]] = np.where(net.encoding.is_real, 0, x)
                findings = Findings.of_rows(graph, cells[:, piece.parents], cells[:, [node]])
                _, drawn, attrs = draw_given(piece.network, findings, 1, self._rng)
                self.positions[np.ix_(slots, piece.hidden)] = drawn[:, graph.first_hidden : -1]
                self.attrs |= {} if attrs["exact"] else attrs

    def _store(self, method: str, rows: Ints, x: Floats, known: np.ndarray | None) -> Ints:
        forward = self._evidence.forward.with_rng(self._rng)
        return self._keep(method, rows, x, forward.draw(x, self._nodes, known))

    def _keep_states(self, method: str, rows: Ints, states: np.ndarray) -> None:
        self._keep(method, rows, states["x"], states["positions"][:, self._nodes])

    def _keep(self, method: str, rows: Ints, x: Floats, positions: np.ndarray) -> Ints:
        """Keep draws for the ascending `rows`, as far as they lack any; tells where they went."""
        counts = np.bincount(rows, minlength=len(self._lacking))
        ranks = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
        is_wanted = ranks < self._lacking[rows]
        slots = ((self._ends - self._lacking)[rows] + ranks)[is_wanted]
        to: Any = slots
        wanted: Any = is_wanted
        if 0 < len(slots) == len(rows) > slots[-1] - slots[0]:  # A run needs no fancy indexing.
            to, wanted = slice(slots[0], slots[-1] + 1), slice(None)
        self.x[to], self.positions[to, -len(self._nodes) :] = x[wanted], positions[wanted]
        self._lacking -= np.minimum(counts, self._lacking)
        if len(slots) and self.attrs["exact"]:
            self.attrs["method"] = method
        self._bar.update(len(slots))
        return slots
