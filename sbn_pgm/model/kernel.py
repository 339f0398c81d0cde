"""A conditional distribution p(y|x) as a table."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbn_pgm.errors import DataWarning, listing
from sbn_pgm.model import display
from sbn_pgm.model.arrays import Floats, Ints, Value, distributions, finite, read_only
from sbn_pgm.model.coding import (
    all_positions,
    check_table_size,
    codes,
    combinations,
    states_of_codes,
)
from sbn_pgm.model.labels import unlabelled
from sbn_pgm.model.prior import Prior, as_prior
from sbn_pgm.model.schema import find_name, state_index, to_states
from sbn_pgm.model.variable import State, Variable, checked_variables, discrete, unnamed

__all__ = ["Kernel"]


class Kernel(Value):
    """p(y|x): a row per combination of input states, a column per combination of output states.

    Args:
        probs: The table, in which the first variable varies slowest. Each row sums to 1. A vector
            is a kernel without inputs. A DataFrame, a Series or pgmpy's `TabularCPD` is matched to
            the variables by its labels, or else they name the variables.
        inputs: The variables of the rows, by default binary ones called x1, ….
        outputs: The variables of the columns, by default binary ones called y1, ….
        prior: p(x), by default uniform.

    Example:
        >>> rain, wet = Variable("rain", ["no", "yes"]), Variable("wet", ["no", "yes"])
        >>> Kernel([[0.9, 0.1], [0.2, 0.8]], [rain], [wet]).to_frame().loc["yes"].tolist()
        [0.2, 0.8]
    """

    probs: Floats
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    compact_prior: Prior
    empty_inputs: tuple[tuple[State, ...], ...] = ()
    """Input combinations without data, which were given the pooled output distribution."""
    dropped_rows: int = 0
    """Rows of the source table that were left out for a missing cell."""
    _compared = "outputs", "inputs", "probs", "compact_prior"

    def __init__(
        self,
        probs: ArrayLike,
        inputs: Iterable[Variable] | None = None,
        outputs: Iterable[Variable] | None = None,
        prior: Prior | ArrayLike | None = None,
    ) -> None:
        probs, inputs, outputs = unlabelled(probs, inputs, outputs)
        if isinstance(probs, np.ndarray):
            check_table_size(probs.size, "The kernel", "Use fewer variables or states.")
        table = np.atleast_2d(distributions(probs, "probabilities"))
        if table.ndim != 2:
            raise ValueError(f"Expected a table of inputs × outputs, got shape {table.shape}.")
        inputs, outputs = checked_variables(
            _binary("x", table.shape[0], "rows", "inputs") if inputs is None else inputs,
            _binary("y", table.shape[1], "columns", "outputs") if outputs is None else outputs,
        )
        if len(discrete(inputs)) < len(inputs):
            raise ValueError(f"Expected discrete inputs for a table, got {listing(inputs)}.")
        shape = (combinations(inputs), combinations(outputs))
        if table.shape != shape:
            raise ValueError(f"Expected shape {shape} for these variables, got {table.shape}.")
        self._set(
            probs=table, inputs=inputs, outputs=outputs, compact_prior=as_prior(prior, inputs)
        )

    @classmethod
    def from_counts(
        cls,
        counts: ArrayLike,
        inputs: Iterable[Variable] | None = None,
        outputs: Iterable[Variable] | None = None,
        *,
        smoothing: float = 0.0,
        dropped_rows: int = 0,
    ) -> "Kernel":
        """The conditional and the prior of joint counts or probabilities, inputs × outputs.

        A row without data gets the pooled output distribution and is listed in `empty_inputs`.

        Args:
            counts: The table, laid out or labelled like `probs`, as from `pandas.crosstab`.
            inputs: The variables of the rows.
            outputs: The variables of the columns.
            smoothing: What to add to every count. The prior is left as observed.
            dropped_rows: How many rows of the source were left out, for the kernel's notes.

        Example:
            >>> kernel = Kernel.from_counts([[3, 1], [8, 8]])
            >>> kernel.probs.tolist(), kernel.prior.tolist()
            ([[0.75, 0.25], [0.5, 0.5]], [0.2, 0.8])
        """
        counts, inputs, outputs = unlabelled(counts, inputs, outputs)
        table = np.atleast_2d(finite(counts, "counts"))
        if not 0 <= smoothing < np.inf:
            raise ValueError(f"Expected a finite smoothing of 0 or more, got {smoothing}.")
        if (table < 0).any() or not table.any():
            raise ValueError("Expected counts that are 0 or more, and not all 0.")
        totals = table.sum(axis=1)
        table[totals == 0] = table.sum(axis=0)
        table += smoothing
        kernel = cls(table / table.sum(1, keepdims=True), inputs, outputs, totals / totals.sum())
        empty = tuple(to_states(kernel.inputs, all_positions(kernel.inputs)[totals == 0]))
        kernel._set(empty_inputs=empty, dropped_rows=dropped_rows)
        for note in kernel.notes:
            warnings.warn(note, DataWarning, stacklevel=3)
        return kernel

    @property
    def prior(self) -> Floats:
        """p(x), an entry per row."""
        return read_only(self.compact_prior.dense())

    @property
    def d(self) -> int:
        """The number of input bits."""
        return sum(variable.bits for variable in self.inputs)

    @property
    def s(self) -> int:
        """The number of output bits."""
        return sum(variable.bits for variable in self.outputs)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was dropped or filled in while the kernel was made from data."""
        notes = []
        if self.dropped_rows:
            notes.append(f"Dropped {self.dropped_rows} row(s) with a missing cell.")
        if self.empty_inputs:
            notes.append(
                f"{len(self.empty_inputs)} input combination(s) have no data and get the pooled "
                f"output distribution: {listing(self.empty_inputs, 4)}."
            )
        return tuple(notes)

    def bit_probs(self) -> Floats:
        """The 2^d × 2^s table over codes.

        Unused input codes repeat the last state's row, and unused output codes have probability 0.
        """
        check_table_size(2 ** (self.d + self.s), "The table over bits", "Use fewer variables.")
        table = np.zeros((2**self.d, 2**self.s))
        table[:, codes(self.outputs)] = self.probs[states_of_codes(self.inputs)]
        return table

    def distance(self, other: "Kernel | ArrayLike") -> float:
        """The largest total variation distance between a row and the same row of `other`.

        Variables and states are matched by name, whatever their order. A side that has the default
        variables in either kernel has no names to go by, and is matched by position.

        Example:
            >>> a = Kernel([0.9, 0.1], outputs=[Variable("cured", ["no", "yes"])])
            >>> a.distance(Kernel([0.1, 0.9], outputs=[Variable("cured", ["yes", "no"])]))
            0.0
        """
        return float(np.abs(self.probs - self.aligned(other)).sum(axis=1).max() / 2)

    def aligned(self, other: "Kernel | ArrayLike") -> Floats:
        """The probabilities of `other`, in this kernel's order of variables and states."""
        if not isinstance(other, Kernel):
            return Kernel(other, self.inputs, self.outputs).probs
        if self.probs.shape != other.probs.shape:
            raise ValueError(f"Expected shape {self.probs.shape}, got {other.probs.shape}.")
        rows = _matching_order(self.inputs, other.inputs, "x")
        return other.probs[rows][:, _matching_order(self.outputs, other.outputs, "y")]

    def to_frame(self) -> pd.DataFrame:
        """The table, labelled with the user's names and states."""
        return pd.DataFrame(
            self.probs, state_index(self.inputs), state_index(self.outputs), copy=True
        )

    def _title(self) -> str:
        rows, columns = self.probs.shape
        return f"Kernel {display.signature(self.inputs, self.outputs)}, {rows} × {columns}"

    def __repr__(self) -> str:
        table = self.to_frame().to_string(max_rows=16, max_cols=8, float_format="{:.4g}".format)
        return "\n".join([self._title(), table, *self.notes])

    def _repr_html_(self) -> str:
        return display.html(self._title(), self.to_frame(), self.notes)


