"""Checks of numeric arguments."""

import math
from numbers import Integral, Real

__all__ = ["checked_integer", "checked_number"]


def checked_number(name: str, value: object, below: float) -> float:
    """`value` as a float, which must lie strictly between 0 and `below`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < below:
        expected = "above 0 and finite" if below == math.inf else f"between 0 and {below}"
        raise ValueError(f"Expected {name} to be a number {expected}, got {value!r}.")
    return float(value)


def checked_integer(name: str, value: object, least: int, most: float = math.inf) -> int:
    """`value` as an int, which must lie from `least` to `most`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        expected = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"Expected {name} to be a whole number {expected}, got {value!r}.")
    return int(value)
