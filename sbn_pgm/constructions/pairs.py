"""The paper's sharing unit, which acts on one state of its parents or on two neighbouring ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbn_pgm.constructions.margins import Margins, on_grid
from sbn_pgm.constructions.units import BIAS, Assembly, Slope
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Selectors"]


@dataclass(frozen=True)
class Selectors:
    """`LogitUnits` that act on one state u of their parents h, or on two that differ in bit k.

    Unit i of Theorem 16 takes the value 1 − u_i with the logit

        θ + (θ′ − θ)·h_k − K·Σ_l [h_l ≠ u_l] + (γ − min θ + K·n)·[h_i ≠ u_i],   K = γ + max θ,

    where l runs over the n other parents; so on every other state it copies h_i. Without an i the
    unit stays off on other states: that is Lemma 6, and with θ = γ the gate of Lemma 18.
    Every array has an entry per unit.
    """

    fan_in: int
    units: Ints
    first_parent: Ints
    """Each unit reads `fan_in` units in a row, from this one on."""
    source: Ints
    """The code of u, whose bit k is 0."""
    flipped: Ints
    """The mask of bit i, or 0."""
    split: Ints
    """The mask of bit k, or 0."""
    slots: Ints
    """2 × units: the slots of θ and θ′, which are the same without a k."""

    def place(self, net: Assembly, logits: Floats, margins: Margins, grid: float) -> None:
        pairs = logits[self.slots]
        terms, margin = self.least_terms(pairs, margins, grid)
        self._add(net, terms)
        net.margins[self.units] = margin
        logits[self.slots] = pairs.clip(-margin, margin)

    def place_for_training(self, net: Assembly, margin: float, idle: float) -> list[Slope]:
        zeros = np.zeros(len(self.units))
        self._add(net, self._terms(zeros, zeros, zeros + margin + idle, zeros + margin + idle))
        # θ enters the bias of its unit, and θ′ − θ the weight of bit k.
        paired = self.split != 0
        bit_k = self.fan_in - 1 - np.bitwise_count(self.split[paired] - 1).astype(np.int64)
        signs = np.outer([-1, 1], self._sign[paired])
        steps = self.units[paired], self.first_parent[paired] + bit_k, self.slots[:, paired], signs
        return [(self.units, BIAS, self.slots[0], self._sign), steps]

    def least_terms(self, pairs: Floats, margins: Margins, grid: float) -> tuple[Floats, Floats]:
        """The least terms for θ and θ′ (2 × … × units), and the margin that each is clipped to."""
        pairs = on_grid(pairs, grid)

        def terms(margin: Floats, idle: Floats) -> Floats:
            first, second = (row.clip(-margin, margin) for row in pairs)
            low, high = idle - np.minimum(first, second), idle + np.maximum(first, second)
            return self._terms(first, second, low, high)

        margin, idle = margins.per_unit(pairs, terms, grid)
        return terms(margin, idle), margin

    def parameters(self, terms: Floats) -> tuple[Floats, Floats]:
        """The weights, … × units × `fan_in`, and the biases that `terms` describe."""
        penalty, hold, step, bias = (terms * self._sign)[..., None]
        masks = 1 << np.arange(self.fan_in)[::-1]
        weights = np.where(masks == self.flipped[:, None], -hold, penalty)
        weights = np.where(masks & self.source[:, None], weights, -weights)
        return np.where(masks == self.split[:, None], step, weights), bias[..., 0]

    @cached_property
    def _sign(self) -> Ints:
        """−1 for a unit whose move turns it off, else 1."""
        return np.where(self.source & self.flipped, -1, 1)

    def _terms(self, first: Floats, second: Floats, low: Floats, high: Floats) -> Floats:
        """K, the weight of h_i, θ′ − θ and the bias, from low = γ − min θ and high = γ + max θ."""
        others = self.fan_in - (self.flipped != 0).astype(np.int64) - (self.split != 0)
        hold = (low + high * others) * (self.flipped != 0)
        bias = (
            first - high * np.bitwise_count(self.source & ~self.flipped) + hold * (self._sign < 0)
        )
        return np.stack([high * (others > 0), hold, second - first, bias])

    def _add(self, net: Assembly, terms: Floats) -> None:
        weights, net.biases[self.units] = self.parameters(terms)
        parents = self.first_parent[:, None] + np.arange(self.fan_in)
        net.connect(self.units[:, None], parents, weights)
