"""How the lookup construction splits the table of each output bit into rows and columns.

The d input bits and then the s output bits form one code, highest bit first. A set of bits is a
mask within that code, and a *pattern* is a setting of those bits, with all the others 0.
"""

from collections.abc import Sequence

import numpy as np

from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Ints

__all__ = ["Code", "choose_row_bits"]


class Code:
    """The bits of the inputs and outputs, and which of their patterns the variables' states use."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.d, self.s = (sum(variable.bits for variable in side) for side in (inputs, outputs))
        self.outputs_have_unused_codes = any(v.size < 2**v.bits for v in outputs)
        self._fields, shift = [], self.d + self.s
        for variable in (*inputs, *outputs):
            shift -= variable.bits
            self._fields.append((shift, 2**variable.bits - 1, variable.size))

    def first(self, count: int) -> int:
        """The mask of the first `count` bits."""
        return (2**count - 1) << (self.d + self.s - count)

    def output_bit(self, number: int) -> int:
        """The mask of an output bit, counted from 0; for −1, the empty mask."""
        return 1 << (self.s - 1 - number) if number >= 0 else 0

    def bits(self, mask: int) -> Ints:
        """The mask of each bit in `mask`, highest first."""
        masks = 1 << np.arange(self.d + self.s)[::-1]
        return masks[masks & mask != 0]

    def patterns(self, mask: int, also_on: int = 0) -> Ints:
        """The patterns of `mask` that occur together with the bits `also_on`, in ascending order.

        Bits left at 0 only make a variable's code smaller, so a pattern occurs if it is itself
        the code of some states.
        """
        patterns = np.zeros(1, dtype=np.int64)
        for bit in self.bits(mask)[::-1]:
            patterns = np.concatenate([patterns, patterns | bit])
        for shift, field, size in self._fields:
            patterns = patterns[(patterns | also_on) >> shift & field < size]
        return patterns

    def count(self, mask: int) -> int:
        """How many `patterns` of `mask` there are, without listing them."""
        count = 1
        for shift, field, size in self._fields:
            count *= _patterns_below(mask >> shift & field, size)
        return count


def choose_row_bits(code: Code) -> Ints:
    """For each output bit, the mask of the bits that pick the row of its table.

    The first row is some leading input bits. After that rows and columns *swap*: the next row is
    this column and the bit just chosen, so this layer's choice units serve as half of its row
    units. Swapping parts the bits of a variable, and then its unused codes save nothing. So where
    outputs have such codes, a row may also start afresh from leading bits. Dynamic programming
    finds the sequence with the fewest units.
    """
    # For each choice of the latest row: the fewest units so far, and the rows that gave them.
    best: dict[int, tuple[int, list[int]]] = {0: (0, [])}
    for number in range(code.s):
        fresh = []  # On a tie the longer row wins, which keeps the widest layer narrower.
        if number == 0 or code.outputs_have_unused_codes:
            # The bit just chosen is not known early enough for a row that starts afresh.
            fresh = [code.first(count) for count in range(code.d + max(number, 1))[::-1]]
        ways: dict[int, tuple[int, list[int]]] = {}
        for row, (units, rows) in best.items():
            swapped = [code.first(code.d + number) & ~row] if number else []
            for new_row in swapped + fresh:
                total = units + _units(code, number, new_row)
                if new_row not in ways or total < ways[new_row][0]:
                    ways[new_row] = total, [*rows, new_row]
        best = ways
    return np.array(min(best.values(), key=lambda way: way[0])[1], dtype=np.int64)


def _units(code: Code, number: int, row: int) -> int:
    """The choice units of one output bit, and the row units and copies that they read."""
    column, chosen = code.first(code.d + number) & ~row, code.output_bit(number - 1)
    choices = code.count(column | code.output_bit(number)) - code.count(column)
    if number == 0 and row.bit_count() <= 1:
        return choices  # The inputs themselves serve as row unit and copies.
    return choices + code.count(row & ~chosen) - 1 + (column & ~chosen).bit_count()


def _patterns_below(mask: int, size: int) -> int:
    """How many numbers below `size` have all their bits within `mask`."""
    count = 0
    while size:
        # Count those that agree with `size` above its highest bit, and have a 0 there.
        highest = 1 << (size.bit_length() - 1)
        count += 2 ** (mask & highest - 1).bit_count()
        if not mask & highest:
            break
        size -= highest
    return count
