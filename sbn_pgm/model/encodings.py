"""From the values of the inputs to the features that the first layer reads.

An array `x` of input values is rows × inputs. It holds the position of a discrete input's state or
the number of a real input, and NaN where the input is missing.
"""

from collections.abc import Sequence

import numpy as np

from sbn_pgm.model.arrays import Floats, as_run
from sbn_pgm.model.backend import Array, constant, namespace, to_numpy
from sbn_pgm.model.units import UnitLayout
from sbn_pgm.model.variable import Input, Real

__all__ = ["InputEncoding"]


class InputEncoding(UnitLayout):
    """Each input's features: its value if real, and else one-hot or the bits of its binary code.

    Example:
        >>> from sbn_pgm import Real, Variable
        >>> inputs = [Variable("size", ["S", "M", "L"]), Real("price")]
        >>> InputEncoding(inputs, one_hot=True).features(np.array([[2, 9.5]]))
        array([[0. , 0. , 1. , 9.5]])
        >>> InputEncoding(inputs, one_hot=False).features(np.array([[2, 9.5]]))
        array([[1. , 0. , 9.5]])
    """

    def __init__(self, variables: Sequence[Input], one_hot: bool) -> None:
        super().__init__(variables, one_hot)
        self.variables = tuple(variables)
        self.one_hot = one_hot and bool((self.widths > 2).any())
        """Whether the inputs of over two states are one-hot."""
        self.is_real = np.array([isinstance(v, Real) for v in variables], dtype=bool)
        """For each input, whether it is real."""
        self._reals = [variable for variable in variables if isinstance(variable, Real)]
        self._real_units = np.flatnonzero(self.is_real[self.owners])
        squashes = [variable.squash for variable in self._reals]
        self._squashed_units = self._real_units.compress([s is not None for s in squashes])
        self._centres, self._radii = np.reshape([s for s in squashes if s is not None], (-1, 2)).T
        self._reach = 1e100 * float(self._radii.min(initial=1e100))

    def features(self, x: Array) -> Array:
        """Rows × features, from rows × inputs.

        A missing real input takes its mean. The features of a missing discrete input are NaN; see
        `sbn_pgm.inference.completion`. A floating tensor gives one, with gradients to real inputs.
        """
        values = to_numpy(x)
        features = values[..., self.owners].astype(np.float64, copy=False)
        for place in np.flatnonzero(self.widths > 1).tolist():
            units = self.slices[place]
            features[..., units] = self._states(features[..., units], units)
        if not self._reals:
            return features if x is values else constant(features, x)
        if (missing := np.isnan(values)).any():
            missing = missing[..., self.is_real]
            means = self._means(missing.reshape(-1, len(self._reals)).any(axis=0))
            features[..., self._real_units] = np.where(missing, means, values[..., self.is_real])
        if x is values:
            return self._squashed(features)
        result, given = constant(features, x), x[..., np.flatnonzero(self.is_real)]
        result[..., self._real_units] = given.where(~given.isnan(), result[..., self._real_units])
        return self._squashed(result)

    def _squashed(self, features: Array) -> Array:
        """`features`, in which those of the inputs with a `Real.squash` have been squashed."""
        if len(self._squashed_units):
            centres, radii = constant(self._centres, features), constant(self._radii, features)
            units, xp = as_run(self._squashed_units), namespace(features)
            # The square of a huge offset would overflow. `hypot` avoids that too, but is slow.
            offsets = (features[..., units] - centres).clip(-self._reach, self._reach)
            lengths = offsets * (1 / radii)
            features[..., units] = offsets / xp.sqrt(lengths * lengths + 1) + centres
        return features

    def _states(self, positions: Floats, units: slice) -> Floats:
        """The features of one discrete input, from its positions repeated for each of them."""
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
