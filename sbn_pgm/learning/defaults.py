"""What `fit` chooses where the user has not. All of it follows from the rows, none from a clock."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sbn_pgm.learning.losses import DenseLoss
from sbn_pgm.model import Observations, Real
from sbn_pgm.model.arrays import distinct_rows
from sbn_pgm.model.coding import MISSING, combinations
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.heads import OutputHeads
from sbn_pgm.model.variable import discrete

__all__ = ["as_observations", "default_hidden", "is_too_wide", "should_match"]

_NARROWEST, _WIDEST = 8, 12
_SECONDS_PER_STEP = 0.02
"""The default layer is widened only while an exact step is predicted to take less than this."""
_MOST_LISTED = 30
"""The states of a wider layer cannot be listed, and only a narrow next layer spares that."""
_COUNT_PER_CELL = 5
"""A table with this many observations for each of its cells is a table of large counts."""
_TRUTH_TABLE = 32
"""A table of at most this many cells that lists every input is taken at its word, as XOR is."""


def default_hidden(rows: Observations) -> list[int]:
    """One layer of 8 to 12 units: one for each output, since it carries all that they share."""
    features, outputs = (
        InputEncoding(rows.inputs, True).width,
        OutputHeads(rows.outputs, True).width,
    )
    bits = sum(variable.bits for variable in rows.outputs)
    sizes = len(rows.y), len(distinct_rows(rows.y)[0])
    for width in range(min(bits, _WIDEST), _NARROWEST, -1):
        if DenseLoss.predict_seconds((features, width, outputs), *sizes) < _SECONDS_PER_STEP:
            return [width]
    return [_NARROWEST]


def is_too_wide(widths: Sequence[int]) -> bool:
    """Whether dense layers are so far beyond exact training that planning it would waste time."""
    return any(own > _MOST_LISTED and after > _NARROWEST for own, after in pairwise(widths[1:]))


def should_match(rows: Observations) -> bool:
    """Whether the rows are a table to be matched, rather than a sample to generalise from."""
    if any(isinstance(variable, Real) for variable in rows.inputs):
        return False
    inputs = combinations(discrete(rows.inputs))
    cells = inputs * combinations(rows.outputs)
    # A row says no more about p(y|x) than the share of its outputs that it has.
    observed = (rows.y != MISSING).mean(axis=1)
    if _COUNT_PER_CELL * cells <= float(rows.counts @ observed):
        return True
    complete = rows.x[~np.isnan(rows.x).any(axis=1) & (observed > 0)]
    return cells <= _TRUTH_TABLE and len(distinct_rows(complete)[0]) == inputs


def as_observations(rows: Observations) -> Observations:
    """The rows with weights that can stand for numbers of observations.

    Weights that average less than 1, such as shares, would make many rows look like hardly any
    evidence. They are scaled to average 1.
    """
    mean = rows.counts.mean()
    return rows if mean >= 1 else replace(rows, counts=rows.counts / mean)
