"""The product route: sum over every joint state of the sections that feed the outputs.

It leaves nothing out and works for any weights, and its cost doubles with each unit that feeds the
outputs. It is the route of dense networks, and of deep ones that are a single narrow section.
"""

from collections.abc import Iterable

import numpy as np

from sbn_pgm.inference.exact.layers.all_states import (
    AllStates,
    Combining,
    ExitMasses,
    joint_emissions,
)
from sbn_pgm.inference.exact.layers.evaluation import Evaluation, Table, stacked
from sbn_pgm.inference.exact.layers.job import EMITTED_VALUE, LARGEST_MESSAGE
from sbn_pgm.inference.exact.layers.sections import state_count
from sbn_pgm.inference.exact.planning import ELEMENTWISE
from sbn_pgm.model.backend import Array, full

__all__ = ["Product"]

_JOINT_MASS = 2 * ELEMENTWISE
"""Operations to write and read the mass of one joint state of the sections, for one input."""
_KEPT_SHARE = 1 / 4
"""p(column | state) is kept for all batches if it takes at most this share of a message."""


class Product:
    """The route for the job of `all_states`."""

    name = "product"

    def __init__(self, all_states: AllStates) -> None:
        self._all_states, job = all_states, all_states.job
        rows, columns = job.shape
        states = float(state_count(job.sections.exit_starts[-1]))
        emitted = all_states.emission_size(states)
        self._keeps_emissions = states * columns <= _KEPT_SHARE * job.max_message_size
        mixed_states = 0.0 if all_states.starts_at_outputs else states
        mixing = mixed_states * (2 * columns + _JOINT_MASS)
        is_emitted_once = self._keeps_emissions or all_states.starts_at_outputs
        emissions = 1 if is_emitted_once else 1 + rows * states / LARGEST_MESSAGE
        self.estimate, self._batch = all_states.estimate(
            Combining(
                row_cost=mixing,
                row_size=mixed_states + len(job.sections.outputs),
                batch_cost=0.0 if is_emitted_once else EMITTED_VALUE * emitted,
                fixed_cost=EMITTED_VALUE * emitted if is_emitted_once else 0.0,
                fixed_size=states * columns * self._keeps_emissions,
                autograd_values=2 * emitted * emissions,
            )
        )

    def run(self, evaluation: Evaluation, x: Array) -> Table:
        """See `Route.run`."""
        is_mixed = len(evaluation.sections.feeding) and not self._all_states.starts_at_outputs
        kept = list(joint_emissions(evaluation)) if is_mixed and self._keeps_emissions else None
        return stacked(
            self._table(evaluation, masses, kept or joint_emissions(evaluation))
            for masses in self._all_states.run(evaluation, x, self._batch)
        )

    def _table(
        self, evaluation: Evaluation, masses: ExitMasses, emissions: Iterable[Array]
    ) -> Table:
        arithmetic, readout, x = evaluation.arithmetic, evaluation.readout, masses.x
        if self._all_states.starts_at_outputs:
            values = masses.feeding[0].T
        elif masses.feeding:
            values = evaluation.mix(emissions, arithmetic.outer(masses.feeding))
        else:
            # The outputs read the inputs themselves or, behind hidden layers, only their biases.
            parents = x.T if readout.shape[1] > 1 else full((0, len(x)), 0.0, x)
            values = evaluation.emit(readout[:, :-1] @ parents + readout[:, -1:]).T
        if masses.evidence is not None:
            values = arithmetic.mul(values, masses.evidence[:, None])
        return Table(values, np.full(len(x), -np.inf))
