"""Evidence that the target of a construction rules out.

No finite weights give probability 0, so a network has a posterior even for evidence that its
target rules out. That posterior describes how the units misfire, and says nothing of the target.
A construction with the default margins stands for its target, so it records where the target is 0,
and such evidence is refused. Any other network is taken as it is.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.inference.exact.choice import eliminating
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.questions import Question
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.variable import discrete

__all__ = ["check_question", "check_rows", "ruled_out"]


def check_question(question: Question) -> None:
    """Refuse a question whose evidence the target rules out, unless it names a hidden unit."""
    if question.hidden:
        return
    net = question.net
    x, y = np.full((1, len(net.inputs)), np.nan), np.full((1, len(net.outputs)), MISSING)
    for row, side in (x, question.inputs), (y, question.outputs):
        given = question.given(side)
        row[0, list(given)] = list(given.values())
    check_rows(net, x, y)


def check_rows(net: Network, x: Floats, y: Ints, index: pd.Index | None = None) -> None:
    """Refuse the first row that is `ruled_out`, naming it by its label in `index` if given."""
    if not (refused := ruled_out(net, x, y)).any():
        return
    row = int(refused.argmax())
    cells = zip(discrete(net.inputs) + net.outputs, _positions(x, y)[row], strict=True)
    evidence = {
        variable.name: variable.states[position]
        for variable, position in cells
        if position != MISSING
    }
    where = "" if index is None else f" in row {index[row]}"
    raise ValueError(
        f"The evidence{where} is impossible: the target of this construction rules out "
        f"{evidence}, by giving it probability 0. If it is only rare, smooth the target."
    )


def ruled_out(net: Network, x: Floats, y: Ints) -> NDArray[np.bool_]:
    """For each row, whether the target gives its outputs probability 0 given its inputs.

    Missing inputs range over what the prior allows. A row whose inputs the prior alone rules out
    is not marked, because that is no matter of the target.

    Args:
        net: Any network. Only a construction with the default margins rules anything out.
        x: Input values, rows × inputs, with NaN where missing.
        y: Output positions, rows × outputs, with `MISSING` where not given.

    Example:
        >>> from sbn_pgm import construct
        >>> net = construct([[1.0, 0.0], [0.5, 0.5]])
        >>> ruled_out(net, np.array([[0.0], [1.0], [np.nan]]), np.array([[1], [1], [1]]))
        array([ True, False, False])
    """
    refused = np.zeros(len(x), dtype=bool)
    if net.construction is None or net.construction.support is None:
        return refused
    if net.construction.edges is not None:
        way = eliminating(net, Findings.of_rows(net.graph, x, y))
        return np.isneginf(way.run(net.parameters).log_probs)
    # Variables of one state say nothing, and could be more than an array has axes.
    sizes = np.array([variable.size for variable in discrete(net.inputs) + net.outputs])
    cells, input_axes = _positions(x, y)[:, sizes > 1], int((sizes[: x.shape[1]] > 1).sum())
    sizes = sizes[sizes > 1]
    support = net.construction.support.reshape(sizes)
    allowed = (net.prior > 0).reshape(*sizes[:input_axes], *[1] * (len(sizes) - input_axes))
    supported_and_allowed = support & allowed

    first_rows, distinct = distinct_rows(cells)
    cells, refused = cells[first_rows], refused[first_rows]
    first_of_pattern, patterns = distinct_rows(cells == MISSING)
    by_pattern = np.split(np.argsort(patterns), np.bincount(patterns).cumsum())
    for first, rows in zip(first_of_pattern, by_pattern, strict=False):
        axes = np.flatnonzero(cells[first] != MISSING)
        given_inputs = axes[axes < input_axes]
        if len(given_inputs) == input_axes:
            refused[rows] = ~_any_true(support, axes, cells[rows])
        else:
            possible = _any_true(supported_and_allowed, axes, cells[rows])
            refused[rows] = ~possible & _any_true(allowed, given_inputs, cells[rows])
    return refused[distinct]


def _positions(x: Floats, y: Ints) -> Ints:
    return np.hstack([np.nan_to_num(x, nan=MISSING).astype(np.int64), y])


def _any_true(table: NDArray[np.bool_], axes: Ints, cells: Ints) -> NDArray[np.bool_]:
    """For each row of `cells`, whether `table` is true anywhere at its positions on `axes`."""
    if not len(axes):
        return np.full(len(cells), table.any())
    chosen = np.moveaxis(table, axes.tolist(), range(len(axes)))[tuple(cells[:, axes].T)]
    return chosen.reshape(len(cells), -1).any(axis=1)
