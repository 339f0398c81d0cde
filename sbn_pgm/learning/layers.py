"""A vector of parameters as dense matrices: hidden layers, direct weights and links."""

from typing import NamedTuple

import numpy as np

from sbn_pgm.model import Graph
from sbn_pgm.model.backend import Array, add_at, full, split
from sbn_pgm.model.coding import check_table_size

__all__ = ["DenseLayers", "Matrices"]


class Matrices(NamedTuple):
    """A network's weights, each as units × parents."""

    layers: list[tuple[Array, Array]]
    """The weight and the bias of each layer, the output layer last."""
    direct: Array | None
    """From the inputs to the outputs, past hidden layers."""
    links: Array | None


class DenseLayers:
    """Called with the parameters of `graph`, as an array or a tensor, gives their `Matrices`.

    Hidden nodes that make no layers of binary units are taken as outputs, joined by links.
    """

    def __init__(self, graph: Graph) -> None:
        wiring, depths = graph.wiring, graph.depths[graph.first_hidden : graph.first_output]
        hidden = wiring.widths[1:-1] if graph.is_layered else np.bincount(depths)[1:].tolist()
        for layers in hidden, ():
            widths = wiring.widths[0], *layers, sum(wiring.widths[1:]) - sum(layers)
            starts, last = np.cumsum((0, *widths)), len(widths) - 1
            after, before = starts.searchsorted([wiring.children, wiring.parents], "right") - 1
            fits = (after == before + 1) | (after == last) & np.isin(before, (0, last))
            if fits.all() and widths[-1] == wiring.widths[-1]:
                break
        self.widths = widths
        present = set(before[after == last].tolist())
        self._has_direct, self.has_links = last > 1 and 0 in present, last in present
        blocks = [(layer + 1, layer) for layer in range(last)]
        blocks += [(last, 0)] * self._has_direct + [(last, last)] * self.has_links
        self._shapes = [(widths[child], widths[parent]) for child, parent in blocks]
        self._sizes = [units * parents for units, parents in self._shapes]
        self.entries, self._connections = sum(self._sizes), wiring.connections
        firsts = np.full((last + 1, last + 1), -1)
        firsts[tuple(np.transpose(blocks))] = np.cumsum(self._sizes) - self._sizes
        firsts = firsts[after, before]
        rows, columns = wiring.children - starts[after], wiring.parents - starts[before]
        self.places = firsts + rows * np.take(widths, before) + columns
        """Where each connection stands among the entries of all the matrices, row by row."""
        self._is_full = graph.is_layered and self.entries == wiring.connections

    def __call__(self, parameters: Array) -> Matrices:
        check_table_size(self.entries, "The weights as dense matrices", "Use narrower layers.")
        weights, *biases = split(parameters, [self._connections, *self.widths[1:]])
        if not self._is_full:
            weights = add_at(full([self.entries], 0.0, weights), self.places, weights)
        parts = zip(split(weights, self._sizes), self._shapes, strict=True)
        matrices = [part.reshape(shape) for part, shape in parts]
        links = matrices.pop() if self.has_links else None
        direct = matrices.pop() if self._has_direct else None
        return Matrices(list(zip(matrices, biases, strict=True)), direct, links)
