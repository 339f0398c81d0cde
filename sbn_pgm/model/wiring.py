"""Which unit feeds which, apart from the weights."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from sbn_pgm.model.arrays import Frozen, Ints

__all__ = ["Wiring"]


class Wiring(Frozen):
    """The connections of a layered network.

    Units are numbered through the whole network, inputs first; layer l has the units
    `starts[l]` up to `starts[l + 1]`. Connection e runs from unit `parents[e]` to `children[e]`
    in the next layer. Connections are sorted by child, then parent.

    A vector of *parameters* for a wiring holds a weight per connection, then a bias per unit that
    is not an input.
    """

    widths: tuple[int, ...]
    starts: Ints
    children: Ints
    parents: Ints

    def __init__(self, widths: Iterable[int], children: ArrayLike, parents: ArrayLike) -> None:
        widths = tuple(map(int, widths))
        if len(widths) < 2 or widths[0] < 0 or min(widths[1:-1], default=0) < 0 or widths[-1] < 1:
            raise ValueError(f"Expected input, hidden and output widths, got {list(widths)}.")
        children, parents = np.array(children, dtype=np.int64), np.array(parents, dtype=np.int64)
        if children.ndim != 1 or children.shape != parents.shape:
            raise ValueError(
                f"Expected a parent for each child, got shapes {parents.shape}, {children.shape}."
            )
        self._set(widths=widths, starts=np.cumsum((0, *widths)), children=children, parents=parents)
        if (
            (parents < 0).any()
            or (children >= self.units).any()
            or (self.layer_of(children) != self.layer_of(parents) + 1).any()
            or (np.diff(children * self.units + parents) <= 0).any()
        ):
            raise ValueError("Expected distinct, sorted connections between adjacent layers.")

    @classmethod
    def dense(cls, widths: Iterable[int]) -> "Wiring":
        """Every connection between adjacent layers."""
        widths = tuple(widths)
        layers = [np.arange(*ends) for ends in pairwise(np.cumsum((0, *widths)))]
        return cls(
            widths,
            np.concatenate([np.repeat(after, len(before)) for before, after in pairwise(layers)]),
            np.concatenate([np.tile(before, len(after)) for before, after in pairwise(layers)]),
        )

    @property
    def units(self) -> int:
        """The number of units, inputs included."""
        return int(self.starts[-1])

    @property
    def connections(self) -> int:
        """The number of connections."""
        return len(self.children)

    @property
    def size(self) -> int:
        """The length of a vector of parameters."""
        return self.connections + self.units - self.widths[0]

    def layer_of(self, units: Ints) -> Ints:
        """The layer of each unit; inputs are layer 0."""
        return np.searchsorted(self.starts, units, side="right") - 1

    def bias_index(self, units: Ints) -> Ints:
        """Where the biases of `units` stand in a vector of parameters."""
        return units + (self.connections - self.widths[0])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Wiring)
            and self.widths == other.widths
            and np.array_equal(self.children, other.children)
            and np.array_equal(self.parents, other.parents)
        )

    def __repr__(self) -> str:
        return f"Wiring({len(self.widths)} layers, {self.connections} connections)"
