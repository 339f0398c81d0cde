"""The units of the lookup construction that hold the table: one for each column."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sbn_pgm.constructions.margins import Margins, on_grid
from sbn_pgm.constructions.units import BIAS, Assembly, Slope
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Choices", "Matches"]


@dataclass(frozen=True)
class Matches:
    """For each of some patterns, how many bits differ from it: `ones − signs @ units`."""

    signs: sparse.coo_array
    """Patterns × all units of the network, in whole numbers."""
    ones: Ints
    """The number of bits that are on in each pattern."""

    def penalize(self, net: Assembly, units: Ints, penalties: Floats) -> None:
        """Lower the logit of each unit by its penalty for every bit that is off its pattern."""
        patterns = self.signs.row
        net.connect(units[patterns], self.signs.col, penalties[patterns] * self.signs.data)
        net.biases[units] -= penalties * self.ones


@dataclass(frozen=True)
class Choices:
    """`LogitUnits` for the columns of one output bit's table θ[row, column].

    The unit of a column has the logit

        θ[row, column] − K · (the number of bits that differ from its column),   K = γ + max θ,

    so only the right column's unit can fire. Its bias is θ[0, column]. Each other row has a unit
    in the layer before, whose weight is the step from the θ of that row's `reference` to its own.
    """

    units: Ints
    columns: Matches
    row_units: Ints
    """The unit of each row but the first."""
    reference: Ints
    """For each of those, the row whose θ applies while that unit is off."""
    slots: Ints
    """Rows × columns."""

    def place(self, net: Assembly, logits: Floats, margins: Margins, grid: float) -> None:
        table = on_grid(logits[self.slots], grid)
        extremes = np.stack([table[0], table.min(axis=0), table.max(axis=0)])

        def terms(margin: Floats, idle: Floats) -> Floats:
            """K, the largest step between rows, and the bias."""
            first, least, most = (row.clip(-margin, margin) for row in extremes)
            penalty = idle + most
            return np.stack([penalty, most - least, first - penalty * self.columns.ones])

        margin, idle = margins.per_unit(extremes, terms, grid)
        self._add(net, table.clip(-margin, margin), terms(margin, idle)[0])
        net.margins[self.units] = margin
        logits[self.slots] = logits[self.slots].clip(-margin, margin)

    def place_for_training(self, net: Assembly, margin: float, idle: float) -> list[Slope]:
        self._add(net, np.zeros(self.slots.shape), np.full(len(self.units), margin + idle))
        return [
            (self.units, BIAS, self.slots[0], 1),
            (self.units, self.row_units[:, None], self.slots[1:], 1),
            (self.units, self.row_units[:, None], self.slots[self.reference], -1),
        ]

    def _add(self, net: Assembly, table: Floats, penalties: Floats) -> None:
        net.connect(self.units, self.row_units[:, None], table[1:] - table[self.reference])
        net.biases[self.units] = table[0]
        self.columns.penalize(net, self.units, penalties)
