"""log p(y|x) for rows of data in a layered network: as cells of tables, or by tilting."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sbn_pgm.inference.exact.layers.engine import best, choose_route, log_probs
from sbn_pgm.inference.exact.layers.job import Evaluation, Job, evenly_spaced
from sbn_pgm.inference.exact.layers.outputs import Listed
from sbn_pgm.inference.exact.layers.sections import Sections
from sbn_pgm.inference.exact.layers.tilting import Tilting
from sbn_pgm.inference.exact.planning import Tick
from sbn_pgm.model import Graph
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.backend import Array, concatenate, take
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Cells", "plan_rows"]

_TABLE_ROWS = 512
"""The rows for one table, where one of all inputs × all outputs would be mostly unused."""
_SMALL_TABLE = 2**18
"""A table of this many cells is made whole, however few of them are used."""
_NOT_WORTH_PLANNING = 3e7
"""Tilting at this cost, in operations, is over before the tables could have been planned."""


def plan_rows(
    graph: Graph,
    x: Floats | Ints,
    y: Ints,
    start: Floats | None,
    has_fixed_outputs: bool,
    input_gradients: bool,
    **options: Any,
) -> "Cells | Tilting":
    """The best route for some rows, whether or not its plan fits.

    Args:
        graph: A layered graph.
        x: Input values, rows × inputs.
        y: Output positions, rows × outputs.
        start: Typical parameters.
        has_fixed_outputs: Whether those of the output layer will keep these values.
        input_gradients: Whether each row needs a gradient in its inputs.
        options: Further fields of the `Job`.
    """
    seen = np.flatnonzero((y != MISSING).any(axis=0))
    heads, y = graph.heads.select(seen.tolist()), y[:, seen]
    # The likely states are found in NumPy, so no gradient would reach the inputs.
    examples = None if input_gradients else partial(graph.encoding.features, evenly_spaced(x))
    fixed = start if has_fixed_outputs else None
    job = Job(Sections.of(graph, seen), len(x), 1, fixed, heads.softmax, examples, **options)
    ways: list[Any] = [Tilting(job, heads, y)] if Tilting.applies(job, heads, start) else []
    enough = _NOT_WORTH_PLANNING if len(job.sections) else job.max_cost
    if job.route or not any(way.plan.fits and way.plan.cost < enough for way in ways):
        input_numbers = np.arange(len(x)) if input_gradients else distinct_rows(x)[1]
        ways.append(Cells(job, heads, input_numbers, y))
    return best(ways, job.route)


class Cells:
    """Rows as cells of one table or, if they would fill little of that, of several.

    `input_numbers` tells for each row which distinct input it has.
    """

    def __init__(self, job: Job, heads: OutputHeads, input_numbers: Ints, y: Ints) -> None:
        output_numbers, count = distinct_rows(y)[1], len(y)
        inputs, outputs = (int(side.max(initial=0)) + 1 for side in (input_numbers, output_numbers))
        # A table has at most a cell for each pair of its rows, and fewer if its rows are alike.
        cells_per_row = _TABLE_ROWS if inputs < count else _TABLE_ROWS // 8
        order, parts = np.arange(count), 1
        if inputs * outputs > min(max(cells_per_row * count, _SMALL_TABLE), job.max_memory / 128):
            # Rows that share an input save its whole propagation, so any such go together.
            order = np.argsort(
                input_numbers if 2 * inputs < count else output_numbers, kind="stable"
            )
            parts = -(-count // _TABLE_ROWS)
        self._places, self._tables = order.argsort(), []
        """Each table has the rows that hold its inputs, its columns, and the cells of its rows."""
        for rows in np.array_split(order, parts):
            _, input_rows, table_rows = np.unique(input_numbers[rows], True, True)
            _, output_rows, table_columns = np.unique(output_numbers[rows], True, True)
            columns = Listed(heads, y[rows[output_rows]])
            self._tables.append((rows[input_rows], columns, (table_rows, table_columns)))
        height = max(len(rows) for rows, _, _ in self._tables)
        width = max(columns.count for _, columns, _ in self._tables)
        self._route = choose_route(replace(job, rows=height, columns=max(1, width), repeats=parts))
        self.plan = self._route.plan

    def log_probs(self, parameters: Array, x: Array, tick: Tick) -> Array:
        """log p(y | x) for each row, from the features `x`, rows × features."""
        route, logs = self._route, []
        for rows, columns, cells in self._tables:
            evaluation = Evaluation(route.job, parameters, columns, tick)
            logs.append(log_probs(route, evaluation, x[rows], cells))
        return take(concatenate(logs), self._places)
