"""The units that every construction is made of, and their assembly into a network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sbn_pgm.constructions.margins import Margins
from sbn_pgm.model import Construction, Kernel, Network, Wiring
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Assembly", "Selectors"]


@dataclass(frozen=True)
class Selectors:
    """Units that act on one state u of their parents h, or on two that differ in bit k.

    Unit i of Theorem 16 takes the value 1 − u_i with the logit

        θ + (θ′ − θ)·h_k − K·Σ_l [h_l ≠ u_l] + (γ − min θ + K·n)·[h_i ≠ u_i],   K = γ + max θ,

    where l runs over the n other parents; so on every other state it copies h_i. Without an i the
    unit stays off on other states: that is Lemma 6, and with θ = γ the gate of Lemma 18.
    Every array has an entry per unit.
    """

    fan_in: int
    units: Ints
    """Their numbers in the network."""
    first_parent: Ints
    """Each unit reads `fan_in` units in a row, from this one on."""
    source: Ints
    """The code of u, whose bit k is 0."""
    own: Ints
    """The mask of bit i, or 0."""
    split: Ints
    """The mask of bit k, or 0."""
    slots: Ints
    """2 × units: where θ and θ′ stand in the vector of logits; the same place without a k."""

    @cached_property
    def sign(self) -> Ints:
        """−1 for a unit whose move turns it off, else 1."""
        return np.where(self.source & self.own, -1, 1)

    def terms(self, first: Floats, second: Floats, low: Floats, high: Floats) -> Floats:
        """K, the weight of h_i, θ′ − θ and the bias, from low = γ − min θ and high = γ + max θ."""
        others = self.fan_in - (self.own != 0).astype(np.int64) - (self.split != 0)
        hold = (low + high * others) * (self.own != 0)
        bias = first - high * np.bitwise_count(self.source & ~self.own) + hold * (self.sign < 0)
        return np.stack([high * (others > 0), hold, second - first, bias])

    def parameters(self, terms: Floats) -> tuple[Floats, Floats]:
        """The weights, units × `fan_in`, and the biases that `terms` describe."""
        penalty, hold, step, bias = (terms * self.sign)[..., None]
        masks = 1 << np.arange(self.fan_in)[::-1]
        weights = np.where(masks == self.own[:, None], -hold, penalty)
        weights = np.where(masks & self.source[:, None], weights, -weights)
        return np.where(masks == self.split[:, None], step, weights), bias[..., 0]

    def fit(self, pairs: Floats, margins: Margins, grid: float) -> tuple[Floats, Floats]:
        """The least `terms` for θ and θ′ (2 × … × units), and the margin that each is clipped to.

        Everything is a multiple of `grid`, so the large terms cancel exactly on a source.
        """
        pairs = np.rint(pairs / grid) * grid
        if margins.budget is None:
            margin = np.full(pairs.shape[1:], math.floor(margins.margin / grid) * grid)
            idle = np.full(pairs.shape[1:], math.floor(margins.idle / grid) * grid)
        else:
            widest = self._widest(pairs, margins.margin, margins.budget)
            # One step less, in case the crossing was rounded upwards.
            margin = idle = (np.floor(widest / grid) - 1) * grid
        return self._least_terms(pairs, margin, idle), margin

    def _least_terms(self, pairs: Floats, margin: Floats, idle: Floats) -> Floats:
        first, second = (row.clip(-margin, margin) for row in pairs)
        low, high = idle - np.minimum(first, second), idle + np.maximum(first, second)
        return self.terms(first, second, low, high)

    def _widest(self, pairs: Floats, limit: float, budget: float) -> Floats:
        """The widest margin, up to `limit`, that keeps each unit's parameters within `budget`."""
        # Every term is linear in the margin, but for a kink where it stops clipping θ or θ′.
        kinks = np.sort(np.minimum(np.abs(pairs), limit), axis=0)
        knots = np.stack([np.zeros_like(kinks[0]), *kinks, np.full_like(kinks[0], limit)])
        terms = self._least_terms(pairs, knots, knots)
        before, after = terms[:, :-1], terms[:, 1:]
        crosses = (np.abs(before) <= budget) & (np.abs(after) > budget)
        gap = np.where(crosses, np.copysign(budget, after) - before, 0)
        share = gap / np.where(crosses, after - before, 1)
        return np.where(crosses, knots[:-1] + share * np.diff(knots, axis=0), limit).min((0, 1))


class Assembly:
    """A network in the making. Units are numbered as in `Wiring`."""

    def __init__(self, widths: Sequence[int]) -> None:
        self.widths = tuple(widths)
        self.biases = np.zeros(sum(widths))
        self.margins = np.full(sum(widths), np.inf)
        self._connections: list[list[np.ndarray]] = []

    def connect(self, children: ArrayLike, parents: ArrayLike, weights: ArrayLike) -> None:
        """Add connections; the arguments broadcast."""
        arrays = np.broadcast_arrays(children, parents, weights)
        self._connections.append([array.ravel() for array in arrays])

    def copy(self, children: Ints, parents: Ints, margin: float) -> None:
        """Make each child the OR of its parents: with one, the copy of Proposition 15."""
        self.connect(children, parents, 2 * margin)
        self.biases[children], self.margins[children] = -margin, margin

    def place(self, selectors: Selectors, terms: Floats) -> None:
        """Give `selectors` the weights and biases that `terms` describe."""
        weights, self.biases[selectors.units] = selectors.parameters(terms)
        parents = selectors.first_parent[:, None] + np.arange(selectors.fan_in)
        self.connect(selectors.units[:, None], parents, weights)

    def select(self, selectors: Selectors, logits: Floats, margins: Margins, grid: float) -> Floats:
        """Place `selectors` with the least weights, and return their θ and θ′ as clipped."""
        pairs = logits[selectors.slots]
        terms, margin = selectors.fit(pairs, margins, grid)
        self.place(selectors, terms)
        self.margins[selectors.units] = margin
        return pairs.clip(-margin, margin)

    def flatten(self) -> tuple[Wiring, Floats]:
        """The wiring, with the connections of weight 0, and the parameters on it."""
        children, parents, weights = map(np.concatenate, zip(*self._connections, strict=True))
        order = np.argsort(children * len(self.biases) + parents, kind="stable")
        parameters = np.concatenate([weights[order], self.biases[self.widths[0] :]])
        return Wiring(self.widths, children[order], parents[order]), parameters

    def network(self, target: Kernel, error_bound: float, record: Construction) -> Network:
        """The finished network, with the variables and the prior of `target`."""
        return Network.from_parameters(
            *self.flatten(),
            target.inputs,
            target.outputs,
            target.compact_prior,
            error_bound=error_bound,
            construction=record,
        )
