"""Rows that share their factors and their order of elimination."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sbn_pgm.inference.completion import batches
from sbn_pgm.inference.exact.arithmetic import Linear, Log
from sbn_pgm.inference.exact.elimination.contraction import Contraction, Pass
from sbn_pgm.inference.exact.elimination.factors import (
    Cases,
    Evaluator,
    Factor,
    LogisticFactor,
    Logits,
    TableFactor,
)
from sbn_pgm.inference.exact.elimination.findings import Dependencies, Findings, Mask, Patterns
from sbn_pgm.inference.exact.evaluation import Tick
from sbn_pgm.inference.exact.job import EXPONENTIAL
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, add_at, full, max_at, namespace, take, to_numpy
from sbn_pgm.model.coding import MISSING

__all__ = ["FACTOR_OVERHEAD", "Answer", "Batch", "Goal", "Task"]

FACTOR_OVERHEAD = 4e6
"""Operations for the Python calls that one factor takes, however small it is."""
_CHUNK_VALUES = 2**18
"""The values in the largest array of a chunk of rows, which then stays in the cache."""
_CHUNK_ROWS = 256, 8192
"""With fewer rows in a chunk, calls and short loops take the time; more gain nothing."""
_LIVE_ARRAYS = 4
"""How many arrays of the largest size are alive at a time."""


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

    @property
    def needed(self) -> Sequence[int]:
        """The nodes that matter to every row, whatever it observes."""
        return () if self.goal is Goal.DRAWS else self.asked


class Batch:
    """Some `rows` of the findings, and how they are computed together.

    A node that any of the rows leaves open is *free*: it has an axis in the factors, and a row that
    observes it adds an indicator. Where scattered gaps would make too many nodes free, those nodes
    can be `listed` instead: a row is then repeated for each way to fill its gaps in them.
    """

    def __init__(
        self,
        task: Task,
        dependencies: Dependencies,
        findings: Findings,
        patterns: Patterns,
        rows: Ints,
        listed: Sequence[int] = (),
    ) -> None:
        self.task, self.rows, self._findings, self._patterns = task, rows, findings, patterns
        self._dependencies, self._listed = dependencies, list(listed)
        self._columns = {node: column for column, node in enumerate(findings.nodes.tolist())}
        present = np.flatnonzero(np.bincount(patterns.numbers[rows], minlength=1))
        masks = patterns.open, patterns.needed, patterns.observed
        is_free, needed, observed = np.array([mask[:, present].any(axis=1) for mask in masks])
        is_free[self._listed], sizes = False, dependencies.sizes
        asked = [node for node in task.asked if sizes[node] > 1]
        kept = asked if task.goal is Goal.JOINT else []
        is_free[kept] = True
        self._free = set(np.flatnonzero(is_free).tolist())
        self._factors = self._make_factors(needed, observed)
        self.ways = np.ones(len(rows))
        """For each row, the number of ways to fill its gaps in the listed nodes."""
        for node in listed:
            self.ways[patterns.open[node, patterns.numbers[rows]]] *= sizes[node]
        maximised = self._free.intersection(asked) if task.goal is Goal.MODE else ()
        self._contraction = Contraction(self._factors, sizes, self.ways.sum(), kept, maximised)
        self._backward = task.goal in (Goal.MARGINALS, Goal.MODE, Goal.DRAWS)
        self._price()

    def run(
        self, parameters: Array, tick: Tick, x: Array | None, rng: np.random.Generator | None
    ) -> Iterator[tuple[Ints, Answer]]:
        """Chunks of row numbers with their answers. `parameters` has a 0 appended."""
        evaluators = [factor.bind(parameters) for factor in self._factors]
        for rows, origins, cases in self._chunks(x):
            # Underflow to 0, and its logarithm, are expected here, and judged by `Pass`.
            with np.errstate(under="ignore", divide="ignore", invalid="ignore"):
                done, logs = self._contracted(evaluators, cases, parameters, self._backward)
                answer = self._answer(done, logs, cases, origins, rows, rng)
            yield rows, answer
            tick(self.cost * len(rows) / len(self.rows))

    def add_gradient(self, total: Floats, parameters: Floats, weights: Floats, out: Floats) -> None:
        """Put the rows' log p(evidence) into `out`, and add the gradient of its sum under `weights`
        to `total`. That and `parameters` have a 0 appended."""
        evaluators = [factor.bind(parameters) for factor in self._factors]
        for rows, origins, cases in self._kept_chunks:
            cases.store = cases.store or {}
            with np.errstate(under="ignore", divide="ignore", invalid="ignore"):
                done, logs = self._contracted(evaluators, cases, parameters, True)
                out[rows] = totals = self._answer(done, logs, cases, origins, rows, None).log_probs
                shares = np.exp(logs - totals[origins]) if self._listed else 1
                for number, belief in done.beliefs(weights[rows[origins]] * shares).items():
                    self._factors[number].add_gradient(total, parameters, cases, belief)

    def _chunks(self, x: Array | None) -> Iterator[tuple[Ints, Ints, Cases]]:
        """The row numbers of each chunk, each case's row among those, and the cases."""
        graph, is_whole = self._dependencies.graph, len(self.rows) == len(self._findings)
        for span in batches(self.ways, self._span):
            rows = self.rows[span]
            values, origins = self._filled(self._findings.values[span if is_whole else rows], span)
            inputs = None if x is None else take(x, rows[origins])
            yield rows, origins, Cases(graph, self._columns, values, inputs)

    @cached_property
    def _kept_chunks(self) -> list[tuple[Ints, Ints, Cases]]:
        return list(self._chunks(None))

    def _make_factors(self, needed: Mask, observed: Mask) -> list[Factor]:
        dependencies, free = self._dependencies, self._free
        graph, sizes = dependencies.graph, dependencies.sizes
        factors: list[Factor] = []
        groups: dict[tuple[object, ...], tuple[list[int], list[int], set[int]]] = {}

        def table(nodes: Sequence[int], log_table: object, known: Sequence[bool] = ()) -> None:
            is_source = isinstance(log_table, Logits) or callable(log_table)
            source: Any = log_table if is_source else partial(_constant, log_table)
            known = known or [node not in free for node in nodes]
            factors.append(TableFactor(nodes, [sizes[node] for node in nodes], known, source))

        for node in dependencies.order:
            if not needed[node] or sizes[node] == 1:
                continue
            parents = dependencies.parents[node]
            if node in dependencies.tables:
                table([*parents, node], dependencies.tables[node].log_probs)
                continue
            scope, known = [p for p in parents if p in free], [p for p in parents if p not in free]
            if node not in free:
                is_coded = (
                    sizes[node] > 2 and node >= graph.first_output and not graph.heads.softmax
                )
                group = groups.setdefault((is_coded, *scope), ([], scope, set()))
                group[0].append(node)
                group[2].update(known)
            elif known:
                factors.append(LogisticFactor(Logits(graph, [node], scope, known), sizes, True))
            else:
                table([*scope, node], Logits(graph, [node], scope, []))
        for nodes, scope, known_parents in groups.values():
            logits = Logits(graph, nodes, scope, sorted(known_parents))
            if known_parents or len(nodes) > 1:
                factors.append(LogisticFactor(logits, sizes, False))
            else:
                table([*scope, *nodes], logits)
        with np.errstate(divide="ignore"):
            for node in sorted(free):
                if observed[node]:
                    table([node, node], np.log(np.eye(sizes[node])), [False, True])
            for node, weights in self._findings.likelihoods.items():
                table([node], np.log(weights))
        return factors

    def _price(self) -> None:
        """Set the `cost`, the `memory` and the `width`, and the rows of a chunk."""
        task, contraction, cases = self.task, self._contraction, float(self.ways.sum())
        terms: list[Any] = [*self._factors, *contraction.buckets, contraction.final]
        by_row = [term.size for term in terms if term.has_rows] + [task.draws * len(task.asked)]
        shared = [term.size for term in terms if not term.has_rows]
        tables = [factor.shared_size for factor in self._factors]
        # The factors of a chunk all exist at once, and so do the buckets if they are traced.
        held = terms if self._backward or task.gradients else self._factors
        per_row = sum(t.size for t in held if t.has_rows) + _LIVE_ARRAYS * max(by_row)
        per_row += 2 * len(self._columns) + 1
        fixed = _LIVE_ARRAYS * max(shared + tables, default=0) + sum(shared) + 2 * sum(tables)
        wanted = np.clip(_CHUNK_VALUES // max(*by_row, 1), *_CHUNK_ROWS)
        self._span = int(max(1, min(wanted, (task.max_memory / 16 - fixed) // per_row)))
        at_once = cases if task.gradients else max(min(self._span, cases), self.ways.max(initial=1))
        self.memory = 8 * (fixed + per_row * at_once * (_LIVE_ARRAYS if task.gradients else 1))
        self.row_cost = sum(factor.cost for factor in self._factors if factor.has_rows)
        """The operations for one row, or for one way to fill its listed gaps."""
        self.row_cost += (4 if self._backward else 1) * contraction.cost / max(cases, 1)
        self.row_cost += EXPONENTIAL * len(self._listed) + 2 * EXPONENTIAL * sum(tables) / max(
            cases, 1
        )
        self.cost = self.row_cost * cases + FACTOR_OVERHEAD * (len(self._factors) + 1)
        self.width = max(len(term.scope) for term in terms)

    def _filled(self, values: Floats, span: slice) -> tuple[Floats, Ints]:
        """The rows with their listed gaps filled in every way, and the origin of each."""
        ways = self.ways[span].astype(np.int64)
        origins = np.repeat(np.arange(len(values)), ways)
        if not self._listed:
            return values, origins
        values, patterns = values[origins], self._patterns.numbers[self.rows[span]][origins]
        # A filling's number within its row has a digit for each gap, in that node's own base.
        numbers = np.arange(len(origins)) - (np.cumsum(ways) - ways)[origins]
        for node in self._listed:
            gaps, size = self._patterns.open[node, patterns], self._dependencies.sizes[node]
            numbers[gaps], values[gaps, self._columns[node]] = np.divmod(numbers[gaps], size)
        return values, origins

    def _contracted(
        self, evaluators: list[Evaluator], cases: Cases, like: Array, backward: bool
    ) -> tuple[Pass, Array]:
        """The pass, and the log of each case's total. Logs are slower, so they come second."""
        for arithmetic in (Linear(), Log()) if isinstance(like, np.ndarray) else (Log(),):
            terms = [evaluate(cases, arithmetic) for evaluate in evaluators]
            values = [values for values, _ in terms]
            done = Pass(self._contraction, values, arithmetic, like, backward)
            if done.is_reliable:
                break
        scales = [scale for _, scale in terms if not isinstance(scale, float)]
        return done, sum(scales, done.log_totals + full([cases.count], 0.0, like))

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
        shares = xp.nan_to_num(xp.exp(logs - take(totals, origins)))
        if task.goal in (Goal.JOINT, Goal.MARGINALS):
            probs = done.joint() if task.goal is Goal.JOINT else self._marginals(done, cases)
            if self._listed:
                zeros = full((len(rows), probs.shape[1]), 0.0, logs)
                probs = add_at(zeros, origins, probs * shares[:, None])
            return Answer(totals, to_numpy(probs))
        starts = np.searchsorted(origins, np.arange(len(rows)))
        if task.goal is Goal.MODE:
            best = np.lexsort((-shares, origins))[starts]
            return Answer(totals, np.maximum(self._positions(done.mode(best), cases, best), 0))
        assert rng is not None
        picked = starts.repeat(task.draws)
        if self._listed:
            # The shares of a row add up to 1, so its stretch of the running total has that length.
            running, ends = np.cumsum(shares), np.append(starts[1:], len(shares)) - 1
            points = (running - shares)[picked] + rng.random(len(picked))
            picked = np.minimum(np.searchsorted(running, points, "right"), ends.repeat(task.draws))
        positions = self._positions(done.draws(picked, rng), cases, picked)
        positions = positions.reshape(len(rows), task.draws, len(task.asked))
        needed = self._patterns.needed[list(task.asked)][:, self._patterns.numbers[rows]].T
        return Answer(totals, np.where(needed[:, None], np.maximum(positions, 0), MISSING))

    def _marginals(self, done: Pass, cases: Cases) -> Floats:
        asked, sizes = self.task.asked, self._dependencies.sizes
        found = done.marginals(self._free.intersection(asked))
        known = self._positions({}, cases, np.arange(cases.count)).clip(0)
        parts = [
            found[node] if node in found else np.arange(sizes[node])[:, None] == known[:, place]
            for place, node in enumerate(asked)
        ]
        return np.vstack([np.broadcast_to(p, (len(p), cases.count)) for p in parts], dtype=float).T

    def _positions(self, chosen: dict[int, Ints], cases: Cases, picked: Ints) -> Ints:
        """Picked cases × asked nodes: what was chosen for a free node, and what is known else."""
        positions = np.full((len(picked), len(self.task.asked)), MISSING, order="F")
        for place, node in enumerate(self.task.asked):
            if node in chosen:
                positions[:, place] = chosen[node]
            elif node in self._columns:
                positions[:, place] = cases.positions([node])[picked, 0]
        return positions


def _constant(table: object, parameters: Array) -> object:
    return table
