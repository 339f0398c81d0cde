"""What a route through the layers is asked for, how it is priced, and what it computes with."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.arithmetic import LOG_UNDERFLOW, Arithmetic, Linear, Log
from sbn_pgm.inference.exact.layers.outputs import Columns
from sbn_pgm.inference.exact.layers.sections import Sections
from sbn_pgm.inference.exact.planning import ELEMENTWISE, MAX_COST, MAX_MEMORY, Plan, Tick
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, concatenate, full, split, take

__all__ = [
    "EXAMPLES",
    "LIVE_COPIES",
    "LOG_SLACK",
    "SLOT_OVERHEAD",
    "Evaluation",
    "Job",
    "Needs",
    "OutgrownError",
    "Route",
    "Table",
    "evenly_spaced",
    "in_batches",
]

LOG_SLACK = -37.0
"""The log of the probability that a first pass aims to leave out at most: 9e-17."""
EXAMPLES = 4
"""The number of inputs on which the planner tries a route out."""
SLOT_OVERHEAD = 1e6
"""Operations for the Python calls that one slot takes, however small it is."""
LIVE_COPIES = 5
"""The arrays of masses, and the copies of the result, that are alive at a time."""

_CELL = 10 * ELEMENTWISE
"""Operations to gather, check and hand over one cell of the result."""
_EMITTED_VALUE = 2 * ELEMENTWISE
"""Operations for one value that is written on the way to p(column | state)."""
_VALUES_PER_UNIT = 10
"""The values that are written to turn one output's logit into its two probabilities."""
_VALUES_PER_PARAMETER = 10
"""The size of the index arrays that `Sections` makes, for each parameter of the network."""
_INPUT_COPIES, _LIVE_SCRATCH = 3, 8
"""The copies of the inputs, and the scratch arrays, that are alive at a time."""
_SCRATCH_SIZE = 2**20
"""The most values in a scratch array. It is a power of two that stays in the cache."""
_LARGEST_MESSAGE = 2**24
"""Larger arrays of masses than this are no quicker, whatever the memory allows."""
_MESSAGES_IN_MEMORY = 16
_BATCH_OVERHEAD = 0.05
"""The share of the time that may go into repeated work, for batches that stay in the cache."""


class Needs(NamedTuple):
    """The operations and the values that a part of a route takes for one table."""

    row_cost: float = 0.0
    row_size: float = 0.0
    """The masses of one input, of which several copies are alive while its batch is."""
    batch_cost: float = 0.0
    fixed_cost: float = 0.0
    fixed_size: float = 0.0
    autograd_size: float = 0.0
    """What stays alive until the backward pass, beside the masses of all inputs."""


@dataclass(frozen=True)
class Job:
    """Tables of `rows` inputs by `columns` output states, `repeats` times over."""

    sections: Sections
    rows: float
    columns: float
    parameters: Floats | None
    """Their values, if the output layer is fixed. Only then can equal output logits merge."""
    softmax: bool
    """Whether an output is a softmax, under which a large logit is not a certain outcome."""
    examples: Callable[[], Floats] | None
    """Makes the features of a few typical inputs, examples × features, for a route to try out."""
    repeats: float = 1
    gradients: bool = False
    max_memory: float = MAX_MEMORY
    max_cost: float = MAX_COST
    route: str | None = None
    """The name of a route to take wherever it applies, whatever the others would cost."""
    log_slack: float = LOG_SLACK
    """The log of the probability that the route may leave out. Rare evidence lowers it."""

    @cached_property
    def max_message_size(self) -> int:
        """The most values in one array of masses. Several such arrays are alive at a time."""
        return int(min(_LARGEST_MESSAGE, self.max_memory / 8 / _MESSAGES_IN_MEMORY)) + 1

    @cached_property
    def scratch_size(self) -> int:
        """The most values in a scratch array: a power of two, and less if memory is short."""
        return min(_SCRATCH_SIZE, 1 << max(0, self.max_message_size.bit_length() - 4))

    @property
    def matrices_size(self) -> float:
        """The values in `Sections.entry` and `readout`, which are dense however sparse the network
        is. Each is held twice, as places and as weights."""
        sections, features = self.sections, self.sections.wiring.widths[0]
        exits = sections.exit_starts[-1] if len(sections) else features
        return 2.0 * (sections.entry_starts[-1] * (features + 1) + exits * len(sections.outputs))

    @property
    def trial(self) -> "Evaluation":
        """The evaluation on which the planner tries a route out. It never reaches the columns."""
        arithmetic = Log() if self.log_slack < LOG_UNDERFLOW else Linear()
        return Evaluation(self, self.parameters, None, arithmetic=arithmetic)  # type: ignore[arg-type]

    def mixing(self, states: float, is_kept: bool = False) -> Needs:
        """What it takes to find p(column | state) for so many states, and to `Evaluation.mix` it.

        That is found for each batch anew, unless it `is_kept`.
        """
        emitted = states * (self.columns + _VALUES_PER_UNIT * len(self.sections.outputs))
        times = 1 if is_kept else 1 + self.rows * states / _LARGEST_MESSAGE
        return Needs(
            row_cost=2 * states * self.columns,
            batch_cost=0 if is_kept else _EMITTED_VALUE * emitted,
            fixed_cost=_EMITTED_VALUE * emitted if is_kept else 0,
            fixed_size=states * self.columns if is_kept else 0,
            autograd_size=2 * emitted * times,
        )

    def priced(
        self, route: str, parts: Iterable[Needs], max_batch: float = math.inf
    ) -> tuple[Plan, int]:
        """The plan of a route that has these parts, and the number of inputs in its batches."""
        sections, rows, columns = self.sections, max(1.0, self.rows), self.columns
        features = sections.wiring.widths[0]
        tables = _VALUES_PER_PARAMETER * sections.wiring.size + self.matrices_size
        common = Needs(
            row_cost=_CELL * columns,
            row_size=columns,
            batch_cost=SLOT_OVERHEAD,
            fixed_size=tables + rows * (_INPUT_COPIES * features + LIVE_COPIES * columns),
        )
        needs = Needs(*(float(sum(terms)) for terms in zip(common, *parts, strict=True)))
        row_size = LIVE_COPIES * needs.row_size
        worthwhile = needs.batch_cost / needs.row_cost / _BATCH_OVERHEAD
        fitting = self.max_message_size / needs.row_size
        most = min(max(self.scratch_size / row_size, worthwhile), fitting, max_batch)
        batches = math.ceil(rows / max(1, int(most)))
        batch = math.ceil(rows / batches)

        cost = rows * needs.row_cost + batches * needs.batch_cost + needs.fixed_cost
        size = needs.fixed_size + batch * row_size
        size += min(_LIVE_SCRATCH * self.scratch_size, cost / ELEMENTWISE)
        size += self.gradients * self.repeats * (needs.autograd_size + rows * row_size)
        shape = len(sections), int(sections.widths.max(initial=0))
        limits = self.max_memory, self.max_cost
        return Plan(cost * self.repeats, 8 * size, *shape, route, *limits), batch


