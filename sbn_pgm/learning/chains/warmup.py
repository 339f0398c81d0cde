"""The first steps of a deep network, with gradients that pass through its hidden units.

Chains alone let the last hidden layer explain the outputs by itself. They then hardly leave those
explanations, so the layers before it learn little. These steps share out the work first.
A small table with few outputs takes all its steps from forward draws, which its rows share.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from sbn_pgm.learning.chains.layers import Layers, bernoulli, log_bernoulli, sent
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.coding import MISSING

__all__ = ["Estimate", "Recognition", "from_inputs", "from_shared_draws"]

_DRAWS = 3
_FIRST_BETA, _RAMP = 0.2, 0.3
"""The divergence from p(h | x) starts with the first as its weight, and gets its full weight within
the second's share of the warm-up. Otherwise many units would fall silent before they had a use."""


class Estimate(NamedTuple):
    """What draws of the hidden units say of log p(y|x) for each row."""

    objective: Tensor
    """What to ascend."""
    bound: Tensor
    """On average a lower bound."""
    hidden: Tensor
    """A draw, rows × hidden units, at which a chain may begin."""


def from_inputs(layers: Layers) -> Estimate:
    """The importance-weighted bound of a few forward draws, for inputs that say much, and the draw
    that explains the outputs best."""
    hidden, logs = layers.forward_draws(_DRAWS)
    bound = logs.logsumexp(0) - math.log(_DRAWS)
    return Estimate(bound, bound, hidden.take_along_dim(logs.argmax(0)[None, :, None], dim=0)[0])


def from_shared_draws(layers: Layers, draws: int) -> Tensor:
    """The same bound from many `draws`, which all rows with the same features share.

    The mean of its gradient tends to the exact one. The noise of chains does not fall as a fit
    improves. Here, where the network is right, the pulls of those rows on each draw cancel, and
    with them most of the noise.
    """
    keys = [row.tobytes() for row in to_numpy(layers.features)]
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    logits, log_prior = layers.biases[0][firsts], layers.features.new_zeros(draws, len(firsts))
    # The outputs' biases differ between the rows that share a draw, so they are added afterwards.
    for weight, bias in zip(layers.weights, [*layers.biases[1:-1], None], strict=True):
        units = bernoulli(logits.detach().sigmoid().expand(*log_prior.shape, -1))
        log_prior, logits = log_prior + log_bernoulli(logits, units), linear(units, weight, bias)
    # Each weight is 1 / draws, and its gradient is the draw's score less the mean score.
    log_weights = (log_prior - log_prior.detach()).log_softmax(0)
    logs = layers.log_outputs(logits[:, groups] + layers.biases[-1])
    return (logs + log_weights[:, groups]).logsumexp(0)


class Recognition:
    """The ELBO of a *recognition network*: sigmoid layers from the outputs back to the first.

    Args:
        hidden: The widths of the hidden layers, first to last.
        means: The mean of each output unit.
    """

    def __init__(self, hidden: Sequence[int], means: Tensor) -> None:
        self._means = means
        self._layers = [
            (torch.randn(units, parents).to(means) / math.sqrt(parents), means.new_zeros(units))
            for parents, units in pairwise([len(means), *reversed(hidden)])
        ]
        self.parameters = [part.requires_grad_() for layer in self._layers for part in layer]

    def estimate(self, layers: Layers, progress: float) -> Estimate:
        """The estimate at this `progress` of the warm-up, from 0 to 1."""
        seen = sent(layers.y[:, layers.heads.owners] != MISSING, self._means)
        below = (layers.output_units() - self._means) * seen
        hidden, guesses = list[Tensor](), list[Tensor]()
        for layer in self._layers:
            guess = linear(below, *layer)
            if layer is self._layers[-1]:
                guess = guess + layers.biases[0]
            units = bernoulli(probs := guess.detach().sigmoid())
            # With this slope in place of the sigmoid's, the gradient of a quadratic has no bias.
            hidden.insert(0, units + (units - probs).abs_() / 2 * (guess - guess.detach()))
            guesses.insert(0, guess)
            below = hidden[0] - 0.5
        *priors, last = layers.logits(hidden)
        means = [guess.sigmoid() for guess in guesses]
        # No other term reads the first layer and its logits together, so its mean serves as well.
        terms = zip(guesses, means, priors, [means[0], *hidden[1:]], strict=True)
        divergence = sum(
            log_bernoulli(guess, mean) - log_bernoulli(prior, units)
            for guess, mean, prior, units in terms
        )
        logs, beta = layers.log_outputs(last), _FIRST_BETA + (1 - _FIRST_BETA) * progress / _RAMP
        return Estimate(logs - min(1, beta) * divergence, logs - divergence, torch.cat(hidden, 1))
