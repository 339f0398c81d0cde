"""Logistic conditional distributions for pgmpy: a sigmoid for two states, a softmax for more."""

import copy
import math
import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pgmpy.factors.discrete import TabularCPD
from scipy.special import expit, softmax

from sbn_adapters.pgmpy.tables import MAX_ENTRIES, States, plain_cpd, table_of
from sbn_pgm.errors import TooLargeError, listing
from sbn_pgm.model.arrays import Floats, finite

__all__ = [
    "LogisticCPD",
    "SigmoidCPD",
    "SoftmaxCPD",
    "check_entries",
    "has_weights",
    "logistic_table",
]


class LogisticCPD(TabularCPD):
    """A table whose logits are a bias plus a weight from each parent's state.

    Assigning to `weights` or `bias` rebuilds the table. Any other change to the table turns the
    object into a plain `TabularCPD`, so weights are never stale.
    """

    def __init__(
        self,
        variable: Hashable,
        weights: Mapping[Any, ArrayLike],
        bias: ArrayLike = 0.0,
        state_names: States | None = None,
    ) -> None:
        if not isinstance(weights, Mapping):
            raise ValueError(f"Expected weights as {{parent: weight}}, got {weights!r}.")
        if variable in weights:
            raise ValueError(f"Expected parents other than {variable!r} itself.")
        named = state_names or {}
        self._weights = {p: finite(w, f"weights for {p!r}") for p, w in weights.items()}
        self._bias = self._checked_bias(finite(bias, "bias"), named.get(variable))
        per_state = self._per_state()
        sizes = {variable: len(self._bias) if self._bias.ndim else 2}
        sizes |= {parent: len(rows) for parent, rows in per_state.items()}
        check_entries(sizes)
        states = {name: _checked_states(name, size, named) for name, size in sizes.items()}
        self.__dict__.update(
            vars(plain_cpd(states, logistic_table(per_state.values(), self._bias)))
        )
        self._checksum = _checksum(self)

    @property
    def weights(self) -> Mapping[Any, Any]:
        """Each parent's weight, as numbers or tuples, in the order of `variables[1:]`."""
        self._require_weights()
        return MappingProxyType({parent: _frozen(w) for parent, w in self._weights.items()})

    @weights.setter
    def weights(self, weights: Mapping[Any, ArrayLike]) -> None:
        self._rebuild(weights, self.bias)

    @property
    def bias(self) -> Any:
        """The logit before any parent's weight is added; for a softmax, one for each state."""
        self._require_weights()
        return _frozen(self._bias)

    @bias.setter
    def bias(self, bias: ArrayLike) -> None:
        self._rebuild(self.weights, bias)

    @property
    def state_weights(self) -> dict[Any, Floats]:
        """What each state of each parent adds: [parent's states], or [those, own states]."""
        self._require_weights()
        return self._per_state()

    @property
    def values(self) -> Any:
        """The table, indexed [own state, first parent's state, …]."""
        return self.__dict__["values"]

    @values.setter
    def values(self, values: Any) -> None:
        # Every inherited operation that changes the table comes through here.
        self.__dict__["values"] = values
        self._become_table()

    def copy(self) -> Self:
        """An independent copy, with weights and names."""
        has_weights(self)
        twin = copy.copy(self)
        twin.__dict__.update(vars(self.to_factor()))
        return twin

    def normalize(self, inplace: bool = True) -> Any:
        """The columns sum to 1 already."""
        if not has_weights(self):
            return self.normalize(inplace)
        return None if inplace else self.copy()

    def set_value(self, value: float, **states: Any) -> None:
        """Set one entry, which leaves a plain table."""
        super().set_value(value, **states)
        self._become_table()

    def reduce(self, values: Any, inplace: bool = True, show_warnings: bool = True) -> Any:
        """Fix parents at the given (parent, state) pairs, and fold their weights into the bias."""
        if not has_weights(self):
            return self.reduce(values, inplace, show_warnings)
        super().copy().reduce(values, show_warnings=show_warnings)  # for pgmpy's own checks
        fixed, per_state = dict(values), self._per_state()
        # Like pgmpy, read all states as positions unless all are names.
        if all(state in self.name_to_no[parent] for parent, state in fixed.items()):
            fixed = {parent: self.name_to_no[parent][state] for parent, state in fixed.items()}
        terms = [self._bias, *(per_state[parent][position] for parent, position in fixed.items())]
        cpd = self if inplace else self.copy()
        cpd._rebuild(
            {parent: weight for parent, weight in self._weights.items() if parent not in fixed},
            np.apply_along_axis(math.fsum, 0, terms),
        )
        return None if inplace else cpd

    def reorder_parents(self, new_order: Sequence[Any], inplace: bool = True) -> Any:
        """The table with the parents in `new_order`. Weights and state names go with them."""
        if not has_weights(self):
            return self.reorder_parents(new_order, inplace)
        if len(new_order) != len(self._weights) or set(new_order) != set(self._weights):
            raise ValueError(
                f"Expected the parents {listing(self._weights)} in some order, "
                f"got {listing(new_order)}."
            )
        cpd = self if inplace else self.copy()
        cpd._rebuild({parent: self._weights[parent] for parent in new_order}, self._bias)
        return cpd.get_values()

    def _checked_bias(self, bias: Floats, states: Sequence[Any] | None) -> Floats:
        """The bias in the shape of the logits, which is also that of one parent state's weight."""
        raise NotImplementedError

    def _per_state(self) -> dict[Any, Floats]:
        shape, per_state = self._bias.shape, {}
        for parent, weight in self._weights.items():
            if weight.shape == shape:
                per_state[parent] = np.array([np.zeros(shape), weight])
            elif weight.size and weight.ndim and weight.shape[1:] == shape:
                per_state[parent] = weight.copy()
            else:
                wanted = f"{shape[0]} numbers, or a row of them" if shape else "a number, or one"
                raise ValueError(
                    f"Expected {wanted} per state, as the weight of {parent!r}, "
                    f"got shape {weight.shape}."
                )
        return per_state

    def _rebuild(self, weights: Mapping[Any, ArrayLike], bias: ArrayLike) -> None:
        self.__dict__.update(vars(type(self)(self.variable, weights, bias, self.state_names)))

    def _become_table(self) -> None:
        for name in "_weights", "_bias", "_checksum":
            self.__dict__.pop(name, None)
        self.__class__ = TabularCPD

    def _require_weights(self) -> None:
        if not has_weights(self):
            raise AttributeError(f"The table of {self.variable!r} was edited; it has no weights.")

    def __eq__(self, other: Any, atol: float = 1e-8) -> bool:
        # Tables alone would call the biases −20 and −60 equal.
        if not super().__eq__(other, atol):
            return False
        if has_weights(self) and has_weights(other) and self.state_names == other.state_names:
            ours, theirs = self._contrasts(self._weights), other._contrasts(self._weights)
            return np.allclose(ours, theirs, rtol=0, atol=atol)
        return True

    def _contrasts(self, parents: Iterable[Any]) -> Floats:
        """The bias and weights when every variable's first state is the reference.

        Different weights can give the same distribution, but different contrasts cannot.
        """
        per_state = self._per_state()
        weights = [per_state[parent] for parent in parents]
        rows = [[self._bias + sum(w[0] for w in weights)], *(w[1:] - w[0] for w in weights)]
        terms = np.concatenate(rows)
        return terms[:, 1:] - terms[:, :1] if self._bias.ndim else terms[:, None]

    __hash__ = TabularCPD.__hash__

    def __repr__(self) -> str:
        if not has_weights(self):
            return repr(self)
        return f"{type(self).__name__}({self.variable!r}, {dict(self.weights)}, bias={self.bias})"


