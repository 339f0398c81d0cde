"""Theorem 13: turn any schedule into weights."""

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

__all__ = ["DeepLayout"]


@dataclass(frozen=True)
class DeepLayout(Layout):
    """2^j blocks of m = s + d − j units side by side, which all follow the same `moves`."""

    d: int
    s: int
    j: int
    schedule: str
    moves: Ints

    @property
    def m(self) -> int:
        """The width of a block."""
        return self.s + self.d - self.j

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths of the network."""
        return (self.d, *[self.m << self.j] * int(self.moves[-1, 0]), self.s)

    @property
    def rows(self) -> Ints:
        """The input code that each θ belongs to."""
        tail = self.d - self.j
        return (np.arange(2**self.j)[:, None] << tail | self.moves[:, 2] % 2**tail).ravel()

    @cached_property
    def selectors(self) -> list[Selectors]:
        """The sharing units of layer 1, which read the input, and those of the later layers."""
        layer, bit, source = self.moves.T
        # Two moves of one layer that flip the same bit share a unit.
        first = np.flatnonzero(np.diff(layer * self.m + bit, prepend=-1))
        last = np.append(first[1:], len(layer)) - 1
        block = np.arange(2**self.j).repeat(len(first))
        first, last = np.tile(first, 2**self.j), np.tile(last, 2**self.j)
        start = self.d + ((layer[first] - 1 << self.j) + block) * self.m
        units, slots = start + bit[first], np.stack([first, last]) + block * len(layer)
        early, late = layer[first] == 1, layer[first] > 1
        first, last = first[late], last[late]
        return [
            self._on_input(units[early], block[early], slots[:, early]),
            Selectors(
                fan_in=self.m,
                units=units[late],
                first_parent=start[late] - (self.m << self.j),
                source=source[first],
                own=1 << (self.m - 1 - bit[first]),
                split=source[first] ^ source[last],
                slots=slots[:, late],
            ),
        ]

    def masses(self, table: Floats) -> tuple[Floats, Floats]:
        """The mass that each θ moves and keeps, for a 2^d × 2^s table or several in a row."""
        blocks = table.size >> self.m
        mass = table.reshape(blocks, -1, 2**self.s).transpose(2, 1, 0).copy().reshape(-1, blocks)
        layer, bit, source = self.moves.T
        target = source ^ 1 << (self.m - 1 - bit)
        # A move's rank among those of its q: moves of different q never meet, so they run at once.
        by_q = np.argsort(source % 2 ** (self.d - self.j), kind="stable").reshape(-1, 2**self.s - 1)
        moved, kept = np.empty((2, len(layer), blocks))
        for own in by_q.T[::-1]:
            moved[own], kept[own] = mass[target[own]], mass[source[own]]
            mass[source[own]] += moved[own]
        return moved.T.ravel(), kept.T.ravel()

    def grid(self, margins: Margins) -> float:
        return margins.grid(max(self.j, self.m))

    def place_fixed_units(self, net: Assembly, margins: Margins) -> None:
        d, s, j, copying = self.d, self.s, self.j, margins.fixed(2)
        hidden = np.arange(d, sum(self.widths) - s).reshape(-1, 2**j, self.m)
        gates = self._on_input(hidden[0, :, 0], np.arange(2**j), np.zeros((2, 2**j), np.int64))
        gates.place(net, np.array([np.inf]), margins, self.grid(margins))
        net.copy(hidden[0, :, s:], np.arange(j, d), copying)
        unset = np.isinf(net.margins[hidden])
        off = hidden[0][unset[0]]
        net.biases[off], net.margins[off] = -margins.fixed(1), margins.fixed(1)
        net.copy(hidden[1:][unset[1:]], hidden[:-1][unset[1:]], copying)
        outputs = hidden[-1, -1, -1] + 1 + np.arange(s)
        net.copy(outputs, hidden[-1, :, :s], shorten(copying, 2**j, math.floor))

    @property
    def record(self) -> Construction:
        return Construction("deep", self.j, self.schedule, self.moves)

    @property
    def logit_units(self) -> list[Selectors]:
        return self.selectors

    def _on_input(self, units: Ints, blocks: Ints, slots: Ints) -> Selectors:
        """Units that act only when the first j inputs spell the number of their block."""
        zeros = np.zeros_like(units)
        return Selectors(self.j, units, zeros, blocks, zeros, zeros, slots)
