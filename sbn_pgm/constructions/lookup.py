"""The lookup construction, whose hidden units grow as the square root of the table.

By the chain rule, each output bit is a coin whose logit θ is a table over the bits before it. Some
of those bits pick the table's row, and the others its column (see lookup_plan.py). A hidden layer
for each output bit holds, in this order:

- a *choice unit* for each column of that bit's table. At most one fires, so their sum is the bit;
- a *row unit* for each row of the next table but the first, which fires when the bits match it;
- a *copy* of each bit of the next table's column or, in the last layer, of each output bit.

One layer of row units and copies comes before them. With inputs a, b, c, e and two output bits:

    layer 1:                     rows of (a, b)    copies of c, e
    layer 2:  y1 by (c, e)       rows of (c, e)    copies of a, b
    layer 3:  y2 by (a, b)                         copy of y1

The rows of y2 are (c, e, y1). Layer 2 needs row units only for (c, e), since its choice unit for
(c, e) fires just when y1 is on in that row.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from sbn_pgm.constructions.choices import Choices, Matches
from sbn_pgm.constructions.layouts import Layout
from sbn_pgm.constructions.lookup_plan import Code
from sbn_pgm.constructions.margins import Margins, shorten
from sbn_pgm.constructions.units import Assembly
from sbn_pgm.model import Construction
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["LookupLayer", "LookupLayout"]

_NONE = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class LookupLayer:
    """The units of one layer, from unit `start` on: choice units, row units and copies."""

    start: int
    chosen: int
    """The mask of the output bit that the choice units draw, or 0."""
    columns: Ints
    """The pattern of each choice unit."""
    rows: Ints
    """The pattern of each row unit."""
    copied: Ints
    """The mask of each copy's bit."""

    @property
    def width(self) -> int:
        """The number of units."""
        return len(self.columns) + len(self.rows) + len(self.copied)

    @cached_property
    def units(self) -> list[Ints]:
        """The numbers of the choice units, of the row units and of the copies."""
        numbers = self.start + np.arange(self.width)
        return np.split(numbers, np.cumsum([len(self.columns), len(self.rows)]))

    def summands(self, bit: int) -> Ints:
        """The units whose sum is the value of `bit`. At most one of them is on."""
        choices, rows, copies = self.units
        if bit == self.chosen:
            return choices
        return copies[self.copied == bit] if bit in self.copied else rows[self.rows & bit != 0]

    def matches(self, bits: Ints, patterns: Ints) -> Matches:
        """How the next layer compares the `bits` with each of the `patterns`."""
        units = [self.summands(bit) for bit in bits]
        columns, starts = np.concatenate([_NONE, *units]), np.cumsum([0, *map(len, units)])
        shape = len(bits), self.start + self.width
        summands = sparse.csr_array((np.ones_like(columns), columns, starts), shape)
        on = patterns[:, None] & bits != 0
        return Matches((sparse.csr_array(2 * on - 1) @ summands).tocoo(), on.sum(axis=1))


