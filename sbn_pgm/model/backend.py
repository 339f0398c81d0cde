"""The operations that code shared by NumPy arrays and torch tensors needs.

Most functions have the same name and arguments in both libraries, and shared code calls them on
`namespace(array)`. This module holds those that differ. torch is never imported here, so NumPy
callers do not wait for it.
"""

import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "Array",
    "add_at",
    "concatenate",
    "constant",
    "detached",
    "full",
    "log_sigmoid",
    "logsumexp",
    "max_at",
    "namespace",
    "off_and_on",
    "permuted",
    "replaced_at",
    "shared",
    "split",
    "sum_log_sigmoid",
    "take",
    "to_numpy",
]

Array = Any
"""A NumPy array or a torch tensor."""

_LARGEST_EXPONENT = 708.0
"""The exponential of this number, and that of its negative, are both normal float64 values."""


def namespace(array: Array) -> Any:
    """The module `numpy` or `torch`, whichever `array` belongs to."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def constant(values: NDArray[Any], like: Array) -> Array:
    """`values` with the type, dtype and device of `like`."""
    if isinstance(like, np.ndarray):
        return values.astype(like.dtype, copy=False)
    return like.new_tensor(values)


def shared(values: Array, like: Array) -> Array:
    """As `constant`, but without a copy where none is needed. The result must not be changed."""
    if isinstance(like, np.ndarray):
        return values
    return namespace(like).as_tensor(values, dtype=like.dtype, device=like.device)


def full(shape: Sequence[int], value: float, like: Array) -> Array:
    """An array filled with `value`, with the type, dtype and device of `like`."""
    return namespace(like).full(tuple(shape), value, dtype=like.dtype, device=like.device)


def detached(values: Array) -> Array:
    """The same numbers, through which no gradient flows."""
    return values if isinstance(values, np.ndarray) else values.detach()


def to_numpy(values: Array) -> NDArray[Any]:
    """A tensor's numbers without its gradients and device, and anything else as it is."""
    return values.detach().cpu().numpy() if hasattr(values, "detach") else values


def log_sigmoid(logits: Array) -> Array:
    """log σ(logits), accurate in both tails."""
    if isinstance(logits, np.ndarray):
        return np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits)))
    return namespace(logits).nn.functional.logsigmoid(logits)


def sum_log_sigmoid(logits: Array) -> Array:
    """Σ log σ(logits) over the last axis. It may overwrite `logits`."""
    if not isinstance(logits, np.ndarray) or logits.shape[-1] > _LARGEST_EXPONENT:
        return log_sigmoid(logits).sum(-1)
    # Each factor of the product lies between 1 and 2, so one logarithm serves for all terms.
    linear = np.minimum(logits, 0).sum(axis=-1)
    np.exp(np.negative(np.abs(logits, out=logits), out=logits), out=logits)
    logits += 1
    return linear - np.log(logits.prod(axis=-1))


def off_and_on(logits: Array) -> Array:
    """σ(−logits) and σ(logits), from [..., cases] to [..., 2, cases].

    Neither is computed as 1 minus the other, which would lose its tail.
    """
    if not isinstance(logits, np.ndarray):
        return namespace(logits).stack([-logits, logits], dim=-2).sigmoid()
    # NumPy's exponential is slow, so one serves for both values.
    odds = np.minimum(logits, _LARGEST_EXPONENT)
    np.exp(odds, out=odds)
    probs = np.empty((*logits.shape[:-1], 2, logits.shape[-1]), dtype=logits.dtype)
    off = np.divide(1, odds + 1, out=probs[..., 0, :])
    np.multiply(odds, off, out=probs[..., 1, :])
    return probs


def logsumexp(logs: Array) -> Array:
    """log Σ exp(logs) over the last axis, which is kept with length 1."""
    if not isinstance(logs, np.ndarray):
        return logs.logsumexp(-1, keepdim=True)
    # SciPy's function takes 100 µs a call, which is most of a small training step.
    peaks = logs.max(axis=-1, keepdims=True)
    peaks[np.isinf(peaks)] = 0
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - peaks).sum(axis=-1, keepdims=True)) + peaks


def concatenate(parts: Sequence[Array], axis: int = -1) -> Array:
    """The parts joined along an axis, by default their last."""
    return namespace(parts[0]).concatenate(list(parts), axis=axis)


def split(values: Array, lengths: Sequence[int]) -> Sequence[Array]:
    """Consecutive runs of rows. Unlike slices, they share one step of torch's backward pass."""
    if isinstance(values, np.ndarray):
        return [values[start:stop] for start, stop in pairwise([0, *accumulate(lengths)])]
    return values.split(list(lengths))


def take(values: Array, rows: NDArray[Any]) -> Array:
    """`values[rows]` for an array of row numbers, by the quickest call that each library has."""
    if isinstance(values, np.ndarray):
        return values.take(rows, axis=0)
    taken = values.index_select(0, _indices(rows.ravel(), values))
    return taken.reshape(*rows.shape, *values.shape[1:])


def permuted(values: Array, axes: Sequence[int]) -> Array:
    """A view with the axes in this order."""
    return values.transpose(axes) if isinstance(values, np.ndarray) else values.permute(axes)


def replaced_at(values: Array, rows: NDArray[Any], new: Array) -> Array:
    """`values` with `new` in place of the distinct `rows`. It may overwrite `values`."""
    if isinstance(values, np.ndarray):
        values[rows] = new
        return values
    return values.index_copy(0, _indices(rows, values), new)


def add_at(total: Array, rows: NDArray[Any], values: Array) -> Array:
    """`total` with `values` added at `rows`, which may repeat. It may overwrite `total`."""
    if isinstance(total, np.ndarray):
        return _reduce_at(np.add, total, rows, values)
    return total.index_add_(0, _indices(rows, total), values)


def max_at(peaks: Array, rows: NDArray[Any], values: Array) -> Array:
    """As `add_at`, for the maximum, and in a new array."""
    if isinstance(peaks, np.ndarray):
        return _reduce_at(np.maximum, peaks.copy(), rows, values)
    places = _indices(rows, peaks).reshape(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return peaks.scatter_reduce(0, places, values, "amax")


def _indices(rows: NDArray[Any], like: Array) -> Array:
    return like.new_tensor(rows, dtype=namespace(like).int64)


def _reduce_at(operation: np.ufunc, total: NDArray[Any], rows: NDArray[Any], values: Array) -> Any:
    # `ufunc.at` is many times quicker on flat arrays than on rows.
    width = total[:1].size
    places = rows if width == 1 else (rows[:, None] * width + np.arange(width)).ravel()
    flat = total.ravel()
    operation.at(flat, places, values.ravel())
    return flat.reshape(total.shape)
