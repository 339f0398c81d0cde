"""Rows that share their factors and their order of elimination."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sbn_pgm.inference.completion import batches
from sbn_pgm.inference.exact.arithmetic import Linear, Log
from sbn_pgm.inference.exact.elimination.contraction import Pass, Term
from sbn_pgm.inference.exact.elimination.factors import (
    Cases,
    Factor,
    LogisticFactor,
    RealsFactor,
    TableFactor,
)
from sbn_pgm.inference.exact.elimination.findings import Patterns
from sbn_pgm.inference.exact.elimination.folding import Table, folded
from sbn_pgm.inference.exact.elimination.tree import Tree
from sbn_pgm.inference.exact.planning import EXPONENTIAL, Tick
from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.backend import Array, add_at, full, max_at, namespace, take, to_numpy
from sbn_pgm.model.coding import MISSING, fillings

__all__ = ["FACTOR_OVERHEAD", "Answer", "Batch", "Goal", "Task"]

FACTOR_OVERHEAD = 3e6
"""Operations for the Python calls that one factor takes, however small it is."""
_CHUNK_VALUES = 2**20
"""The values in the largest array of a chunk of rows, which then stays in the last cache."""
_CHUNK_ROWS = 64, 8192
"""With fewer rows in a chunk, calls and short loops take the time; more gain nothing."""
_LIVE_ARRAYS = 4
"""How many arrays of the largest size are alive at a time."""
_BEYOND = 2.0**100
"""The cost and the memory of a batch for which no order was found."""


class Goal(Enum):
    """What is wanted for each row, beside the probability of its evidence."""

    EVIDENCE = auto()
    """Nothing more."""
    JOINT = auto()
    """The posterior of the asked nodes, rows × combinations."""
    MARGINALS = auto()
    """The posterior of each asked node in turn, rows × states."""
    MODE = auto()
    """The asked nodes' most probable positions, rows × asked."""
    DRAWS = auto()
    """Posterior draws of the asked nodes, rows × draws × asked. Asking costs nothing here: a node
    that is no ancestor of the row's evidence is `MISSING`, and left to forward sampling."""


class Answer(NamedTuple):
    """The result for some rows."""

    log_probs: Array
    """log p(evidence); for `Goal.MODE`, log p(evidence, mode). −∞ marks an impossible row."""
    values: Array
    """As the `Goal` says."""


@dataclass(frozen=True)
class Task:
    """What all batches of one job have in common."""

    asked: Sequence[int]
    goal: Goal
    draws: int
    gradients: bool
    max_memory: float


