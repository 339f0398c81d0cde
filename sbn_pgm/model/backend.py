"""The few operations that code shared by NumPy arrays and torch tensors needs.

torch is never imported here unless a tensor has arrived, so NumPy callers do not wait for it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

__all__ = ["Array", "concatenate", "constant", "log_sigmoid", "logsumexp", "to_numpy"]

Array = Any
"""A NumPy array or a torch tensor."""


def constant(values: NDArray[Any], like: Array) -> Array:
    """`values` with the type, dtype and device of `like`."""
    if isinstance(like, np.ndarray):
        return values.astype(like.dtype, copy=False)
    return like.new_tensor(values)


def to_numpy(values: Array) -> NDArray[Any]:
    """The numbers of `values` on the CPU, without any gradient."""
    return values if isinstance(values, np.ndarray) else values.detach().cpu().numpy()


def log_sigmoid(logits: Array) -> Array:
    """log σ(logits), accurate in both tails."""
    if isinstance(logits, np.ndarray):
        return special.log_expit(logits)
    import torch

    return torch.nn.functional.logsigmoid(logits)


def logsumexp(logs: Array) -> Array:
    """log Σ exp(logs) over the last axis, which is kept with length 1."""
    if isinstance(logs, np.ndarray):
        return special.logsumexp(logs, axis=-1, keepdims=True)
    return logs.logsumexp(-1, keepdim=True)


def concatenate(parts: Sequence[Array]) -> Array:
    """The parts joined along their last axis."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, axis=-1)
    import torch

    return torch.cat(list(parts), dim=-1)
