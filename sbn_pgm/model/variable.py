"""A user's variables: discrete ones, and real-valued inputs."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsFloat, TypeVar

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing, unknown
from sbn_pgm.model.cells import Spellings, as_state
from sbn_pgm.model.column import Column

__all__ = [
    "Input",
    "Name",
    "Real",
    "State",
    "Variable",
    "checked_variables",
    "discrete",
    "unnamed",
]

Name = str | int
State = str | int | float | bool | None


@dataclass(frozen=True, init=False)
class Variable:
    """A named variable with ordered states.

    Args:
        name: Text or a whole number; in a table, the name of its column.
        states: Distinct texts, finite numbers, booleans or None.
        nearest: Whether a number that is no state is read as the nearest one, with a
            `DataWarning`. `fit` sets it for an input whose states it took from whole numbers.

    Example:
        >>> Variable("smoker", ["no", "yes"]).index("Yes")
        1
    """

    name: Name
    states: tuple[State, ...]
    nearest: bool = field(compare=False, repr=False)

    def __init__(self, name: Name, states: Iterable[State] = (0, 1), nearest: bool = False) -> None:
        name = _checked_name(name)
        if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
            raise ValueError(f"Expected a list of states for {name!r}, got {states!r}.")
        states = tuple(map(_plain, states))
        if not states:
            raise ValueError(f"Expected at least one state for {name!r}, got none.")
        for state in states:
            if not isinstance(state, State) or (
                isinstance(state, float) and not math.isfinite(state)
            ):
                raise ValueError(
                    f"Expected text, finite numbers, booleans or None as the states of {name!r}, "
                    f"got {state!r}."
                )
        _refuse_repeats(states, f"states for {name!r}")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "states", states)
        object.__setattr__(self, "nearest", bool(nearest))

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.states)

    @property
    def bits(self) -> int:
        """The number of binary units that spell a state in a binary code."""
        return (len(self.states) - 1).bit_length()

    def index(self, state: object) -> int:
        """The position of `state`. Case, spaces and 1 against "1" count only if ambiguous."""
        position = self._spellings.find(state)
        if position is None:
            raise unknown(f"state of {self.name!r}", _plain(state), self.states)
        return position

    def position(self, cell: object) -> int | None:
        """As `index`, but None for a cell that is no state and says that nothing was observed."""
        position = self._spellings.find(cell)
        return (
            position if position is not None or self._spellings.is_gap(cell) else self.index(cell)
        )

    def nearest_position(self, cell: object) -> int | None:
        """The position of the state nearest to a number, if the variable is marked `nearest`."""
        if self.nearest:
            with suppress(ValueError):
                numbers = np.array(self.states, dtype=np.float64)
                number = np.clip(
                    Real(self.name).value(cell), np.nanmin(numbers), np.nanmax(numbers)
                )
                return int(np.nanargmin(np.abs(numbers - number)))
        return None

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.states)


@dataclass(frozen=True)
class Real:
    """A real-valued input, in the user's own units. Two are equal if their names are.

    Args:
        name: The name of its column.
        mean: What stands in for a missing value, unless the network was fitted and so has a model
            of its inputs. `fit` sets it to the mean of the training rows.
        scale: Their standard deviation. With `mean` it says which values are typical.
        squash: A centre c and a radius r. The network then reads a value v as
            c + (v − c) / √(1 + (v − c)² / r²), which is nearly v around c and stays within c ± r,
            so that one wild value cannot decide a prediction.

    Example:
        >>> Real("income").value("31000")
        31000.0
    """

    name: Name
    mean: float | None = field(default=None, compare=False, repr=False)
    scale: float = field(default=1.0, compare=False, repr=False)
    squash: tuple[float, float] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", _checked_name(self.name))
        if not (math.isfinite(self.mean or 0) and 0 < self.scale < math.inf):
            raise ValueError(
                f"Expected a finite mean and a positive scale for {self.name!r}, "
                f"got {self.mean} and {self.scale}."
            )
        if self.squash is not None:
            centre, radius = map(float, self.squash)
            if not (math.isfinite(centre) and 0 < radius < math.inf):
                raise ValueError(
                    f"Expected a finite centre and a positive radius to squash {self.name!r}, "
                    f"got {centre} and {radius}."
                )
            object.__setattr__(self, "squash", (centre, radius))

    @property
    def limit(self) -> float:
        """The largest size of a value that a network can read without overflow."""
        return (
            sys.float_info.max
            if self.squash
            else min(1e150 * max(self.scale, abs(self.mean or 0), 1), sys.float_info.max)
        )

    def value(self, cell: Any) -> float:
        """The finite number in `cell`, or NaN if it is missing."""
        # NumPy's dates and complex numbers convert to floats too, but are not what was meant.
        unreal = str | complex | np.complexfloating | np.datetime64 | np.timedelta64
        if isinstance(cell, SupportsFloat) and not isinstance(cell, unreal):
            with suppress(TypeError):
                if not math.isinf(value := float(cell)):
                    return value
        try:
            return float(Column(self.name, pd.Series([cell])).numbers()[0])
        except ValueError:
            raise ValueError(
                f"Expected a finite number for {self.name!r}, got {as_state(cell)!r}."
            ) from None


Input = Variable | Real
_Input = TypeVar("_Input", bound=Input)


def discrete(inputs: Sequence[Input]) -> tuple[Variable, ...]:
    """The inputs that are not real."""
    return tuple(variable for variable in inputs if isinstance(variable, Variable))


def unnamed(prefix: str, count: int) -> tuple[Variable, ...]:
    """Binary variables called `prefix`1, `prefix`2 and so on."""
    return tuple(Variable(f"{prefix}{number}") for number in range(1, count + 1))


def checked_variables(
    inputs: Iterable[_Input], outputs: Iterable[Variable]
) -> tuple[tuple[_Input, ...], tuple[Variable, ...]]:
    """Both as tuples, once they are known to be `Variable`s with distinct names."""
    sides: list[Any] = [
        (side,) if isinstance(side, Input) else tuple(side) for side in (inputs, outputs)
    ]
    for variable in sides[0] + sides[1]:
        if not isinstance(variable, Input):
            raise ValueError(f"Expected Variable(name, states), got {variable!r}.")
    for variable in sides[1]:
        if isinstance(variable, Real):
            raise ValueError(f"Expected discrete outputs, but {variable.name!r} is real.")
    _refuse_repeats([variable.name for variable in sides[0] + sides[1]], "variable names")
    if not any(variable.bits for variable in sides[1]):
        raise ValueError(
            f"Expected an output with at least two states, got {listing(sides[1]) or 'no output'}."
        )
    return sides[0], sides[1]


def _checked_name(name: Name) -> Name:
    name = _plain(name)
    if isinstance(name, bool) or not isinstance(name, Name) or name == "":
        raise ValueError(f"Expected text or a whole number as a name, got {name!r}.")
    return name


def _plain(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(str(value))  # A float32 of 0.1 is 0.1, as it is in a table.
    return value.item() if isinstance(value, np.generic) else value


def _refuse_repeats(values: Sequence[object], what: str) -> None:
    repeats = [value for value, count in Counter(values).items() if count > 1]
    if repeats:
        raise ValueError(f"Expected distinct {what}, got {listing(repeats)} more than once.")
