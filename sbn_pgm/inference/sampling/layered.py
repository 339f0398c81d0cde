"""Drawing the units layer by layer, many cases at a time. Arrays are units × cases."""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.progress import progress_bar

__all__ = ["ForwardSampler", "Seed", "fastest_form", "hidden_slices"]

Seed = int | np.random.Generator | None

_SURE = 5.0
"""A unit whose logit is further from 0 than this is nearly sure."""
_RARE = float(expit(-_SURE))


class ForwardSampler:
    """Forward sampling of one network from one random stream.

    Args:
        net: The network.
        seed: Makes the draws repeatable.
        blas: Whether dense layers are multiplied by BLAS. That is quicker, but its threads go on
            spinning after each product, which slows any Markov chains that run beside them.
    """

    def __init__(self, net: Network, seed: Seed, blas: bool = True) -> None:
        self.net, self.rng = net, np.random.default_rng(seed)
        self.chunk = max(16, 2**16 // max(net.widths))
        """The number of cases that keeps a layer in the cache."""
        self._layers = [
            (fastest_form(weight) if blas else weight, bias[:, None]) for weight, bias in net.layers
        ]

    def with_rng(self, rng: np.random.Generator) -> "ForwardSampler":
        """A sampler on the same arrays with another random stream, for another thread."""
        twin = copy.copy(self)
        twin.rng = rng
        return twin

    def hidden(self, x: Floats) -> Iterator[Floats]:
        """Each hidden layer in turn, for the input features `x`."""
        values = x
        for number in range(1, len(self._layers)):
            values = self.draw(self.logits(number, values))
            yield values

    def around(
        self, x: Floats, hidden: NDArray[np.int8], held: NDArray[np.bool_], clip: float = np.inf
    ) -> Iterator[tuple[slice, Floats]]:
        """Draw the hidden units that are not `held`, a layer at a time.

        Yields each layer's place among the hidden units and its *agreements*, units × cases: the
        logits, negated where a unit is off, so that σ of one is the probability of its value.

        Args:
            x: Input values, cases × inputs.
            hidden: Cases × hidden units. It has the values of the held units, and gets the others.
            held: A flag for each hidden unit.
            clip: The units are drawn as if no logit were larger than this.
        """
        values = self.net.encoding.features(x).T
        for number, units in enumerate(hidden_slices(self.net), start=1):
            logits, own = self.logits(number, values), held[units]
            values = self.draw(logits if clip == np.inf else logits.clip(-clip, clip))
            values[own] = hidden[:, units][:, own].T
            hidden[:, units] = values.T
            yield units, (2 * values - 1) * logits

    def output_logits(self, x: Floats, hidden: NDArray[np.int8]) -> Floats:
        """Cases × output units, from the arrays of `around`."""
        last = hidden_slices(self.net)[-1:]
        parents = hidden[:, last[0]] if last else self.net.encoding.features(x)
        return self.logits(-1, parents.T.astype(np.float64)).T

    def outputs(self, x: Floats | Ints, hidden: NDArray[np.int8] | None = None) -> Ints:
        """Output positions, rows × outputs, drawn for the input values `x`, rows × inputs.

        If there is an array `hidden`, hidden units × rows, their values are stored in it.
        """
        net = self.net
        y, offsets = np.empty((len(x), len(net.outputs)), np.int64), net.wiring.starts[1:] - net.d
        with progress_bar(len(x), "Sampling") as bar:
            for start in range(0, len(x), self.chunk):
                cases = slice(start, start + self.chunk)
                values = features = np.ascontiguousarray(net.encoding.features(x[cases]).T)
                for layer, values in enumerate(self.hidden(features)):
                    if hidden is not None:
                        hidden[offsets[layer] : offsets[layer + 1], cases] = values
                y[cases] = net.heads.sample(self.logits(-1, values).T, self.rng)
                bar.update(features.shape[1])
        return y

    def logits(self, number: int, parents: Floats) -> Floats:
        """The logits of layer `number`, counted from 1; −1 is the output layer."""
        weight, bias = self._layers[number - (number > 0)]
        logits = weight @ parents
        logits += bias
        return logits

    def draw(self, logits: Floats) -> Floats:
        """1 with probability σ(logit), else 0.

        Most units of a construction are nearly sure, so they take their likelier value without a
        random number each. A rare few are then picked to be tested for the other value, and the
        test is scaled so that the two stages together give exactly σ(−|logit|).
        """
        flat = logits.ravel()
        open_ = np.flatnonzero(np.abs(flat) < _SURE)
        if 2 * len(open_) >= len(flat):
            return (self.rng.random(logits.shape) < expit(logits)).astype(np.float64)
        values = flat > 0
        count = self.rng.binomial(len(flat), _RARE)
        picked = self.rng.choice(len(flat), count, replace=False, shuffle=False)
        values[picked] ^= self.rng.random(count) * _RARE < expit(-np.abs(flat[picked]))
        values[open_] = self.rng.random(len(open_)) < expit(flat[open_])
        return values.reshape(logits.shape).astype(np.float64)


def hidden_slices(net: Network) -> list[slice]:
    """Where each hidden layer stands among all the hidden units."""
    return [slice(*ends) for ends in pairwise((net.wiring.starts[1:-1] - net.d).tolist())]


def fastest_form(weight: Any) -> Any:
    """A sparse matrix as it is, or dense if that multiplies faster."""
    return weight.toarray() if weight.shape[0] * weight.shape[1] <= 16 * weight.nnz else weight
