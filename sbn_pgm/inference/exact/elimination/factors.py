"""The factors whose product is the probability of a row's evidence and its unobserved nodes.

A factor has an axis for each node of its `scope`, and a last one for the rows, of length 1 if all
rows share it. A node that is in no scope is *known*: each row either observes it or does not need
it. A known parent has no axis. It only adds to its children's logits, or picks a part of their
tables, so a hundred known parents cost one matrix product.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
from scipy.special import expit

from sbn_pgm.inference.exact.arithmetic import Arithmetic, Log
from sbn_pgm.inference.exact.planning import ELEMENTWISE, EXPONENTIAL
from sbn_pgm.model import Graph, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import (
    Array,
    concatenate,
    constant,
    detached,
    full,
    namespace,
    permuted,
    shared,
    take,
)
from sbn_pgm.model.coding import MISSING, all_positions
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.heads import OutputHeads, log_probs

__all__ = ["Cases", "Factor", "LogisticFactor", "Logits", "RealsFactor", "TableFactor"]

_MAX_LISTED_STATES = 1024
"""The logits for more combinations of parents than this are sums over two halves of them."""


class Cases:
    """Some rows of findings, in the forms that factors read.

    Args:
        graph: The graph.
        columns: The column of `values` for each node that has one.
        values: Rows × columns, as in `Findings`.
        x: The input values once more, as a tensor through which gradients are to flow.
    """

    def __init__(
        self, graph: Graph, columns: dict[int, int], values: Floats, x: Array | None = None
    ) -> None:
        self.graph, self.columns, self.values, self._x = graph, columns, values, x
        self.count = len(values)
        self.store: dict[object, Array] | None = None
        """Training meets the same cases in every step, and gives them this place for `kept`."""

    def kept(self, key: object, make: Callable[[], Array]) -> Array:
        """What `make` gives, which is made only once if there is a `store`."""
        store = {} if self.store is None else self.store
        if key not in store:
            store[key] = make()
        return store[key]

    def positions(self, nodes: Sequence[int]) -> Ints:
        """Rows × nodes, with `MISSING` for a gap."""
        return self._positions[[self.columns[node] for node in nodes]].T

    def column(self, node: int) -> Ints:
        """The same for one node."""
        return self._positions[self.columns[node]].astype(np.int64)

    def features(self, encoding: Encoding, nodes: Sequence[int]) -> Array:
        """Rows × the units of some known nodes. A gap feeds nothing that matters, so it is 0."""
        return self.kept(tuple(nodes), lambda: self._features(encoding, nodes))

    def _features(self, encoding: Encoding, nodes: Sequence[int]) -> Array:
        if not encoding.is_real.any():
            return encoding.features(np.maximum(self.positions(nodes), 0))
        values = self.values[:, [self.columns[node] for node in nodes]]
        values[np.isnan(values) & ~encoding.is_real] = 0
        if self._x is not None:
            values = self._x[:, list(nodes)].where(
                self._x.new_tensor(encoding.is_real).bool(), self._x.new_tensor(values)
            )
        return encoding.features(values)

    @cached_property
    def _positions(self) -> Ints:
        # The columns of real inputs are converted too, and may overflow, but are never read.
        with np.errstate(invalid="ignore"):
            return np.fmax(self.values.T, MISSING).astype(np.int32, order="C")


Evaluated = tuple[Array, Array | float]
"""A factor's values in some arithmetic, and for each row the log of what they were divided by."""
Evaluator = Callable[[Cases, Arithmetic], Evaluated]


class Factor(Protocol):
    """One term of the product."""

    scope: tuple[int, ...]
    has_rows: bool
    cost: float
    """The operations for each row or, without an axis of rows, for all of them."""
    size: float
    """The values that it holds at a time, likewise."""
    shared_size: float
    """The values that it computes once from the parameters."""

    def bind(self, parameters: Array) -> Evaluator:
        """The factor under these parameters, which have a 0 appended."""

    def add_gradient(self, total: Floats, parameters: Floats, cases: Cases, belief: Floats) -> None:
        """Add the gradient of Σ `belief` × log factor to `total`. The belief has its shape."""