@dataclass(frozen=True)
class Evaluation:
    """A job under one vector of parameters, in one arithmetic, with one set of hidden evidence."""

    job: Job
    parameters: Array
    """A NumPy array or a tensor. Everything is computed in its library, on its device."""
    columns: Columns
    """The output states that make the columns of the table."""
    tick: Tick = float
    observed: Mapping[int, int] = field(default_factory=dict)
    """The values of the observed hidden units, by their numbers in the wiring."""
    arithmetic: Arithmetic = field(default_factory=Linear)

    @cached_property
    def clamps(self) -> dict[int, list[tuple[int, int]]]:
        """For a slot, the places of its observed units, each with its value."""
        clamps, sections = defaultdict(list), self.job.sections
        for unit, value in self.observed.items():
            clamps[int(sections.slot_of[unit])].append((int(sections.place_of[unit]), value))
        return clamps

    def weights(self, places: Ints) -> Array:
        """The parameters at `places`, in the same shape. The place after the last holds a 0."""
        return take(self._padded, places)

    @cached_property
    def readout(self) -> Array:
        """The weights of the outputs; see `Sections.readout`."""
        return self.weights(self.job.sections.readout)

    @cached_property
    def span(self) -> int:
        """The number of states whose output probabilities fit into one scratch array."""
        return max(1, self.job.scratch_size // max(self.columns.count, *self.readout.shape))

    def emit(self, logits: Array) -> Array:
        """p(column | state), columns × states, from the output logits, units × states."""
        return self.columns.probs(logits, self.arithmetic)

    def emissions(self, logits: Array) -> Iterator[Array]:
        """`emit`, for a `span` of states at a time."""
        return (self.emit(part.T) for part in in_batches(logits.T, self.span))

    def mix(self, emissions: Iterable[Array], masses: Array) -> Array:
        """Σ mass(state, input) · p(column | state) over the states, as inputs × columns.

        `masses` is states × inputs, and `emissions` covers the states a `span` at a time.
        """
        total = None
        for probs, span_masses in zip(emissions, in_batches(masses, self.span), strict=True):
            part = self.arithmetic.matmul(span_masses.T, probs.T)
            total = part if total is None else self.arithmetic.add(total, part)
            self.tick(probs.shape[0] * probs.shape[1] * 2 * (masses.shape[1] + ELEMENTWISE))
        return total

    @cached_property
    def _padded(self) -> Array:
        return concatenate([self.parameters, full([1], 0.0, self.parameters)])


class Table(NamedTuple):
    """The result of one pass of a route."""

    values: Array
    """p(column, hidden evidence | input), inputs × columns, in the evaluation's arithmetic."""
    log_errors: Floats
    """For each input, the log of a bound on the error of its row, apart from rounding."""


class OutgrownError(TooLargeError):
    """A batch has more states than the plan foresaw."""


class Route(ABC):
    """One way to compute the tables of a job, with the `plan` that its `parts` add up to."""

    name: str

    def __init__(self, job: Job, *parts: Needs, max_batch: float = math.inf) -> None:
        self.job = job
        self.plan, self.batch = job.priced(self.name, parts, max_batch)
        self.refinements: dict[tuple[float, int], Route] = {}
        """The routes that rare evidence has called for so far, so that training plans each once."""

    def run(self, evaluation: Evaluation, x: Array) -> Table:
        """The table for the features `x`, inputs × features. Batches halve if they outgrow it."""
        table_of, tables, batch = self._tabulator(evaluation), list[Table](), self.batch
        while len(x) or not tables:
            try:
                tables.append(table_of(x[:batch]))
                x = x[batch:]
            except OutgrownError:
                if (batch := min(batch, len(x)) // 2) == 0:
                    raise
        if len(tables) == 1:
            return tables[0]
        return Table(*(concatenate(parts, axis=0) for parts in zip(*tables, strict=True)))

    @abstractmethod
    def _tabulator(self, evaluation: Evaluation) -> Callable[[Array], Table]:
        """Does the work that all batches share, and gives the function for the table of one."""


def evenly_spaced(x: Any) -> Any:
    """At most `EXAMPLES` rows of `x`, from all over it."""
    return x[:: max(1, -(-len(x) // EXAMPLES))].copy()


def in_batches(values: Array, size: int) -> Iterable[Array]:
    """The rows of `values`, at most `size` at a time."""
    if len(values) <= size:
        return [values]
    return split(values, [min(size, len(values) - start) for start in range(0, len(values), size)])
