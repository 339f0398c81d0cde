"""Exact log p(y|x) as a differentiable function of a network's parameters."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY, Job, make_plan
from sbn_pgm.inference.exact.sections import Sections
from sbn_pgm.model import Input, Variable, Wiring
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.heads import OutputHeads

if TYPE_CHECKING:
    from torch import Tensor

    from sbn_pgm.inference.exact.engine import Device

__all__ = ["Likelihood"]

_PIECE = 512


class Likelihood:
    """log p(y|x) for input values `x` and output positions `y`; missing outputs are summed out.

    Planning happens once, here, and raises `TooLargeError`. `trainable` marks the parameters that
    need gradients, by default all; `start` gives the values of the others. While the output layer
    is fixed, equal sums merge, which is what makes wide constructions tractable.
    No discrete input may be missing. With `input_gradients`, a call takes `x` again as a tensor.
    """

    def __init__(
        self,
        wiring: Wiring,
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
        device: "Device" = None,
    ) -> None:
        seen = np.flatnonzero((y != MISSING).any(axis=0))
        heads = OutputHeads.of_width(outputs, wiring.widths[-1])
        self._encoding = InputEncoding.of_width(inputs, wiring.widths[0])
        self._heads, self._device = heads.select(seen.tolist()), device
        # Equal inputs share their work, unless each needs a gradient of its own.
        values, x = x, np.arange(len(x))[:, None] if input_gradients else x
        first, self._numbers = distinct_rows(np.hstack([x, y]))
        x, y = x[first], y[first][:, seen]
        # The engine makes tables. Where the rows would fill little of one, they go in pieces.
        (x_first, x_numbers), y_first = distinct_rows(x), distinct_rows(y)[0]
        whole = len(x_first) * len(y_first) <= min(_PIECE * len(x), max_memory / 128)
        order = np.argsort(x_numbers, kind="stable")
        self._numbers = np.argsort(order)[self._numbers]
        self._pieces = []
        for rows in [order] if whole else np.array_split(order, -(-len(x) // _PIECE)):
            (x_first, x_numbers), (y_first, y_numbers) = map(distinct_rows, (x[rows], y[rows]))
            sources = first[rows[x_first]]
            features = self._encoding.features(values[sources])
            self._pieces.append((sources, features, y[rows[y_first]], (x_numbers, y_numbers)))
        job = Job(
            Sections(wiring, wiring.starts[-2] + heads.units(seen)),
            rows=max(1, *(len(sources) for sources, *_ in self._pieces)),
            columns=max(1, *(len(positions) for *_, positions, _ in self._pieces)),
            parameters=start if _fixed_outputs(wiring, trainable) and not heads.softmax else None,
            repeats=len(self._pieces),
            gradients=input_gradients or trainable is None or bool(trainable.any()),
            max_memory=max_memory,
            max_cost=max_cost,
        )
        self.plan = make_plan(job).check()

    def __call__(
        self,
        parameters: "Tensor",
        tick: Callable[[float], object] = float,
        x: "Tensor | None" = None,
    ) -> "Tensor":
        """One value a row, for a float64 vector of parameters in the order of the wiring."""
        import torch

        from sbn_pgm.inference.exact.engine import run
        from sbn_pgm.inference.exact.outputs import Listed

        size = self.plan.job.sections.wiring.size
        if parameters.shape != (size,) or parameters.dtype != torch.float64:
            raise ValueError(
                f"Expected {size} float64 parameters, "
                f"got shape {tuple(parameters.shape)} of {parameters.dtype}."
            )
        parameters = parameters.to(self._device or parameters.device)
        if not self._heads.variables:
            return parameters[:0].sum().repeat(len(self._numbers))
        values = []
        for sources, features, y, cells in self._pieces:
            own = features if x is None else self._encoding.features(x[sources])
            table = run(self.plan, parameters, own, Listed(self._heads, y), cells=cells, tick=tick)
            values.append(table[cells])
        return torch.cat(values)[self._numbers]


def _fixed_outputs(wiring: Wiring, trainable: NDArray[np.bool_] | None) -> bool:
    if trainable is None:
        return False
    weights = trainable[: wiring.connections][wiring.children >= wiring.starts[-2]]
    return not (weights.any() or trainable[-wiring.widths[-1] :].any())