class TableFactor:
    """A table over some nodes, from which each row picks the part for those that are known.

    Args:
        nodes: The nodes of the table's axes. A gap in the last one, if that is known, gives 1.
        sizes: The number of states of every node.
        free: The axes that stay.
        source: The logs of the table; their places among the parameters, as whole numbers; or the
            `Logits` of its last node.
    """

    def __init__(
        self, nodes: Sequence[int], sizes: Sequence[int], free: list[int], source: "Array | Logits"
    ) -> None:
        self._sizes, self._source = [sizes[node] for node in nodes], source
        self._axes = free + [axis for axis in range(len(nodes)) if axis not in free]
        self.scope = tuple([nodes[axis] for axis in free])
        self._shape = [sizes[node] for node in self.scope]
        # A node of one state is known to be in it, with or without a column.
        self._known = [nodes[axis] for axis in self._axes[len(free) :] if sizes[nodes[axis]] > 1]
        self._known_sizes = [sizes[node] for node in self._known]
        self.has_rows = bool(self._known)
        self._last_is_known = self.has_rows and len(nodes) - 1 not in free and self._sizes[-1] > 1
        self.size, self.shared_size = _count(self._shape), _count(self._sizes)
        self.cost = 2 * ELEMENTWISE * (self.size + len(self._known))

    def bind(self, parameters: Array) -> Evaluator:
        source, tables = self._source, dict[bool, Array]()
        if isinstance(source, Logits):
            logs = source.log_table(parameters)
        else:
            logs = source if source.dtype.kind == "f" else take(parameters, source)
        logs = permuted(shared(logs, parameters).reshape(self._sizes), self._axes)
        logs = logs.reshape(*self._shape, -1)
        if self._last_is_known:
            logs = concatenate([logs, full((*self._shape, 1), 0.0, logs)])

        def evaluate(cases: Cases, arithmetic: Arithmetic) -> Evaluated:
            if arithmetic.is_log not in tables:
                tables[arithmetic.is_log] = arithmetic.from_log(logs)
            table = tables[arithmetic.is_log]
            if not self.has_rows:
                return table, 0.0
            picks = cases.kept(self, lambda: self._picks(cases))
            return table.take(picks, -1) if isinstance(table, np.ndarray) else table[
                ..., picks
            ], 0.0

        return evaluate

    def add_gradient(self, total: Floats, parameters: Floats, cases: Cases, belief: Floats) -> None:
        if not isinstance(source := self._source, Logits) and source.dtype.kind == "f":
            return
        masses: Array = belief.reshape(-1, belief.shape[-1])
        if self.has_rows:
            # Moving the picks up by one makes room for `MISSING`, whose masses are dropped.
            picks, count = (
                cases.kept(self, lambda: self._picks(cases)),
                math.prod(self._known_sizes),
            )
            masses = np.array([np.bincount(picks + 1, mass, count + 1)[1:] for mass in masses])
        masses = masses.reshape([self._sizes[axis] for axis in self._axes])
        masses = masses.transpose(np.argsort(self._axes))
        if isinstance(source, Logits):
            masses = masses.reshape(-1, self._sizes[-1], 1).swapaxes(0, 1)
            source.add_for_states(total, parameters, cases, masses)
        else:
            total[source] += masses

    def _picks(self, cases: Cases) -> Ints:
        """Each row's column of the table. `MISSING` is −1, which is the appended column of ones."""
        picks = last = cases.column(self._known[0])
        for node, size in zip(self._known[1:], self._known_sizes[1:], strict=True):
            picks = picks * size + (last := cases.column(node))
        if len(self._known) == 1 and self._last_is_known:
            return picks
        # A parent has a gap only where the node is not needed, so any column will do there.
        return np.where(last == MISSING, MISSING, picks) if self._last_is_known else picks.clip(0)


class RealsFactor:
    """The likelihood of each row's real inputs under the states of a latent node of the prior."""

    has_rows, shared_size = True, 0.0

    def __init__(self, node: int, size: int, log_likelihoods: Callable[[Floats], Floats]) -> None:
        self.scope: tuple[int, ...] = (node,)
        self.size, self.cost, self._logs = float(size), 2.0 * EXPONENTIAL * size, log_likelihoods

    def bind(self, parameters: Array) -> Evaluator:
        def evaluate(cases: Cases, arithmetic: Arithmetic) -> Evaluated:
            reals = np.flatnonzero(cases.graph.sizes == 0).tolist()
            columns = [cases.columns[node] for node in reals]
            logs = cases.kept(self, lambda: self._logs(cases.values[:, columns]).T)
            return arithmetic.from_log(shared(logs - logs.max(axis=0), parameters)), 0.0

        return evaluate

    def add_gradient(self, total: Floats, parameters: Floats, cases: Cases, belief: Floats) -> None:
        """It has no parameters."""


