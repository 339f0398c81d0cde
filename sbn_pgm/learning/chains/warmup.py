"""The first steps of a deep network, with gradients that pass through its hidden units.

Chains alone let the last hidden layer explain the outputs by itself. They then hardly leave those
explanations, so the layers before it learn little. These steps share out the work first.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from sbn_pgm.learning.chains.batches import Layers, Outputs, log_bernoulli

__all__ = ["FromInputs", "FromOutputs", "WarmUp"]

_DRAWS = 3
_FIRST_BETA, _RAMP = 0.2, 0.3
"""The divergence from p(h | x) starts with the first as its weight, and gets its full weight within
the second's share of the warm-up. Otherwise many units would fall silent before they had a use."""


class WarmUp(Protocol):
    """A way to draw the hidden units of a batch, and the lower bound on log p(y | x) it gives."""

    parameters: list[Tensor]
    """What it trains beside the network."""

    def bound(
        self, layers: Layers, features: Tensor, outputs: Outputs, progress: float
    ) -> tuple[Tensor, Tensor]:
        """For each row, what to ascend at this `progress` from 0 to 1, and the bound itself."""

    def start(self, layers: Layers, features: Tensor, outputs: Outputs) -> np.ndarray:
        """A `Starter` for the chains."""


class FromInputs:
    """The importance-weighted bound of a few forward draws, for inputs that say much."""

    def __init__(self) -> None:
        self.parameters: list[Tensor] = []

    def bound(
        self, layers: Layers, features: Tensor, outputs: Outputs, progress: float
    ) -> tuple[Tensor, Tensor]:
        """See `WarmUp`."""
        bound = self._draw(layers, features, outputs)[1].logsumexp(0) - math.log(_DRAWS)
        return bound, bound

    def start(self, layers: Layers, features: Tensor, outputs: Outputs) -> np.ndarray:
        """The draw that explains the outputs best."""
        hidden, logs = self._draw(layers, features, outputs)
        best = torch.cat(hidden, -1).take_along_dim(logs.argmax(0)[None, :, None], dim=0)[0]
        return best.to(torch.uint8).cpu().numpy()

    def _draw(
        self, layers: Layers, features: Tensor, outputs: Outputs
    ) -> tuple[list[Tensor], Tensor]:
        """Each hidden layer, draws × rows × units, and log p(y | the last), draws × rows."""
        hidden, logits = [], linear(features, *layers[0]).expand(_DRAWS, -1, -1)
        for layer in layers[1:]:
            probs = logits.sigmoid()
            # The straight-through estimator: a draw has the gradient of its mean.
            hidden.append(probs + (_bernoulli(probs) - probs.detach()))
            logits = linear(hidden[-1], *layer)
        return [units.detach().round() for units in hidden], outputs.log_prob(logits)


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
        """See `WarmUp`."""
        first = linear(features, *layers[0])
        hidden, logits = self._draw(first, outputs)
        *priors, last = first, *(linear(h, *own) for h, own in zip(hidden, layers[1:], strict=True))
        means = [own.sigmoid() for own in logits]
        # No other term reads the first layer and its logits together, so its mean serves as well.
        divergence = sum(
            log_bernoulli(own, mean) - log_bernoulli(prior, units)
            for own, mean, prior, units in zip(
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
            own = linear(below, *layer)
            if layer is self._layers[-1]:
                own = own + first
            probs = own.detach().sigmoid()
            units = _bernoulli(probs)
            # With this slope in place of the sigmoid's, the gradient of a quadratic has no bias.
            hidden.insert(0, units + (units - probs).abs_() / 2 * (own - own.detach()))
            logits.insert(0, own)
            below = hidden[0] - 0.5
        return hidden, logits


def _bernoulli(probs: Tensor) -> Tensor:
    return torch.rand_like(probs).lt_(probs.detach())
