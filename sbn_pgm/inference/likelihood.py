"""Exact log p(y|x) as a differentiable function of a network's parameters."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.exact.choice import cheaper
from sbn_pgm.inference.exact.elimination import Elimination, Findings
from sbn_pgm.inference.exact.layers.cells import plan_rows
from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY, Device, Tick
from sbn_pgm.model import Graph, Input, Variable, Wiring
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.backend import Array, namespace, shared, take

__all__ = ["Likelihood"]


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
        route: str | None = None,
    ) -> None:
        graph = wiring if isinstance(wiring, Graph) else Graph(wiring, inputs, outputs)
        self._graph, self._device, self._places = graph, device, np.arange(len(x))
        """For each row, where its value stands among those that are computed."""
        gradients = input_gradients or trainable is None or bool(trainable.any())
        # Equal rows share their work, unless each needs a gradient of its own.
        is_discrete_and_layered = graph.is_layered and not graph.encoding.is_real.any()
        if not input_gradients and (is_discrete_and_layered or not _mostly_distinct(x, y)):
            distinct, self._places = distinct_rows(np.hstack([x, y]))
            x, y = x[distinct], y[distinct]

        def by_elimination(**limits: Any) -> Elimination:
            return Elimination(graph, Findings.of_rows(graph, x, y), gradients=gradients, **limits)

        is_fixed = _has_fixed_outputs(graph.wiring, trainable)
        by_layers = partial(
            plan_rows, graph, x, y, start, is_fixed, input_gradients, gradients=gradients
        )
        self._way = cheaper(graph, by_layers, by_elimination, max_memory, max_cost, route)
        self.plan = self._way.plan.check()
        """What one call takes, without its backward pass."""
        self._features = None if isinstance(self._way, Elimination) else graph.encoding.features(x)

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
        features = self._features if x is None else self._graph.encoding.features(x)
        return take(way.log_probs(parameters, shared(features, parameters), tick), self._places)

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
