"""Missing outputs that feed observed ones, and so must be filled in to be summed out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from sbn_pgm.inference.completion import Completions
from sbn_pgm.model import Graph, Observations
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, count_fillings, fillings

__all__ = ["complete_outputs", "count_output_completions", "listable_outputs"]


def count_output_completions(graph: Graph, y: Ints) -> Floats:
    """For each row, the number of ways to fill those gaps; a float, since it can be huge."""
    return count_fillings(_open_gaps(graph, y), graph.heads.sizes)


def complete_outputs(graph: Graph, filled: Completions, y: Ints) -> tuple[Completions, Ints]:
    """Each completion of the inputs with each way to fill those gaps, and the outputs of each."""
    if not (gaps := _open_gaps(graph, y)).any():
        return filled, y[filled.rows]
    y, cases = fillings(y[filled.rows], gaps[filled.rows], graph.heads.sizes)
    rows = filled.rows[cases]
    return filled._replace(x=filled.x[cases], rows=rows, log_weights=filled.log_weights[cases]), y


def listable_outputs(rows: Observations, order: Sequence[int], most: float) -> Ints:
    """The outputs of `rows`, cut so that under links in `order` they have `most` completions.

    A row with too many gaps loses the outputs after the first few. The likelihood of what is left
    is still exact, since outputs at the end of the order sum to 1.
    """
    y, sizes = rows.y[:, order], np.array([rows.outputs[place].size for place in order])
    bits = ((y == MISSING) * np.log2(sizes)).cumsum(axis=1) * (y != MISSING)
    limit = min(float(bits.max()), np.log2(most))
    while np.exp2((bits * (bits <= limit)).max(axis=1)).sum() > most:
        limit -= 1
    return np.where(bits <= limit, y, MISSING)[:, np.argsort(order)]


def _open_gaps(graph: Graph, y: Ints) -> NDArray[np.bool_]:
    """Rows × outputs: which are missing, and have a descendant that is observed."""
    if not (missing := y == MISSING).any():
        return missing
    outputs = np.arange(graph.first_output, graph.node_count)
    is_ancestor = np.isfinite(csgraph.dijkstra(graph.edges, indices=outputs)[:, outputs])
    return missing & (~missing @ is_ancestor.astype(np.float32) > 0)
