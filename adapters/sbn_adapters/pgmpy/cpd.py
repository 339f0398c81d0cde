"""A logistic conditional distribution for pgmpy."""

import copy
import math
import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from scipy.special import expit

from sbn_pgm.errors import TooLargeError, listing
from sbn_pgm.model.arrays import Floats, finite

__all__ = [
    "MAX_ENTRIES",
    "SigmoidCPD",
    "check_columns",
    "plain_cpd",
    "sigmoid_table",
    "table_of",
    "values_of",
]

MAX_ENTRIES = 2**24
"""The largest table of one node: 128 MiB, or 23 binary parents."""

Weight = float | tuple[float, ...]


class SigmoidCPD(TabularCPD):
    """A binary variable that takes its second state with probability σ(bias + Σ weights).

    `weights` maps each parent to a number, which counts when that binary parent is in its second
    state, or to one number per state. `state_names` is as in `TabularCPD`, and may be partial.

    Assigning to `weights` or `bias` rebuilds the table. Any other change to the table turns the
    object into a plain `TabularCPD`, so weights are never stale.
    """

    layer: int | None = None
    """On an exported output unit, its layer: a graph cannot show the empty layers before it."""

    def __init__(
        self,
        variable: Hashable,
        weights: Mapping[Any, ArrayLike],
        bias: float = 0.0,
        state_names: Mapping[Any, Sequence[Any]] | None = None,
    ) -> None:
        if not isinstance(weights, Mapping):
            raise ValueError(f"Expected weights as {{parent: weight}}, got {weights!r}.")
        if variable in weights:
            raise ValueError(f"Expected parents other than {variable!r} itself.")
        checked = {parent: _checked_weight(parent, weight) for parent, weight in weights.items()}
        if (offset := finite(bias, "bias")).ndim:
            raise ValueError(f"Expected one number as the bias, got shape {offset.shape}.")
        sizes = {parent: len(_per_state(weight)) for parent, weight in checked.items()}
        if (entries := 2 * math.prod(sizes.values())) > MAX_ENTRIES:
            raise TooLargeError(
                f"With {len(sizes)} parents, {variable!r} needs a table of "
                f"2^{math.log2(entries):.0f} entries, and the limit is "
                f"2^{math.log2(MAX_ENTRIES):.0f}. For a unit of an sbn.Network, to_pgmpy writes "
                "a chain of running sums instead."
            )
        states = {
            name: _checked_states(name, size, state_names or {})
            for name, size in {variable: 2, **sizes}.items()
        }
        table = sigmoid_table(checked.values(), float(offset))
        self.__dict__.update(vars(plain_cpd(states, table)), _weights=checked, _bias=float(offset))
        self._checksum = _checksum(self)

    @property
    def weights(self) -> Mapping[Any, Weight]:
        """Each parent's weight, in the order of `variables[1:]`."""
        self._require_sigmoid()
        return MappingProxyType(self._weights)

    @weights.setter
    def weights(self, weights: Mapping[Any, ArrayLike]) -> None:
        self._rebuild(weights, self.bias)

    @property
    def bias(self) -> float:
        """The logit before any parent's weight is added."""
        self._require_sigmoid()
        return self._bias

    @bias.setter
    def bias(self, bias: float) -> None:
        self._rebuild(self.weights, bias)

    @property
    def values(self) -> Any:
        """The table, indexed [own state, first parent's state, …]."""
        return self.__dict__["values"]

    @values.setter
    def values(self, values: Any) -> None:
        # Every inherited operation that changes the table comes through here.
        self.__dict__["values"] = values
        self._become_table()

    def is_sigmoid(self) -> bool:
        """False, and a plain table from then on, if entries of `values` were written to."""
        if _checksum(self) == self._checksum:
            return True
        self._become_table()
        return False

    def copy(self) -> "SigmoidCPD":
        """An independent copy, with weights and names."""
        twin = copy.copy(self)
        twin.__dict__.update(vars(super().copy()))
        return twin

    def normalize(self, inplace: bool = True) -> Any:
        """A sigmoid's columns sum to 1 already."""
        if not self.is_sigmoid():
            return self.normalize(inplace)
        return None if inplace else self.copy()

    def set_value(self, value: float, **states: Any) -> None:
        """Set one entry, which leaves a plain table."""
        super().set_value(value, **states)
        self._become_table()

    def reduce(self, values: Any, inplace: bool = True, show_warnings: bool = True) -> Any:
        """Fix parents at the given (parent, state) pairs, and fold their weights into the bias."""
        if not self.is_sigmoid():
            return self.reduce(values, inplace, show_warnings)
        super().copy().reduce(values, show_warnings=show_warnings)  # for pgmpy's own checks
        fixed = dict(values)
        # Like pgmpy, read all states as positions unless all are names.
        if all(state in self.name_to_no[parent] for parent, state in fixed.items()):
            fixed = {parent: self.name_to_no[parent][state] for parent, state in fixed.items()}
        terms = [_per_state(self._weights[parent])[position] for parent, position in fixed.items()]
        cpd = self if inplace else self.copy()
        cpd._rebuild(
            {parent: weight for parent, weight in self._weights.items() if parent not in fixed},
            math.fsum([self._bias, *terms]),
        )
        return None if inplace else cpd

    def reorder_parents(self, new_order: Sequence[Any], inplace: bool = True) -> Any:
        """The table with the parents in `new_order`. Weights and state names go with them."""
        if not self.is_sigmoid():
            return self.reorder_parents(new_order, inplace)
        if len(new_order) != len(self._weights) or set(new_order) != set(self._weights):
            raise ValueError(
                f"Expected the parents {listing(self._weights)} in some order, "
                f"got {listing(new_order)}."
            )
        cpd = self if inplace else self.copy()
        cpd._rebuild({parent: self._weights[parent] for parent in new_order}, self._bias)
        return cpd.get_values()

    def _rebuild(self, weights: Mapping[Any, ArrayLike], bias: float) -> None:
        self.__dict__.update(vars(SigmoidCPD(self.variable, weights, bias, self.state_names)))

    def _become_table(self) -> None:
        for name in "_weights", "_bias", "_checksum", "layer":
            self.__dict__.pop(name, None)
        self.__class__ = TabularCPD

    def _require_sigmoid(self) -> None:
        if not self.is_sigmoid():
            raise AttributeError(f"The table of {self.variable!r} was edited; it has no weights.")

    def __eq__(self, other: object, atol: float = 1e-8) -> bool:
        # Tables alone would call the biases −20 and −60 equal.
        if not super().__eq__(other, atol):
            return False
        if not (isinstance(other, SigmoidCPD) and other.is_sigmoid() and self.is_sigmoid()):
            return True
        return self.state_names != other.state_names or all(
            np.allclose(*pair, rtol=0, atol=atol)
            for pair in zip(self._terms(self._weights), other._terms(self._weights), strict=True)
        )

    def _terms(self, parents: Iterable[Any]) -> list[Any]:
        """The logit with all parents in their first states, and what other states add to it."""
        weights = [np.array(_per_state(self._weights[parent])) for parent in parents]
        return [self._bias + sum(w[0] for w in weights), *(w - w[0] for w in weights)]

    __hash__ = TabularCPD.__hash__

    def __repr__(self) -> str:
        if not self.is_sigmoid():
            return repr(self)
        return f"SigmoidCPD({self.variable!r}, {self._weights!r}, bias={self._bias!r})"


