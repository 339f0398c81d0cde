"""Which units belong to which variable, and the features that they hold for its value.

An array `x` of values is rows × variables. It holds the position of a discrete variable's state or
the number of a real input, and NaN where the value is missing.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.backend import Array, constant, namespace, to_numpy
from sbn_pgm.model.variable import Input, Real

__all__ = ["Encoding"]


class Encoding:
    """The variables' units, side by side in the order of the variables.

    A real input and a two-state variable have one unit, and a one-state variable has none. Any
    other has a unit for each state if `one_hot`, and otherwise for each bit of its binary code.

    Example:
        >>> from sbn_pgm import Real, Variable
        >>> inputs = [Variable("size", ["S", "M", "L"]), Real("price")]
        >>> Encoding(inputs).features(np.array([[2, 9.5]]))
        array([[0. , 0. , 1. , 9.5]])
        >>> Encoding(inputs, one_hot=False).features(np.array([[2, 9.5]]))
        array([[1. , 0. , 9.5]])
    """

    def __init__(self, variables: Sequence[Input], one_hot: bool = True) -> None:
        self.variables = tuple(variables)
        self.sizes = np.array([0 if isinstance(v, Real) else v.size for v in variables], np.int64)
        """The number of states of each variable; 0 for a real input."""
        self.is_real = self.sizes == 0
        self.one_hot = one_hot and bool((self.sizes > 2).any())
        """Whether there are variables of over two states, and they have a unit for each."""
        bits = np.array([1 if isinstance(v, Real) else v.bits for v in variables], np.int64)
        self.widths: Ints = np.where(one_hot & (self.sizes > 2), self.sizes, bits)
        """The number of units of each variable."""
        self.width = int(self.widths.sum())
        self.slices = [slice(*ends) for ends in pairwise([0, *self.widths.cumsum().tolist()])]
        """The units of each variable."""
        self.owners: Ints = np.repeat(np.arange(len(variables)), self.widths)
        """For each unit, the place of its variable."""
        self.ranks: Ints = np.arange(self.width) - (self.widths.cumsum() - self.widths)[self.owners]
        """For each unit, its number among the units of its variable."""
        self._reals = [variable for variable in variables if isinstance(variable, Real)]
        self._real_units = np.flatnonzero(self.is_real[self.owners])
        squashes = [variable.squash for variable in self._reals]
        self._squashed_units = as_run(self._real_units.compress([s is not None for s in squashes]))
        self._centres, self._radii = np.reshape([s for s in squashes if s is not None], (-1, 2)).T

    def units(self, places: Sequence[int] | Ints) -> Ints:
        """The units of the variables at `places`, ascending."""
        return np.flatnonzero(np.isin(self.owners, places))

    def features(self, x: Array) -> Array:
        """Rows × features, from rows × variables.

        A missing real input takes its mean. The features of a missing discrete one are NaN; see
        `sbn_pgm.inference.completion`. A floating tensor gives one, with gradients to real inputs.
        """
        values = to_numpy(x)
        features = values[..., self.owners].astype(np.float64, copy=False)
        for place in np.flatnonzero(self.widths > 1).tolist():
            units = self.slices[place]
            features[..., units] = self._states(features[..., units], units)
        if self._reals and (missing := np.isnan(values)).any():
            missing = missing[..., self.is_real]
            means = self._means(missing.reshape(-1, len(self._reals)).any(axis=0))
            features[..., self._real_units] = np.where(missing, means, values[..., self.is_real])
        if x is not values:
            features, reals = constant(features, x), self._real_units
            if self._reals:
                given = x[..., np.flatnonzero(self.is_real)]
                features[..., reals] = given.where(~given.isnan(), features[..., reals])
        return self._squashed(features)

    def _squashed(self, features: Array) -> Array:
        """`features`, in which those of the inputs with a `Real.squash` have been squashed."""
        if len(self._radii):
            centres, radii = constant(self._centres, features), constant(self._radii, features)
            units, xp = self._squashed_units, namespace(features)
            # The square of a huge offset would overflow. `hypot` avoids that too, but is slow.
            reach = 1e100 * min(float(self._radii.min()), 1e100)
            offsets = (features[..., units] - centres).clip(-reach, reach)
            lengths = offsets * (1 / radii)
            features[..., units] = offsets / xp.sqrt(lengths * lengths + 1) + centres
        return features

    def _states(self, positions: Floats, units: slice) -> Floats:
        """The features of one discrete variable, from its positions repeated for each of them."""
        ranks = self.ranks[units]
        spelt = positions == ranks if self.one_hot else positions // 2 ** ranks[::-1] % 2
        return np.where(np.isnan(positions), np.nan, spelt)

    def _means(self, needed: Array) -> Floats:
        for variable, is_needed in zip(self._reals, needed, strict=True):
            if is_needed and variable.mean is None:
                raise ValueError(
                    f"Expected a value of {variable.name!r} in every row: this network has no "
                    "mean to stand in for it. Fill the gaps, or use Real(name, mean)."
                )
        return np.array([variable.mean or 0.0 for variable in self._reals])
