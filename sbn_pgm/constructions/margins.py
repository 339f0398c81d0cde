"""How sure each unit is, and the error bound that follows.

A unit of margin γ does other than it should with probability at most σ(−γ).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit

from sbn_pgm.model.arrays import Floats

__all__ = ["Margins", "error_bound", "odds", "round_up", "shorten"]

_WIDEST_SHARING = 64.0
"""σ(−64) is 2e-28. A wider margin would only take digits from θ, which shares a bias with it."""
_WIDEST_FIXED = 745.0
"""σ(−745) is the least positive float64."""


@dataclass(frozen=True)
class Margins:
    """One `margin` for every unit or, under a `budget` for weights, the widest that each allows."""

    margin: float
    idle: float
    """The margin by which a unit ignores the states that it does not serve."""
    budget: float | None = None

    @classmethod
    def uniform(cls, eps: float) -> "Margins":
        """The paper's margins: each unit errs with probability `eps`."""
        margin = math.log1p(-eps) - math.log(eps)
        return cls(margin, margin)

    @classmethod
    def within(cls, budget: float) -> "Margins":
        """The margins under a budget."""
        # γ + θ and θ must both fit into the budget, so no margin can be more than twice that.
        widest = min(2 * budget, _WIDEST_SHARING)
        return cls(widest, widest, budget)

    def fixed(self, multiple: float) -> float:
        """The margin of a unit whose largest parameter is `multiple` times its margin."""
        if self.budget is None:
            return self.margin
        margin = min(self.budget / multiple, _WIDEST_FIXED)
        return margin if margin * multiple <= self.budget else math.nextafter(margin, 0)

    def grid(self, parents: int) -> float:
        """A step on whose multiples every sum within a sharing unit is exact in float64."""
        return math.ulp(2 * (parents + 1) * (self.margin + self.idle))


def odds(moved: Floats, kept: Floats) -> Floats:
    """θ = log(moved / kept), infinite where one is 0, and 0 where both are."""
    # The ratio comes first: the logarithm of a mass like 1e-300 has lost three digits.
    with np.errstate(all="ignore"):
        return np.where(moved == kept, 0.0, np.log(moved / kept))


def error_bound(margins: ArrayLike, grid: float, s: int) -> float:
    """1 − Π σ(γ) over the units' margins γ, plus what float64 adds.

    Run the network beside the ideal one on the same random numbers: they part only when a unit
    errs. Each θ is off by at most half the grid, which changes a row by at most grid / 2 times
    Σ mass · σ′(θ) over its moves; that sum is at most a quarter of the row's entropy in bits. The
    last term covers adding up 2^s masses, and rows that sum to 1 only to rounding.
    """
    leak = -math.expm1(log_expit(margins).sum())
    return min(1.0, leak + grid * s / 8 + (2**s + 64) * math.ulp(1.0))


def shorten(value: float, multiples: int, rounding: Callable[[float], int]) -> float:
    """`value`, rounded to so few bits that its whole multiples up to `multiples` are exact."""
    fraction, exponent = math.frexp(value)
    bits = max(1, 53 - multiples.bit_length())
    return math.ldexp(rounding(math.ldexp(fraction, bits)), exponent - bits)


def round_up(value: float) -> float:
    """A number of two digits that is not below `value`, for a message."""
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{math.ceil(value / 10.0**exponent)}e{exponent}")
