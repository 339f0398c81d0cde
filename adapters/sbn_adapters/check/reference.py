"""The inputs that a check covers, and our own answer for them."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import complete
from sbn_pgm.inference.exact.tables import log_table, plan_table
from sbn_pgm.model import Network, Real
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.coding import all_positions, combinations
from sbn_pgm.model.schema import encode_inputs

__all__ = ["Cases", "choose_cases", "exact_probs"]

_MAX_CELLS = 2**22
"""The most entries of p(y|x) that a check compares."""
_DRAWN_ROWS = 16
_OPERATIONS_A_SECOND = 1e10
_COST_SLACK = 10
"""A plan's cost is an upper bound, so a single row is tried up to this many times the budget."""


@dataclass(frozen=True)
class Cases:
    """Distinct rows of input values, shuffled so that any first few are a fair choice."""

    x: Floats
    """Rows × inputs, without a missing value."""
    total: int | None
    """How many rows a full check has; None if real inputs make them endless."""
    noun: str

    def note(self, checked: int) -> str:
        """What a report says about a check of the first rows."""
        if self.total is None:
            return f"At {checked:,} drawn rows, with typical values of the real inputs."
        if checked < self.total:
            return f"Only {checked:,} of {self.total:,} {self.noun}, picked at random."
        return ""


def choose_cases(net: Network, rows: pd.DataFrame | None, rng: np.random.Generator) -> Cases:
    """The user's rows; else all input combinations if their table is small, or else drawn ones."""
    if rows is not None:
        x = _filled(net, rows, rng)
        x = x[distinct_rows(x)[0]]
        return Cases(rng.permutation(x), len(x), "distinct rows")
    variables, has_reals = net.compact_prior.variables, net.encoding.is_real.any()
    total = None if has_reals else combinations(variables)
    if total is not None and total <= max(_DRAWN_ROWS, _MAX_CELLS // combinations(net.outputs)):
        x = rng.permutation(all_positions(variables)).astype(np.float64)
    else:
        x = np.empty((_DRAWN_ROWS, len(net.inputs)))
        for column, variable in zip(x.T, net.inputs, strict=True):
            if isinstance(variable, Real):
                column[:] = rng.normal(variable.mean or 0, variable.scale, len(x))
            else:
                column[:] = rng.integers(variable.size, size=len(x))
        x = x[distinct_rows(x)[0]]
    return Cases(x, total, "input combinations")


def exact_probs(net: Network, x: Floats, seconds: float, max_memory: float) -> Floats:
    """Our p(y|x), rows × combinations, for as many first rows of `x` as the budget allows."""
    outputs, columns = range(len(net.outputs)), combinations(net.outputs)
    if columns > _MAX_CELLS:
        raise TooLargeError(
            f"One row of p(y|x) has 2^{math.log2(columns):.0f} entries; "
            f"the limit for an exact check is 2^{math.log2(_MAX_CELLS):.0f}."
        )
    rows, max_cost = min(len(x), _MAX_CELLS // columns), seconds * _OPERATIONS_A_SECOND
    while rows > 1:
        plan = plan_table(net, rows, outputs, max_memory=max_memory, max_cost=max_cost)
        if plan.fits:
            break
        rows = min(_DRAWN_ROWS, rows // 4)
    else:
        rows, max_cost = 1, _COST_SLACK * max_cost
        plan = plan_table(net, rows, outputs, max_memory=max_memory, max_cost=max_cost).check()
    probs = np.exp(log_table(net, plan, x[:rows], outputs))
    # As in `infer`, this cancels the rounding that thousands of layers have in common.
    return probs / probs.sum(axis=1, keepdims=True)


def _filled(net: Network, rows: pd.DataFrame, rng: np.random.Generator) -> Floats:
    """The rows' input values. A missing state is drawn, and a missing number takes its mean."""
    if not isinstance(rows, pd.DataFrame) or not len(rows):
        got = "an empty one" if isinstance(rows, pd.DataFrame) else f"a {type(rows).__name__}"
        raise ValueError(f"Expected rows as a DataFrame with a column for each input, got {got}.")
    encoding = net.encoding
    x = complete(encoding, net.compact_prior, encode_inputs(net.inputs, rows), 1, rng).x
    x[:, encoding.is_real] = encoding.features(x)[:, encoding.is_real[encoding.owners]]
    return x