class Batch:
    """Some `rows` of the findings, and how they are computed together.

    A node that any of the rows leaves open is *free*: it has an axis in the factors, and a row that
    observes it adds an indicator. Where scattered gaps would make too many nodes free, those nodes
    can be `listed` instead: a row is then repeated for each way to fill its gaps in them.
    """

    def __init__(
        self, task: Task, patterns: Patterns, rows: Ints, listed: Sequence[int] = ()
    ) -> None:
        self.task, self.rows, self._patterns, self._listed = task, rows, patterns, list(listed)
        self._sizes = sizes = patterns.sizes
        asked = [node for node in task.asked if sizes[node] > 1]
        self._kept = asked if task.goal is Goal.JOINT else []
        self._free = set(patterns.nodes(patterns.open, rows)).difference(listed).union(self._kept)
        self.ways: Floats = patterns.ways(listed, rows)
        """For each row, the number of ways to fill its gaps in the listed nodes."""

        factors = self._make_factors()
        self._plain = [factor for factor in factors if not factor.scope]
        """The factors without a free node, which are only added up in logs."""
        self._factors = factors = [factor for factor in factors if factor.scope]
        has_rows, open_asked = [f.has_rows for f in factors], self._free.intersection(asked)
        # The posterior of a node is the belief in a factor of ones on it. Such a factor also gives
        # a node that only one other holds a product in which to be taken out.
        holders = Counter(node for factor in factors for node in factor.scope)
        probed = open_asked if task.goal is Goal.MARGINALS else set()
        ones = sorted(probed | {n for n in holders if holders[n] == 1}.difference(self._kept))
        self._probes = {node: len(factors) + i for i, node in enumerate(ones) if node in probed}
        factors += [TableFactor([node], np.zeros(sizes[node]), [0]) for node in ones]
        has_rows += [node in probed for node in ones]
        scopes = [factor.scope for factor in factors]
        traced = {Goal.MODE: open_asked, Goal.DRAWS: self._free}.get(task.goal, set())
        self._cases = max(float(self.ways.sum()), 1)
        self._tree = Tree.greedy(scopes, has_rows, sizes, self._cases, self._kept, traced)
        self._price()

    def improve(self, most: float) -> None:
        """Look for a cheaper tree. The batch is of use only within about `most` operations."""
        if self._tree and self._tree.improve(most):
            self._price()

    def run(
        self, parameters: Array, tick: Tick, x: Array | None, rng: np.random.Generator | None
    ) -> Iterator[tuple[Ints, Answer]]:
        """Chunks of row numbers with their answers. `parameters` has a 0 appended."""
        shared: dict[bool, Any] = {False: {}, True: {}}
        for rows, origins, cases in self._chunks(x):
            # Underflow to 0, and its logarithm, are expected here, and judged by `Pass`.
            with np.errstate(under="ignore", divide="ignore", invalid="ignore"):
                done, logs = self._contract(parameters, cases, shared, keep=bool(self._probes))
                answer = self._answer(done, logs, cases, origins, rows, rng)
            yield rows, answer
            tick(self.cost * len(rows) / len(self.rows))

    def add_gradient(self, total: Floats, parameters: Floats, weights: Floats, out: Floats) -> None:
        """Put the rows' log p(evidence) into `out`, and add the gradient of its sum under `weights`
        to `total`. That and `parameters` have a 0 appended."""
        shared: dict[bool, Any] = {False: {}, True: {}}
        for rows, origins, cases in self._kept_chunks:
            cases.store = cases.store or {}
            with np.errstate(under="ignore", divide="ignore", invalid="ignore"):
                done, logs = self._contract(parameters, cases, shared, keep=True)
                out[rows] = totals = self._answer(done, logs, cases, origins, rows, None).log_probs
                shares = weights[rows[origins]] * np.exp(logs - totals[origins])
                for number, belief in done.beliefs(range(len(self._factors)), shares).items():
                    self._factors[number].add_gradient(total, parameters, cases, belief)
                for factor in self._plain:
                    factor.add_gradient(total, parameters, cases, shares)

    def _chunks(self, x: Array | None) -> Iterator[tuple[Ints, Ints, Cases]]:
        """The row numbers of each chunk, each case's row among those, and the cases."""
        patterns, tables = self._patterns, dict[object, Array]()
        for span in batches(self.ways, self._span):
            rows = self.rows[span]
            values, origins = patterns.findings.values[as_run(rows)], np.arange(len(rows))
            if self._listed:
                gaps = np.zeros(values.shape, dtype=bool)
                columns = [patterns.columns[node] for node in self._listed]
                gaps.T[columns] = patterns.gaps(self._listed, rows)
                sizes = np.take(self._sizes, patterns.findings.nodes)
                values, origins = fillings(values, gaps, sizes)
            inputs = None if x is None else take(x, rows[origins])
            yield rows, origins, Cases(patterns.columns, values, inputs, tables)

    @cached_property
    def _kept_chunks(self) -> list[tuple[Ints, Ints, Cases]]:
        return list(self._chunks(None))

    def _make_factors(self) -> list[Factor]:
        patterns, graph, free, sizes = self._patterns, self._patterns.graph, self._free, self._sizes
        needed, factors = patterns.nodes(patterns.needed, self.rows), list[Factor]()
        groups: dict[tuple[object, ...], list[int]] = {}
        tables: list[Table] = []
        first_coded = graph.node_count if graph.heads.softmax else graph.first_output
        for node in (node for node in needed if sizes[node] > 1):
            if node in patterns.tables:
                tables.append(([*patterns.parents[node], node], patterns.tables[node].log_probs))
            elif node >= graph.first_hidden:
                is_coded = sizes[node] > 2 and node >= first_coded
                scope = [member for member in (*patterns.parents[node], node) if member in free]
                groups.setdefault((is_coded, node in free, *scope), []).append(node)
        for nodes in groups.values():
            parents = {parent for node in nodes for parent in patterns.parents[node]}
            factors.append(LogisticFactor(graph, sorted(nodes), sorted(parents), free))
        for node in free.intersection(patterns.nodes(patterns.observed, self.rows)):
            indicators = np.where(np.eye(sizes[node]), 0, -np.inf)
            factors.append(TableFactor([node, node], indicators, [0]))
        for node, weights in patterns.findings.likelihoods.items():
            if callable(weights):
                reals = np.flatnonzero(graph.sizes == 0).tolist()
                factors.append(RealsFactor(node, sizes[node], reals, weights))
                continue
            with np.errstate(divide="ignore"):
                tables.append(([node], np.log(weights)))
        only_sums = self.task.goal in (Goal.EVIDENCE, Goal.JOINT) and not self.task.gradients
        if only_sums and len(self.rows) == 1 and not self._listed:
            row = patterns.findings.values[self.rows[0]].tolist()
            positions = {
                node: int(row[patterns.columns[node]]) if sizes[node] > 1 else 0
                for node in needed
                if node not in free
            }
            spared = {node for factor in factors for node in factor.scope}.union(self._kept)
            tables = folded(tables, positions, sizes, spared)
        for members, logs in tables:
            axes = [axis for axis, node in enumerate(members) if node in free]
            factors.append(TableFactor(members, logs, axes))
        return factors

    def _price(self) -> None:
        """Set the `cost`, the `memory` and the `width`, and the rows of a chunk."""
        task, tree, cases = self.task, self._tree, self._cases
        factors = self._factors + self._plain
        self.cost = self.row_cost = self.memory = _BEYOND
        """`row_cost` is for one row, or for one way to fill its listed gaps."""
        self.width = max([len(factor.scope) for factor in factors], default=0)
        if tree is None:
            return
        terms: list[Any] = [*factors, *tree.steps]
        tables = [factor.shared_size for factor in factors]
        shared = [term.size for term in terms if not term.has_rows] + tables
        by_row = [term.size for term in terms if term.has_rows] + [task.draws * len(task.asked), 1]
        largest = max(by_row + [step.scratch for step in tree.steps if step.has_rows])
        goes_back = task.gradients or task.goal in (Goal.MARGINALS, Goal.MODE, Goal.DRAWS)
        # On the way up, only a few terms wait for their partner, unless all are kept.
        per_row = _LIVE_ARRAYS * largest + 2 * len(self._patterns.columns)
        per_row += 2 * sum(by_row) if goes_back else sum(sorted(by_row)[-_LIVE_ARRAYS:])
        fixed = _LIVE_ARRAYS * max(shared, default=0) + 2 * sum(shared)
        wanted = min(max(_CHUNK_VALUES // max(by_row), _CHUNK_ROWS[0]), _CHUNK_ROWS[1])
        self._span = int(max(1, min(wanted, (task.max_memory / 16 - fixed) // per_row)))
        at_once = cases if task.gradients else max(min(self._span, cases), self.ways.max(initial=1))
        self.memory = 8 * (fixed + per_row * at_once * (2 if task.gradients else 1))
        once = (3 if self._probes else 1) * tree.cost + 2 * EXPONENTIAL * sum(tables)
        self.row_cost = sum(factor.cost for factor in factors if factor.has_rows) + once / cases
        self.row_cost += EXPONENTIAL * len(self._listed)
        self.cost = self.row_cost * cases + FACTOR_OVERHEAD * (len(factors) + 1)
        self.width = max(self.width, tree.width)

    def _contract(
        self, parameters: Array, cases: Cases, shared: dict[bool, Any], keep: bool
    ) -> tuple[Pass, Array]:
        """The pass for some cases, and the log of the total of each. `shared` has what the passes
        of all chunks share, by whether they are in logs."""
        assert self._tree is not None

        def factor(number: int) -> Term:
            values, scales[number] = self._factors[number].evaluate(parameters, cases, arithmetic)
            return Term(self._factors[number].scope, values)

        # Logs are slower, so they come second.
        for arithmetic in Linear(), Log():
            scales: dict[int, Any] = {}
            store, maximise = shared[arithmetic.is_log], self.task.goal is Goal.MODE
            done = Pass(self._tree, factor, arithmetic, store, parameters, maximise, keep)
            if done.is_reliable:
                break
        terms = [plain.evaluate(parameters, cases, Log())[0] for plain in self._plain]
        terms += [scale for scale in scales.values() if scale is not None]
        return done, sum(terms, done.log_totals + full([cases.count], 0.0, parameters))

    def _answer(
        self,
        done: Pass,
        logs: Array,
        cases: Cases,
        origins: Ints,
        rows: Ints,
        rng: np.random.Generator | None,
    ) -> Answer:
        """The rows' answer, from that of each way to fill their listed gaps."""
        task, totals, xp = self.task, logs, namespace(logs)
        if self._listed:
            combine = max_at if task.goal is Goal.MODE else Log().add_at
            totals = combine(full([len(rows)], -np.inf, logs), origins, logs)
        if task.goal is Goal.EVIDENCE:
            return Answer(totals, np.empty((len(rows), 0)))
        shares: Any = self._listed and xp.nan_to_num(xp.exp(logs - take(totals, origins)))
        if task.goal in (Goal.JOINT, Goal.MARGINALS):
            is_joint = task.goal is Goal.JOINT
            probs = done.joint(self._kept) if is_joint else self._marginals(done, cases)
            if self._listed:
                zeros = full((len(rows), probs.shape[1]), 0.0, logs)
                probs = add_at(zeros, origins, probs * shares[:, None])
            return Answer(totals, to_numpy(probs))
        starts = np.searchsorted(origins, np.arange(len(rows)))
        if task.goal is Goal.MODE:
            best = np.lexsort((-shares, origins))[starts] if self._listed else starts
            return Answer(totals, self._positions(done.positions(best, None), cases, best).clip(0))
        assert rng is not None
        picked = starts.repeat(task.draws)
        if self._listed:
            # The shares of a row add up to 1, so its stretch of the running total has that length.
            running, ends = np.cumsum(shares), np.append(starts[1:], len(shares)) - 1
            points = (running - shares)[picked] + rng.random(len(picked))
            picked = np.minimum(np.searchsorted(running, points, "right"), ends.repeat(task.draws))
        positions = self._positions(done.positions(picked, rng), cases, picked)
        positions = positions.reshape(len(rows), task.draws, len(task.asked))
        patterns, needed = self._patterns, np.zeros((len(rows), len(task.asked)), dtype=bool)
        for column, node in enumerate(task.asked):
            if (place := patterns.places.get(node)) is not None:
                needed[:, column] = patterns.needed[place, patterns.numbers[rows]]
        return Answer(totals, np.where(needed[:, None], np.maximum(positions, 0), MISSING))

    def _marginals(self, done: Pass, cases: Cases) -> Floats:
        asked, sizes, probes = self.task.asked, self._sizes, self._probes
        found = done.beliefs(probes.values(), np.ones(cases.count)) if probes else {}
        known = self._positions({}, cases, np.arange(cases.count)).clip(0)
        parts = [
            found[probes[node]]
            if node in probes
            else np.arange(sizes[node])[:, None] == known[:, place]
            for place, node in enumerate(asked)
        ]
        return np.vstack([np.broadcast_to(p, (len(p), cases.count)) for p in parts], dtype=float).T

    def _positions(self, chosen: dict[int, Ints], cases: Cases, picked: Ints) -> Ints:
        """Picked cases × asked nodes: what was chosen for a free node, and what is known else."""
        positions = np.full((len(picked), len(self.task.asked)), MISSING, order="F")
        for place, node in enumerate(self.task.asked):
            if node in chosen:
                positions[:, place] = chosen[node]
            elif node in self._patterns.columns:
                positions[:, place] = cases.positions([node])[picked, 0]
        return positions
