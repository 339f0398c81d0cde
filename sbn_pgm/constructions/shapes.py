"""The size of each construction, in exact integers and without building it."""

from dataclasses import dataclass
from itertools import pairwise

from sbn_pgm.constructions.packing import group_size, pack
from sbn_pgm.constructions.schedules import head_bits, stars_help
from sbn_pgm.constructions.star_schedule import count_star_steps

__all__ = ["METHODS", "Shape", "deep_shape", "lookup_shape", "shallow_shape"]

METHODS = ("deep", "lookup", "shallow", "shallow-tuned")


@dataclass(frozen=True)
class Shape:
    """`depth` hidden layers of `width` units each, between d inputs and s outputs."""

    d: int
    s: int
    method: str
    schedule: str | None
    j: int | None
    depth: int
    width: int
    nonzero_parameters: int
    """For a target in general position; ties and zeros in it can make a few more vanish."""
    hidden_widths: tuple[int, ...] | None = None
    """The width of each hidden layer, where they differ. `width` is then the largest."""

    @property
    def units(self) -> int:
        """The number of hidden units."""
        return sum(self.hidden_widths) if self.hidden_widths else self.depth * self.width

    @property
    def full_parameters(self) -> int:
        """The weights and biases of the fully connected network."""
        if self.hidden_widths or not self.depth:
            widths = self.d, *(self.hidden_widths or ()), self.s
            return sum((before + 1) * after for before, after in pairwise(widths))
        return (self.d + self.s + (self.depth - 1) * self.width) * self.width + self.units + self.s

    @property
    def trainable_parameters(self) -> int:
        """The numbers that depend on the target: in every construction the least possible."""
        return 2**self.d * (2**self.s - 1)


def deep_shape(d: int, s: int, j: int, schedule: str) -> Shape:
    """Theorem 13, or the packed or the star schedule at the same width."""
    # `early` says whether layer 1 makes a move, and `sharing` counts a block's later sharing units.
    tail = d - j
    if schedule == "star" and stars_help(s, tail, j > 0):
        steps, sharing = count_star_steps(s, tail, j > 0)
        early = tail == 0
        depth, sharing = 1 + steps - early, sharing - early
    elif schedule in ("packed", "star") and (tail or s > 1):
        bits, spare = (s, tail - 1) if tail else (s - 1, 0)
        size = group_size(bits, spare)
        depth = 1 + 2**spare // size * (int(pack(bits, size, j > 0)[-1, 0]) + 1)
        early, sharing = tail == 0, 2**spare * (2**bits - 1)
    else:
        b = head_bits(schedule, s)
        early = tail == 0 and b > 0
        depth = 2**tail * (2 ** (s - b) + 2**b - 1) - early
        sharing = 2**tail * (2**b - 1 + (2 ** (s - b) - 1) * 2 ** max(b - 1, 0)) - early
    m = s + tail
    # Of one block: into layer 1, between hidden layers, and into the outputs.
    weights = j * (1 + early) + tail + (depth - 1) * m + sharing * (m - 1) + s
    return Shape(d, s, "deep", schedule, j, depth, 2**j * m, 2**j * (weights + depth * m) + s)


def shallow_shape(d: int, s: int, method: str) -> Shape:
    """Theorem 2 and Proposition 3, or the repaired Theorem 4 and Proposition 5."""
    pairs = 2 ** max(d - 1, 0)
    if method == "shallow":
        width = pairs * (2**s - 1)
        # From s = 6 on the weights are the least ones, which are 0 until a bit is first on.
        into_outputs = width * s - (pairs * (2**s - 1 - s) if s >= 6 else 0)
    else:
        block_units, extra = 2**d * (2 ** (s - 1) - 1), pairs if d else 0
        width, into_outputs = block_units + extra, block_units * s + extra
    return Shape(d, s, method, None, None, min(width, 1), width, width * (d + 1) + into_outputs + s)


def lookup_shape(d: int, s: int) -> Shape:
    """The lookup construction for binary variables. Unused codes of others can save units."""
    # The first row takes about half of the inputs, or else so few that it needs no layer.
    candidates = {0, 1, *range(d // 2 - 2, d // 2 + 3)}
    shapes = [_lookup_shape(d, s, count) for count in sorted(candidates)[::-1] if 0 <= count <= d]
    return min(shapes, key=lambda shape: shape.units)


def _lookup_shape(d: int, s: int, first_row_bits: int) -> Shape:
    """`row` and `column` count the bits of each table in turn. Parameters include biases."""
    row, column = first_row_bits, d - first_row_bits
    widths, parameters = [], 0
    if row > 1:
        widths.append(2**row - 1 + column)
        parameters += (2**row - 1) * (row + 1) + 2 * column
    for number in range(s):
        choices = 2**column
        parameters += choices * (2**row + column)
        # Copying a bit of the row takes a weight from half of the row units before or, for the
        # bit that was chosen last, from as many choice units.
        gated = row - (number > 0)
        from_row_unit, from_chosen = 2**gated // 2 + 1, 2**gated + 1
        if number < s - 1:
            widths.append(2 * choices - 1 + row)
            parameters += (choices - 1) * (column + 1) + gated * from_row_unit
            parameters += from_chosen * (number > 0)
            row, column = column + 1, row
        else:
            # The earlier output bits stand in the row and in the column by turns.
            in_row, in_column = s // 2, (s - 1) // 2
            widths.append(choices + s - 1)
            parameters += 2 * in_column + (from_chosen + (in_row - 1) * from_row_unit) * (s > 1)
            parameters += 2 * (s - 1) + choices + 1  # The outputs.
    return Shape(d, s, "lookup", None, None, len(widths), max(widths), parameters, tuple(widths))
