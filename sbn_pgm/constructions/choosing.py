"""Which shape `construct` builds, and the limits on its size."""

from sbn_pgm.constructions.schedules import SCHEDULES, check_schedule
from sbn_pgm.constructions.shapes import METHODS, Shape, deep_shape, lookup_shape, shallow_shape
from sbn_pgm.errors import TooLargeError, unknown
from sbn_pgm.model.checks import checked_integer

__all__ = ["MAX_PARAMETERS", "choose_shape"]

MAX_PARAMETERS = 2**24
"""The most non-zero weights and biases of a constructed network."""
_MAX_TUNED_SUMS = 2**24


def choose_shape(
    d: int, s: int, method: str, j: int | None, schedule: str | None, small_weights: bool
) -> Shape:
    """The shape for these arguments of `construct`, with what is left open chosen.

    `small_weights` says that the weights must keep the limits of Theorem 14.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "deep":
        return _choose_deep(d, s, j, schedule, small_weights)
    if j is not None or schedule is not None:
        raise ValueError(
            f"Expected j and schedule only with method 'deep', got them with {method!r}."
        )
    _check_shallow(d, s, method)
    shape = lookup_shape(d, s) if method == "lookup" else shallow_shape(d, s, method)
    _check_size(d, s, shape.nonzero_parameters)
    return shape


def _choose_deep(d: int, s: int, j: int | None, schedule: str | None, small_weights: bool) -> Shape:
    if schedule is not None:
        check_schedule(schedule)
    js = range(d + 1) if j is None else [checked_integer("j", j, 0, d)]
    # A sharing unit serves two moves at best. Checking that first spares a hopeless packing.
    _check_size(d, s, 2**d * (2**s - 1) * (s + d - js[-1] + 1) // 2)
    schedules = SCHEDULES[::-1] if schedule is None else [schedule]
    shapes = [deep_shape(d, s, j, schedule) for j in js for schedule in schedules]
    _check_size(d, s, min(shape.nonzero_parameters for shape in shapes))
    return min(
        (shape for shape in shapes if shape.nonzero_parameters <= MAX_PARAMETERS),
        key=lambda shape: shape.units,
    )


def _check_size(d: int, s: int, parameters: int) -> None:
    if parameters <= MAX_PARAMETERS:
        return
    lookup_fits = lookup_shape(d, s).nonzero_parameters <= MAX_PARAMETERS
    advice = "Use method 'lookup', which fits." if lookup_fits else "Use fewer variables."
    raise TooLargeError(
        f"The network would have at least {parameters:,} non-zero parameters; the limit is "
        f"{MAX_PARAMETERS:,}. {advice}"
    )


def _check_shallow(d: int, s: int, method: str) -> None:
    if method == "shallow" and s > 6:
        raise TooLargeError(
            f"Expected at most 6 output bits for method 'shallow', got {s}: its weights would be "
            "over 1e26 times its margin, which float64 cannot add up. Use method 'deep'."
        )
    if method == "shallow-tuned" and (s > 5 or 2 ** (d + 2 ** (s - 1)) > _MAX_TUNED_SUMS):
        raise TooLargeError(
            "Expected at most 5 output bits, and d + 2^(s−1) ≤ 24, for method 'shallow-tuned', got "
            f"d = {d}, s = {s}: tuning sums over every state of a block. Use method 'deep'."
        )
