"""The sharing unit of the star schedule, which serves every neighbour of one state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbn_pgm.constructions.margins import Margins, on_grid
from sbn_pgm.constructions.units import BIAS, Assembly, Slope
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import bit_table

__all__ = ["NO_SLOT", "Stars"]

NO_SLOT = -1


@dataclass(frozen=True)
class Stars:
    """`LogitUnits` that act on the neighbours of a *centre* state c of their parents h.

    Unit i takes the value 1 − c_i with the logit

        T + Σ_k (θ_k − T)·[h_k ≠ c_k] + B·[h_i ≠ c_i],   T = γ + max(0, the two largest θ added),

    where k runs over the other parents. So the neighbour across bit k moves with the logit θ_k,
    which is −γ if it is to stay. States further off stay, the centre itself moves entirely, and B
    is just large enough that the unit copies h_i whenever h_i ≠ c_i.
    """

    units: Ints
    first_parent: Ints
    """Each unit reads a block of units in a row, from this one on."""
    centre: Ints
    bit: Ints
    """The position of bit i in the block."""
    slots: Ints
    """Parents × units: the slot of θ_k, or `NO_SLOT`."""

    def place(self, net: Assembly, logits: Floats, margins: Margins, grid: float) -> None:
        moving = self.slots != NO_SLOT
        table = np.where(moving, on_grid(logits[self.slots], grid), -np.inf)
        ranked = np.sort(table, axis=0)  # The filler for bit i comes first.

        def top(margin: Floats) -> Floats:
            return margin + np.maximum(0, sum(row.clip(-margin, margin) for row in ranked[-2:]))

        def terms(margin: Floats, _: Floats) -> Floats:
            """The largest step T − θ_k, then B and the bias."""
            peak, hold, bias = top(margin), margin - top(margin), top(margin)
            for row, is_other, is_on in zip(table, self._is_other, self._centre_bits, strict=True):
                step = (peak - row.clip(-margin, margin)) * is_other
                hold, bias = hold + step, bias - step * is_on
            bias = bias + hold * (self._sign < 0)
            return np.stack([peak - ranked[1].clip(-margin, margin), hold, bias])

        margin, _ = margins.per_unit(table, terms, grid)
        self._add(net, table.clip(-margin, margin), top(margin), terms(margin, margin)[1])
        net.margins[self.units] = margin
        logits[self.slots[moving]] = logits[self.slots].clip(-margin, margin)[moving]

    def place_for_training(self, net: Assembly, margin: float, idle: float) -> list[Slope]:
        peak = np.full(len(self.units), 2 * margin + idle)
        hold = idle - peak + (len(self.slots) - 1) * (peak + margin)
        self._add(net, np.where(self.slots == NO_SLOT, -margin, 0.0), peak, hold)
        # θ_k enters the weight of bit k and, where that bit is on in the centre, the bias.
        bit, star = np.nonzero(self.slots != NO_SLOT)
        units, sign, slots = self.units[star], self._sign[star], self.slots[bit, star]
        on = self._centre_bits[bit, star] == 1
        weights = units, self.first_parent[star] + bit, slots, np.where(on, -sign, sign)
        return [weights, (units[on], BIAS, slots[on], sign[on])]

    @cached_property
    def _centre_bits(self) -> Ints:
        """Parents × units."""
        return bit_table(len(self.slots), self.centre).T

    @cached_property
    def _is_other(self) -> np.ndarray:
        """Parents × units: false for bit i."""
        return np.arange(len(self.slots))[:, None] != self.bit

    @cached_property
    def _sign(self) -> Ints:
        """−1 for a unit whose moves turn it off, else 1."""
        return 1 - 2 * self._centre_bits[self.bit, np.arange(len(self.bit))]

    def _add(self, net: Assembly, table: Floats, peak: Floats, hold: Floats) -> None:
        """Add the units with θ from `table` (parents × units), T = `peak` and B = `hold`."""
        steps = np.where(self._is_other, table - peak, hold)
        parents = self.first_parent + np.arange(len(steps))[:, None]
        net.connect(self.units, parents, self._sign * steps * (1 - 2 * self._centre_bits))
        net.biases[self.units] = self._sign * (peak + (steps * self._centre_bits).sum(axis=0))
