"""Drawing the units layer by layer, many cases at a time. Arrays are units × cases."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.progress import progress_bar

__all__ = ["ForwardSampler", "Seed"]

Seed = int | np.random.Generator | None

_SURE = 5.0
_RARE = float(expit(-_SURE))


class ForwardSampler:
    """Forward sampling of one network from one random stream."""

    def __init__(self, net: Network, seed: Seed) -> None:
        self.net, self.rng = net, np.random.default_rng(seed)
        self.chunk = max(16, 2**16 // max(net.widths))
        """The number of cases that keeps a layer in the cache."""
        self._layers = [(_fastest(layer.weight), layer.bias[:, None]) for layer in net.layers]

    def hidden(self, x: Floats) -> Iterator[Floats]:
        """Each hidden layer in turn, for the input features `x`."""
        values = x
        for number in range(1, len(self._layers)):
            values = self.draw(self.logits(number, values))
            yield values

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


def _fastest(weight: Any) -> Any:
    return weight.toarray() if weight.shape[0] * weight.shape[1] <= 16 * weight.nnz else weight
