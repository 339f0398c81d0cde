"""Exact log p(y|x) as a differentiable function of a network's parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.exact.choice import cheaper, plan_of
from sbn_pgm.inference.exact.elimination import Elimination, Findings
from sbn_pgm.inference.exact.layers.engine import log_probs
from sbn_pgm.inference.exact.layers.job import Job, RouteChoice, Tuning, evenly_spaced
from sbn_pgm.inference.exact.layers.outputs import Listed
from sbn_pgm.inference.exact.layers.pricing import LayeredPlan, best_plan, make_plan
from sbn_pgm.inference.exact.layers.sections import Sections
from sbn_pgm.inference.exact.layers.tilting import Tilting
from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY, Device, Tick
from sbn_pgm.model import Graph, Input, Variable, Wiring
from sbn_pgm.model.arrays import Floats, Ints, as_run, distinct_rows
from sbn_pgm.model.backend import Array, concatenate, full, namespace, shared, take
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Likelihood"]

_PIECE_ROWS = 512
"""The rows in one piece, where one table of all inputs × all outputs would be mostly unused."""
_SMALL_TABLE = 2**18
"""A table of this many cells is made whole, however few of them are used."""
_NOT_WORTH_PLANNING = 3e7
"""Tilting at this cost, in operations, is over before the tables could have been planned."""


class _Piece(NamedTuple):
    """Rows that are computed together, as cells of one table unless the route is tilting."""

    rows: Ints
    inputs: Ints
    """The rows that hold the table's inputs."""
    columns: Listed | None = None
    cells: tuple[Ints, Ints] | None = None


