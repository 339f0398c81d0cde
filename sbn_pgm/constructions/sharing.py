"""A construction as a function of its 2^d(2^s − 1) logits, for training."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from sbn_pgm.constructions.calibration import stand_in_for
from sbn_pgm.constructions.layouts import Layout
from sbn_pgm.constructions.margins import Margins, log_odds
from sbn_pgm.constructions.records import layout_of
from sbn_pgm.constructions.units import Assembly
from sbn_pgm.inference import infer
from sbn_pgm.model import Construction, Kernel, Network, Wiring
from sbn_pgm.model.arrays import Floats, Frozen, Ints, finite
from sbn_pgm.model.coding import codes, combinations
from sbn_pgm.model.variable import discrete

__all__ = ["Sharing", "has_logits", "sharing_parameters"]


def has_logits(net: Network) -> bool:
    """Whether `net` is a deep, "lookup" or "shallow" construction, which `Sharing` takes."""
    return net.construction is not None and net.construction.logits is not None


class Sharing(Frozen):
    """The parameters of a construction on `wiring`, as a function of θ within ± `margin`.

    Gates, copies and outputs keep their weights. Without a `max_weight` the parameters are
    `base + matrix @ θ`: the units that hold θ get penalties that suit every θ, so they leak no more
    than before. Such penalties would break a `max_weight`. Under one, `parameters` gives each unit
    the widest margin that its θ allows, as `construct` does, and `matrix` is the derivative while
    the penalties are held still.
    """

    wiring: Wiring
    base: Floats
    matrix: sparse.csr_array
    logits: Floats
    """The θ to start from."""
    margin: float
    max_weight: float | None
    trainable: NDArray[np.bool_]
    """Which of the parameters θ can change."""
    rows: Ints
    """The input code that each θ belongs to."""
    _net: Network
    _record: Construction
    _layout: Layout

    def __init__(self, net: Network) -> None:
        record = net.construction
        if record is None or record.logits is None or not record.margin or not record.idle_margin:
            got = "no construction" if record is None else f"method {record.method!r}"
            raise ValueError(
                "Expected a network constructed by method 'deep', 'lookup' or 'shallow', "
                f"got one with {got}."
            )
        layout = layout_of(net)
        self._set(
            logits=record.logits,
            margin=record.margin,
            max_weight=record.max_weight,
            rows=layout.rows,
            _net=net,
            # A trained network no longer stands for the target, its zeros or its empty inputs.
            _record=replace(record, calibrated=False, support=None, empty_inputs=None),
            _layout=layout,
        )
        assembly = self._fixed_units()
        for group in layout.logit_units:
            group.place_for_training(assembly, record.margin, record.idle_margin)
        wiring, base = assembly.flatten()
        slopes = zip(*(group.slopes(wiring) for group in layout.logit_units), strict=True)
        places, slots, signs = map(np.concatenate, slopes)
        shape = wiring.size, len(record.logits)
        matrix = sparse.csr_array((signs.astype(np.float64), (places, slots)), shape)
        trainable = np.diff(matrix.indptr) > 0
        if self.max_weight is not None:
            owners = np.concatenate([wiring.children, np.arange(net.d, wiring.units)])
            trainable = np.isin(owners, self._logit_units())
        self._set(wiring=wiring, base=base, matrix=matrix, trainable=trainable)
        if self.max_weight is not None:
            self._set(base=self.parameters(self.logits) - matrix @ self.logits)
        elif record.calibrated:
            self._set(logits=self._recalibrated())

    def parameters(self, logits: Floats) -> Floats:
        """The weights and biases on `wiring`, for θ within ± `margin`."""
        if self.max_weight is None:
            return self.base + self.matrix @ logits
        assembly, margins = self._fixed_units(), Margins.within(self.max_weight)
        logits, grid = logits.copy(), self._layout.grid(margins)
        for group in self._layout.logit_units:
            group.place(assembly, logits, margins, grid)
        return assembly.flatten()[1]

    def network(self, logits: ArrayLike) -> Network:
        """The network for θ, clipped to ± `margin`. It can be trained again, and has no bound."""
        values = finite(logits, "sharing logits").clip(-self.margin, self.margin)
        if values.shape != self.logits.shape:
            raise ValueError(f"Expected {len(self.logits)} logits, got shape {values.shape}.")
        return Network.from_parameters(
            self._net.graph.with_wiring(self.wiring),
            self.parameters(values),
            self._net.compact_prior,
            construction=replace(self._record, logits=values),
        )

    def masses(self, probs: ArrayLike) -> tuple[Floats, Floats]:
        """The mass that each θ moves and keeps, so that θ = log moved − log kept.

        `probs` is inputs × outputs in the user's states, and need not be normalised. Codes that no
        state uses have no mass, so either result or both can be 0.
        """
        net, values = self._net, finite(probs, "masses")
        inputs = discrete(net.inputs)
        shape = combinations(inputs), combinations(net.outputs)
        if values.shape != shape:
            raise ValueError(f"Expected masses of shape {shape}, got shape {values.shape}.")
        if values.min() < 0:
            raise ValueError(f"Expected masses of 0 or more, got {values.min()}.")
        table = np.zeros((2**net.d, 2**net.s))
        table[np.ix_(codes(inputs), codes(net.outputs))] = values
        return self._layout.masses(table)

    def _logit_units(self) -> Ints:
        return np.concatenate([group.units for group in self._layout.logit_units])

    def _fixed_units(self) -> Assembly:
        """The network without the connections into the units that hold θ."""
        net, assembly = self._net, Assembly(self._net.widths)
        fixed = np.flatnonzero(~np.isin(net.wiring.children, self._logit_units()))
        assembly.connect(
            net.wiring.children[fixed], net.wiring.parents[fixed], net.parameters[fixed]
        )
        assembly.biases[net.d :] = net.parameters[net.wiring.connections :]
        return assembly

    def _recalibrated(self) -> Floats:
        """The θ that keep p(y|x): the recorded ones cancel a leak that is now smaller."""

        def logits(kernel: Kernel) -> Floats:
            masses = self._layout.masses(kernel.bit_probs())
            return log_odds(*masses).clip(-self.margin, self.margin)

        stand_in, _ = stand_in_for(infer(self._net), lambda q: self.network(logits(q)))
        return logits(stand_in)


def sharing_parameters(net: Network) -> Sharing:
    """The trainable form of a construction.

    Args:
        net: A deep, "lookup" or "shallow" construction, trained or not.

    Example:
        >>> from sbn_pgm import construct, infer
        >>> sharing = sharing_parameters(construct([0.5, 0.5], "lookup"))
        >>> infer(sharing.network([np.log(3)])).probs.round(6)
        array([[0.25, 0.75]])
    """
    return Sharing(net)
