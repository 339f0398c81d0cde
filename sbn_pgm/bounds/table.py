"""The sizes of all constructions, side by side."""

import pandas as pd

from sbn_pgm.bounds import lower
from sbn_pgm.constructions.packing import QUICK_PACKED_BITS
from sbn_pgm.constructions.schedules import SCHEDULES
from sbn_pgm.constructions.shapes import Shape, deep_shape, lookup_shape, shallow_shape
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model.checks import checked_integer

__all__ = ["sizes"]

_COLUMNS = (
    "method",
    "schedule",
    "j",
    "depth",
    "width",
    "units",
    "full_parameters",
    "nonzero_parameters",
    "trainable_parameters",
)
_MAX_LOOKUP_BITS = 4096
_MAX_TABLE_BITS = 2**27


def sizes(d: int, s: int) -> pd.DataFrame:
    """A row per construction for d input and s output bits, in exact Python integers.

    `depth`, `width` and `units` count hidden layers and units. Four columns are for comparison:

    - `min_width`: no narrower network of the row's kind is universal (Propositions 1, 22 and 23);
    - `min_parameters`: nor is one with fewer trainable parameters (Theorem 21);
    - `crbm_units`: the hidden units that suffice for a conditional RBM (section 5.3);
    - `min_units`: no universal network has fewer hidden units, however they are layered.

    The packed and star schedules have to be searched for, and are listed up to s = 12. The `width`
    of "lookup" is that of its widest layer; it is listed up to s = 4,096.

    Args:
        d: The number of input bits.
        s: The number of output bits.

    Example:
        >>> row = sizes(4, 4).set_index("method").loc["lookup"]
        >>> row.units, row.min_units
        (53, 22)
    """
    d, s = checked_integer("d", d, 0), checked_integer("s", s, 1)
    if (d + 1) * (d + s) > _MAX_TABLE_BITS:
        raise TooLargeError(
            f"Expected (d + 1)(d + s) of at most 2^27, got d = {d}, s = {s}: "
            "the integers in the table would take gigabytes."
        )
    schedules = SCHEDULES if s <= QUICK_PACKED_BITS else ("gray", "overlaid")
    shapes = [shallow_shape(d, s, method) for method in ("shallow", "shallow-tuned")]
    shapes += [deep_shape(d, s, j, schedule) for schedule in schedules for j in range(d + 1)]
    shapes += [lookup_shape(d, s)] if s <= _MAX_LOOKUP_BITS else []
    beside = {
        "min_parameters": lower.least_parameters(d, s),
        "crbm_units": 2 ** (d - 1) * (2**s - 1) if d else 2 ** (s - 1) - 1,
        "min_units": lower.least_units(d, s),
    }
    rows = [
        [*(getattr(shape, name) for name in _COLUMNS), _min_width(shape), *beside.values()]
        for shape in shapes
    ]
    return pd.DataFrame(rows, columns=[*_COLUMNS, "min_width", *beside], dtype=object)


def _min_width(shape: Shape) -> int:
    d, s = shape.d, shape.s
    width = max(lower.least_width(d, s), lower.least_last_width(d, s))
    if shape.method in ("deep", "lookup"):
        return width
    return max(width, lower.least_shallow_width(d, s, fixed_output=shape.method == "shallow"))
