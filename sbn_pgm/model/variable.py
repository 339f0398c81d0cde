"""A user's discrete variable."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sbn_pgm.errors import listing, unknown

__all__ = ["Name", "State", "Variable", "checked_variables", "fold", "unnamed"]

Name = str | int
State = str | int | float | bool | None


@dataclass(frozen=True, init=False)
class Variable:
    """A named variable with ordered states. With k states it takes ceil(log2 k) units."""

    name: Name
    states: tuple[State, ...]

    def __init__(self, name: Name, states: Iterable[State] = (0, 1)) -> None:
        name = _plain(name)
        if isinstance(name, bool) or not isinstance(name, Name) or name == "":
            raise ValueError(f"Expected text or a whole number as a name, got {name!r}.")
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

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.states)

    @property
    def bits(self) -> int:
        """The number of binary units that spell a state."""
        return (len(self.states) - 1).bit_length()

    def index(self, state: object) -> int:
        """The position of `state`. Case, spaces and 1 against "1" count only if ambiguous."""
        exact, folded = self._positions
        state = _plain(state)
        if isinstance(state, State):
            if state in exact:
                return exact[state]
            if len(matches := folded.get(fold(state), [])) == 1:
                return matches[0]
        raise unknown(f"state of {self.name!r}", state, self.states)

    @cached_property
    def _positions(self) -> tuple[dict[State, int], dict[str, list[int]]]:
        folded: dict[str, list[int]] = {}
        for position, state in enumerate(self.states):
            folded.setdefault(fold(state), []).append(position)
        return {state: position for position, state in enumerate(self.states)}, folded


def fold(value: object) -> str:
    """The text under which spellings of one state or name compare equal."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip().casefold()


def unnamed(prefix: str, count: int) -> tuple[Variable, ...]:
    """Binary variables called `prefix`1, `prefix`2 and so on."""
    return tuple(Variable(f"{prefix}{number}") for number in range(1, count + 1))


def checked_variables(
    inputs: Iterable[Variable], outputs: Iterable[Variable]
) -> tuple[tuple[Variable, ...], tuple[Variable, ...]]:
    """Both as tuples, once they are known to be `Variable`s with distinct names."""
    sides = [(side,) if isinstance(side, Variable) else tuple(side) for side in (inputs, outputs)]
    for variable in sides[0] + sides[1]:
        if not isinstance(variable, Variable):
            raise ValueError(f"Expected Variable(name, states), got {variable!r}.")
    _refuse_repeats([variable.name for variable in sides[0] + sides[1]], "variable names")
    if not any(variable.bits for variable in sides[1]):
        raise ValueError(
            f"Expected an output with at least two states, got {listing(sides[1]) or 'no output'}."
        )
    return sides[0], sides[1]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _refuse_repeats(values: Sequence[object], what: str) -> None:
    repeats = [value for value, count in Counter(values).items() if count > 1]
    if repeats:
        raise ValueError(f"Expected distinct {what}, got {listing(repeats)} more than once.")
