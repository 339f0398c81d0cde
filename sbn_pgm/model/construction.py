"""The record of how a network was constructed."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from sbn_pgm.model.arrays import Floats, Ints, finite, read_only

__all__ = ["Construction"]


@dataclass(frozen=True, eq=False, repr=False)
class Construction:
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
    """θ, flat: blocks × moves if deep, input codes × units of a block if "shallow"."""
    margin: float | None = None
    """Every θ lies within ± this."""
    idle_margin: float | None = None
    """In training, the logit by which a sharing unit ignores states that are not its sources."""
    calibrated: bool = False
    """Whether θ was shifted to cancel what finite weights leak."""

    def __post_init__(self) -> None:
        if self.moves is not None:
            object.__setattr__(self, "moves", read_only(np.array(self.moves, dtype=np.int64)))
        if self.logits is not None:
            object.__setattr__(self, "logits", read_only(finite(self.logits, "sharing logits")))

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # Through the constructor, so that a copy's arrays are locked too.
        return type(self), self._values()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Construction) and all(
            map(np.array_equal, self._values(), other._values())
        )

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        shape = [] if self.j is None else [f"j = {self.j}", str(self.schedule)]
        return ", ".join([self.method, *shape, *["calibrated"] * self.calibrated])

    def __repr__(self) -> str:
        return f"<Construction {self}>"
