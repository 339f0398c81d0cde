"""How sure each unit is, and the error bound that follows.

A unit of *margin* γ does other than it should with probability at most σ(−γ). What all the units
together misplace in this way is the network's *leak*.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit

from sbn_pgm.model import Kernel
from sbn_pgm.model.arrays import Floats

__all__ = ["LEAST_DEFAULT", "Margins", "error_bound", "log_odds", "on_grid", "round_up", "shorten"]

LEAST_DEFAULT = 80.0
"""σ(−80) is 2e-35, which is enough for ordinary targets, with room for another prior."""
_HEADROOM = 68.0
"""By default a unit errs e^68 times less often than the rarest possible evidence occurs. So the
leak of the largest network that can be built is still below 1e-22 times that evidence."""
_WIDEST_UNDER_BUDGET = 64.0
"""A wider margin would only take digits from θ, which shares a bias with it."""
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
    def default(cls, target: Kernel, log_evidence: float = 0.0) -> "Margins":
        """Margins at which the leak is lost in the rounding of any posterior.

        If the target is one table of many, `log_evidence` is that of their rarest evidence.
        """
        probs = target.probs
        log_rarest = math.log(probs.min(where=probs > 0, initial=1))
        if not probs.all():
            # What a common input leaks into a zero competes with what a rare input really gives.
            prior = target.prior
            log_rarest += math.log(prior.min(where=prior > 0, initial=1))
            log_rarest = min(log_rarest, log_evidence)
        # Multiples of 8 are easy to read, and their sums are exact.
        margin = max(LEAST_DEFAULT, 8.0 * math.ceil((_HEADROOM - log_rarest) / 8))
        return cls(margin, margin)

    @classmethod
    def uniform(cls, eps: float) -> "Margins":
        """The paper's margins: each unit errs with probability `eps`."""
        margin = math.log1p(-eps) - math.log(eps)
        return cls(margin, margin)

    @classmethod
    def within(cls, budget: float) -> "Margins":
        """The margins under a budget."""
        # γ + θ and θ must both fit into the budget, so no margin can be more than twice that.
        widest = min(2 * budget, _WIDEST_UNDER_BUDGET)
        return cls(widest, widest, budget)

    def fixed(self, multiple: float) -> float:
        """The margin of a unit whose largest parameter is `multiple` times its margin."""
        if self.budget is None:
            return self.margin
        margin = min(self.budget / multiple, _WIDEST_FIXED)
        return margin if margin * multiple <= self.budget else math.nextafter(margin, 0)

    def grid(self, penalties: int) -> float:
        """A step on whose multiples a unit's sums, of up to so many penalties, are exact."""
        return math.ulp(2 * (penalties + 1) * (self.margin + self.idle))

    def per_unit(
        self, logits: Floats, terms: Callable[[Floats, Floats], Floats], grid: float
    ) -> tuple[Floats, Floats]:
        """The margin and the idle margin of each unit that holds logits, as multiples of `grid`.

        Args:
            logits: The θ that the size of each unit's parameters depends on, k × units.
            terms: From margins and idle margins, each … × units, the values that must stay within
                the budget, terms × … × units. Each is linear in the margin, but for a kink
                wherever the margin stops clipping one of `logits`.
            grid: The step.
        """
        if self.budget is None:
            margin, idle = (math.floor(value / grid) * grid for value in (self.margin, self.idle))
            return np.full(logits.shape[1:], margin), np.full(logits.shape[1:], idle)
        kinks = np.sort(np.minimum(np.abs(logits), self.margin), axis=0)
        knots = np.stack([np.zeros_like(kinks[0]), *kinks, np.full_like(kinks[0], self.margin)])
        values = terms(knots, knots)
        before, after = values[:, :-1], values[:, 1:]
        crosses = (np.abs(before) <= self.budget) & (np.abs(after) > self.budget)
        gap = np.where(crosses, np.copysign(self.budget, after) - before, 0)
        crossings = knots[:-1] + gap / np.where(crosses, after - before, 1) * np.diff(knots, axis=0)
        widest = np.where(crosses, crossings, self.margin).min(axis=(0, 1))
        # We take one step less, in case the crossing was rounded upwards.
        widest = (np.floor(widest / grid) - 1) * grid
        return widest, widest


def log_odds(moved: Floats, kept: Floats) -> Floats:
    """θ = log(moved / kept), infinite where one is 0, and 0 where both are."""
    with np.errstate(all="ignore"):
        # The ratio comes first, because the logarithm of a mass like 1e-300 has lost three digits.
        # With the smaller mass on top it cannot overflow.
        size = np.log(np.minimum(moved, kept) / np.maximum(moved, kept))
    return np.where(moved == kept, 0.0, np.where(moved < kept, size, -size))


def on_grid(logits: Floats, grid: float) -> Floats:
    """The nearest multiples of `grid`. On these, a unit's large terms cancel without rounding."""
    return np.rint(logits / grid) * grid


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
