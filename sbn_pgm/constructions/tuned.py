"""Proposition 5 and the repaired Theorem 4: one hidden layer under a tuned last output."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sbn_pgm.constructions.margins import Margins, error_bound, log_odds
from sbn_pgm.constructions.pairs import Selectors
from sbn_pgm.constructions.shallow import highest_masses, pair_units, spell_highest
from sbn_pgm.constructions.shapes import shallow_shape
from sbn_pgm.constructions.units import Assembly
from sbn_pgm.model import Construction, Kernel, Network
from sbn_pgm.model.arrays import Floats

__all__ = ["TunedLayout", "largest_tuned_multiple"]


@dataclass(frozen=True)
class TunedLayout:
    """A block of 2^(s−1) − 1 units for each input, then one unit for each pair of inputs.

    The highest unit of the block that fires sets the first s − 1 outputs, and its weight sets the
    odds of the last. When none fires, the last output copies the pair's unit; without inputs its
    bias does that job.
    """

    d: int
    s: int

    def build(self, target: Kernel, margins: Margins) -> Network:
        """The network for `target`."""
        d, s, count = self.d, self.s, 2 ** (self.s - 1) - 1
        shape = shallow_shape(d, s, "shallow-tuned")
        net, grid = Assembly([d, *[shape.width] * shape.depth, s]), margins.grid(d)
        off, on = target.bit_probs().reshape(2**d, -1, 2).transpose(2, 0, 1)
        wanted, last = log_odds(on, off), d + shape.width + s - 1

        slots = np.arange(2**d * count)
        zeros, codes = np.zeros_like(slots), np.arange(2**d).repeat(count)
        blocks = Selectors(d, d + slots, zeros, codes, zeros, zeros, np.stack([slots, slots]))
        logits = log_odds(*highest_masses(off + on))
        blocks.place(net, logits, margins, grid)
        logits = logits.reshape(2**d, count)
        spell_highest(net, blocks.units, s - 1, margins)
        pairs = pair_units(d, 1, first_unit=d + len(slots))
        extra = wanted[:, 0].copy() if d else None
        if extra is not None:
            pairs.place(net, extra, margins, grid)

        # The weights into the last output are known only once tuned, so a margin that takes them
        # over the budget is narrowed until they fit.
        margin = min(margins.fixed(2 if d else 1), margins.margin)
        while True:
            clipped = wanted.clip(-margin, margin)
            weights, miss = _tune_all(logits, clipped, extra, margin)
            excess = np.abs(weights).max(initial=0) / (margins.budget or math.inf)
            if excess <= 1:
                break
            margin /= max(excess, 1.02)
        net.connect(last, blocks.units, weights.ravel())
        if d:
            net.copy(np.array([last]), pairs.units, margin)
        else:
            net.biases[last], net.margins[last] = clipped[0, 0], margin
        bound = min(1.0, error_bound(net.margins, grid, s) + miss)
        return net.network(target, bound, Construction("shallow-tuned", max_weight=margins.budget))


def largest_tuned_multiple(s: int) -> int:
    """How many margins a weight into the last output can need: 2, 4, 6, 10, 16, … by unit."""
    before, multiple = 2, 2
    for _ in range(2 ** (s - 1) - 2):
        before, multiple = multiple, before + multiple
    return multiple


def _tune_all(
    logits: Floats, wanted: Floats, extra: Floats | None, margin: float
) -> tuple[Floats, float]:
    """The weights into the last output, inputs × units, and the most by which they can miss."""
    weights, worst = np.empty_like(logits), 0.0
    for row in range(len(logits)):
        if extra is None:
            sums, probs = wanted[row, :1], np.ones(1)
        else:
            sums, probs = np.array([-margin, margin]), expit([-extra[row], extra[row]])
        # Proposition 12: given that a unit is the highest to fire, the earlier ones still fire as
        # they please. `sums` and `probs` are the distribution of what they add to the logit.
        for unit, logit in enumerate(logits[row]):
            weights[row, unit], miss = _tune(sums, probs, wanted[row, unit + 1])
            sums = np.concatenate([sums, sums + weights[row, unit]])
            probs = np.concatenate([probs * expit(-logit), probs * expit(logit)])
            # Each addition rounds the logit by half an ulp, here and in inference; σ′ ≤ 1/4.
            worst = max(worst, miss + (unit + 2) * math.ulp(np.abs(sums).max()) / 4)
    return weights, worst


def _tune(sums: Floats, probs: Floats, logit: float) -> tuple[float, float]:
    """The μ with Σ probs · σ(sums + μ) = σ(logit), and by how much it misses."""
    from scipy.optimize import brentq  # Slow to import, and needed nowhere else.

    if logit > 0:  # Probabilities near 0 keep their digits; those near 1 don't.
        weight, miss = _tune(-sums, probs, -logit)
        return -weight, miss

    def excess(weight: float) -> float:
        return float(probs @ expit(sums + weight) - expit(logit))

    low, high = logit - sums.max() - 1, logit - sums.min() + 1
    weight = brentq(excess, low, high, xtol=1e-15, maxiter=500, disp=False)
    return weight, abs(excess(weight))
