"""The first steps of a deep network, with gradients that pass through its hidden units.

Chains alone let the last hidden layer explain the outputs by itself. They then hardly leave those
explanations, so the layers before it learn little. These steps share out the work first.
A small table with few outputs takes all its steps from forward draws, which its rows share.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from sbn_pgm.learning.chains.batches import Layers, Outputs, log_bernoulli, logits_of
from sbn_pgm.model.backend import to_numpy

__all__ = ["FromInputs", "FromOutputs", "SharedDraws", "forward_draws"]

_DRAWS = 3
_FIRST_BETA, _RAMP = 0.2, 0.3
"""The divergence from p(h | x) starts with the first as its weight, and gets its full weight within
the second's share of the warm-up. Otherwise many units would fall silent before they had a use."""


def forward_draws(layers: Layers, features: Tensor, draws: int) -> tuple[Tensor, Tensor]:
    """Draws from p(h | x) through which gradients pass, and the outputs' logits under them.

    Both are draws × rows × units.
    """
    logits = logits_of(features, layers[0]).expand(draws, -1, -1)
    hidden = [logits[..., :0]]
    for layer in layers[1:]:
        probs = logits.sigmoid()
        # The straight-through estimator: a draw has the gradient of its mean.
        hidden.append(_bernoulli(probs) + (probs - probs.detach()))
        logits = logits_of(hidden[-1], layer)
    return torch.cat(hidden, -1).detach(), logits


class FromInputs:
    """The importance-weighted bound of a few forward draws, for inputs that say much."""

    def __init__(self) -> None:
        self.parameters: list[Tensor] = []
        """What it trains beside the network."""

    def bound(
        self, layers: Layers, features: Tensor, outputs: Outputs, progress: float
    ) -> tuple[Tensor, Tensor]:
        """For each row, what to ascend at this `progress` from 0 to 1, and the bound itself."""
        logs = outputs.log_prob(forward_draws(layers, features, _DRAWS)[1])
        bound = logs.logsumexp(0) - math.log(_DRAWS)
        return bound, bound

    def start(self, layers: Layers, features: Tensor, outputs: Outputs) -> np.ndarray:
        """The draw that explains the outputs best."""
        hidden, logits = forward_draws(layers, features, _DRAWS)
        best = hidden.take_along_dim(outputs.log_prob(logits).argmax(0)[None, :, None], dim=0)[0]
        return best.to(torch.uint8).cpu().numpy()


class SharedDraws(FromInputs):
    """The same bound from many `draws`, which all rows with the same features share.

    The noise of chains does not fall as a fit improves. Here, where the network is right, the pulls
    of those rows on each draw cancel, and with them most of the noise.
    """

    def __init__(self, draws: int) -> None:
        super().__init__()
        self._draws = draws

    def bound(
        self, layers: Layers, features: Tensor, outputs: Outputs, progress: float
    ) -> tuple[Tensor, Tensor]:
        """As `FromInputs.bound`, but the mean of the gradient tends to the exact one."""
        keys = [row.tobytes() for row in to_numpy(features)]
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        units, log_prior = features[firsts], features.new_zeros(self._draws, len(firsts))
        for layer in layers[:-1]:
            logits = linear(units, *layer)
            units = _bernoulli(logits.detach().sigmoid().expand(*log_prior.shape, -1))
            log_prior = log_prior + log_bernoulli(logits, units)
        # Each weight is 1 / draws, and its gradient is the draw's score less the mean score.
        log_weights, (weight, bias) = (log_prior - log_prior.detach()).log_softmax(0), layers[-1]
        logs = outputs.log_prob(linear(units, weight)[:, groups] + bias)
        bound = (logs + log_weights[:, groups]).logsumexp(0)
        return bound, bound


class FromOutputs:
    """The ELBO of a *recognition network*: sigmoid layers from the outputs back to the first.

    Args:
        hidden: The widths of the hidden layers, first to last.
        means: The mean of each column of `Outputs.values`.
    """

    def __init__(self, hidden: Sequence[int], means: Tensor) -> None:
        self._means = means
        self._layers = [
            (torch.randn(units, parents).to(means) / math.sqrt(parents), means.new_zeros(units))
            for parents, units in pairwise([len(means), *reversed(hidden)])
        ]
        self.parameters = [part.requires_grad_() for layer in self._layers for part in layer]

    def bound(
        self, layers: Layers, features: Tensor, outputs: Outputs, progress: float
    ) -> tuple[Tensor, Tensor]:
        """As `FromInputs.bound`."""
        first = linear(features, *layers[0])
        hidden, logits = self._draw(first, outputs)
        *priors, last = first, *map(logits_of, hidden, layers[1:])
        means = [layer.sigmoid() for layer in logits]
        # No other term reads the first layer and its logits together, so its mean serves as well.
        divergence = sum(
            log_bernoulli(guess, mean) - log_bernoulli(prior, units)
            for guess, mean, prior, units in zip(
                logits, means, priors, [means[0], *hidden[1:]], strict=True
            )
        )
        logs, beta = outputs.log_prob(last), _FIRST_BETA + (1 - _FIRST_BETA) * progress / _RAMP
        return logs - min(1, beta) * divergence, logs - divergence

    def start(self, layers: Layers, features: Tensor, outputs: Outputs) -> np.ndarray:
        """A draw of the recognition network."""
        hidden, _ = self._draw(linear(features, *layers[0]), outputs)
        return torch.cat(hidden, 1).to(torch.uint8).cpu().numpy()

    def _draw(self, first: Tensor, outputs: Outputs) -> tuple[list[Tensor], list[Tensor]]:
        """Each hidden layer's units and logits, given the first layer's logits from the inputs."""
        hidden: list[Tensor] = []
        logits: list[Tensor] = []
        below = outputs.values - self._means
        if outputs.seen is not None:
            below = below * outputs.seen
        for layer in self._layers:
            guess = linear(below, *layer)
            if layer is self._layers[-1]:
                guess = guess + first
            probs = guess.detach().sigmoid()
            units = _bernoulli(probs)
            # With this slope in place of the sigmoid's, the gradient of a quadratic has no bias.
            hidden.insert(0, units + (units - probs).abs_() / 2 * (guess - guess.detach()))
            logits.insert(0, guess)
            below = hidden[0] - 0.5
        return hidden, logits


def _bernoulli(probs: Tensor) -> Tensor:
    return torch.rand_like(probs).lt_(probs.detach())
