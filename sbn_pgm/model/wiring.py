"""Which unit feeds which, apart from the weights."""

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from sbn_pgm.model.arrays import Ints, Value

__all__ = ["Wiring"]


class Wiring(Value):
    """The connections between a network's units.

    Units are numbered through the whole network: the inputs, the hidden units, and last the
    outputs. `widths` cuts them into layers, and layer l has the units `starts[l]` up to
    `starts[l + 1]`. Connection e runs from unit `parents[e]` to `children[e]`. Connections are
    sorted by child, then parent.

    A connection may end in any unit that is not an input, so the numbers are no topological
    order: a hidden unit may follow an output. `Graph` finds an order, and refuses a cycle.

    A vector of *parameters* for a wiring holds a weight per connection, then a bias per unit that
    is not an input.
    """

    widths: tuple[int, ...]
    starts: Ints
    children: Ints
    parents: Ints
    is_layered: bool
    """Whether every connection runs from one layer to the next."""
    _compared = "widths", "children", "parents"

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
            ((parents < 0) | (parents >= self.units)).any()
            or ((children < widths[0]) | (children >= self.units)).any()
            or (np.diff(children * self.units + parents) <= 0).any()
        ):
            raise ValueError("Expected distinct, sorted connections to units that are no inputs.")
        self._set(is_layered=bool((self.layer_of(children) == self.layer_of(parents) + 1).all()))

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

    def places(self, children: Ints, parents: Ints) -> Ints:
        """Children × parents: where each weight stands in a vector of parameters. For two units
        that are not connected it is `size`, the place of a 0 appended to that vector."""
        wanted = children[:, None] * self.units + parents
        found = self._keys.searchsorted(wanted)
        return np.where(self._keys[found] == wanted, found, self.size)

    @cached_property
    def _keys(self) -> Ints:
        """A number for each connection, ascending, and a last one that no search can pass."""
        return np.append(self.children * self.units + self.parents, self.units**2)

    def matrix(self, values: NDArray[Any]) -> sparse.csr_array:
        """Children × parents, over all units, from a vector that starts with a value for each
        connection."""
        offsets = np.searchsorted(self.children, np.arange(self.units + 1))
        parts = values[: self.connections].copy(), self.parents.copy(), offsets
        return sparse.csr_array(parts, shape=(self.units, self.units))

    def __repr__(self) -> str:
        return f"Wiring({len(self.widths)} layers, {self.connections} connections)"