class Likelihood:
    """log p(y|x) for fixed rows. Planning happens once, here, and may raise `TooLargeError`.

    Args:
        wiring: The network's connections or, if it has hidden variables of over two states or is
            not layered, its `graph`.
        inputs: Its input variables.
        outputs: Its output variables.
        x: Input values, rows × inputs, without a missing discrete input.
        y: Output positions, rows × outputs. A missing output is summed out.
        start: Typical parameters. Those that are not trainable must keep these values.
        trainable: Which parameters need gradients, by default all. Wide constructions are
            tractable only with `start`, and while their output layer is not trainable.
        input_gradients: Whether calls will pass `x` again as a tensor that needs gradients.
        max_memory: The bytes that a call may take, with its backward pass.
        max_cost: The operations that a call may take.
        device: A torch device to move tensors of parameters to.
        route: The name of a route, to be taken wherever it applies.

    Example:
        >>> import torch
        >>> from sbn_pgm import Network
        >>> net = Network([([[1.0]], [-1.0])])
        >>> x, y = np.array([[1], [1]]), np.array([[1], [1]])
        >>> likelihood = Likelihood(net.wiring, net.inputs, net.outputs, x, y)
        >>> np.exp(likelihood(net.parameters))
        array([0.5, 0.5])
        >>> parameters = torch.tensor(net.parameters, requires_grad=True)
        >>> likelihood(parameters).sum().backward()
        >>> parameters.grad.tolist()
        [1.0, 1.0]
    """

    def __init__(
        self,
        wiring: Wiring | Graph,
        inputs: Sequence[Input],
        outputs: Sequence[Variable],
        x: Floats | Ints,
        y: Ints,
        *,
        start: Floats | None = None,
        trainable: NDArray[np.bool_] | None = None,
        input_gradients: bool = False,
        max_memory: float = MAX_MEMORY,
        max_cost: float = MAX_COST,
        device: Device = None,
        route: RouteChoice = None,
    ) -> None:
        graph = wiring if isinstance(wiring, Graph) else Graph(wiring, inputs, outputs)
        self._graph, self._device, self._pieces = graph, device, list[_Piece]()
        gradients = input_gradients or trainable is None or bool(trainable.any())
        # Equal rows share their work, unless each needs a gradient of its own.
        inputs_differ = input_gradients or (
            bool(graph.encoding.is_real.any()) and _mostly_distinct(x)
        )
        distinct = numbers = np.arange(len(x))
        if not inputs_differ and (graph.is_layered or not _mostly_distinct(x, y)):
            distinct, numbers = distinct_rows(np.hstack([x, y]))

        def by_layers() -> LayeredPlan:
            seen, tuning = np.flatnonzero((y != MISSING).any(axis=0)), Tuning.of(route)
            heads, trial_inputs = graph.heads.select(seen.tolist()), x[evenly_spaced(distinct)]
            output_units = graph.wiring.starts[-2] + graph.heads.units(seen)
            job = Job(
                Sections.of(graph.wiring, output_units, max_table_bits=tuning.max_table_bits),
                rows=max(1, len(distinct)),
                columns=1,
                parameters=start if _has_fixed_outputs(graph.wiring, trainable) else None,
                softmax=heads.softmax,
                examples=None if input_gradients else lambda: graph.encoding.features(trial_inputs),
                gradients=gradients,
                max_memory=max_memory,
                max_cost=max_cost,
                tuning=tuning,
            )
            plan, self._pieces = _plan_pieces(
                job, heads, x, y[:, seen], distinct, inputs_differ, start
            )
            return plan

        def by_elimination() -> Elimination:
            findings = Findings.of_rows(graph, x[as_run(distinct)], y[as_run(distinct)])
            return Elimination(
                graph, findings, gradients=gradients, max_memory=max_memory, max_cost=max_cost
            )

        self._way = cheaper(graph, route, by_layers, by_elimination)
        self.plan = plan_of(self._way).check()
        """What one call takes, without its backward pass."""
        self._places = numbers
        """For each row, where its value stands among those that are computed."""
        if isinstance(self._way, LayeredPlan):
            self._features = [graph.encoding.features(x[as_run(p.inputs)]) for p in self._pieces]
            places = np.zeros(len(x), dtype=np.int64)
            if self._pieces:
                places[np.concatenate([p.rows for p in self._pieces])] = np.arange(len(distinct))
            self._places = places[distinct[numbers]]

    def __call__(self, parameters: Array, tick: Tick = float, x: Array | None = None) -> Array:
        """One value a row, in the library and on the device of the parameters.

        Args:
            parameters: A float64 array or tensor, in the order of the wiring.
            tick: Is told the operations done, for a progress bar.
            x: With `input_gradients`, the input values as a tensor.
        """
        size, way = self._graph.wiring.size, self._way
        if parameters.shape != (size,) or parameters.dtype != namespace(parameters).float64:
            raise ValueError(
                f"Expected {size} float64 parameters, "
                f"got shape {tuple(parameters.shape)} of {parameters.dtype}."
            )
        if self._device is not None and not isinstance(parameters, np.ndarray):
            parameters = parameters.to(self._device)
        if isinstance(way, Elimination):
            return take(way.run(parameters, tick, x=x).log_probs, self._places)
        if not self._pieces:
            # Nothing is observed. The empty sum gives the zeros a gradient, which is zero too.
            return full(self._places.shape, 0.0, parameters) + parameters[:0].sum()
        values = []
        for piece, features in zip(self._pieces, self._features, strict=True):
            if x is not None:
                features = self._graph.encoding.features(take(x, piece.inputs))
            features = shared(features, parameters)
            if isinstance(way.method, Tilting):
                values.append(way.method.log_probs(parameters, features, tick))
            else:
                assert piece.columns is not None
                values.append(
                    log_probs(
                        way, parameters, features, piece.columns, cells=piece.cells, tick=tick
                    )
                )
        return take(concatenate(values), self._places)

    def gradient(self, parameters: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The values, and the gradient of their sum under `weights`, as NumPy arrays."""
        way, heads = self._way, self._graph.heads
        has_spare_codes = bool(heads.joint_heads) and not heads.softmax
        is_on_cpu = self._device is None or str(self._device) == "cpu"
        if isinstance(way, Elimination) and is_on_cpu and not has_spare_codes:
            totals = np.bincount(self._places, weights).astype(np.float64, copy=False)
            logs, gradient = way.gradient(parameters, totals)
            return logs[self._places], gradient
        import torch

        leaf = torch.from_numpy(parameters).requires_grad_()
        result = self(leaf)
        (slopes,) = torch.autograd.grad(result, leaf, result.new_tensor(weights))
        return result.detach().cpu().numpy(), slopes.numpy()


def _plan_pieces(
    job: Job,
    heads: OutputHeads,
    x: Floats | Ints,
    y: Ints,
    distinct: Ints,
    inputs_differ: bool,
    start: Floats | None,
) -> tuple[LayeredPlan, list[_Piece]]:
    """The best route through the layers for the `distinct` rows, and the pieces that it takes."""
    plans, pieces, is_observed = [], [], bool(heads.variables)
    if is_observed and Tilting.applies(job, heads, start):
        plans.append(LayeredPlan.of(job, Tilting(job, heads, y[distinct])))
    is_settled = any(plan.fits and plan.cost < _NOT_WORTH_PLANNING for plan in plans)
    if not is_settled or job.tuning.route is not None:
        input_numbers = np.arange(len(x)) if inputs_differ else distinct_rows(x[distinct])[1]
        pieces = _pieces(distinct, input_numbers, heads, y, job.max_memory) if is_observed else []
        rows = max((len(piece.inputs) for piece in pieces), default=1)
        columns = max((piece.columns.count for piece in pieces if piece.columns), default=1)
        plans.append(make_plan(replace(job, rows=rows, columns=columns, repeats=len(pieces) or 1)))
    plan = best_plan(plans)
    if isinstance(plan.method, Tilting):
        pieces = [_Piece(rows=(order := distinct[plan.method.order]), inputs=order)]
    return plan, pieces


def _pieces(
    rows: Ints, input_numbers: Ints, heads: OutputHeads, y: Ints, max_memory: float
) -> list[_Piece]:
    """The `rows` as cells of one table or, if they would fill little of that, of several.

    `input_numbers` tells for each of them which distinct input it has.
    """
    output_numbers = distinct_rows(y[rows])[1]
    inputs, outputs = int(input_numbers.max()) + 1, int(output_numbers.max()) + 1
    # A piece has at most a cell for each pair of its rows, and fewer if its rows are alike.
    cells_per_row = _PIECE_ROWS if inputs < len(rows) else _PIECE_ROWS // 8
    groups = [np.arange(len(rows))]
    if inputs * outputs > min(max(cells_per_row * len(rows), _SMALL_TABLE), max_memory / 128):
        # Rows that share an input save its whole propagation, so they go together if there are any.
        order = np.argsort(
            input_numbers if 2 * inputs < len(rows) else output_numbers, kind="stable"
        )
        groups = np.array_split(order, -(-len(rows) // _PIECE_ROWS))
    pieces = []
    for group in groups:
        members = rows[group]
        _, input_rows, table_rows = np.unique(input_numbers[group], True, True)
        _, output_rows, table_columns = np.unique(output_numbers[group], True, True)
        columns = Listed(heads, y[members[output_rows]])
        pieces.append(_Piece(members, members[input_rows], columns, (table_rows, table_columns)))
    return pieces


def _mostly_distinct(*sides: Floats | Ints) -> bool:
    """Whether so few of the first rows repeat that it is not worth looking for all that do."""
    x = np.hstack([side[:1024] for side in sides])
    checksums = np.nan_to_num(x).clip(-1e300, 1e300) @ np.sqrt(np.arange(x.shape[1]) + np.pi)
    return len(np.unique(checksums)) > 0.9 * len(checksums)


def _has_fixed_outputs(wiring: Wiring, trainable: NDArray[np.bool_] | None) -> bool:
    if trainable is None:
        return False
    weights = trainable[: wiring.connections][wiring.children >= wiring.starts[-2]]
    return not (weights.any() or trainable[-wiring.widths[-1] :].any())
