"""The normal prior on the weights, with a standard deviation for each layer.

Unless the user sets it, each is chosen to raise the *evidence*, the probability of the training
rows with the weights integrated out (MacKay, 1992). That needs no folds, so it costs little, and it
treats a row of count k exactly as k rows.
"""

import copy
import math
from collections.abc import Sequence

import numpy as np

from sbn_pgm.learning.curvature import Curvature
from sbn_pgm.learning.parameterization import Parameterization, Weights
from sbn_pgm.model.arrays import Floats

__all__ = ["WeightPrior"]

_BIAS_SCALE = 5.0
"""Keeps a state that never occurred from getting probability 0."""
_POSTERIOR_SCALE = 5.0
"""A posterior needs a prior, also where the point estimate had none."""
_FIRST_SPREAD = 1.4
"""Before any data, the standard deviation of a first-layer logit over the rows."""
_LATER_SCALE = 4.0
"""The same for a weight from a hidden unit, which must be large to pass that unit's state on."""
_LOOSER_FIRST, _LOOSER_LATER = 5.0, 2.0
"""What `loosen` multiplies those by."""
_GUESS_COUNT = 2.0
"""The guesses count for this many well-determined weights."""


class WeightPrior:
    """Independent normal distributions around the centre of a parameterization.

    Args:
        parameterization: What is trained.
        count: The number of observations. The penalty is in nats a row, like the loss.
        scale: The standard deviation of every weight, which leaves the biases free; infinite for
            no prior. With None, `update` chooses one for each layer.
    """

    def __init__(
        self, parameterization: Parameterization, count: float, scale: float | None
    ) -> None:
        wiring, self._own, self._count = parameterization.wiring, parameterization, count
        self.is_chosen = scale is None
        """Whether the scales come from the rows."""
        self._layers = wiring.layer_of(
            wiring.parents[: wiring.connections * isinstance(parameterization, Weights)]
        )
        self._guesses = np.full(len(wiring.widths) - 1, scale or _LATER_SCALE, dtype=np.float64)
        if self.is_chosen:
            self._guesses[0] = _FIRST_SPREAD / parameterization.feature_norm
        self.scales = self._guesses

    @property
    def scales(self) -> Floats:
        """The standard deviation of each layer's weights."""
        return self._scales

    @scales.setter
    def scales(self, scales: Floats) -> None:
        each = np.full(len(self._own.start), _BIAS_SCALE if self.is_chosen else math.inf)
        each[: len(self._layers)] = scales[self._layers]
        self._scales = scales
        self.precisions: Floats = each**-2 / self._count
        """For each value, 1 / (variance × count)."""

    @classmethod
    def proper(
        cls, parameterization: Parameterization, count: float, scales: Sequence[float]
    ) -> "WeightPrior":
        """The prior for a posterior: these scales, with a wide one where they are infinite."""
        prior = cls(parameterization, count, None)
        prior.scales = np.where(np.isinf(scales), _POSTERIOR_SCALE, scales)
        return prior

    def with_count(self, count: float) -> "WeightPrior":
        """The same prior, for another number of observations."""
        other = copy.copy(self)
        other._count = count
        other.scales = self.scales
        return other

    def penalty(self, values: Floats) -> tuple[float, Floats]:
        """−log density / count, up to a constant, and its gradient."""
        offsets = values - self._own.centre
        gradient = self.precisions * offsets
        return float(gradient @ offsets) / 2, gradient

    def update(self, values: Floats, curvature: Curvature) -> float:
        """Move the scales towards the greatest evidence; returns the largest change in their logs.

        A layer's variance becomes its sum of squared weights over the number of weights that the
        rows determine. A weight counts towards that by the rows' share in its total curvature.
        """
        own, layers, count = self._own, self._layers, len(self.scales)
        data = curvature.of_weights
        determined = data / (data + self.precisions[: len(layers)])
        # Adding one number to all logits of a softmax changes nothing, so it has one unit to spare.
        sizes = own.heads.widths[own.heads.owners]
        spare = np.where(own.heads.softmax & (sizes > 2), 1 / sizes, 0)
        last = layers == count - 1
        determined[last] *= 1 - spare[own.wiring.children[last] - own.wiring.starts[-2]]
        squares = np.bincount(layers, np.square(values - own.centre)[: len(layers)], count)
        variances = (squares + _GUESS_COUNT * self._guesses**2) / (
            np.bincount(layers, determined, count) + _GUESS_COUNT
        )
        # Small later weights determine no earlier ones, and both would then shrink to nothing.
        variances[1:] = variances[1:].clip(_LATER_SCALE**2)
        before, self.scales = self.scales, np.sqrt(variances)
        return float(np.abs(np.log(self.scales / before)).max())

    def loosen(self) -> None:
        """If the scales are chosen, begin that choice again, from wider ones than at first."""
        if self.is_chosen:
            self.scales = np.r_[_LOOSER_FIRST * self._guesses[0], _LOOSER_LATER * self._guesses[1:]]

    def complexity(self, curvature: Curvature) -> float:
        """−log evidence less the penalised loss at its minimum, by Laplace's approximation."""
        ratios = curvature.of_weights / self.precisions[: len(self._layers)]
        return float(np.log1p(ratios).sum()) / (2 * self._count)