def sigmoid_table(weights: Iterable[Weight], bias: float) -> Floats:
    """2 × parent combinations. Each row is its own sigmoid, as 1 − p would lose the tail."""
    # Large weights of both signs cancel, so add them in extended precision where there is one.
    sums = np.array([bias], dtype=np.longdouble)
    for weight in weights:
        sums = np.add.outer(sums, _per_state(weight)).ravel()
    logits = sums.astype(np.float64)
    return np.stack([expit(-logits), expit(logits)])


def plain_cpd(
    states: Mapping[Any, Sequence[Any]], table: ArrayLike, kind: Any = TabularCPD
) -> TabularCPD:
    """The table of the first variable in `states`, given the others."""
    variable, *parents = states
    return kind(
        variable,
        len(states[variable]),
        np.reshape(table, (len(states[variable]), -1)),
        parents or None,
        [len(states[parent]) for parent in parents] or None,
        {name: list(own) for name, own in states.items()},
    )


def table_of(cpd: TabularCPD) -> Floats:
    """The table as own states × parent combinations."""
    return values_of(cpd).reshape(len(cpd.values), -1)


def values_of(factor: DiscreteFactor) -> Floats:
    """The values, with an axis for each variable, on either of pgmpy's backends."""
    values = factor.values
    return np.asarray(values if isinstance(values, np.ndarray) else values.cpu(), dtype=np.float64)


def check_columns(cpd: TabularCPD) -> None:
    """Refuse columns further from summing to 1 than rounding explains; pgmpy accepts 1.009."""
    table = table_of(cpd)
    totals = np.where((table >= 0).all(axis=0), table.sum(axis=0), np.nan)
    if not abs((worst := totals[np.abs(totals - 1).argmax()]) - 1) <= 2e-3:
        raise ValueError(
            f"Expected probabilities that sum to 1 in the table of {cpd.variable!r}, "
            f"but one set sums to {worst:.6g}."
        )


def _checksum(cpd: TabularCPD) -> int:
    return zlib.crc32(table_of(cpd).tobytes())


def _per_state(weight: Weight) -> tuple[float, ...]:
    return weight if isinstance(weight, tuple) else (0.0, weight)


def _checked_weight(parent: Hashable, weight: ArrayLike) -> Weight:
    array = finite(weight, f"weights for {parent!r}")
    if array.ndim > 1 or not array.size:
        raise ValueError(
            f"Expected a number, or one per state, as the weight of {parent!r}, "
            f"got shape {array.shape}."
        )
    return tuple(array.tolist()) if array.ndim else float(array)


def _checked_states(name: Hashable, size: int, given: Mapping[Any, Sequence[Any]]) -> list[Any]:
    states = list(given.get(name, range(size)))
    if len(states) != size:
        raise ValueError(
            f"Expected {size} states for {name!r}, got {listing(states)}. The variable itself is "
            "binary, and a parent that is not needs a weight for each state."
        )
    return states
