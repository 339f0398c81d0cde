"""Cancel what finite weights leak, by constructing for a stand-in of the target."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.constructions.records import with_record
from sbn_pgm.inference import infer
from sbn_pgm.model import Kernel, Network
from sbn_pgm.model.arrays import Floats

__all__ = ["best_stand_in", "calibrated", "stand_in_for"]

_MAX_ROUNDS = 300
_PATIENCE = 3
"""The rounds without progress after which the iteration stops."""
_ABSORBERS = 3
"""How many of a row's largest entries are tried as the one that absorbs its leak."""
_ROUNDING = 2e-14
_INFERENCE_ERROR = 1e-12
"""What exact inference itself may be off by."""


def best_stand_in(target: Floats, realise: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """The best Q of Q ← Q + target − realise(Q), and the error that it leaves in each entry.

    The best has the least total error among those that are no worse than the target itself, in
    both their worst row and their worst entry.

    Args:
        target: One table or several, … × inputs × outputs.
        realise: From such tables to the p(y|x) of the networks that are constructed for them.
    """
    best, gap = target, target - realise(target)
    best_errors = np.abs(gap)
    uncalibrated = _worst(best_errors)
    # What leaks into a row's zeros is missing from its other entries. Spreading that loss over them
    # can raise the leak a little; then each of the largest entries is tried as its absorber.
    largest = np.argsort(-target, axis=-1)[..., :_ABSORBERS, None]
    absorbers = np.moveaxis(largest == np.arange(target.shape[-1]), -2, 0)
    for absorber in [np.zeros_like(absorbers[0]), *absorbers]:
        allowed: np.bool_ | NDArray[np.bool_] = np.True_
        for stand_in, errors in _rounds(target, gap, realise, absorber):
            allowed = (_worst(errors) <= uncalibrated).all(axis=0)
            better = (allowed & ((best_errors - errors).sum(axis=(-2, -1)) > 0))[..., None, None]
            best = np.where(better, stand_in, best)
            best_errors = np.where(better, errors, best_errors)
        if allowed.all():
            break
    return best, best_errors


def stand_in_for(target: Kernel, build: Callable[[Kernel], Network]) -> tuple[Kernel, float]:
    """The kernel to build for in place of `target`, and the distance that then remains."""

    def kernel(probs: Floats) -> Kernel:
        return Kernel(probs, target.inputs, target.outputs, target.compact_prior)

    best, errors = best_stand_in(target.probs, lambda probs: infer(build(kernel(probs))).probs)
    return kernel(best), errors.sum(axis=1).max() / 2


def calibrated(target: Kernel, build: Callable[[Kernel], Network], bound: float) -> Network:
    """The network for the best stand-in. `bound` holds without calibration, and so with it."""
    stand_in, distance = stand_in_for(target, build)
    return with_record(build(stand_in), min(bound, distance + _INFERENCE_ERROR), calibrated=True)


def _rounds(
    target: Floats, gap: Floats, realise: Callable[[Floats], Floats], absorber: NDArray[np.bool_]
) -> Iterator[tuple[Floats, Floats]]:
    """Each stand-in and its errors, until they are at rounding or stop falling."""
    stand_in, least_total, stalled = target, np.abs(gap).sum(), 0
    for _ in range(_MAX_ROUNDS):
        if np.abs(gap).max() <= _ROUNDING or stalled == _PATIENCE:
            return
        stand_in = np.maximum(stand_in + gap, 0)
        stand_in = np.maximum(stand_in - absorber * (stand_in.sum(axis=-1, keepdims=True) - 1), 0)
        stand_in /= stand_in.sum(axis=-1, keepdims=True)
        gap = target - realise(stand_in)
        errors = np.abs(gap)
        stalled = 0 if errors.sum() < least_total - _ROUNDING else stalled + 1
        least_total = min(least_total, errors.sum())
        yield stand_in, errors


def _worst(errors: Floats) -> Floats:
    """The error of the worst row and that of the worst entry, 2 × …."""
    return np.stack([errors.sum(axis=-1).max(axis=-1), errors.max(axis=(-2, -1))])
