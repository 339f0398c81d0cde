"""What passes between the engine and a route: one evaluation in, and one table out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from sbn_pgm.inference.exact.arithmetic import Arithmetic
from sbn_pgm.inference.exact.layers.job import Job
from sbn_pgm.inference.exact.layers.outputs import Columns
from sbn_pgm.inference.exact.planning import ELEMENTWISE, Tick
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, concatenate, full, split, take

__all__ = ["Estimate", "Evaluation", "Route", "Table", "in_batches", "stacked"]


class Table(NamedTuple):
    """The result of one pass of a route."""

    values: Array
    """p(column, hidden evidence | input), inputs × columns, in the evaluation's arithmetic."""
    log_errors: Floats
    """For each input, the log of a bound on the error of its row, apart from rounding."""


class Estimate(NamedTuple):
    """What one table will take."""

    cost: float
    size: float
    """The values that are held at the peak."""
    autograd_values: float
    """The values that stay alive until the backward pass, if gradients are wanted."""


class Route(Protocol):
    """One way to compute a job's tables."""

    name: str
    estimate: Estimate

    def run(self, evaluation: "Evaluation", x: Array) -> Table:
        """The table for the input features `x`, inputs × features."""


class Evaluation:
    """A job under one vector of parameters, in one arithmetic, with one set of hidden evidence.

    Args:
        job: The job.
        parameters: A NumPy array or a tensor. Everything is computed in its library, on its device.
        arithmetic: The form in which probabilities are held.
        columns: The output states that make the columns of the table.
        clamps: The observed values of hidden units, by their numbers in the wiring.
        tick: Is told of the progress.
    """

    def __init__(
        self,
        job: Job,
        parameters: Array,
        arithmetic: Arithmetic,
        columns: Columns,
        clamps: Mapping[int, int],
        tick: Tick,
    ) -> None:
        self.job, self.sections, self.arithmetic = job, job.sections, arithmetic
        self.columns, self.tick = columns, tick
        self.parameters = concatenate([parameters, full([1], 0.0, parameters)])
        """The parameters with a 0 appended, which is the weight of every absent connection."""
        self.clamps: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """For a slot, the places in child order of its observed units, each with its value."""
        for unit, value in clamps.items():
            self.clamps[self.sections.slot_of[unit]].append(
                (self.sections.child_place[unit], value)
            )

    def weights(self, places: Ints) -> Array:
        """The parameters at `places`, in the same shape."""
        return take(self.parameters, places)

    def weights_in_runs(self, places: Ints, starts: Ints) -> Iterable[Array]:
        """`weights` for the rows of `places` from each of the `starts` up to the next."""
        lengths = np.diff(starts).tolist()
        if getattr(self.parameters, "requires_grad", False):
            # Each `take` would cost the backward pass a whole vector of parameters.
            return split(self.weights(places), lengths)
        return map(self.weights, split(places, lengths))

    @cached_property
    def readout(self) -> Array:
        """The weights of the outputs; see `Sections.readout`."""
        return self.weights(self.sections.readout)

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
            total = self.arithmetic.add_matmul(total, span_masses.T, probs.T)
            self.tick(probs.shape[0] * probs.shape[1] * 2 * (masses.shape[1] + ELEMENTWISE))
        return total


def in_batches(values: Array, size: int) -> Iterable[Array]:
    """The rows of `values`, at most `size` at a time."""
    if len(values) <= size:
        return [values]
    return split(values, [min(size, len(values) - start) for start in range(0, len(values), size)])


def stacked(tables: Iterable[Table]) -> Table:
    """One table from those of consecutive batches of inputs."""
    parts = list(tables)
    if len(parts) == 1:
        return parts[0]
    return Table(*(concatenate(field, axis=0) for field in zip(*parts, strict=True)))