class Logits:
    """The logits of some nodes' units: a part for each combination of their `free` parents, and
    a part for each row, from their `known` parents."""

    def __init__(
        self, graph: Graph, nodes: Sequence[int], free: Sequence[int], known: Sequence[int]
    ) -> None:
        self._graph, self.nodes, self.free, self.known = graph, nodes, free, known
        self.states = _count(graph.sizes[list(free)].tolist())
        self.units = sum(graph.units(node).stop - graph.units(node).start for node in nodes)

    @cached_property
    def heads(self) -> OutputHeads:
        """The heads of the nodes."""
        graph = self._graph
        variables = [graph.variable(node) for node in self.nodes]
        softmax = graph.heads.softmax or min(self.nodes) < graph.first_output
        return OutputHeads([v for v in variables if isinstance(v, Variable)], softmax)

    def by_state(self, parameters: Array) -> Array:
        """Units × combinations of the free parents, with the biases."""
        weights = take(parameters, self._places[0])
        return _state_logits(weights[:, :-1], self._layout) + weights[:, -1:]

    def by_row(self, parameters: Array) -> Callable[[Cases], Array]:
        """Gives units × rows."""
        weights = [take(parameters, places) for places in self._places[1:]]

        def offsets(cases: Cases) -> Array:
            terms = [
                matrix @ shared(cases.features(encoding, nodes), matrix).T
                for matrix, (encoding, nodes) in zip(weights, self._encodings, strict=True)
            ]
            return sum(terms[1:], terms[0])

        return offsets

    def log_table(self, parameters: Array) -> Array:
        """Combinations × states, for one node without known parents."""
        return log_probs(self.by_state(parameters).T, self.heads.sizes[0])

    def add_for_states(
        self, total: Floats, parameters: Floats, cases: Cases, masses: Floats
    ) -> None:
        """As `add_gradient`, for one node with masses on its states × combinations × rows."""
        on = np.tensordot(_state_features(((len(masses), self.heads.softmax),)), masses, 1)
        self.add_gradient(total, parameters, cases, on, masses.sum(axis=0))

    def add_gradient(
        self, total: Floats, parameters: Floats, cases: Cases, on: Floats, seen: Floats
    ) -> None:
        """Add the gradient of the nodes' log-probabilities, which in a logit is on − seen × p.

        `on` and `seen` are units × combinations × rows: the mass with which a unit is on, and with
        which its node has any state. Without known parents they are summed over the rows.
        """
        logits, heads = self.by_state(parameters)[..., None], self.heads
        if self.known:
            logits = logits + self.by_row(parameters)(cases)[:, None]
        probs = expit(logits)
        for span in (heads.slices[place] for place in heads.joint_heads):
            odds = np.exp(logits[span] - logits[span].max(axis=0))
            probs[span] = odds / odds.sum(axis=0)
        slopes = on - seen * probs
        by_state = slopes.sum(axis=2)
        total[self._places[0][:, :-1]] += _state_sums(by_state, self._layout)
        total[self._places[0][:, -1]] += by_state.sum(axis=1)
        for places, (encoding, nodes) in zip(self._places[1:], self._encodings, strict=True):
            total[places] += slopes.sum(axis=1) @ cases.features(encoding, nodes)

    def observed(self, cases: Cases) -> tuple[Floats, Floats]:
        """For known nodes, units × rows twice: whether a unit is on, and whether it has no gap."""
        heads, positions = self.heads, cases.positions(self.nodes)
        seen = (positions != MISSING)[:, heads.owners].T.astype(np.float64)
        return heads.features(positions).T * seen, seen

    @cached_property
    def _layout(self) -> tuple[tuple[int, bool], ...]:
        """The number of states of each free parent, and whether it is one-hot."""
        graph = self._graph
        return tuple(
            (int(graph.sizes[node]), graph.encoding.one_hot or node >= graph.first_hidden)
            for node in self.free
        )

    @cached_property
    def _encodings(self) -> list[tuple[Encoding, list[int]]]:
        """The known inputs and the other known parents, each with their encoding."""
        graph, encodings = self._graph, []
        for is_input in True, False:
            if nodes := [node for node in self.known if (node < graph.first_hidden) == is_input]:
                one_hot = graph.encoding.one_hot or not is_input
                encodings.append((Encoding([*map(graph.variable, nodes)], one_hot), nodes))
        return encodings

    @cached_property
    def _places(self) -> list[Ints]:
        """Where the weights are in the parameters: of the free parents and the bias, and then of
        each of the `_encodings`."""
        graph, units = self._graph, self._graph.units_of(self.nodes)
        sides = [self.free, *(nodes for _, nodes in self._encodings)]
        free, *known = (graph.wiring.places(units, graph.units_of(side)) for side in sides)
        return [np.hstack([free, graph.wiring.bias_index(units)[:, None]]), *known]