class SigmoidCPD(LogisticCPD):
    """A binary variable that takes its second state with probability σ(bias + Σ weights).

    Args:
        variable: Its name.
        weights: For each parent, a number for each of its states. A binary parent may have a
            single number instead, which counts when it is in its second state.
        bias: The logit before any weight is added.
        state_names: As in `TabularCPD`. A variable that is left out has the states 0, 1, ….

    Example:
        >>> slip = SigmoidCPD("slip", {"wet": 2.5, "sky": [0.0, 0.25, 1.0]}, bias=-4.0)
        >>> slip.reduce([("sky", 2)], inplace=False)
        SigmoidCPD('slip', {'wet': 2.5}, bias=-3.0)
    """

    def _checked_bias(self, bias: Floats, states: Sequence[Any] | None) -> Floats:
        if bias.ndim:
            raise ValueError(f"Expected one number as the bias, got shape {bias.shape}.")
        return bias


class SoftmaxCPD(LogisticCPD):
    """A variable whose states have the probabilities softmax(bias + Σ weights).

    Args:
        variable: Its name.
        weights: For each parent, a matrix of the parent's states × the variable's own. A binary
            parent may have a single row instead, which counts when it is in its second state.
        bias: A logit for each of the variable's states, or one number for all.
        state_names: As in `TabularCPD`. A variable that is left out has the states 0, 1, ….

    Example:
        >>> ride = SoftmaxCPD("ride", {"wet": [-1.0, 0.0, 1.0]}, bias=[1.0, 0.0, -1.0])
        >>> ride.get_values().round(2)
        array([[0.67, 0.33],
               [0.24, 0.33],
               [0.09, 0.33]])
    """

    def _checked_bias(self, bias: Floats, states: Sequence[Any] | None) -> Floats:
        if not bias.ndim:
            sizes = [weight.shape[-1] for weight in self._weights.values() if weight.ndim]
            bias = np.full(len(states) if states is not None else next(iter(sizes), 0), bias)
        if bias.ndim > 1 or not bias.size:
            raise ValueError(f"Expected a bias for each state, got shape {bias.shape}.")
        return bias


