"""Theorem 14: from the size of the weights to the error, and back."""

import math
import sys

from scipy.special import expit, log_expit

from sbn_pgm.constructions.packing import MAX_PACKED_BITS
from sbn_pgm.constructions.schedules import check_schedule
from sbn_pgm.constructions.shapes import deep_shape
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model.checks import checked_integer, checked_number

__all__ = ["error_to_weight", "weight_to_error"]


def weight_to_error(alpha: float, d: int, s: int, j: int, schedule: str = "overlaid") -> float:
    """Theorem 14's bound for any target, when no parameter of a deep network exceeds `alpha`.

    It is 1 − (1 − ε)^N + 2ε, or 1 if that is less, where ε = σ(−alpha / 2m), m = max(j, s + d − j)
    and N counts hidden and output units. `construct(eps=ε)` keeps it even without the 2ε. For the
    star schedule, whose weights are larger, m = max(j, 2(s + d − j)).

    Args:
        alpha: The limit on every weight and bias.
        d: The number of input bits.
        s: The number of output bits.
        j: The network has 2^j blocks.
        schedule: Its schedule, as in `construct`.

    Example:
        >>> round(weight_to_error(14.65, d=2, s=2, j=2), 3)
        0.416
    """
    scale, units = _scale_and_units(d, s, j, schedule)
    return _bound(checked_number("alpha", alpha, math.inf) / scale, units)


def error_to_weight(error: float, d: int, s: int, j: int, schedule: str = "overlaid") -> float:
    """The least alpha for which `weight_to_error` is at most `error`.

    Args:
        error: The bound to keep, between 0 and 1.
        d: The number of input bits.
        s: The number of output bits.
        j: The network has 2^j blocks.
        schedule: Its schedule, as in `construct`.

    Example:
        >>> round(error_to_weight(0.416, d=2, s=2, j=2), 2)
        14.65
    """
    scale, units = _scale_and_units(d, s, j, schedule)
    error = checked_number("error", error, 1)
    # The bound lies below (N + 2)·exp(−margin). Bisection keeps `high` on the safe side of it.
    low, high = 0.0, scale * (math.log(units + 2) - math.log(error) + 1)
    while low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if _bound(middle / scale, units) <= error else (middle, high)
    return high


def _scale_and_units(d: int, s: int, j: int, schedule: str) -> tuple[int, int]:
    """The largest parameter in margins, and the number of hidden and output units."""
    d, s = checked_integer("d", d, 0), checked_integer("s", s, 1)
    j = checked_integer("j", j, 0, d)
    check_schedule(schedule)
    if schedule in ("packed", "star") and s > MAX_PACKED_BITS:
        raise TooLargeError(
            f"Expected at most {MAX_PACKED_BITS} output bits for the {schedule} schedule, got {s}. "
            "Use 'overlaid', whose bound holds for 'packed' too."
        )
    per_bit = 4 if schedule == "star" else 2
    return max(2 * j, per_bit * (s + d - j)), deep_shape(d, s, j, schedule).units + s


def _bound(margin: float, units: int) -> float:
    # We work in logs, because N can be past the range of float64, and ε below it.
    per_unit = -log_expit(margin)
    log_hazard = math.log(units) + (
        math.log(per_unit) if per_unit > sys.float_info.min else -margin
    )
    return min(1.0, -math.expm1(-math.exp(min(log_hazard, 10))) + 2 * float(expit(-margin)))
