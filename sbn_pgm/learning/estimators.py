"""The mean of log p(y|x) over counted rows, with gradients: exact, or estimated from particles."""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, logsigmoid

from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.tables import Observations
from sbn_pgm.inference.completion import complete
from sbn_pgm.learning.layers import DenseLayers
from sbn_pgm.learning.parameterization import Parameterization
from sbn_pgm.model import Prior
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Estimator", "Exact", "Sampled"]

_KEPT = 4
"""Particles per row that go through the backward pass."""
_SCORED_ROWS = 1024
_MAX_UNITS = 2**28
"""The most unit values in the particles of one batch: 1 GiB."""

_Layers = list[tuple[Tensor, Tensor]]


class Exact:
    """The engine's likelihood of every distinct row, weighted by its count."""

    name: ClassVar = "exact"
    rate: ClassVar = 0.25
    """The default learning rate, in units of the parameterization."""
    interval: ClassVar = 10
    """Steps between scores."""
    patience: ClassVar = 100
    """Steps in which the score must improve."""

    def __init__(
        self,
        parameterization: Parameterization,
        rows: Observations,
        prior: Prior,
        device: torch.device,
    ) -> None:
        encoding = InputEncoding.of_width(rows.inputs, parameterization.wiring.widths[0])
        filled = complete(encoding, prior, rows.x, 16, np.random.default_rng(0))
        self._likelihood = parameterization.likelihood(filled.x, rows.y[filled.rows], device)
        self._rows = torch.tensor(filled.rows, device=device)
        self._log_weights = torch.tensor(filled.log_weights, device=device)
        self._shares = torch.tensor(rows.counts / rows.counts.sum(), device=device)
        self.cost = self._likelihood.plan.cost
        self.max_steps = int(np.clip(1e12 / max(self.cost, 1), 200, 8000))

    def __call__(self, parameters: Tensor) -> Tensor:
        logs = self._likelihood(parameters)
        if len(logs) > len(self._shares):
            logs, zeros = logs + self._log_weights, torch.zeros_like(self._shares)
            peaks = zeros.scatter_reduce(0, self._rows, logs.detach(), "amax", include_self=False)
            logs = zeros.index_add(0, self._rows, (logs - peaks[self._rows]).exp()).log() + peaks
        return logs @ self._shares

    @torch.no_grad()
    def score(self, parameters: Tensor) -> float:
        """The loss in nats a row."""
        return -self(parameters).item()


