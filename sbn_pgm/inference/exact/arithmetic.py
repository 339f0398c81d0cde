"""The two forms in which the engine holds probabilities, behind one set of operations.

`Linear` is fast and has a tiny absolute error. `Log` keeps relative accuracy at any size.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

__all__ = ["Arithmetic", "Linear", "Log", "bits_of"]

_TINY = torch.finfo(torch.float64).tiny


def bits_of(start: int, stop: int, width: int, device: torch.device) -> Tensor:
    """The bits of the codes from `start` up to `stop`, a column each, above a row of ones."""
    codes = torch.arange(2 * start + 1, 2 * stop + 1, 2, device=device)
    shifts = torch.arange(width, -1, -1, device=device)
    return ((codes >> shifts[:, None]) & 1).double()


class Linear:
    """Probabilities as they are."""

    zero, one = 0.0, 1.0

    def from_log(self, logs: Tensor) -> Tensor:
        return logs.exp()

    def sigmoid(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def to_log(self, values: Tensor) -> Tensor:
        # The floor keeps gradients finite. What lies near it is computed again in `Log`.
        return values.clamp_min(_TINY).log()

    def mul(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def sum(self, values: Tensor, dim: int) -> Tensor:
        return values.sum(dim)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a.bmm(b) if a.ndim == 3 else a @ b

    def add_matmul(self, total: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
        """total + a @ b, which may overwrite `total`."""
        if total is None:
            return a @ b
        return total.addmm_(a, b) if a.ndim == 2 else total.baddbmm_(a, b)

    def add_at(self, total: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        """`total` with the rows of `values` added at `rows`, which may overwrite it."""
        return total.index_add_(0, rows, values)

    def outer(self, factors: Sequence[Tensor]) -> Tensor:
        """The joint of independent factors [..., states, cases]; the first varies slowest."""
        if len(factors) == 1:
            return factors[0]
        half = len(factors) // 2
        a, b = self.outer(factors[:half]), self.outer(factors[half:])
        return self.mul(a.unsqueeze(-2), b.unsqueeze(-3)).flatten(-3, -2)

    def joint(self, logits: Tensor) -> Tensor:
        """The probability of each state of n independent units: [..., n, cases] to 2^n rows."""
        if not logits.shape[-2]:
            return logits.new_full((*logits.shape[:-2], 1, logits.shape[-1]), self.one)
        # Each value gets a sigmoid of its own, since 1 − σ(z) would lose the tail.
        return self.outer(self.sigmoid(torch.stack([-logits, logits], dim=-2)).unbind(-3))


class Log(Linear):
    """Probabilities as their logarithms."""

    zero, one = -math.inf, 0.0

    def from_log(self, logs: Tensor) -> Tensor:
        return logs

    def sigmoid(self, logits: Tensor) -> Tensor:
        return logsigmoid(logits)

    def to_log(self, values: Tensor) -> Tensor:
        return values

    def mul(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor, dim: int) -> Tensor:
        peak = _finite(values.detach().amax(dim, keepdim=True))
        return _log((values - peak).exp().sum(dim)) + peak.squeeze(dim)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        rows = _finite(a.detach().amax(-1, keepdim=True))
        columns = _finite(b.detach().amax(-2, keepdim=True))
        scaled = (a - rows).exp() @ (b - columns).exp()
        if scaled.min() > 1e-280:
            return scaled.log() + rows + columns
        # Some entry owes its value to terms that underflowed, so shift each sum by its own peak.
        span = max(1, 2**18 // scaled.numel())
        total = torch.full_like(scaled, self.zero)
        for left, right in zip(a.split(span, -1), b.split(span, -2), strict=True):
            total = self._add(total, self.sum(left.unsqueeze(-1) + right.unsqueeze(-3), -2))
        return total

    def add_matmul(self, total: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
        return self.matmul(a, b) if total is None else self._add(total, self.matmul(a, b))

    def add_at(self, total: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        places = rows[:, None].expand_as(values)
        peak = _finite(total.detach().scatter_reduce(0, places, values.detach(), "amax"))
        return _log((total - peak).exp().index_add(0, rows, (values - peak[rows]).exp())) + peak

    def _add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.sum(torch.stack([a, b]), 0)


Arithmetic = Linear | Log


def _finite(peak: Tensor) -> Tensor:
    return peak.nan_to_num(neginf=0.0)


def _log(values: Tensor) -> Tensor:
    """The logarithm, with a gradient of 0 rather than NaN at 0."""
    return torch.where(values > 0, values.clamp_min(_TINY).log(), -math.inf)
