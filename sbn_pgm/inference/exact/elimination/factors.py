"""The factors whose product is the probability of a row's evidence and its unobserved nodes.

A factor has an axis for each node of its `scope`, and a last one for the rows, of length 1 if all
rows share it. A node that is in no scope is *known*: each row either observes it or does not need
it. A known parent has no axis. It only adds to its children's logits, or picks a part of their
tables, so a hundred known parents cost one matrix product.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from itertools import groupby

import numpy as np
from scipy.special import expit, softmax

from sbn_pgm.inference.exact.arithmetic import Arithmetic
from sbn_pgm.inference.exact.planning import ELEMENTWISE, EXPONENTIAL, capped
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
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.heads import OutputHeads, log_probs

__all__ = ["Cases", "Factor", "LogisticFactor", "RealsFactor", "TableFactor"]


class Cases:
    """Some rows of findings, in the forms that factors read.

    Args:
        columns: The column of `values` for each node that has one.
        values: Rows × columns, as in `Findings`.
        x: The input values once more, as a tensor through which gradients are to flow.
        tables: Where the chunks of one run keep the tables that they all read.
    """

    def __init__(
        self, columns: dict[int, int], values: Floats, x: Array | None, tables: dict[object, Array]
    ) -> None:
        self.tables = tables
        self._columns, self._values, self._x, self.count = columns, values, x, len(values)
        self.store: dict[object, Array] | None = None
        """Training meets the same cases in every step, and gives them this place for `kept`."""

    def kept(self, key: object, make: Callable[[], Array]) -> Array:
        """What `make` gives, which is made only once if there is a `store`."""
        store = {} if self.store is None else self.store
        if key not in store:
            store[key] = make()
        return store[key]

    def values(self, nodes: Sequence[int]) -> Floats:
        """Rows × nodes, with NaN for a gap."""
        return self._values[:, [self._columns[node] for node in nodes]]

    def positions(self, nodes: Sequence[int]) -> Ints:
        """Rows × nodes, with `MISSING` for a gap."""
        return self._positions[[self._columns[node] for node in nodes]].T

    def features(self, encoding: Encoding, nodes: list[int]) -> Array:
        """Rows × the units of some known nodes. A gap feeds nothing that matters, so it is 0."""
        if not encoding.is_real.any():
            return encoding.features(np.maximum(self.positions(nodes), 0))
        values = self.values(nodes)
        values[np.isnan(values) & ~encoding.is_real] = 0
        if self._x is not None:
            values, reals = self._x.new_tensor(values), np.flatnonzero(encoding.is_real)
            values[:, reals] = self._x[:, np.take(nodes, reals)]
        return encoding.features(values)

    @cached_property
    def _positions(self) -> Ints:
        # The columns of real inputs are converted too, and may overflow, but are never read.
        with np.errstate(invalid="ignore"):
            return np.fmax(self._values.T, MISSING).astype(np.int32, order="C")


class Factor(ABC):
    """One term of the product. Its methods take the parameters with a 0 appended."""

    scope: tuple[int, ...]
    has_rows: bool
    cost: float
    """The operations for each row, if it has an axis of rows."""
    size: float
    """The values that it holds at a time: for each row or, without such an axis, for all."""
    shared_size: float
    """The values that it computes from the parameters alone."""

    @abstractmethod
    def evaluate(
        self, parameters: Array, cases: Cases, arithmetic: Arithmetic
    ) -> tuple[Array, Array | None]:
        """Its values, and for each row the log of what they were divided by, if by anything."""

    def add_gradient(self, total: Floats, parameters: Floats, cases: Cases, belief: Floats) -> None:  # noqa: B027
        """Add the gradient of Σ `belief` × log factor to `total`. The belief has its shape."""


class TableFactor(Factor):
    """A table over some nodes, from which each row picks the part for those that are known.

    Args:
        nodes: The nodes of the table's axes. A gap in the last one, if that is known, gives 1.
        source: The logs of the table, or their places among the parameters, as whole numbers.
        free: The axes that stay.
    """

    def __init__(self, nodes: Sequence[int], source: Array, free: list[int]) -> None:
        known = [axis for axis in range(len(nodes)) if axis not in free]
        self.scope, self._source = tuple([nodes[axis] for axis in free]), source
        self._axes, self._shape = free + known, [source.shape[axis] for axis in free]
        # A node of one state is known to be in it, with or without a column.
        self._known = {nodes[axis]: source.shape[axis] for axis in known if source.shape[axis] > 1}
        self.has_rows = bool(self._known)
        self._last_is_known = len(nodes) - 1 in known and nodes[-1] in self._known
        self.size, self.shared_size = math.prod(self._shape), source.size
        self.cost = 2 * ELEMENTWISE * (self.size + len(self._known))

    def evaluate(
        self, parameters: Array, cases: Cases, arithmetic: Arithmetic
    ) -> tuple[Array, None]:
        if self._source.dtype.kind != "f":
            table = self._laid_out(take(parameters, self._source), arithmetic)
        elif (table := cases.tables.get(key := (self, arithmetic.is_log))) is None:
            table = cases.tables[key] = self._laid_out(self._source, arithmetic)
        table = shared(table, parameters)
        if not self.has_rows:
            return table, None
        picks = cases.kept(self, lambda: self._picks(cases))
        return table.take(picks, -1) if isinstance(table, np.ndarray) else table[..., picks], None

    def add_gradient(self, total: Floats, parameters: Floats, cases: Cases, belief: Floats) -> None:
        if self._source.dtype.kind != "f":
            places = self._source.transpose(self._axes)
            masses: Array = belief.reshape(-1, belief.shape[-1])
            if self.has_rows:
                # Moving the picks up by one makes room for `MISSING`, whose masses are dropped.
                picks = cases.kept(self, lambda: self._picks(cases))
                count = math.prod(self._known.values())
                masses = np.array([np.bincount(picks + 1, mass, count + 1)[1:] for mass in masses])
            total[places] += masses.reshape(places.shape)

    def _laid_out(self, logs: Array, arithmetic: Arithmetic) -> Array:
        """The free axes, and a column for each combination of the known nodes."""
        logs = permuted(logs, self._axes).reshape(*self._shape, -1)
        if self._last_is_known:
            logs = concatenate([logs, full((*self._shape, 1), 0.0, logs)])
        return arithmetic.from_log(logs)

    def _picks(self, cases: Cases) -> Ints:
        """Each row's column of the table. `MISSING` is −1, which is the appended column of ones."""
        positions = cases.positions([*self._known]).T
        picks = positions[0].astype(np.int64)
        for column, size in zip(positions[1:], [*self._known.values()][1:], strict=True):
            picks = picks * size + column
        # A parent has a gap only where the node is not needed, so any column will do there.
        if not self._last_is_known:
            return picks.clip(0)
        return picks if len(positions) == 1 else np.where(positions[-1] == MISSING, MISSING, picks)


