"""Exact log p(y|x) as a differentiable function of a network's parameters."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.planning import MAX_COST, MAX_MEMORY, Job, make_plan
from sbn_pgm.inference.questions import output_units
from sbn_pgm.inference.sections import Sections
from sbn_pgm.model import Variable, Wiring
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING, to_bits

if TYPE_CHECKING:
    from torch import Tensor

    from sbn_pgm.inference.engine import Device

__all__ = ["Likelihood"]

_PIECE = 512


class Likelihood:
    """log p(y|x) for fixed rows of positions `x` and `y`; a missing output is summed out.

    Planning happens once, here, and raises `TooLargeError`. `trainable` marks the parameters that
    need gradients, by default all; `start` gives the values of the others. While the output layer
    is fixed, equal sums merge, which is what makes wide constructions tractable.
    """

    def __init__(
        self,
        wiring: Wiring,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        x: Ints,
        y: Ints,
        *,
        start: Floats | None = None,
        trainable: NDArray[np.bool_] | None = None,
        max_memory: float = MAX_MEMORY,
        max_cost: float = MAX_COST,
        device: "Device" = None,
    ) -> None:
        seen = np.flatnonzero((y != MISSING).any(axis=0))
        self._variables, self._device = [outputs[place] for place in seen.tolist()], device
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
            bits = to_bits(inputs, x[rows[x_first]])
            self._pieces.append((bits, y[rows[y_first]], (x_numbers, y_numbers)))
        job = Job(
            Sections(wiring, output_units(wiring, outputs, seen)),
            rows=max(1, *(len(bits) for bits, _, _ in self._pieces)),
            columns=max(1, *(len(positions) for _, positions, _ in self._pieces)),
            parameters=start if _fixed_outputs(wiring, trainable) else None,
            repeats=len(self._pieces),
            gradients=trainable is None or bool(trainable.any()),
            max_memory=max_memory,
            max_cost=max_cost,
        )
        self.plan = make_plan(job).check()

    def __call__(self, parameters: "Tensor", tick: Callable[[float], object] = float) -> "Tensor":
        """One value a row, for a float64 vector of parameters in the order of the wiring."""
        import torch

        from sbn_pgm.inference.columns import Listed
        from sbn_pgm.inference.engine import run

        size = self.plan.job.sections.wiring.size
        if parameters.shape != (size,) or parameters.dtype != torch.float64:
            raise ValueError(
                f"Expected {size} float64 parameters, "
                f"got shape {tuple(parameters.shape)} of {parameters.dtype}."
            )
        parameters = parameters.to(self._device or parameters.device)
        if not self._variables:
            return parameters[:0].sum().repeat(len(self._numbers))
        values = [
            run(self.plan, parameters, x, Listed(self._variables, y), cells=cells, tick=tick)[cells]
            for x, y, cells in self._pieces
        ]
        return torch.cat(values)[self._numbers]


def _fixed_outputs(wiring: Wiring, trainable: NDArray[np.bool_] | None) -> bool:
    if trainable is None:
        return False
    weights = trainable[: wiring.connections][wiring.children >= wiring.starts[-2]]
    return not (weights.any() or trainable[-wiring.widths[-1] :].any())
