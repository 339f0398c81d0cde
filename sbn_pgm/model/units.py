"""Which units of the first or the last layer belong to which variable."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.variable import Input, Real

__all__ = ["UnitLayout", "has_unit_per_state"]


def _width(variable: Input, per_state: bool) -> int:
    if isinstance(variable, Real):
        return 1
    return variable.size if per_state and variable.size > 2 else variable.bits


def has_unit_per_state(variables: Sequence[Input], width: int, side: str) -> bool:
    """Whether a layer of `width` units has one for each state, rather than binary codes.

    The width tells, because a variable of over two states has more states than bits.
    """
    coded, per_state = (sum(_width(v, one_each) for v in variables) for one_each in (False, True))
    if width not in (coded, per_state):
        other = "" if coded == per_state else f", or {per_state} with a unit for each state"
        raise ValueError(f"Expected {side} that take {width} bits, got {coded} bits{other}.")
    return width != coded


class UnitLayout:
    """The variables' units, side by side in the order of the variables.

    A real input and a two-state variable have one unit, and a one-state variable has none. Any
    other has a unit for each state if `per_state`, and otherwise for each bit of its binary code.
    """

    def __init__(self, variables: Sequence[Input], per_state: bool) -> None:
        self.widths: Ints = np.array([_width(v, per_state) for v in variables], dtype=np.int64)
        """The number of units of each variable."""
        self.width = int(self.widths.sum())
        self.slices = [slice(*ends) for ends in pairwise([0, *self.widths.cumsum().tolist()])]
        """The units of each variable, counted within the layer."""
        self.owners: Ints = np.repeat(np.arange(len(variables)), self.widths)
        """For each unit, the place of its variable."""
        self.ranks: Ints = np.arange(self.width) - (self.widths.cumsum() - self.widths)[self.owners]
        """For each unit, its number among the units of its variable."""

    def units(self, places: Sequence[int] | Ints) -> Ints:
        """The units of the variables at `places`, in the order of the layer."""
        return np.flatnonzero(np.isin(self.owners, places))