class LogisticFactor:
    """The probability of one free node with known parents, or of the states of known nodes.

    Known nodes with the same free parents make one factor, however many they are. It is summed in
    logs and scaled to a peak of 1, so that many observations do not underflow.
    """

    has_rows = True

    def __init__(self, logits: Logits, sizes: Sequence[int], is_free: bool) -> None:
        self._logits, self._is_free = logits, is_free
        self.scope = (*logits.nodes, *logits.free) if is_free else tuple(logits.free)
        self._shape = [sizes[node] for node in self.scope]
        self.shared_size = logits.states * logits.units
        if logits.known:
            self.size = 2 * self.shared_size + len(logits.known)
            product = (2 * logits.units + ELEMENTWISE) * len(logits.known)
            self.cost = product + 2 * EXPONENTIAL * self.shared_size
        else:
            self.size = logits.states + 2 * logits.units
            self.cost = 4 * self.shared_size + EXPONENTIAL * self.size

    def bind(self, parameters: Array) -> Evaluator:
        logits, heads, xp = self._logits, self._logits.heads, namespace(parameters)
        by_state = logits.by_state(parameters)
        offsets = logits.by_row(parameters) if logits.known else None
        terms = None if logits.known else heads.terms(by_state.T)

        def evaluate(cases: Cases, arithmetic: Arithmetic) -> Evaluated:
            if offsets is None:
                positions = cases.positions(logits.nodes)
                logs = (
                    terms @ cases.kept(self, lambda: constant(heads.indicators(positions), terms)).T
                )
            else:
                # The heads want the units last, but the rows stay adjacent in memory.
                both = xp.moveaxis(by_state[:, :, None] + offsets(cases)[:, None], 0, -1)
                if self._is_free:
                    logs = xp.moveaxis(log_probs(both, heads.sizes[0]), -1, 0)
                    return arithmetic.from_log(logs).reshape(*self._shape, -1), 0.0
                logs = heads.log_prob(both, cases.positions(logits.nodes))
            if isinstance(arithmetic, Log):
                return logs.reshape(*self._shape, -1), 0.0
            peaks = xp.amax(detached(logs), 0)
            return xp.exp(logs - peaks).reshape(*self._shape, -1), peaks

        return evaluate

    def add_gradient(self, total: Floats, parameters: Floats, cases: Cases, belief: Floats) -> None:
        logits = self._logits
        if self._is_free:
            masses = belief.reshape(len(belief), -1, cases.count)
            return logits.add_for_states(total, parameters, cases, masses)
        belief = belief.reshape(-1, cases.count)
        on, seen = (
            marks[:, None] * belief if logits.known else (marks @ belief.T)[..., None]
            for marks in cases.kept(logits, lambda: logits.observed(cases))
        )
        return logits.add_gradient(total, parameters, cases, on, seen)


def _count(sizes: Sequence[int]) -> float:
    """The product of `sizes`, capped so that every estimate stays finite."""
    return float(min(math.prod(sizes), 2**200))


def _state_logits(weights: Array, layout: tuple[tuple[int, bool], ...]) -> Array:
    """Units × combinations, from units × the units of parents with these (states, one-hot)."""
    if len(layout) < 2 or math.prod(size for size, _ in layout) <= _MAX_LISTED_STATES:
        return weights @ constant(_state_features(layout), weights)
    first, second = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    width = sum(len(_state_features((parent,))) for parent in first)
    high, low = _state_logits(weights[:, :width], first), _state_logits(weights[:, width:], second)
    return (high[:, :, None] + low[:, None]).reshape(len(weights), -1)


def _state_sums(slopes: Floats, layout: tuple[tuple[int, bool], ...]) -> Floats:
    """The transpose of `_state_logits`: units × the parents' units, from units × combinations."""
    if len(layout) < 2 or slopes.shape[1] <= _MAX_LISTED_STATES:
        return slopes @ _state_features(layout).T
    first, second = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    both = slopes.reshape(len(slopes), math.prod(size for size, _ in first), -1)
    return np.hstack([_state_sums(both.sum(axis=2), first), _state_sums(both.sum(axis=1), second)])


@lru_cache(maxsize=256)
def _state_features(layout: tuple[tuple[int, bool], ...]) -> Floats:
    """Units × combinations: the values of the units of parents with these (states, one-hot)."""
    variables = [Variable(place, range(size)) for place, (size, _) in enumerate(layout)]
    positions = all_positions(variables)
    parts = [
        Encoding([variable], one_hot).features(positions[:, [place]]).T
        for place, (variable, (_, one_hot)) in enumerate(zip(variables, layout, strict=True))
    ]
    return np.vstack([np.empty((0, len(positions))), *parts])
