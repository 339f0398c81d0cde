"""Checks of the arguments that many functions take."""

import math
from numbers import Integral, Real

from sbn_pgm.model.network import Network

__all__ = ["check_network", "checked_integer", "checked_number"]


def check_network(net: object) -> None:
    """Refuse anything but a `Network`, such as the kernel or the fit that it came from."""
    if not isinstance(net, Network):
        raise ValueError(f"Expected a Network, got a {type(net).__name__}.")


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
