"""Elimination for the rows of a table: cutting them into batches, and the plan of the whole."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sbn_pgm.inference.exact.elimination.batch import FACTOR_OVERHEAD, Answer, Batch, Goal, Task
from sbn_pgm.inference.exact.elimination.findings import Findings, Mask, Patterns
from sbn_pgm.inference.exact.planning import (
    ELEMENTWISE,
    MAX_COST,
    MAX_MEMORY,
    Plan,
    Tick,
    capped,
)
from sbn_pgm.model import Graph, Prior
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, concatenate, constant, full, take
from sbn_pgm.model.prior import ConditionalTable, impossible

__all__ = ["Elimination"]

_MAX_WAYS = 4096
"""A row with more ways to fill its gaps is not repeated for each of them."""


class Elimination:
    """One question about each of some rows, on any graph. Planning happens once, here.

    Args:
        graph: The network's variables and connections.
        findings: What the rows observe.
        asked: The nodes that the `goal` is about.
        goal: What to find beside the probability of the evidence.
        prior: p(x). Only rows with a gap among the discrete inputs use it.
        tables: Tables to use for some nodes, in place of their units and those units' parents.
            With `gradients` they may hold the places of their logs, in a longer vector of
            parameters whose first further entry is 0.
        draws: For `Goal.DRAWS`, how many for each row.
        gradients: Whether `run` will get a tensor that needs them.
        max_memory: The bytes within which the `plan` fits.
        max_cost: The operations within which it fits.
        max_row_cost: If finite, rows that would take more operations than this, or more than
            `max_memory`, are left out. They are `unreached`, and their answers mean nothing.

    Example:
        >>> from sbn_pgm import Network
        >>> net = Network.from_graph({"a": {}, "b": {"a": 2.0}, "c": {"a": 1.0, "b": -3.0}})
        >>> findings = Findings(np.array([1, 2]), np.array([[1, 0], [np.nan, 1]]))
        >>> answer = Elimination(net.graph, findings, [0], Goal.JOINT).run(net.parameters)
        >>> np.exp(answer.log_probs).round(3), answer.values[:, 1].round(3)
        (array([0.626, 0.233]), array([0.62 , 0.412]))
    """

    def __init__(
        self,
        graph: Graph,
        findings: Findings,
        asked: Sequence[int] = (),
        goal: Goal = Goal.EVIDENCE,
        *,
        prior: Prior | None = None,
        tables: Mapping[int, ConditionalTable] | None = None,
        draws: int = 0,
        gradients: bool = False,
        max_memory: float = MAX_MEMORY,
        max_cost: float = MAX_COST,
        max_row_cost: float = math.inf,
    ) -> None:
        # The marginal of one node is its joint, which needs no backward pass.
        goal = Goal.JOINT if goal is Goal.MARGINALS and len(asked) == 1 else goal
        self._task = task = Task(list(asked), goal, draws, gradients, max_memory)
        self._graph, self._findings, self._max_row_cost = graph, findings, max_row_cost
        self._max_cost = max_cost
        self._batches: list[Batch] = []
        self._input_batches: list[Batch] = []
        """They give p(observed inputs), by which the totals of rows with gaps are divided."""
        self.unreached: Mask = np.zeros(len(findings), dtype=bool)
        # A node that is only drawn need not matter to every row.
        tables, needed = dict(tables or {}), () if goal is Goal.DRAWS else asked

        sizes, columns = graph.sizes[: graph.first_hidden], findings.nodes
        of_inputs = (columns < graph.first_hidden) & (graph.sizes[columns] > 1)
        self._inputs = Findings(columns[of_inputs], findings.values[:, of_inputs])
        has_gaps = np.isnan(self._inputs.values).any(axis=1)
        has_gaps |= len(self._inputs.nodes) < np.count_nonzero(sizes > 1)
        if len(rows := np.flatnonzero(~has_gaps)):
            self._add(Patterns(graph, tables, findings, needed), rows)
        if len(rows := np.flatnonzero(has_gaps)):
            assert prior is not None
            discrete = np.flatnonzero(sizes > 0)
            extra = graph.node_count + np.arange(len(prior.tree.tables) - len(discrete) + 1)
            tables |= _on_nodes(prior.tables(), np.r_[discrete, extra].tolist())
            if prior.is_coupled:
                # The real inputs are soft evidence on the last node of the prior's tree.
                soft = {int(extra[-2]): prior.log_likelihoods}
                findings = replace(findings, likelihoods={**findings.likelihoods, **soft})
                of_inputs |= graph.sizes[columns] == 0
                self._inputs = Findings(columns[of_inputs], findings.values[:, of_inputs], soft)
            self._add(Patterns(graph, tables, findings, needed), rows)
            if of_inputs.any():
                plain = replace(task, asked=(), goal=Goal.EVIDENCE, gradients=False)
                patterns = Patterns(graph, tables, self._inputs, ())
                self._input_batches.append(Batch(plain, patterns, rows))

        batches = self._batches + self._input_batches
        memories = [batch.memory for batch in batches] or [0.0]
        result = 8.0 * len(findings) * math.prod(self._shape)
        memory = (sum if gradients else max)(memories) + result
        cost = sum(batch.cost for batch in batches)
        width = max((batch.width for batch in batches), default=0)
        self.plan = Plan(cost, memory, 1, width, "elimination", max_memory, max_cost)

    def run(
        self,
        parameters: Array,
        tick: Tick = float,
        *,
        x: Array | None = None,
        rng: np.random.Generator | None = None,
    ) -> Answer:
        """The answer, whose `log_probs` are conditional on each row's observed inputs.

        Args:
            parameters: The network's. A tensor gives `log_probs` with gradients, on its device;
                it serves the goals `EVIDENCE` and `JOINT` only.
            tick: Is told the operations done, for a progress bar.
            x: The input values once more, as a tensor through which gradients are to flow.
            rng: The source of draws.
        """
        self.plan.check()
        count, is_whole = len(self._findings), self._task.goal in (Goal.MODE, Goal.DRAWS)
        values = np.zeros((count, *self._shape), dtype=np.int64 if is_whole else np.float64)
        # Unreached rows get this NaN. The empty sum gives even a constant result a gradient.
        parts = [full([1], np.nan, parameters) + parameters[:0].sum()]
        places, done = np.zeros(count, np.int64), 1
        padded = concatenate([parameters, full([1], 0.0, parameters)])
        log_inputs = self._log_inputs(tick)
        for batch in self._batches:
            for rows, answer in batch.run(padded, tick, x, rng):
                values[rows], places[rows] = answer.values, np.arange(done, done + len(rows))
                parts.append(answer.log_probs)
                done += len(rows)
        return Answer(take(concatenate(parts), places) - constant(log_inputs, parameters), values)

    def gradient(self, parameters: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The `log_probs` of the goal `EVIDENCE`, and the gradient of their sum under `weights`.

        It comes from the backward pass, several times quicker than torch's. An output in a binary
        code must have no spare codes.
        """
        padded, logs = np.append(parameters, 0), np.full(len(self._findings), np.nan)
        total = np.zeros(len(padded))
        for batch in self._batches:
            batch.add_gradient(total, padded, weights, logs)
        return logs - self._log_inputs(float), total[:-1]

    @property
    def _shape(self) -> tuple[int, ...]:
        """The shape of one row's values."""
        task, sizes = self._task, self._graph.sizes[list(self._task.asked)].tolist()
        return {
            Goal.EVIDENCE: (0,),
            Goal.JOINT: (int(capped(math.prod(sizes))),),
            Goal.MARGINALS: (sum(sizes),),
            Goal.MODE: (len(sizes),),
            Goal.DRAWS: (task.draws, len(sizes)),
        }[task.goal]

    def _log_inputs(self, tick: Tick) -> Floats:
        """log p(observed inputs) for the rows that use the prior, and 0 for the others."""
        logs = np.zeros(len(self._findings))
        for batch in self._input_batches:
            for rows, answer in batch.run(np.zeros(1), tick, None, None):
                logs[rows] = answer.log_probs
        if np.isneginf(logs).any():
            inputs = self._inputs
            cells = zip(inputs.nodes.tolist(), inputs.values[logs.argmin()], strict=True)
            given = {node: int(cell) for node, cell in cells if not np.isnan(cell)}
            raise impossible(self._graph.inputs, given)
        return logs

    def _add(self, patterns: Patterns, rows: Ints) -> None:
        """Cut `rows` into batches: one for all, unless their gaps make that the dearer way."""
        batch = partial(Batch, self._task, patterns)
        whole, numbers = batch(rows), patterns.numbers[rows]
        to_beat = whole.cost if self._is_affordable(whole) else math.inf
        overhead = FACTOR_OVERHEAD * (1 + len(patterns.needed))
        if len(patterns.counts) == 1 or not np.ptp(numbers) or to_beat < 3 * overhead:
            return self._keep([whole])

        # A row's gaps are listed if that is cheaper than its share of a batch for its pattern.
        largest = patterns.largest_factors()[numbers]
        least_costs = ELEMENTWISE * largest + overhead / patterns.counts[numbers]
        # A joint table needs its nodes' axes, and a mode must sum all other nodes out first.
        varying, asked = set(patterns.nodes(patterns.open, rows)), set(self._task.asked)
        varying.intersection_update(patterns.nodes(patterns.observed, rows))
        allowed = {Goal.JOINT: varying - asked, Goal.MODE: varying & asked}
        listed = sorted(allowed.get(self._task.goal, varying))
        ways = patterns.ways(listed, rows)
        parts, by_listing = [], ways <= _MAX_WAYS
        if by_listing.any():
            trial = batch(rows[by_listing], listed)
            by_listing &= ways * trial.row_cost <= np.minimum(least_costs, self._max_row_cost)
            by_listing &= self._is_affordable(trial)
        if by_listing.any():
            parts.append(batch(rows[by_listing], listed))
        if to_beat < sum(part.cost for part in parts) + least_costs[~by_listing].sum():
            return self._keep([whole])

        # Planning thousands of patterns takes seconds, so hopeless ones are not even tried.
        hopeless = ~by_listing & (8 * largest > self._task.max_memory)
        if hopeless.any() and self._max_row_cost == math.inf:
            return self._keep([batch(rows[numbers == numbers[hopeless.argmax()]])])
        hopeless |= ~by_listing & (ELEMENTWISE * largest > self._max_row_cost)
        rest = np.flatnonzero(~by_listing & ~hopeless)
        rest = rest[np.argsort(numbers[rest], kind="stable")]
        for group in np.split(rest, np.flatnonzero(np.diff(numbers[rest])) + 1):
            parts += [batch(rows[group])] if len(group) else []
        if to_beat < sum(part.cost for part in parts):
            return self._keep([whole])
        self.unreached[rows[hopeless]] = True
        return self._keep(parts)

    def _is_affordable(self, batch: Batch) -> bool:
        return batch.memory <= self._task.max_memory and batch.row_cost <= self._max_row_cost

    def _keep(self, batches: list[Batch]) -> None:
        for batch in batches:
            batch.improve(min(self._max_cost, self._max_row_cost * len(batch.rows)))
            if self._max_row_cost == math.inf or self._is_affordable(batch):
                self._batches.append(batch)
            else:
                self.unreached[batch.rows] = True


def _on_nodes(
    tables: Mapping[int, ConditionalTable], nodes: Sequence[int]
) -> dict[int, ConditionalTable]:
    """A prior's tables, with the node in `nodes` for each of its columns."""
    return {
        nodes[column]: table._replace(parents=tuple(nodes[parent] for parent in table.parents))
        for column, table in tables.items()
    }
