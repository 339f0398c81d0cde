"""The record of how a network was constructed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.model.arrays import Floats, Ints, Value, finite
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.variable import Input, Variable, discrete

__all__ = ["FIXED", "Construction", "Support"]

FIXED = "with fixed inputs"
"""The `method` of a record that `fix_inputs` has reduced to the zeros of the target."""

_WHOLE_ARRAYS = {
    "moves": np.int64,
    "stars": np.int64,
    "row_bits": np.int64,
    "empty_inputs": np.int64,
    "support": np.bool_,
    "edges": np.int64,
}


class Support(NamedTuple):
    """Where the table of one node is above 0."""

    parents: Ints
    table: NDArray[np.bool_]
    """An axis for each parent, and a last one for the node."""


@dataclass(frozen=True, eq=False, repr=False)
class Construction(Value):
    """How a network was constructed. Every field is a JSON scalar or a NumPy array.

    It holds the schedule itself, so a saved network does not depend on how schedules are found.
    """

    method: str
    j: int | None = None
    schedule: str | None = None
    moves: Ints | None = None
    """Deep only. A sorted row per move of one block: the hidden layer (from 1), the position in
    the block of the unit that flips (from 0), and the code of the block's state that it leaves."""
    logits: Floats | None = None
    """θ, flat: blocks × moves if deep, and input codes × units of a block if "shallow". For
    "lookup", a table for each output bit in turn, over the codes of all the bits before it."""
    margin: float | None = None
    """Every θ lies within ± this."""
    idle_margin: float | None = None
    """In training, the logit by which a unit ignores the states that it does not serve."""
    calibrated: bool = False
    """Whether θ was shifted to cancel what finite weights leak."""
    stars: Ints | None = None
    """Star schedule only. A sorted row per star of one block: the layer and the position of its
    unit, as in `moves`, the code of its centre, and 1 if the centre holds probability, else 0."""
    row_bits: Ints | None = None
    """Lookup only. For each output bit, the mask of the bits that pick the row of its table,
    within the code of the d input bits followed by the s output bits."""
    max_weight: float | None = None
    """The limit on weights and biases that was asked for. Training keeps it."""
    support: NDArray[np.bool_] | None = None
    """Input combinations × output combinations: where the target is above 0. It is kept only
    under the default margins, and only if the target has zeros. With `edges` it is flat, and has
    the table of each output in turn."""
    empty_inputs: Ints | None = None
    """The target's input combinations without data, as positions: combinations × inputs."""
    edges: Ints | None = None
    """Only if the target was a Bayesian network, built node by node. A row for each of its edges:
    the places of the child and the parent among the outputs, in the order of the tables' axes."""

    @property
    def _compared(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(field.name for field in fields(self))

    def __post_init__(self) -> None:
        for name, dtype in _WHOLE_ARRAYS.items():
            if (values := getattr(self, name)) is not None:
                self._set(**{name: np.array(values, dtype=dtype)})
        if self.logits is not None:
            self._set(logits=finite(self.logits, "sharing logits"))

    def supports(self, outputs: Sequence[Variable]) -> list[Support]:
        """For each output of a network that was built node by node, its parents' places and where
        the source's table is above 0."""
        assert self.edges is not None
        ends = np.searchsorted(self.edges[:, 0], np.arange(1, len(outputs)))
        sizes, start, supports = np.array([variable.size for variable in outputs]), 0, []
        for place, parents in enumerate(np.split(self.edges[:, 1], ends)):
            table = np.broadcast_to(True, sizes[[*parents, place]])
            if self.support is not None:
                table = self.support[start : (start := start + table.size)].reshape(table.shape)
            supports.append(Support(parents, table))
        return supports

    def without_parents(self, outputs: Sequence[Variable], places: Ints) -> "Construction":
        """The record of such a network, once the outputs at `places` may be set to any state."""
        assert self.edges is not None
        tables = [
            np.ones(outputs[place].size, dtype=bool) if place in places else table.ravel()
            for place, (_, table) in enumerate(self.supports(outputs))
        ]
        support = None if self.support is None else np.concatenate(tables)
        return replace(self, edges=self.edges[~np.isin(self.edges[:, 0], places)], support=support)

    def with_fixed_inputs(
        self, inputs: Sequence[Input], positions: Mapping[int, int]
    ) -> "Construction | None":
        """What is left once the inputs at some places are fixed: the zeros, if there are any."""
        if self.support is None:
            return None
        rows = self.support
        for place, variable in reversed(list(enumerate(discrete(inputs)))):
            if place in positions:
                before = combinations(discrete(inputs)[:place])
                rows = rows.reshape(before, variable.size, -1)[:, positions[place]]
        rows = rows.reshape(-1, self.support.shape[1])
        return None if rows.all() else Construction(FIXED, support=rows)

    def __str__(self) -> str:
        parts = [self.method, self.j is not None and f"j = {self.j}", self.schedule]
        parts += [self.edges is not None and "node by node", self.calibrated and "calibrated"]
        return ", ".join(part for part in parts if isinstance(part, str))

    def __repr__(self) -> str:
        return f"<Construction {self}>"
