"""Whether a fully connected architecture can approximate every kernel."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from sbn_pgm.bounds import lower
from sbn_pgm.constructions.packing import MAX_PACKED_BITS
from sbn_pgm.constructions.shapes import Shape, deep_shape, lookup_shape, shallow_shape
from sbn_pgm.errors import listing
from sbn_pgm.model.checks import checked_integer

__all__ = ["Universality", "universality"]


@dataclass(frozen=True)
class Universality:
    """A `verdict`, and a `reason` that names the results behind it."""

    verdict: Literal["universal", "not universal", "unknown"]
    reason: str
    shape: Shape | None = field(default=None, repr=False)
    """The construction that fits inside, if one does."""
    first_layer: int | None = field(default=None, repr=False)
    """The layer, counted from 1, at which that construction begins."""

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"


def universality(widths: Iterable[int]) -> Universality:
    """The verdict on the architecture with these input, hidden and output widths.

    It is "not universal" by Proposition 1, Theorem 21, Proposition 22 or 23, and "universal" if a
    construction fits inside: spare units idle, and spare layers copy the input or the output.

    Args:
        widths: The number of binary units in each layer, from the inputs to the outputs.

    Example:
        >>> universality([2, 4, 3, 2]).verdict, universality([6, 8, 8, 4]).verdict
        ('universal', 'not universal')
    """
    d, *hidden, s = _checked_widths(widths)
    if obstacles := list(_obstacles(d, hidden, s)):
        return Universality("not universal", " ".join(obstacles))
    for shape in _shapes(d, s, len(hidden)):
        if (first := _first_layer(shape, hidden)) is not None:
            return Universality("universal", _fits(shape, first), shape, first)
    if (d, s) == (1, 1):
        return Universality("universal", "Lemma 6: one unit gives its two inputs any two odds.")
    return Universality(
        "unknown", "No lower bound rules it out, and none of the constructions fits inside it."
    )


def _checked_widths(widths: Iterable[int]) -> list[int]:
    values = list(widths) if isinstance(widths, Iterable) and not isinstance(widths, str) else []
    if len(values) < 2:
        raise ValueError(f"Expected a list of input, hidden and output widths, got {widths!r}.")
    return [
        checked_integer(f"the width of layer {layer}", width, min(layer, 1))
        for layer, width in enumerate(values)
    ]


def _obstacles(d: int, hidden: list[int], s: int) -> Iterator[str]:
    """A sentence for each lower bound that the architecture breaks."""
    parameters = sum((before + 1) * after for before, after in pairwise([d, *hidden, s]))
    # The first test spares working out 2^d for an image's worth of inputs.
    if d + s > parameters.bit_length() + 1 or parameters < lower.least_parameters(d, s):
        result = "Proposition 1 (Theorem 21)" if d and len(hidden) == 1 else "Theorem 21"
        needed = f"{lower.least_parameters(d, s):,}" if d + s < 60 else f"2^{d}(2^{s} − 1)"
        yield f"{result}: it has {parameters:,} parameters and needs {needed}."
    if hidden and min(hidden) < (least := lower.least_width(d, s)):
        yield f"Proposition 22: a hidden layer has {min(hidden)} unit(s) and needs {least}."
    if hidden and hidden[-1] < (least := lower.least_last_width(d, s)):
        yield f"Proposition 23: the last hidden layer has {hidden[-1]} unit(s) and needs {least}."


def _shapes(d: int, s: int, depth: int) -> Iterator[Shape]:
    """The constructions that might fit into `depth` hidden layers, the paper's first."""
    # With inputs, the repaired Theorem 4 is no narrower than Theorem 2.
    yield shallow_shape(d, s, "shallow" if d else "shallow-tuned")
    # No Gray schedule is shorter than the overlaid one.
    yield from (deep_shape(d, s, j, "overlaid") for j in range(d + 1))
    for j in range(d + 1):
        # A layer makes at most 2s moves; search only if that leaves a chance.
        if s <= MAX_PACKED_BITS and 2 ** (d - j) * (2**s - 1) <= 2 * s * depth:
            yield deep_shape(d, s, j, "packed")
    for j in range(d + 1):
        # With stars, each of the s units makes at most a move for every other bit of its block.
        if s <= MAX_PACKED_BITS and 2 ** (d - j) * (2**s - 1) <= s * (s + d - j) * depth:
            yield deep_shape(d, s, j, "star")
    if depth >= s:
        yield lookup_shape(d, s)


def _first_layer(shape: Shape, hidden: list[int]) -> int | None:
    """The earliest layer from which `shape` fits, with d units before it and s after it."""
    if shape.depth == 0:
        return len(hidden) + 1  # The output unit needs only its bias.
    latest_start = next((i for i, width in enumerate(hidden) if width < shape.d), len(hidden))
    earliest_end = max((i for i, width in enumerate(hidden) if width < shape.s), default=0)
    if needed := shape.hidden_widths:
        last_start = min(latest_start, len(hidden) - shape.depth)
        for start in range(max(0, earliest_end + 1 - shape.depth), last_start + 1):
            if all(map(operator.ge, hidden[start : start + shape.depth], needed)):
                return start + 1
        return None
    run = 0
    for end, width in enumerate(hidden):
        run = run + 1 if width >= shape.width else 0
        start = end + 1 - shape.depth
        if run >= shape.depth and start <= latest_start and end >= earliest_end:
            return start + 1
    return None


def _fits(shape: Shape, first: int) -> str:
    if shape.hidden_widths:
        return (
            "The construction 'lookup', with hidden layers of "
            f"{listing(shape.hidden_widths)} unit(s), fits from layer {first} on."
        )
    if shape.method == "deep":
        result = "Theorem 13"
        if shape.schedule != "overlaid":
            result += f", with the {shape.schedule} schedule"
        name = f"'deep' (j = {shape.j}, {shape.schedule})"
    else:
        result, name = "Theorem 2" if shape.d else "Proposition 5", repr(shape.method)
    return (
        f"{result}: the construction {name}, with {shape.depth:,} hidden layer(s) of "
        f"{shape.width:,} unit(s), fits from layer {first} on."
    )
