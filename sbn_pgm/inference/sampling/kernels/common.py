"""What the two kernels share: how they are compiled, their arguments, and their random numbers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

__all__ = ["LOG_2", "Step", "compiled", "draw_thresholds", "log", "uniforms"]

LOG_2 = math.log(2)
_BITS_OF_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))


def compiled(function: Callable[..., Any]) -> Any:
    """`function` in machine code that releases the GIL, and that is cached on disk if possible."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writeable.
        return numba.njit(function, **options)


class Step(NamedTuple):
    """One layer of a batch of chains, for one sweep. Arrays have a row for each chain."""

    states: np.ndarray
    """The units' values, as bytes. The kernels change them."""
    free: np.ndarray
    """Which units may change; one row may stand for all chains."""
    logits: np.ndarray
    """The units' logits given their parents."""
    child_values: np.ndarray
    """The children's values as bytes, in the columns of a `ChildLayout`."""
    child_logits: np.ndarray
    """The children's logits in the same columns. The kernels keep them right."""
    beta: float
    """The power to which the probability of these units is raised."""
    child_beta: float
    """The power to which the probability of their children is raised."""
    streams: np.ndarray
    """The state of each chain's own random numbers, so that threads cannot change the result."""
    gains: np.ndarray
    """For each chain, a running total of what the flips added to its log-probability."""
    posterior_logits: np.ndarray
    """Receives each unit's logit given all the others, at the moment when it was drawn."""


@register_jitable(forceinline=True, error_model="numpy", fastmath={"contract"})
def log(x: float) -> float:
    """The log of a positive normal number, to 1e-9. A call to libm would spill registers."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    # log m = 2 artanh(s), whose series is short because m is between √½ and √2.
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    return exponent * LOG_2 + s * (
        (2 + t * (2 / 3)) + t * t * (2 / 5 + t * (2 / 7) + t * t * (2 / 9))
    )


@register_jitable(forceinline=True)
def _uniform(state: Any) -> tuple[Any, float]:
    """The next state of a SplitMix64 stream, and a number strictly between 0 and 1."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state, (np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(12)) + 0.5) * 2.0**-52


@register_jitable(_nrt=False, error_model="numpy")
def draw_thresholds(streams: Any, chain: int, out: Any, row: Any) -> None:
    """Fill `out[row]` with logistic noise, which is below z with probability σ(z)."""
    state = streams[chain]
    for column in range(out.shape[1]):
        state, u = _uniform(state)
        out[row, column] = log(u / (1 - u))
    streams[chain] = state


@compiled
def uniforms(streams: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the next number of each stream."""
    for chain in range(len(streams)):
        streams[chain], out[chain] = _uniform(streams[chain])
