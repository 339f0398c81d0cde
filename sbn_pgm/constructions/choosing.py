"""Which shape `construct` builds, and the limits on its size."""

from contextlib import suppress

from sbn_pgm.constructions.packing import QUICK_PACKED_BITS
from sbn_pgm.constructions.schedules import check_schedule
from sbn_pgm.constructions.shapes import METHODS, Shape, deep_shape, lookup_shape, shallow_shape
from sbn_pgm.errors import TooLargeError, unknown
from sbn_pgm.model.checks import checked_integer

__all__ = ["MAX_PARAMETERS", "check_method", "choose_shape"]

MAX_PARAMETERS = 2**24
"""The most non-zero weights and biases of a constructed network."""
_MAX_TUNED_SUMS = 2**24
_MOST_DEEP_OUTPUTS = 12
"""With more output bits a deep network has thousands of layers, and rare evidence is refused."""
_ENOUGH_SECONDS = 70.0
"""Shapes that are inferred within this time count as equally quick. The promise is two minutes,
which leaves room for a slower machine than the one on which these figures were measured."""
_SECONDS_PER_BLOCK_LAYER = 6e-5
"""For the Python calls of one layer of one block, in the planner's trial and in the run."""
_SECONDS_PER_UNIT_STATE = 1.4e-9
"""For the logit of one unit in one likely state."""
_ENTRY_UNIT_STATES = 22
"""Finding the state in which one input enters one block takes as long as this many logits."""


def check_method(method: str | None, j: int | None, schedule: str | None) -> None:
    """Refuse an unknown method or schedule, and the arguments of another method."""
    if method is not None and method not in METHODS:
        raise unknown("method", method, METHODS)
    if method not in (None, "deep") and (j is not None or schedule is not None):
        raise ValueError(
            f"Expected j and schedule only with method 'deep', got them with {method!r}."
        )
    if schedule is not None:
        check_schedule(schedule)


def choose_shape(
    d: int, s: int, method: str | None, j: int | None, schedule: str | None, small_weights: bool
) -> Shape:
    """The shape for these arguments of `construct`, with what is left open chosen.

    `small_weights` says that the weights must keep the limits of Theorem 14.
    """
    if method == "deep" or j is not None or schedule is not None:
        return _choose_deep(d, s, j, schedule, small_weights)
    if method is None:
        # Small weights make the wide layers of a lookup network dearer still.
        with suppress(TooLargeError):
            if small_weights or s <= _MOST_DEEP_OUTPUTS:
                shape = _choose_deep(d, s, j, schedule, small_weights)
                if small_weights or _inference_seconds(shape) <= _ENOUGH_SECONDS:
                    return shape
        method = "lookup"
    _check_shallow(d, s, method)
    shape = lookup_shape(d, s) if method == "lookup" else shallow_shape(d, s, method)
    _check_size(d, s, shape.nonzero_parameters)
    return shape


def _choose_deep(d: int, s: int, j: int | None, schedule: str | None, small_weights: bool) -> Shape:
    """The fewest units among the shapes that can be built, and then inferred in good time."""
    if schedule is not None:
        schedules = [schedule]
    elif small_weights:
        schedules = ["packed", "overlaid", "gray"]
    else:
        # On a tie the first wins, whose weights are smaller. A long packing never ties.
        schedules = ["packed", "overlaid", "gray", "star"] if s <= QUICK_PACKED_BITS else ["star"]
    js = range(d + 1) if j is None else [checked_integer("j", j, 0, d)]
    # Each move needs a weight, and without stars half a unit. Checking spares a hopeless search.
    per_move = 1 if "star" in schedules else (s + d - js[-1] + 1) / 2
    _check_size(d, s, int(2**d * (2**s - 1) * per_move))
    shapes = [deep_shape(d, s, j, schedule) for j in js for schedule in schedules]
    _check_size(d, s, min(shape.nonzero_parameters for shape in shapes))
    return min(
        (shape for shape in shapes if shape.nonzero_parameters <= MAX_PARAMETERS),
        key=lambda shape: (max(_inference_seconds(shape), _ENOUGH_SECONDS), shape.units),
    )


def _inference_seconds(shape: Shape) -> float:
    """Roughly how long `infer` takes by likely states on one core, for a deep shape."""
    blocks = 2 ** (shape.j or 0)
    block_width = shape.width // blocks
    in_blocks = 2 ** (shape.d + shape.s) * shape.depth * block_width
    into_blocks = 2**shape.d * blocks * (block_width + _ENTRY_UNIT_STATES)
    return _SECONDS_PER_BLOCK_LAYER * blocks * shape.depth + _SECONDS_PER_UNIT_STATE * (
        in_blocks + into_blocks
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
