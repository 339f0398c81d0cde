"""Theorem 13: turn any schedule into weights.

There are 2^j blocks side by side. In layer 1 a *gate* switches on the block that the first j inputs
name, and every block copies the other inputs. In the later layers, *sharing units* make the moves
of the schedule and all other units copy. Each output is the OR of its bit over the blocks.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbn_pgm.constructions.layouts import Layout
from sbn_pgm.constructions.margins import Margins, shorten
from sbn_pgm.constructions.pairs import Selectors
from sbn_pgm.constructions.stars import NO_SLOT, Stars
from sbn_pgm.constructions.units import Assembly, LogitUnits
from sbn_pgm.model import Construction
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["DeepLayout"]


@dataclass(frozen=True, eq=False)
class DeepLayout(Layout):
    """2^j blocks of m = s + d − j units, which all follow the same `moves` and `stars`.

    Those are as in `Construction`. The slot of a θ is block × moves + the number of its move.
    """

    d: int
    s: int
    j: int
    schedule: str
    moves: Ints
    stars: Ints | None = None

    @property
    def m(self) -> int:
        """The width of a block."""
        return self.s + self.d - self.j

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.d, *[self.m << self.j] * int(self.moves[-1, 0]), self.s)

    @property
    def rows(self) -> Ints:
        tail = self.d - self.j
        return (np.arange(2**self.j)[:, None] << tail | self.moves[:, 2] % 2**tail).ravel()

    @property
    def record(self) -> Construction:
        return Construction("deep", self.j, self.schedule, self.moves, stars=self.stars)

    @property
    def logit_units(self) -> list[LogitUnits]:
        return [*self.selectors, *([self._star_units] if len(self._stars) else [])]

    @cached_property
    def selectors(self) -> list[Selectors]:
        """The units for one move or a pair: those that read the input, and the later ones."""
        layer, bit, source = self.moves.T
        # The moves of one layer that flip the same bit share a unit, and stand side by side.
        first = np.flatnonzero(np.diff(self._places(self.moves), prepend=-1))
        last = np.append(first[1:], len(layer)) - 1
        paired = ~np.isin(self._places(self.moves[first]), self._places(self._stars))
        block = np.arange(2**self.j).repeat(paired.sum())
        first, last = np.tile(first[paired], 2**self.j), np.tile(last[paired], 2**self.j)
        units = self._block_start(layer[first], block) + bit[first]
        slots = np.stack([first, last]) + block * len(layer)
        early, late = layer[first] == 1, layer[first] > 1
        first, last = first[late], last[late]
        return [
            self._on_input(units[early], block[early], slots[:, early]),
            Selectors(
                fan_in=self.m,
                units=units[late],
                first_parent=self._block_start(layer[first] - 1, block[late]),
                source=source[first],
                flipped=1 << (self.m - 1 - bit[first]),
                split=source[first] ^ source[last],
                slots=slots[:, late],
            ),
        ]

    def masses(self, table: Floats) -> tuple[Floats, Floats]:
        """Undo the moves from the last to the first. `table` may also be several in a row."""
        blocks = table.size >> self.m
        # States × blocks, where a state is the output bits followed by the copied input bits.
        mass = table.reshape(blocks, -1, 2**self.s).transpose(2, 1, 0).copy().reshape(-1, blocks)
        # An occupied centre is a move too, though it keeps nothing and so needs no θ.
        layer, bit, source = np.vstack([self.moves, self._stars[self._stars[:, 3] == 1, :3]]).T
        target = source ^ 1 << (self.m - 1 - bit)
        moved, kept = np.empty((2, len(layer), blocks))
        for moves in _rounds(layer, source % 2 ** (self.d - self.j))[::-1]:
            moved[moves], kept[moves] = mass[target[moves]], mass[source[moves]]
            mass[source[moves]] += moved[moves]
            mass[target[moves]] = 0
        return moved[: len(self.moves)].T.ravel(), kept[: len(self.moves)].T.ravel()

    def grid(self, margins: Margins) -> float:
        # A star's steps are up to twice a selector's penalties.
        return margins.grid(max(self.j, 2 * self.m if len(self._stars) else self.m))

    def place_fixed_units(self, net: Assembly, margins: Margins) -> None:
        d, s, j, copying = self.d, self.s, self.j, margins.fixed(2)
        hidden = np.arange(d, sum(self.widths) - s).reshape(-1, 2**j, self.m)
        gates = self._on_input(hidden[0, :, 0], np.arange(2**j), np.zeros((2, 2**j), np.int64))
        gates.place(net, np.array([np.inf]), margins, self.grid(margins))
        net.copy(hidden[0, :, s:], np.arange(j, d), copying)
        # Of the units that have no job yet, those of layer 1 stay off and the others copy.
        unset = np.isinf(net.margins[hidden])
        off = hidden[0][unset[0]]
        net.biases[off], net.margins[off] = -margins.fixed(1), margins.fixed(1)
        net.copy(hidden[1:][unset[1:]], hidden[:-1][unset[1:]], copying)
        outputs = hidden[-1, -1, -1] + 1 + np.arange(s)
        net.copy(outputs, hidden[-1, :, :s], shorten(copying, 2**j, math.floor))

    @property
    def _stars(self) -> Ints:
        return np.zeros((0, 4), dtype=np.int64) if self.stars is None else self.stars

    @cached_property
    def _star_units(self) -> Stars:
        layer, bit, centre, _ = self._stars.T
        places = self._places(self._stars)
        moves = np.flatnonzero(np.isin(self._places(self.moves), places))
        star = np.searchsorted(places, self._places(self.moves[moves]))
        # Each source differs from its centre in one bit, whose position picks the weight.
        across = self.m - 1 - np.bitwise_count((self.moves[moves, 2] ^ centre[star]) - 1)
        block = np.arange(2**self.j)[:, None]
        slots = np.full((self.m, len(block), len(places)), NO_SLOT)
        slots[across, block, star] = block * len(self.moves) + moves
        return Stars(
            units=(self._block_start(layer, block) + bit).ravel(),
            first_parent=self._block_start(layer - 1, block).ravel(),
            centre=np.tile(centre, len(block)),
            bit=np.tile(bit, len(block)),
            slots=slots.reshape(self.m, -1),
        )

    def _places(self, rows: Ints) -> Ints:
        """For moves or stars, a number that tells which unit of the block serves each."""
        return rows[:, 0] * self.m + rows[:, 1]

    def _block_start(self, layer: Ints, block: Ints) -> Ints:
        """The first unit of a block in a hidden layer, which is counted from 1."""
        return self.d + ((layer - 1 << self.j) + block) * self.m

    def _on_input(self, units: Ints, blocks: Ints, slots: Ints) -> Selectors:
        """Units that act only when the first j inputs spell the number of their block."""
        zeros = np.zeros_like(units)
        return Selectors(self.j, units, zeros, blocks, zeros, zeros, slots)


def _rounds(layers: Ints, copied: Ints) -> list[Ints]:
    """The moves in rounds: the first for each value of the copied bits, the second, and so on.

    Moves under different copied bits never meet, so those of one round can be undone at once.
    """
    order = np.lexsort([layers, copied])
    ranks = np.arange(len(order)) - np.searchsorted(copied[order], copied[order])
    return np.split(order[np.argsort(ranks, kind="stable")], np.bincount(ranks).cumsum()[:-1])
