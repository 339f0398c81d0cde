"""Theorem 2 and Proposition 3: one hidden layer under a fixed output layer."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbn_pgm.constructions.layouts import Layout
from sbn_pgm.constructions.margins import Margins, shorten
from sbn_pgm.constructions.pairs import Selectors
from sbn_pgm.constructions.units import Assembly
from sbn_pgm.model import Construction
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import bit_table

__all__ = ["ShallowLayout", "highest_masses", "least_multiples", "pair_units", "spell_highest"]


@dataclass(frozen=True)
class ShallowLayout(Layout):
    """A block of 2^s − 1 units for each pair of inputs that differ in the last bit.

    Only the block of the actual input can fire, and the outputs spell the number of its highest
    unit that did.
    """

    d: int
    s: int

    @property
    def widths(self) -> tuple[int, ...]:
        return self.d, 2 ** max(self.d - 1, 0) * (2**self.s - 1), self.s

    @property
    def rows(self) -> Ints:
        return np.arange(2**self.d).repeat(2**self.s - 1)

    @property
    def record(self) -> Construction:
        return Construction("shallow")

    @cached_property
    def logit_units(self) -> list[Selectors]:
        return [pair_units(self.d, 2**self.s - 1, first_unit=self.d)]

    def masses(self, table: Floats) -> tuple[Floats, Floats]:
        return highest_masses(table)

    def grid(self, margins: Margins) -> float:
        return margins.grid(self.d)

    def place_fixed_units(self, net: Assembly, margins: Margins) -> None:
        spell_highest(net, self.logit_units[0].units, self.s, margins)


def highest_masses(table: Floats) -> tuple[Floats, Floats]:
    """Proposition 10: if unit l has odds p_l : p_0 + … + p_(l−1), the highest to fire follows p."""
    return table[:, 1:].ravel(), table.cumsum(axis=1)[:, :-1].ravel()


def pair_units(d: int, count: int, first_unit: int) -> Selectors:
    """Proposition 7: `count` units for each pair of inputs. Their θ are input codes × `count`."""
    split = min(d, 1)
    pair, number = np.divmod(np.arange(2 ** (d - split) * count), count)
    slots = (2 * pair + np.array([[0], [split]])) * count + number
    zeros = np.zeros_like(pair)
    units = first_unit + np.arange(len(pair))
    return Selectors(d, units, zeros, 2 * pair, zeros, zeros + split, slots)


def least_multiples(bits: int) -> Ints:
    """Weights as in Lemma 9, each only what outweighs the earlier ones of the other sign."""
    multiples = np.zeros((bits, 2**bits), dtype=np.int64)
    for number, on in enumerate(bit_table(bits)):
        lowest, highest = multiples.clip(max=0).sum(axis=1), multiples.clip(min=0).sum(axis=1)
        multiples[:, number] = np.where(on, 2 - lowest, -highest)
    return multiples[:, 1:]


def spell_highest(net: Assembly, units: Ints, bits: int, margins: Margins) -> None:
    """Lemma 8: the first `bits` outputs spell the number of the highest unit that fired.

    `units` are blocks of 2^bits − 1. Lemma 9's weights ±2^l·γ give few distinct partial sums, which
    exact inference likes; the least weights serve where those are too large.
    """
    if bits >= 6 or margins.budget is not None:
        multiples = least_multiples(bits)
    else:
        multiples = (2 * bit_table(bits)[1:].T - 1) * 2 ** np.arange(1, 2**bits)
    outputs = sum(net.widths[:-1]) + np.arange(bits)
    for output, row in zip(outputs, multiples, strict=True):
        blocks, sizes = units.reshape(-1, len(row)), np.abs(row)
        # The margin survives next to the largest weight only if every partial sum is exact.
        rounding = math.ceil if margins.budget is None else math.floor
        margin = shorten(margins.fixed(int(sizes.max())), len(blocks) * int(sizes.sum()), rounding)
        net.connect(output, blocks, row * margin)
        net.biases[output], net.margins[output] = -margin, margin