class RealsFactor(Factor):
    """The likelihood of each row's `reals` under the states of a latent node of the prior."""

    has_rows, shared_size = True, 0.0

    def __init__(
        self, node: int, size: int, reals: list[int], log_likelihoods: Callable[[Floats], Floats]
    ) -> None:
        self.scope, self.size, self.cost = (node,), size, 2.0 * EXPONENTIAL * size
        self._reals, self._logs = reals, log_likelihoods

    def evaluate(
        self, parameters: Array, cases: Cases, arithmetic: Arithmetic
    ) -> tuple[Array, None]:
        logs = cases.kept(self, lambda: self._logs(cases.values(self._reals)).T)
        return arithmetic.from_log(shared(logs - logs.max(axis=0), parameters)), None


class LogisticFactor(Factor):
    """The probability of one free node, or of the states of known nodes, given their `parents`.

    A logit has a part for each combination of the free parents, and a part for each row, from the
    known ones. Known nodes with the same free parents make one factor, however many they are. It is
    summed in logs and scaled to a peak of 1, so that many observations do not underflow.
    """

    def __init__(
        self, graph: Graph, nodes: list[int], parents: list[int], free: Collection[int]
    ) -> None:
        self._graph, self._nodes, self._is_free = graph, nodes, nodes[0] in free
        self._free = [parent for parent in parents if parent in free]
        self._known = [parent for parent in parents if parent not in free]
        self.scope = (*nodes, *self._free) if self._is_free else tuple(self._free)
        self.has_rows = bool(self._known) or not self._is_free
        self._shape, self._units = graph.sizes[list(self.scope)].tolist(), graph.units_of(nodes)
        states, units = capped(math.prod(graph.sizes[self._free].tolist())), len(self._units)
        self.shared_size = states * units
        if self._known or self._is_free:
            self.size = 2 * self.shared_size + len(self._known)
            product = (2 * units + ELEMENTWISE) * len(self._known)
            self.cost = product + 2 * EXPONENTIAL * self.shared_size
        else:
            self.size = states + 2 * units
            self.cost = 4 * self.shared_size + EXPONENTIAL * self.size

    def evaluate(
        self, parameters: Array, cases: Cases, arithmetic: Arithmetic
    ) -> tuple[Array, Array | None]:
        # The heads want the units last, but the rows stay adjacent in memory.
        heads, logits = self._heads, permuted(self._logits(parameters, cases), (1, 2, 0))
        if self._is_free:
            logs = permuted(log_probs(logits, heads.sizes[0]), (2, 0, 1))
        elif self._known:
            logs = heads.log_prob(logits, cases.positions(self._nodes))
        else:
            marks = cases.kept(self, lambda: 1.0 * heads.indicators(cases.positions(self._nodes)))
            logs = heads.terms(logits[:, 0]) @ shared(marks, logits).T
        if self._is_free or arithmetic.is_log:
            return arithmetic.from_log(logs).reshape(*self._shape, -1), None
        peaks = namespace(logs).amax(detached(logs), 0)
        return arithmetic.from_log(logs - peaks).reshape(*self._shape, -1), peaks

    def add_gradient(self, total: Floats, parameters: Floats, cases: Cases, belief: Floats) -> None:
        """In a logit the gradient is on − seen × p.

        `on` and `seen` are units × combinations × rows: the mass with which a unit is on, and with
        which its node has any state. Without known parents they are summed over the rows.
        """
        heads, logits = self._heads, self._logits(parameters, cases)
        if self._is_free:
            masses = belief.reshape(len(belief), *logits.shape[1:])
            on = np.tensordot(_state_features(len(masses), heads.softmax), masses, 1)
            seen = masses.sum(axis=0)
        else:
            belief = belief.reshape(-1, cases.count)
            on, seen = (
                marks[:, None] * belief if self._known else (marks @ belief.T)[..., None]
                for marks in cases.kept((self, "observed"), lambda: self._observed(cases))
            )
        probs = expit(logits)
        for span in (heads.slices[place] for place in heads.joint_heads):
            probs[span] = softmax(logits[span], axis=0)
        slopes = on - seen * probs
        if self._known:
            total[self._known_places] += slopes.sum(axis=1) @ self._features(parameters, cases)
        by_state = slopes.sum(axis=2)
        for places, features in self._free_places:
            by_state = by_state.reshape(len(by_state), features.shape[1], -1)
            total[places] += by_state.sum(axis=2) @ features.T
            by_state = by_state.sum(axis=1)
        total[self._graph.wiring.bias_index(self._units)] += by_state[:, 0]

    def table(self, parameters: Floats) -> Floats:
        """The logs, combinations × states, for a free node whose parents are all free."""
        return log_probs(self._logits(parameters, None)[:, :, 0].T, self._heads.sizes[0])

    def _logits(self, parameters: Array, cases: Cases | None) -> Array:
        """Units × combinations of the free parents × rows, or 1 if no parent is known."""
        logits = take(parameters, self._graph.wiring.bias_index(self._units))[:, None]
        for places, features in reversed(self._free_places):
            terms = take(parameters, places) @ constant(features, parameters)
            logits = (terms[:, :, None] + logits[:, None]).reshape(len(logits), -1)
        if cases is None or not self._known:
            return logits[:, :, None]
        offsets = take(parameters, self._known_places) @ self._features(parameters, cases).T
        return logits[:, :, None] + offsets[:, None]

    def _features(self, parameters: Array, cases: Cases) -> Array:
        """Rows × the units of the known parents."""

        def features() -> Array:
            parts = [shared(cases.features(*side), parameters) for side in self._encodings]
            return concatenate(parts) if len(parts) > 1 else parts[0]

        return cases.kept(tuple(self._known), features)

    def _observed(self, cases: Cases) -> tuple[Floats, Floats]:
        """For known nodes, units × rows twice: whether a unit is on, and whether it has no gap."""
        positions = cases.positions(self._nodes)
        seen = (positions != MISSING)[:, self._heads.owners].T.astype(np.float64)
        return self._heads.features(positions).T * seen, seen

    def _is_one_hot(self, parent: int) -> bool:
        return self._graph.encoding.one_hot or parent >= self._graph.first_hidden

    @cached_property
    def _heads(self) -> OutputHeads:
        graph = self._graph
        is_softmax = graph.heads.softmax or min(self._nodes) < graph.first_output
        return OutputHeads([*map(graph.variable, self._nodes)], is_softmax)  # type: ignore[list-item]

    @cached_property
    def _encodings(self) -> list[tuple[Encoding, list[int]]]:
        """The known parents with their encoding. Inputs may have another than the other nodes."""
        sides = [(one_hot, [*nodes]) for one_hot, nodes in groupby(self._known, self._is_one_hot)]
        variable = self._graph.variable
        return [(Encoding([*map(variable, nodes)], one_hot), nodes) for one_hot, nodes in sides]

    @cached_property
    def _known_places(self) -> Ints:
        """Where the weights of the known parents are in the parameters."""
        return self._graph.wiring.places(self._units, self._graph.units_of(self._known))

    @cached_property
    def _free_places(self) -> list[tuple[Ints, Floats]]:
        """The same for each free parent, with the values of its units in each of its states."""
        graph = self._graph
        return [
            (
                graph.wiring.places(self._units, graph.units_of([parent])),
                _state_features(graph.sizes[parent], self._is_one_hot(parent)),
            )
            for parent in self._free
        ]


@lru_cache(maxsize=256)
def _state_features(size: int, one_hot: bool) -> Floats:
    """Units × states: the values of the units of a node."""
    return Encoding([Variable(0, range(size))], one_hot).features(np.arange(size)[:, None]).T
