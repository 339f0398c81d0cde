"""Filling the gaps in a table's discrete columns."""

from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.predictor import predict_arrays
from sbn_pgm.inference.questions import observed_rows
from sbn_pgm.inference.sampling.conditional import draw_given
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.support import check_rows
from sbn_pgm.model import Network, Variable
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import Unknown, find_name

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
    graph, findings, labels = net.graph, Findings.of_rows(net.graph, x, y), list(rows.columns)
    variables: list[Any] = [*net.inputs, *net.outputs]
    is_gap = np.isnan(findings.values)
    is_gap &= [isinstance(v, Variable) and bool(find_name(labels, v.name)) for v in variables]
    gappy, columns = np.flatnonzero(is_gap.any(axis=1)), np.flatnonzero(is_gap.any(axis=0))
    count = 1 if draws is None else checked_integer("draws", draws, 1)
    fillings, attrs = np.zeros((len(gappy), count, len(variables)), np.int64), {"exact": True}
    if len(gappy) and draws is None:
        # Asking for the observed outputs too changes nothing, and lets a search follow the links.
        asked = np.union1d(columns, len(net.inputs) + np.flatnonzero((y != MISSING).any(axis=0)))
        given = dict(enumerate(y[gappy].T, graph.first_output))
        nodes, index = findings.nodes[asked].tolist(), rows.index[gappy]
        best = predict_arrays(
            net, x[gappy], Goal.MODE, nodes, given, index=index, samples=1000, seed=seed
        )
        fillings[:, 0, asked], attrs = best.values, best.attrs
    elif len(gappy):
        check_rows(net, x[gappy], y[gappy], rows.index[gappy])
        findings = Findings(findings.nodes, findings.values[gappy])
        inputs, positions, attrs = draw_given(
            net, findings, count, np.random.default_rng(seed), False
        )
        drawn = np.hstack([inputs, positions])[:, columns]
        fillings[..., columns] = drawn.reshape(len(gappy), count, -1)
    result = (
        rows.copy()
        if draws is None
        else pd.concat(dict.fromkeys(range(count), rows), names=["draw"])
    )
    for column in columns.tolist():
        variable, gaps = variables[column], is_gap[:, column]
        place = find_name(labels, variable.name)[0]
        observed = np.fmax(
            x[:, column] if column < x.shape[1] else y[:, column - x.shape[1]], MISSING
        )
        states = _spellings(variable, rows.iloc[:, place], observed.astype(np.int64))
        cells = states[fillings[gaps[gappy], :, column].T.ravel()]
        result.isetitem(place, _filled(result.iloc[:, place], np.tile(gaps, count), cells))
    result.attrs = rows.attrs | attrs
    return result


def _spellings(variable: Variable, column: pd.Series, positions: Ints) -> Any:
    """Each state as the column itself spells it, such as "1" or " Yes", if it has the state."""
    states = np.fromiter(variable.states, dtype=object)
    seen, first = np.unique(positions, return_index=True)
    # A number that was only taken for the nearest state does not spell it.
    if not (variable.nearest and column.dtype.kind in "iuf"):
        states[seen[seen != MISSING]] = column.iloc[first[seen != MISSING]].tolist()
    return states


def _filled(column: pd.Series, gaps: Any, cells: Any) -> pd.Series:
    """The column with `cells` in its `gaps`, in its own dtype if that can hold them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(pd.Index(set(cells)).difference(column.cat.categories))
    try:
        column, cells = column.copy(), pd.array(cells.tolist(), dtype=column.dtype)
    except (TypeError, ValueError):
        column = column.astype(object)
    column.iloc[gaps] = cells
    return column