@dataclass(frozen=True, eq=False)
class LookupLayout(Layout):
    """The lookup network in which `row_bits` pick the row of each output bit's table."""

    code: Code
    row_bits: Ints

    @cached_property
    def layers(self) -> list[LookupLayer]:
        """The inputs, which count as copies of themselves, and then the hidden layers."""
        code = self.code
        layers = [LookupLayer(0, 0, _NONE, _NONE, code.bits(code.first(code.d)))]
        # A row of one input bit needs no row unit, and then the inputs can be read directly.
        first = -1 if self.row_bits[0].bit_count() > 1 else 0
        for number in range(first, code.s):
            chosen = code.output_bit(number)
            columns = code.patterns(self._column_bits(number), chosen) if chosen else _NONE
            if number + 1 < code.s:
                rows = code.patterns(self.row_bits[number + 1] & ~chosen)[1:]
                copied = self._column_bits(number + 1)
            else:
                rows, copied = _NONE, 2**code.s - 1
            start = layers[-1].start + layers[-1].width
            layers.append(LookupLayer(start, chosen, columns, rows, code.bits(copied & ~chosen)))
        return layers

    @property
    def widths(self) -> tuple[int, ...]:
        return (*(layer.width for layer in self.layers), self.code.s)

    @property
    def rows(self) -> Ints:
        inputs = np.arange(2**self.code.d)
        return np.concatenate([inputs.repeat(2**number) for number in range(self.code.s)])

    @property
    def record(self) -> Construction:
        return Construction("lookup", row_bits=self.row_bits)

    @cached_property
    def logit_units(self) -> list[Choices]:
        pairs = list(pairwise(self.layers))[-self.code.s :]
        return [self._choices(number, *pair) for number, pair in enumerate(pairs)]

    def masses(self, table: Floats) -> tuple[Floats, Floats]:
        splits = []
        for _ in range(self.code.s):
            # Each entry of the next table is the mass of a code without its last bit.
            splits.append(table.reshape(-1, 2))
            table = splits[-1].sum(axis=1)
        kept, moved = np.concatenate(splits[::-1]).T
        return moved, kept

    def grid(self, margins: Margins) -> float:
        widest = max(self._column_bits(number).bit_count() for number in range(self.code.s))
        return margins.grid(widest + 1)

    def place_fixed_units(self, net: Assembly, margins: Margins) -> None:
        for before, layer in pairwise(self.layers):
            _, rows, copies = layer.units
            if len(rows):
                bits = self.code.bits(np.bitwise_or.reduce(layer.rows))
                _place_row_units(net, rows, before.matches(bits, layer.rows), margins)
            _place_copies(net, copies, layer.copied, before, margins)
        last = self.layers[-1]
        outputs = last.start + last.width + np.arange(self.code.s)
        _place_copies(net, outputs, self.code.bits(2**self.code.s - 1), last, margins)

    def _column_bits(self, number: int) -> int:
        return self.code.first(self.code.d + number) & ~int(self.row_bits[number])

    def _choices(self, number: int, before: LookupLayer, layer: LookupLayer) -> Choices:
        """The choice units of output bit `number`, which stand in `layer`."""
        row_bits = self.row_bits[number]
        if before is self.layers[0]:
            row_units, rows = np.flatnonzero(before.copied & row_bits), self.code.bits(row_bits)
        else:
            row_units, rows = before.units[1], before.rows
        rows, reference = np.append(0, rows), np.zeros(len(rows), dtype=np.int64)
        if before.chosen & row_bits:
            # Rows and columns have swapped. Each earlier choice unit is the row unit for its
            # column with its bit on, and it fires together with the one for its column alone.
            row_units = np.concatenate([row_units, before.units[0]])
            reference = np.concatenate([reference, np.searchsorted(rows, before.columns)])
            rows = np.concatenate([rows, before.columns | before.chosen])
        codes = (rows[:, None] | layer.columns) >> (self.code.s - number)
        columns = before.matches(self.code.bits(self._column_bits(number)), layer.columns)
        first_slot = 2**self.code.d * (2**number - 1)
        return Choices(layer.units[0], columns, row_units, reference, first_slot + codes)


def _place_row_units(net: Assembly, units: Ints, rows: Matches, margins: Margins) -> None:
    """Gates as in Lemma 18: the logit is γ, less 2γ for each bit that differs from the row."""
    largest = np.maximum(2 * abs(rows.signs).max(axis=1).toarray().ravel(), 2 * rows.ones - 1)
    # With few enough digits in γ, the sums of these multiples are exact.
    margin = np.array([shorten(margins.fixed(size), 128, math.floor) for size in largest.tolist()])
    net.biases[units], net.margins[units] = margin, margin
    rows.penalize(net, units, 2 * margin)


def _place_copies(
    net: Assembly, units: Ints, bits: Ints, before: LookupLayer, margins: Margins
) -> None:
    for unit, bit in zip(units, bits, strict=True):
        net.copy(unit, before.summands(bit), margins.fixed(2))
