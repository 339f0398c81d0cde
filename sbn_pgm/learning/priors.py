"""The prior on the trained values: independent normal or Student's t distributions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sbn_pgm.model.arrays import Floats

__all__ = ["WeightPrior"]


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """A distribution for each value. The arrays are values, or members of a batch × values."""

    centre: Floats
    scales: Floats
    """Infinite where a value is free."""
    degrees: Floats
    """Student's degrees of freedom: 1 is Cauchy's distribution, and infinity the normal one."""
    count: float | Floats
    """The number of observations. The penalty is in nats a row, like the loss."""

    @classmethod
    def normal(cls, centre: Floats, scales: Floats | float, count: float | Floats) -> "WeightPrior":
        """Normal distributions with these standard deviations."""
        return cls(centre, np.full_like(centre, scales), np.full_like(centre, np.inf), count)

    @classmethod
    def stack(cls, priors: Sequence["WeightPrior"], counts: Floats) -> "WeightPrior":
        """One for a batch, in float32, whose members are each prior with each of the `counts`."""
        fields: Any = np.array([(p.centre, p.scales, p.degrees) for p in priors], np.float32)
        centre, scales, degrees = fields.swapaxes(0, 1).repeat(len(counts), axis=1)
        column: Any = np.tile(counts, len(priors))[:, None].astype(np.float32)
        return cls(centre, scales, degrees, column)

    @cached_property
    def is_flat(self) -> bool:
        """Whether every value is free."""
        return bool((self.scales == math.inf).all())

    @cached_property
    def precisions(self) -> Floats:
        """The curvature of the penalty at the centre."""
        return (1 + 1 / self.degrees) / (self.scales**2 * self.count)

    def curvatures(self, values: Floats) -> Floats:
        """The precisions of the normal prior that pulls on `values` as this one does."""
        return self.precisions / (1 + self._tails * np.square(values - self.centre))

    def penalty(self, values: Floats) -> tuple[float, Floats]:
        """−log density / count, up to a constant and summed over a batch, and its gradient."""
        offsets = values - self.centre
        gradient = self.precisions * offsets
        if not self._has_tails:
            return float(np.vdot(gradient, offsets)) / 2, gradient
        # With r = offset² / (degrees × scale²), the penalty is the normal one × log(1 + r) / r.
        ratios = self._tails * np.square(offsets) + 1e-20
        value = np.vdot(gradient, offsets * np.log1p(ratios) / ratios)
        return float(value) / 2, gradient / (1 + ratios)

    def penalised(
        self, loss: Callable[[Floats], tuple[float, Floats]], values: Floats
    ) -> tuple[float, Floats]:
        """The `loss` plus the penalty, and the gradient of that."""
        (value, gradient), (penalty, pull) = loss(values), self.penalty(values)
        return value + penalty, gradient + pull

    @cached_property
    def _tails(self) -> Floats:
        return 1 / (self.degrees * self.scales**2)

    @cached_property
    def _has_tails(self) -> bool:
        return bool(self._tails.any())
