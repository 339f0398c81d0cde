"""Tables of p(outputs | x) for given rows of inputs: plan once, then compute batch after batch.

Example:
    >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
    >>> prob_table(net, plan_table(net, rows=1), np.array([[1]])).round(2)
    array([[0.21, 0.79]])
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbn_pgm.inference.exact.layers.engine import choose_route, probs
from sbn_pgm.inference.exact.layers.job import EXAMPLES, Evaluation, Job, Route
from sbn_pgm.inference.exact.layers.outputs import Grid
from sbn_pgm.inference.exact.layers.sections import Sections
from sbn_pgm.inference.exact.planning import Device, capped, on_device, progress
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.coding import combinations

__all__ = ["plan_table", "prob_table"]


def plan_table(
    net: Network,
    rows: int,
    sections: Sections | None = None,
    columns: int | None = None,
    given: Mapping[int, int] | None = None,
    **options: Any,
) -> Route:
    """The route for tables of so many `rows` at a time, whether or not its plan fits.

    Args:
        net: A layered network.
        rows: The inputs of one table.
        sections: Those that matter, by default to all outputs.
        columns: The output states of one table, by default all combinations.
        given: The positions that some inputs have in every row.
        options: Further fields of the `Job`.
    """

    def examples() -> Floats:
        sizes, known = net.encoding.sizes, given or {}
        x = np.floor(np.random.default_rng(0).random((min(rows, EXAMPLES), len(sizes))) * sizes)
        x[:, list(known)] = list(known.values())
        return net.encoding.features(x)

    sections = Sections.of(net.graph) if sections is None else sections
    shape = capped(rows), capped(columns or combinations(net.outputs))
    # A real input has no typical value.
    typical = None if net.encoding.is_real.any() else examples
    return choose_route(
        Job(sections, *shape, net.parameters, net.heads.softmax, typical, **options)
    )


def prob_table(net: Network, route: Route, x: Floats | Ints, device: Device = None) -> Floats:
    """p(outputs | x), rows × combinations, with an absolute error below 1e-12.

    `x`, rows × inputs, must have no missing discrete input.
    """
    with progress(route.plan) as tick:
        evaluation = Evaluation(route.job, on_device(net.parameters, device), Grid(net.heads), tick)
        return to_numpy(probs(route, evaluation, net.encoding.features(x)))