class Sampled:
    """The importance-weighted bound log (1/K) Σ_k p(y | h_k), h_k ~ p(h | x), on minibatches.

    Its gradient is Σ_k w_k ∇ log p(y, h_k | x), where w_k ∝ p(y | h_k). That is the exact gradient
    with the particles in place of the posterior, and its bias falls as 1/K. Two things make it
    quick without changing its mean: the rows of a batch share their random numbers, and only a
    few particles, drawn by weight, are differentiated.
    """

    name: ClassVar = "sampled"
    rate: ClassVar = 0.08
    interval: ClassVar = 100
    patience: ClassVar = 500

    def __init__(
        self,
        parameterization: Parameterization,
        rows: Observations,
        prior: Prior,
        device: torch.device,
        batch_size: int,
        particles: int,
    ) -> None:
        wiring = parameterization.wiring
        self._batch_size = min(batch_size, len(rows.counts))
        # A table smaller than a batch spends what it saves on more particles.
        factor = batch_size // self._batch_size
        self._particles = particles * factor if len(wiring.widths) > 2 else 1
        self._kept = min(_KEPT * factor, self._particles)
        draws = self._batch_size * self._particles
        if draws * wiring.units > _MAX_UNITS:
            raise TooLargeError(
                f"Expected batch_size × particles × units of at most {_MAX_UNITS:,}, "
                f"got {draws * wiring.units:,}. Lower batch_size or particles."
            )
        self._layers = DenseLayers(wiring, device)
        self.max_steps = int(np.clip(6e11 / max(draws * self._layers.entries, 1), 1000, 7000))
        # float32 is twice as quick, but would lose the small differences of large weights.
        large = np.abs(parameterization.parameters(parameterization.start)).max() > 1e3
        self._dtype = torch.float64 if large else torch.float32

        encoding = InputEncoding.of_width(rows.inputs, wiring.widths[0])
        self._heads = OutputHeads.of_width(rows.outputs, wiring.widths[-1])
        x = complete(encoding, prior, rows.x, 1, np.random.default_rng(0)).x
        self._x = torch.tensor(encoding.features(x), dtype=self._dtype, device=device)
        self._y = torch.tensor(self._heads.indicators(rows.y), dtype=self._dtype, device=device)
        self._shares = torch.tensor(rows.counts / rows.counts.sum(), device=device)
        self._cumulative = self._shares.cumsum(0)
        self._scored = self._draw_rows(_SCORED_ROWS)
        self._score_noise = self._noise(wiring.widths[1:-1])

    def __call__(self, parameters: Tensor) -> Tensor:
        layers = self._layers(parameters.to(self._dtype))
        rows, shares = self._draw_rows(self._batch_size)
        with torch.no_grad():
            noise = self._noise(tuple(len(bias) for _, bias in layers[:-1]))
            hidden, log_weights = self._propose(layers, rows, noise)
            kept = _systematic(log_weights.softmax(-1).cumsum(-1), self._kept)
        units, log_joint = self._x[rows, None], self._x.new_zeros(kept.shape)
        for (weight, bias), particles in zip(layers, hidden, strict=False):
            logits = linear(units, weight, bias)
            units = particles[torch.arange(len(rows), device=rows.device)[:, None], kept]
            log_joint += logsigmoid((2 * units - 1) * logits).sum(-1)
        log_joint += self._log_outputs(linear(units, *layers[-1]), rows)
        surrogate = log_joint.mean(-1)
        return (self._bound(log_weights) + (surrogate - surrogate.detach())).double() @ shares

    @torch.no_grad()
    def score(self, parameters: Tensor) -> float:
        """The loss in nats a row, always on the same rows and random numbers, so scores compare."""
        layers = self._layers(parameters.to(self._dtype))
        rows, shares = self._scored
        bounds = [
            self._bound(self._propose(layers, batch, self._score_noise)[1])
            for batch in rows.split(self._batch_size)
        ]
        return -(torch.cat(bounds).double() @ shares).item()

    def _draw_rows(self, count: int) -> tuple[Tensor, Tensor]:
        """Rows and their weights: all if they are few, else a draw in proportion to the counts."""
        if len(self._shares) <= count:
            return torch.arange(len(self._shares), device=self._shares.device), self._shares
        rows = _invert(self._cumulative, _uniform(self._shares, count))
        return rows, self._shares.new_full((count,), 1 / count)

    def _noise(self, widths: tuple[int, ...]) -> list[Tensor]:
        """Logistic thresholds, particles × units: a unit fires if its logit is above its own."""
        return [_uniform(self._x, self._particles, width).logit_() for width in widths]

    def _propose(
        self, layers: _Layers, rows: Tensor, noise: list[Tensor]
    ) -> tuple[list[Tensor], Tensor]:
        """Each hidden layer's values, rows × particles × units, and log p(y | those)."""
        units, hidden = self._x[rows, None], []
        for (weight, bias), thresholds in zip(layers, noise, strict=False):
            logits = (units @ weight.T).expand(-1, self._particles, -1).contiguous()
            units = logits.gt_(thresholds - bias)
            hidden.append(units)
        return hidden, self._log_outputs(linear(units, *layers[-1]), rows)

    def _log_outputs(self, logits: Tensor, rows: Tensor) -> Tensor:
        return (self._heads.terms(logits) * self._y[rows, None]).sum(-1)

    def _bound(self, log_weights: Tensor) -> Tensor:
        return log_weights.logsumexp(-1) - math.log(self._particles)


Estimator = Exact | Sampled


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return torch.rand(shape, dtype=like.dtype, device=like.device)


def _invert(cumulative: Tensor, levels: Tensor) -> Tensor:
    # The last sum may round to just under a level.
    return torch.searchsorted(cumulative, levels, right=True).clamp(max=cumulative.shape[-1] - 1)


def _systematic(cumulative: Tensor, count: int) -> Tensor:
    """For each row of cumulative weights, `count` evenly spaced draws."""
    steps = torch.arange(count, device=cumulative.device)
    return _invert(cumulative, (_uniform(cumulative, len(cumulative), 1) + steps) / count)