def _matching_order(
    ours: Sequence[Variable], theirs: Sequence[Variable], prefix: str
) -> Ints | slice:
    """For each of our combinations of states, its place in their table order."""
    names = [variable.name for variable in theirs]
    found = [find_name(names, variable.name) for variable in ours]
    if sorted(found) != [[place] for place in range(len(theirs))]:
        if any(side == unnamed(prefix, len(side)) for side in (ours, theirs)):
            return slice(None)
        expected = listing(variable.name for variable in ours)
        raise ValueError(f"Expected a kernel over [{expected}], got one over [{listing(names)}].")
    if ours == theirs:
        return slice(None)
    order = np.zeros(1, dtype=np.int64)
    for variable, (place,) in zip(ours, found, strict=True):
        positions = [theirs[place].index(state) for state in variable.states]
        if sorted(positions) != list(range(theirs[place].size)):
            raise ValueError(f"Expected the states of {variable}, got {theirs[place]}.")
        order = np.add.outer(order, np.multiply(positions, combinations(theirs[place + 1 :])))
    return order.ravel()


def _binary(prefix: str, count: int, axis: str, argument: str) -> tuple[Variable, ...]:
    if count.bit_count() != 1:
        raise ValueError(
            f"Expected a power of two as the number of {axis}, got {count}. "
            f"For other sizes pass {argument}=[Variable(name, states), ...]."
        )
    return unnamed(prefix, count.bit_length() - 1)
