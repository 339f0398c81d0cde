"""Chains of running sums, which stand in for the 2^n columns of a unit with n parents.

Link k holds the bias plus the weights of those of the first k parents that are on. Equal totals
share a state. A total is *settled* once the logit must end beyond ±40, whatever follows.

Rounding a settled unit to 0 or 1 would spoil posteriors given rare evidence. But beyond 40 the
rare value has probability σ(−z) = e^(−z) to a relative 5e-18, which is a product over the parents.
So a total that overshoots the edge by t stays on the edge with probability e^(−t), and otherwise
becomes infinite. Two states a side then carry the whole tail, to full relative precision.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from sbn_pgm.model.arrays import Floats

__all__ = ["MAX_SHIFT", "MAX_STATES", "Link", "parse_state", "running_sums"]

MAX_STATES = 256
"""The most states of one link."""

MAX_SHIFT = 10
"""How far a unit's logit may be moved afterwards before its settled totals are too coarse."""

_SETTLED = 40
# Totals this close differ only by the rounding of weights such as 0.1 + 0.2 and 0.3.
_SAME = Fraction(1, 2**47)
# File formats agree only on letters, digits and underscores.
_SPELL, _READ = str.maketrans("-.", "mp", "+"), str.maketrans("mp", "-.")
_NUMBER = r"(m?(?:inf|\d+(?:p\d+)?(?:em?\d+)?))"
_STATE = re.compile(f"add_{_NUMBER}_total_{_NUMBER}(?:_\\d+)?")

# Totals are exact, so that huge weights cancel without a trace; only ±∞ are floats.
Total = Fraction | float


@dataclass(frozen=True)
class Link:
    """One node of a chain."""

    weight: float
    totals: tuple[float, ...]
    moves: tuple[tuple[int, int, float], ...]
    """The table's non-zero entries: own state, column, probability."""

    @property
    def states(self) -> list[str]:
        """As in "add_2p5_total_m1p0". They carry the weight through copies and files."""
        weight = repr(self.weight).translate(_SPELL)
        names = [f"add_{weight}_total_{repr(total).translate(_SPELL)}" for total in self.totals]
        # Distinct exact totals can round to one float.
        distinct = len(set(names)) == len(names)
        return names if distinct else [f"{name}_{k}" for k, name in enumerate(names)]

    @property
    def logits(self) -> tuple[float, ...]:
        """The totals of a last link, with ±∞ as a number at which σ is exactly 0 or 1."""
        return tuple(math.copysign(1000, t) if math.isinf(t) else t for t in self.totals)

    def table(self) -> Floats:
        """Own states × (states of the link before × the parent's two states)."""
        rows, columns, probs = zip(*self.moves, strict=True)
        table = np.zeros((len(self.totals), max(columns) + 1))
        table[rows, columns] = probs
        return table


def running_sums(weights: Sequence[float], bias: float) -> list[Link] | None:
    """A link per weight, in the order given; None if one would have over `MAX_STATES` states."""
    first, *rest = map(Fraction, weights)
    # The first link is never settled or merged, so that its first state shows the bias.
    totals: list[Total] = [Fraction(bias), Fraction(bias) + first]
    links = [Link(weights[0], (bias, float(totals[1])), ((0, 0, 1.0), (1, 1, 1.0)))]
    low = Fraction(-_SETTLED - sum(weight for weight in rest if weight > 0))
    high = Fraction(_SETTLED - sum(weight for weight in rest if weight < 0))
    for weight in rest:
        low, high = (low + weight, high) if weight > 0 else (low, high + weight)
        columns = [total + added for total in totals for added in (0, weight)]
        outcomes = sorted(
            (total, column, prob)
            for column, reached in enumerate(columns)
            for total, prob in _settle(reached, low, high)
            if prob > 0
        )
        totals, moves = [], []
        for total, column, prob in outcomes:
            if not totals or total > totals[-1] + _SAME:
                totals.append(total)
            moves.append((len(totals) - 1, column, prob))
        if len(totals) > MAX_STATES:
            return None
        links.append(Link(float(weight), tuple(map(float, totals)), tuple(moves)))
    return links


def parse_state(state: object) -> tuple[float, float] | None:
    """The weight and the total that a link's state names; None for any other state."""
    match = _STATE.fullmatch(str(state))
    return match and (float(match[1].translate(_READ)), float(match[2].translate(_READ)))


def _settle(total: Total, low: Fraction, high: Fraction) -> list[tuple[Total, float]]:
    if isinstance(total, float) or low <= total <= high:
        return [(total, 1.0)]
    edge, end = (high, math.inf) if total > high else (low, -math.inf)
    overshoot = float(abs(total - edge))
    return [(edge, math.exp(-overshoot)), (end, -math.expm1(-overshoot))]
