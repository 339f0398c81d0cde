"""What the two kernels share: how they are compiled, their arguments, and their random numbers."""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

__all__ = ["LOG_2", "Step", "compiled", "log", "threshold"]

LOG_2 = math.log(2)
_BITS_OF_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))
_CHECKSUM = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`function` in machine code that releases the GIL, and that is cached on disk if possible."""
    # numba notices changes only in a function's own file, but it names the cache after the
    # function. With this in the name, a change in any of the kernels' files starts a new cache.
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writeable.
        return numba.njit(function, **options)


class Step(NamedTuple):
    """A batch of chains, for one sweep. Tables are chains × the columns of a `Layout`."""

    values: np.ndarray
    """The units' values, as bytes. The kernels change them."""
    logits: np.ndarray
    """The units' logits given their parents. The kernels keep them right."""
    free: np.ndarray
    """Not 0 for the units that may change; one row may stand for all chains."""
    offsets: np.ndarray
    """The part of the logits that no sweep changes: the biases and the observed parents."""
    betas: np.ndarray
    """For each column, the power to which its probability is raised when it is drawn."""
    child_betas: np.ndarray
    """The same, when a parent of it is drawn."""
    soft_beta: float
    """The power to which soft evidence is raised."""
    streams: np.ndarray
    """The state of each chain's own random numbers, so that threads cannot change the result."""
    gains: np.ndarray
    """For each chain, a running total of what the flips added to its log-probability."""
    posterior_logits: np.ndarray
    """Receives each two-state node's logit given all the others, at the moment it was drawn."""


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


@register_jitable(forceinline=True, _nrt=False, error_model="numpy")
def threshold(streams: Any, chain: int) -> float:
    """Noise that is below z with probability σ(z), from the chain's SplitMix64 stream."""
    streams[chain] = bits = streams[chain] + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    u = (np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(12)) + 0.5) * 2.0**-52
    return log(u / (1 - u))
