"""A network in the making, and what the constructions' units have in common."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from sbn_pgm.constructions.margins import Margins
from sbn_pgm.model import Construction, Graph, Kernel, Network, Wiring
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["BIAS", "Assembly", "LogitUnits", "Slope"]

BIAS = -1
Slope = tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike]
"""Entries of d parameter / d θ, as four arrays that broadcast: the parameter's child, its parent
or `BIAS`, the slot of the θ, and ±1."""


class Assembly:
    """A network in the making. Units are numbered as in `Wiring`."""

    def __init__(self, widths: Sequence[int]) -> None:
        self.widths = tuple(widths)
        self.biases = np.zeros(sum(widths))
        self.margins = np.full(sum(widths), np.inf)
        """The margin of each unit; infinite for the inputs, and for units that are not yet set."""
        self._connections: list[list[np.ndarray]] = []

    def connect(self, children: ArrayLike, parents: ArrayLike, weights: ArrayLike) -> None:
        """Add connections; the arguments broadcast."""
        arrays = np.broadcast_arrays(children, parents, weights)
        self._connections.append([array.ravel() for array in arrays])

    def copy(self, children: Ints, parents: Ints, margin: float) -> None:
        """Make each child the OR of its parents: with one, the copy of Proposition 15."""
        self.connect(children, parents, 2 * margin)
        self.biases[children], self.margins[children] = -margin, margin

    def flatten(self) -> tuple[Wiring, Floats]:
        """The wiring, with the connections of weight 0, and the parameters on it."""
        children, parents, weights = map(np.concatenate, zip(*self._connections, strict=True))
        order = np.argsort(children * len(self.biases) + parents, kind="stable")
        parameters = np.concatenate([weights[order], self.biases[self.widths[0] :]])
        return Wiring(self.widths, children[order], parents[order]), parameters

    def network(self, target: Kernel, error_bound: float, record: Construction) -> Network:
        """The finished network, with the variables and the prior of `target`."""
        wiring, parameters = self.flatten()
        return Network.from_parameters(
            Graph(wiring, target.inputs, target.outputs),
            parameters,
            target.compact_prior,
            error_bound=error_bound,
            construction=record,
        )


class LogitUnits(Protocol):
    """A group of units whose parameters hold some of the construction's logits θ.

    Each unit has the logit θ on a few states of its parents, and *penalties* make it certain on
    all the others. The place of a θ in the construction's flat vector of logits is its *slot*.
    There are three kinds: `Selectors`, `Stars` and `Choices`.
    """

    @property
    def units(self) -> Ints:
        """Their numbers in the network."""

    def place(self, net: Assembly, logits: Floats, margins: Margins, grid: float) -> None:
        """Add the units with the least penalties, and clip their `logits` in place to ± margin."""

    def place_for_training(self, net: Assembly, margin: float, idle: float) -> list[Slope]:
        """Add the units at θ = 0, with penalties that suit every θ within ± `margin`.

        The result says how their parameters depend on θ while the penalties stay as they are.
        """