def check_entries(sizes: Mapping[Any, int]) -> None:
    """Refuse the table of the first variable in `sizes`, given the others, if it is too large."""
    if (entries := math.prod(sizes.values())) > MAX_ENTRIES:
        raise TooLargeError(
            f"With {len(sizes) - 1} parents, {next(iter(sizes))!r} needs a table of "
            f"2^{math.log2(entries):.0f} entries, and the limit is "
            f"2^{math.log2(MAX_ENTRIES):.0f}: pgmpy computes with whole tables. A network from "
            "fit may have any number of inputs."
        )


def has_weights(cpd: object) -> bool:
    """Whether `cpd` is logistic. One whose entries were written to becomes a plain table here."""
    if isinstance(cpd, LogisticCPD) and _checksum(cpd) != cpd._checksum:
        cpd._become_table()
    return isinstance(cpd, LogisticCPD)


def logistic_table(weights: Iterable[ArrayLike], bias: ArrayLike) -> Floats:
    """Own states × parent combinations, from a weight for each state of each parent.

    A bias of one number gives a sigmoid, and a vector a softmax.
    """
    # Large weights of both signs cancel, so add them in extended precision where there is one.
    sums = np.array([bias], dtype=np.longdouble)
    for weight in weights:
        sums = (sums[:, None] + np.asarray(weight)).reshape(-1, *sums.shape[1:])
    if sums.ndim == 2:
        return softmax((sums.T - sums.max(axis=1)).astype(np.float64, order="C"), axis=0)
    # Each row is a sigmoid of its own, as 1 − p would lose the tail.
    return expit(np.outer([-1.0, 1.0], sums.astype(np.float64)))


def _checksum(cpd: TabularCPD) -> int:
    return zlib.crc32(np.ascontiguousarray(table_of(cpd)).data)


def _frozen(array: Floats) -> Any:
    return tuple(map(_frozen, array)) if array.ndim else float(array)


def _checked_states(name: Hashable, size: int, given: States) -> list[Any]:
    states = list(given.get(name, range(size)))
    if len(states) != size:
        raise ValueError(
            f"Expected {size} states for {name!r}, got {listing(states)}. A parent that is not "
            "binary needs a weight for each state, and a variable that is not needs a SoftmaxCPD."
        )
    return states
