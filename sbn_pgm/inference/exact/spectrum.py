"""One output whose sums never merge, carried as a characteristic function instead.

σ(z) = ½ + ∫₀^∞ sin(tz) / sinh(πt) dt, and E exp(itz) is a product over independent sections. The
midpoint rule with step h is off by about exp(|z| − 2π/h), and the integrand is below rounding from
t = 12. So some 2 max|z| frequencies stand in for any number of distinct sums, to rounding in
absolute terms.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from sbn_pgm.inference.exact.logit_sums import LOG_SLACK, on_lattice
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import bit_table

__all__ = ["Spectrum", "irregular_output"]

_HIGHEST = 12.0


def irregular_output(readout: Floats) -> int | None:
    """The output whose weights are not multiples of one number, if there is exactly one."""
    (irregular,) = np.nonzero(~on_lattice(readout))
    return int(irregular[0]) if len(irregular) == 1 else None


class Spectrum:
    """The frequencies for one output of `readout`, given each section's outcomes × inputs."""

    def __init__(
        self, readout: Floats, starts: Ints, output: int, log_masses: Sequence[Floats]
    ) -> None:
        weights = readout[output]
        self.terms = [bit_table(b - a) @ weights[a:b] for a, b in pairwise(starts.tolist())]
        """What each outcome of each section adds to the logit; the first includes the bias."""
        self.terms[0] += weights[-1]
        self.rest = np.where(np.arange(len(readout))[:, None] == output, 0.0, readout)
        """The readout that is left to the running sums."""
        self.step = 2 * np.pi / (self._reach(log_masses) - LOG_SLACK)
        self.count = int(_HIGHEST / self.step) + 2

    def quadrature(self) -> tuple[Floats, Floats]:
        """Frequencies t, the first being 0, and weights w: σ(z) = ½ + Σ w sin(tz)."""
        frequencies = (np.arange(self.count - 1) + 0.5) * self.step
        return np.append(0, frequencies), np.append(0, self.step / np.sinh(np.pi * frequencies))

    def _reach(self, log_masses: Sequence[Floats]) -> float:
        """A bound that |z| passes with negligible probability, by Chernoff's inequality."""
        slopes = np.outer([-1, 1], 4.0 ** np.arange(-12, 2))[:, :, None, None]
        moments = sum(
            logsumexp(slopes * terms[:, None] + logs, axis=2, keepdims=True)
            for terms, logs in zip(self.terms, log_masses, strict=True)
        )
        return float(((moments - LOG_SLACK) / np.abs(slopes)).min(axis=1).max())
