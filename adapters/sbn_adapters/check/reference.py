"""The rows that a check covers, and our own answer for them."""

import math
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference import log_prob
from sbn_pgm.inference.exact.calls import output_table
from sbn_pgm.inference.sampling.forward import ForwardSampler
from sbn_pgm.model import Network, Real
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import all_positions, combinations
from sbn_pgm.model.schema import encode_inputs

__all__ = ["Batches", "Cases", "cells", "choose_cases", "exact_answers"]

_MAX_CELLS = 2**22
"""The most entries of p(y|x) that a check compares."""
_MAX_COLUMNS = 2**16
"""A longer row has such small entries that logs at drawn outputs are the sharper test."""
_DRAWN_ROWS = 16
_OPERATIONS_A_SECOND = 1e10
_COST_SLACK = 10
"""A plan's cost is an upper bound, so a single row is tried up to this many times the budget."""

Batches = Generator[Floats, None, None]
"""An engine's answers for the cases in turn, some at a time."""


@dataclass(frozen=True)
class Cases:
    """Rows of input values, shuffled so that any first few are a fair choice."""

    x: Floats
    """Rows × inputs, without a missing value."""
    total: int | None
    """How many rows a full check has; None if real inputs make them endless."""
    noun: str
    y: Ints | None = None
    """Rows × outputs, if the check is of log p(y|x) for these alone, and not of whole tables."""

    def first(self, count: int) -> "Cases":
        """The first rows."""
        return replace(self, x=self.x[:count], y=None if self.y is None else self.y[:count])

    def note(self, checked: int) -> str:
        """What a report says about a check of the first rows."""
        if self.y is not None:
            return f"The difference is in log p(y|x), at {checked:,} rows with drawn outputs."
        if self.total is None:
            return f"At {checked:,} drawn rows, with typical values of the real inputs."
        if checked < self.total:
            return f"Only {checked:,} of {self.total:,} {self.noun}, picked at random."
        return ""


def choose_cases(net: Network, rows: pd.DataFrame | None, rng: np.random.Generator) -> Cases:
    """The user's rows; else all input combinations if their table is small, or else drawn ones."""
    variables, noun = net.compact_prior.variables, "input combinations"
    total = None if net.encoding.is_real.any() else combinations(variables)
    if rows is not None:
        if not isinstance(rows, pd.DataFrame) or not len(rows):
            got = "an empty one" if isinstance(rows, pd.DataFrame) else f"a {type(rows).__name__}"
            raise ValueError(
                f"Expected rows as a DataFrame with a column for each input, got {got}."
            )
        x, noun = encode_inputs(net.inputs, rows), "distinct rows"
    elif total is not None and total <= max(_DRAWN_ROWS, _MAX_CELLS // combinations(net.outputs)):
        return Cases(rng.permutation(all_positions(variables)).astype(np.float64), total, noun)
    else:
        x = np.full((_DRAWN_ROWS, len(net.inputs)), np.nan)
    for column, variable in zip(x.T, net.inputs, strict=True):
        gaps = np.isnan(column)
        if isinstance(variable, Real):
            column[gaps] = rng.normal(variable.mean or 0, variable.scale, gaps.sum())
        else:
            column[gaps] = rng.integers(variable.size, size=gaps.sum())
    x = rng.permutation(x[distinct_rows(x)[0]])
    return Cases(x, total if rows is None else len(x), noun)


def cells(variables: Any, row: Floats | Ints) -> dict[Any, Any]:
    """The state or the number of each variable, from a row of positions and numbers."""
    pairs = zip(variables, row.tolist(), strict=True)
    return {v.name: value if isinstance(v, Real) else v.states[int(value)] for v, value in pairs}


def exact_answers(
    net: Network, cases: Cases, seconds: float, max_memory: float, rng: np.random.Generator
) -> tuple[Cases, Floats]:
    """The cases that the budget allows, and our answer for each.

    That is the table p(y|x) or, if it is out of reach, log p(y|x) for one drawn combination.
    """
    max_cost = seconds * _OPERATIONS_A_SECOND
    try:
        probs = _tables(net, cases.x, max_cost, max_memory)
        return cases.first(len(probs)), probs
    except TooLargeError:
        x = cases.x[np.arange(_DRAWN_ROWS) % len(cases.x)]
    y = ForwardSampler(net, rng).outputs(x)
    rows = [cells(net.inputs + net.outputs, row) for row in np.hstack([x, y])]
    logs = log_prob(net, pd.DataFrame(rows, dtype=object), max_memory=max_memory, max_cost=max_cost)
    return replace(cases, x=x, y=y), logs


def _tables(net: Network, x: Floats, max_cost: float, max_memory: float) -> Floats:
    """Our p(y|x), rows × combinations, for as many first rows of `x` as the budget allows."""
    columns = combinations(net.outputs)
    if columns > _MAX_COLUMNS:
        raise TooLargeError(f"One row of p(y|x) has 2^{math.log2(columns):.0f} entries.")
    rows = min(len(x), _MAX_CELLS // columns)
    while rows > 1:
        with suppress(TooLargeError):
            return output_table(net, x[:rows], max_memory=max_memory, max_cost=max_cost)
        rows = min(_DRAWN_ROWS, rows // 4)
    return output_table(net, x[:1], max_memory=max_memory, max_cost=max_cost * _COST_SLACK)
