"""What every universal approximator with d inputs and s outputs needs."""

import math

__all__ = [
    "least_last_width",
    "least_parameters",
    "least_shallow_width",
    "least_units",
    "least_width",
]


def least_parameters(d: int, s: int) -> int:
    """Theorem 21: a parameter for each dimension of the set of kernels."""
    return 2**d * (2**s - 1)


def least_units(d: int, s: int) -> int:
    """The fewest hidden units, however they are layered, that have `least_parameters`.

    Connections run between odd and even layers, so n units in all, inputs and outputs included,
    have at most ⌊n² / 4⌋ weights. With n − d biases that makes ⌊(n + 2)² / 4⌋ − d − 1 parameters.
    """
    least_square = 4 * (least_parameters(d, s) + d + 1)
    units_in_all = math.isqrt(least_square - 1) + 1 - 2
    return max(0, units_in_all - d - s)


def least_shallow_width(d: int, s: int, fixed_output: bool) -> int:
    """Proposition 1: Theorem 21 for one hidden layer, under fixed or trainable output weights."""
    if fixed_output:
        return -(-least_parameters(d, s) // (d + 1))
    return -(-(least_parameters(d, s) - s) // (s + d + 1))


def least_width(d: int, s: int) -> int:
    """Proposition 22: the width of every hidden layer."""
    return min(d, s)


def least_last_width(d: int, s: int) -> int:
    """Proposition 23: the width of the last hidden layer. It says nothing unless s > d, s ≥ 2."""
    if s <= d or s < 2:
        return 0
    return s - 1 if d == 0 and s % 2 == 0 else s
