"""Cancel what finite weights leak, by constructing for a stand-in of the target."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sbn_pgm.model import Kernel, Network

__all__ = ["calibrated"]

_MAX_ROUNDS = 300
_PATIENCE = 3
_ROUNDING = 1e-14
_INFERENCE_ERROR = 1e-12
"""What exact inference itself may be off by."""


def calibrated(net: Network, target: Kernel, build: Callable[[Kernel], Network]) -> Network:
    """Repeat Q ← Q + target − infer(build(Q)) from `net` = build(target), and keep the best.

    The best has the least total error among those that are no worse than `net`, in both their
    worst row and their worst entry. So a row with zeros, which no finite weights can match, does
    not hold up the others.
    """
    from sbn_pgm.inference import infer

    stand_in, gap = target.probs, target.probs - infer(net).probs
    first = best_errors = np.abs(gap)
    best, stalled = net, 0
    least_total = first.sum()
    for _ in range(_MAX_ROUNDS):
        if best_errors.max() <= _ROUNDING or stalled == _PATIENCE:
            break
        stand_in = np.maximum(stand_in + gap, 0)
        stand_in /= stand_in.sum(axis=1, keepdims=True)
        trial = build(Kernel(stand_in, target.inputs, target.outputs, target.compact_prior))
        gap = target.probs - infer(trial).probs
        errors = np.abs(gap)
        stalled = 0 if errors.sum() < least_total - _ROUNDING else stalled + 1
        least_total = min(least_total, errors.sum())
        if (
            errors.sum() < best_errors.sum()
            and errors.max() <= first.max()
            and errors.sum(axis=1).max() <= first.sum(axis=1).max()
        ):
            best, best_errors = trial, errors
    measured = best_errors.sum(axis=1).max() / 2 + _INFERENCE_ERROR
    return Network.from_parameters(
        best.wiring,
        best.parameters,
        best.inputs,
        best.outputs,
        best.compact_prior,
        error_bound=min(net.error_bound or 1.0, measured),
        construction=best.construction and replace(best.construction, calibrated=True),
    )
