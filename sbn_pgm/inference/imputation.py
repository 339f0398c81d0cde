"""Filling the gaps in a table's discrete columns."""

from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.predictor import predict_arrays
from sbn_pgm.inference.questions import observed_rows
from sbn_pgm.inference.sampling.conditional import draw_given
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.support import check_rows, naming_rows
from sbn_pgm.model import Network, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import Unknown, find_columns, find_name

__all__ = ["impute"]


def impute(
    net: Network,
    rows: pd.DataFrame,
    *,
    draws: int | None = None,
    unknown: Unknown = "error",
    seed: Seed = None,
) -> pd.DataFrame:
    """A copy of `rows` in which the gaps of discrete inputs and outputs are filled.

    Each row gets the most probable filling of all its gaps together, given its other cells. Every
    other cell, the index and the dtypes stay, unless a dtype cannot hold a state that is needed.
    Gaps in real inputs stay too. `attrs["exact"]` says whether every filling is exact.

    Args:
        net: The network.
        rows: A column for each input and output, and any others.
        draws: For multiple imputation: so many copies instead, each filled with a draw from the
            posterior, one below the other. An outer level of the index, "draw", numbers them.
        unknown: With "missing", a state that the network has never seen is replaced, as a gap is.
        seed: Makes the draws repeatable.

    Example:
        >>> net = Network.from_graph({"rain": {}, "wet": {"rain": 6.0}}, {"wet": -3.0})
        >>> rows = pd.DataFrame({"rain": [1, None], "wet": [None, 0]}, dtype="Int64")
        >>> impute(net, rows)
           rain  wet
        0     1    1
        1     0    0
    """
    x, y = observed_rows(net, rows, unknown=unknown)
    findings, labels = Findings.of_rows(net.graph, x, y), list(rows.columns)
    variables: list[Any] = [*net.inputs, *net.outputs]
    names, is_gap = [variable.name for variable in variables], np.isnan(findings.values)
    is_gap[:, np.flatnonzero(net.encoding.is_real)] = False
    for column in np.flatnonzero(is_gap.all(axis=0)):
        is_gap[:, column] = bool(find_name(labels, names[column]))  # An output may have no column.
    gappy, columns = np.flatnonzero(is_gap.any(axis=1)), np.flatnonzero(is_gap.any(axis=0))
    count = 1 if draws is None else checked_integer("draws", draws, 1)
    fillings, attrs = np.zeros((len(gappy), count, len(names)), np.int64), {"exact": True}
    x, y, index = x[gappy], y[gappy], rows.index[gappy]
    with naming_rows(net, x, index):
        if len(gappy) and draws is None:
            # Asking for the observed outputs too changes nothing, and lets a search follow links.
            asked = np.union1d(columns, x.shape[1] + np.flatnonzero((y != MISSING).any(axis=0)))
            question = findings.nodes[asked].tolist(), dict(enumerate(y.T, net.graph.first_output))
            best = predict_arrays(net, x, Goal.MODE, *question, index=index, seed=seed)
            fillings[:, 0, asked], attrs = best.values, best.attrs
        elif len(gappy):
            check_rows(net, x, y, index)
            rng = np.random.default_rng(seed)
            x, y, attrs = draw_given(net, findings.take(gappy), count, rng, hidden=False)
            fillings[..., columns] = np.hstack([x, y])[:, columns].reshape(len(gappy), count, -1)
    copies = dict.fromkeys(range(count), rows)
    result = rows.copy() if draws is None else pd.concat(copies, names=["draw"])
    places = find_columns(labels, [names[column] for column in columns], names)
    for column, place in zip(columns, places, strict=True):
        states = _spellings(variables[column], rows.iloc[:, place], findings.values[:, column])
        gaps, cells = (
            is_gap[:, column],
            states[fillings[is_gap[gappy, column], :, column].T.ravel()],
        )
        result.isetitem(place, _filled(result.iloc[:, place], np.tile(gaps, count), cells))
    result.attrs = rows.attrs | attrs
    return result


def _spellings(variable: Variable, column: pd.Series, positions: Floats) -> Any:
    """Each state as the column itself spells it, such as "1" or " Yes", if it has the state."""
    states = np.fromiter(variable.states, dtype=object)
    # A number that was only taken for the nearest state would not spell it.
    for position in range(0 if variable.nearest else variable.size):
        if (has_state := positions == position).any():
            states[position] = column.iloc[has_state.argmax()]
    return states


def _filled(column: pd.Series, gaps: Any, cells: Any) -> pd.Series:
    """The column with `cells` in its `gaps`, in its own dtype if that can hold them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(
            pd.Index(set(cells) - {None}).difference(column.cat.categories)
        )
    try:
        column, cells = column.copy(), pd.array(cells.tolist(), dtype=column.dtype)
    except (OverflowError, TypeError, ValueError):
        column = column.astype(object)
    column.iloc[gaps] = cells
    return column
