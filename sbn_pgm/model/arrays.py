"""Validation and freezing of the arrays that the model holds."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sbn_pgm.model.backend import to_numpy

__all__ = [
    "Floats",
    "Frozen",
    "Ints",
    "Value",
    "as_run",
    "distinct_rows",
    "distributions",
    "finite",
    "read_only",
]

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class Frozen:
    """Base of classes that fill `__dict__` once and refuse every later assignment."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable: cannot set {name!r}.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable: cannot delete {name!r}.")

    def _set(self, **fields: Any) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                read_only(value)
        self.__dict__.update(fields)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickle and deepcopy hand back writeable arrays.
        self._set(**state)


class Value(Frozen):
    """Base of frozen classes that compare by value."""

    _compared: ClassVar[tuple[str, ...]]
    """The attributes in which equal values agree. The first alone gives the hash."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return all(_equal(getattr(self, name), getattr(other, name)) for name in self._compared)

    def __hash__(self) -> int:
        return hash(getattr(self, self._compared[0]))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """The same array, locked against writing."""
    array.flags.writeable = False
    return array


def finite(values: ArrayLike, what: str) -> Floats:
    """A float64 copy of `values`, which must be real and finite."""
    values = to_numpy(values)
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        array = np.asarray(values).astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"Expected {what} as an array of real numbers, but {error}") from None
    _refuse(array, ~np.isfinite(array), f"finite {what}")
    return array


def distributions(values: ArrayLike, what: str) -> Floats:
    """A float64 copy of `values`, whose last axis must hold probabilities that sum to 1."""
    probs = np.atleast_1d(finite(values, what))
    _refuse(probs, probs < 0, f"non-negative {what}")
    totals = probs.sum(axis=-1, keepdims=True)
    gaps = np.abs(totals - 1)
    slack = 1e-5 if np.asarray(to_numpy(values)).dtype == np.float32 else 1e-9
    if gaps.size and gaps.max() > slack:
        row = int(gaps.argmax())
        where = f"row {row} sums" if probs.ndim > 1 else "they sum"
        raise ValueError(f"Expected {what} that sum to 1, but {where} to {totals.flat[row]:.12g}.")
    # Rows that are right to rounding keep their bits, so that round trips are exact.
    return np.divide(probs, totals, out=probs, where=gaps > 1e-14)


def distinct_rows(table: NDArray[Any]) -> tuple[Ints, Ints]:
    """Where each distinct row first occurs, and each row's number among them, in linear time.

    Entries are positions or floats. NaN, which marks a missing input, equals itself here.
    """
    multiplier = 0x9E3779B97F4A7C15
    while True:
        keys = np.zeros(len(table), dtype=np.uint64)
        for column in table.T:
            # Adding 0.0 gives −0.0 the bits of 0.0.
            keys ^= np.add(column, 0.0, dtype=np.float64).view(np.uint64)
            keys ^= keys >> 32
            keys *= multiplier
        numbers, seen = pd.factorize(keys)
        first = np.empty(len(seen), dtype=np.int64)
        first[numbers[::-1]] = np.arange(len(table))[::-1]
        twins = first[numbers]
        if all(np.array_equal(column[twins], column, equal_nan=True) for column in table.T):
            return first, numbers
        multiplier += 2  # Two different rows had one key.


def as_run(numbers: Ints) -> Any:
    """The numbers, as a slice if they are one, since that picks without a copy."""
    is_run = len(numbers) and (np.diff(numbers) == 1).all()
    return slice(numbers[0], numbers[-1] + 1) if is_run else numbers


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and a and isinstance(a[0], np.ndarray):
        return len(a) == len(b) and all(map(_equal, a, b))
    return np.array_equal(a, b) if np.ndarray in (type(a), type(b)) else a == b


def _refuse(array: Floats, bad: NDArray[np.bool_], expected: str) -> None:
    if bad.any():
        index = np.argwhere(bad)[0].tolist()
        raise ValueError(f"Expected {expected}, got {array[tuple(index)]} at index {index}.")
