"""Cancel what finite weights leak, by constructing for a stand-in of the target."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sbn_pgm.inference import infer
from sbn_pgm.model import Kernel, Network

__all__ = ["calibrate_target", "calibrated"]

_MAX_ROUNDS = 300
_PATIENCE = 3
_ROUNDING = 2e-14
_INFERENCE_ERROR = 1e-12
"""What exact inference itself may be off by."""


def calibrate_target(target: Kernel, build: Callable[[Kernel], Network]) -> tuple[Kernel, float]:
    """The best stand-in Q of Q ← Q + target − infer(build(Q)), and the distance that it leaves.

    The best has the least total error among those that are no worse than the target itself, in
    both their worst row and their worst entry. So a row with zeros, which no finite weights can
    match, does not hold up the others.
    """
    best = stand_in = target
    gap = target.probs - infer(build(target)).probs
    first = best_errors = np.abs(gap)
    stalled, least_total = 0, first.sum()
    for _ in range(_MAX_ROUNDS):
        if best_errors.max() <= _ROUNDING or stalled == _PATIENCE:
            break
        probs = np.maximum(stand_in.probs + gap, 0)
        probs /= probs.sum(axis=1, keepdims=True)
        stand_in = Kernel(probs, target.inputs, target.outputs, target.compact_prior)
        gap = target.probs - infer(build(stand_in)).probs
        errors = np.abs(gap)
        stalled = 0 if errors.sum() < least_total - _ROUNDING else stalled + 1
        least_total = min(least_total, errors.sum())
        if (
            errors.sum() < best_errors.sum()
            and errors.max() <= first.max()
            and errors.sum(axis=1).max() <= first.sum(axis=1).max()
        ):
            best, best_errors = stand_in, errors
    return best, best_errors.sum(axis=1).max() / 2


def calibrated(target: Kernel, build: Callable[[Kernel], Network], bound: float) -> Network:
    """The network for the best stand-in. `bound` holds without calibration, and so with it."""
    stand_in, distance = calibrate_target(target, build)
    net = build(stand_in)
    return Network.from_parameters(
        net.wiring,
        net.parameters,
        net.inputs,
        net.outputs,
        net.compact_prior,
        error_bound=min(bound, distance + _INFERENCE_ERROR),
        construction=net.construction and replace(net.construction, calibrated=True),
    )
