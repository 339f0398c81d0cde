"""A construction as an affine function of its 2^d(2^s − 1) sharing logits, for training."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sbn_pgm.constructions.calibration import stand_in_for
from sbn_pgm.constructions.deep import DeepLayout
from sbn_pgm.constructions.margins import odds
from sbn_pgm.constructions.shallow import ShallowLayout
from sbn_pgm.constructions.units import Assembly, Selectors
from sbn_pgm.inference import infer
from sbn_pgm.model import Construction, Kernel, Network, Wiring
from sbn_pgm.model.arrays import Floats, Frozen, Ints, finite
from sbn_pgm.model.coding import all_positions, combinations, flat_index, to_bits
from sbn_pgm.model.variable import Variable, unnamed

__all__ = ["Sharing", "sharing_parameters"]


class Sharing(Frozen):
    """The parameters on `wiring` are `base + matrix @ θ`, for any θ within ± `margin`.

    Gates, copies and outputs keep their weights. The sharing units get the penalties that suit
    every such θ, so they leak no more than before, but they can exceed a `max_weight`.
    """

    wiring: Wiring
    base: Floats
    matrix: sparse.csr_array
    logits: Floats
    """The θ to start from."""
    margin: float
    rows: Ints
    """The input code that each θ belongs to."""
    _net: Network
    _record: Construction
    _layout: DeepLayout | ShallowLayout

    def __init__(self, net: Network) -> None:
        record = net.construction
        if record is None or record.logits is None or not record.margin or not record.idle_margin:
            got = "no construction" if record is None else f"method {record.method!r}"
            raise ValueError(
                f"Expected a network constructed by method 'deep' or 'shallow', got one with {got}."
            )
        layout = _layout(net, record, record.logits)
        wiring, base = _base(net, layout.selectors, record.margin + record.idle_margin)
        self._set(
            wiring=wiring,
            base=base,
            matrix=sum(_slopes(wiring, units, len(record.logits)) for units in layout.selectors),
            logits=record.logits,
            margin=record.margin,
            rows=layout.rows,
            _net=net,
            _record=replace(record, calibrated=False),
            _layout=layout,
        )
        if record.calibrated:
            self._set(logits=self._recalibrated())

    def network(self, logits: ArrayLike) -> Network:
        """The network for θ, clipped to ± `margin`. It can be trained again, and has no bound."""
        values = finite(logits, "sharing logits").clip(-self.margin, self.margin)
        if values.shape != self.logits.shape:
            raise ValueError(f"Expected {len(self.logits)} logits, got shape {values.shape}.")
        return Network.from_parameters(
            self.wiring,
            self.base + self.matrix @ values,
            self._net.inputs,
            self._net.outputs,
            self._net.compact_prior,
            construction=replace(self._record, logits=values),
        )

    def masses(self, probs: ArrayLike) -> tuple[Floats, Floats]:
        """The mass that each θ moves and keeps, so that θ = log moved − log kept.

        `probs` is inputs × outputs in the user's states, and need not be normalised. Codes that no
        state uses have no mass, so either result or both can be 0.
        """
        net, values = self._net, finite(probs, "masses")
        shape = combinations(net.inputs), combinations(net.outputs)
        if values.shape != shape:
            raise ValueError(f"Expected masses of shape {shape}, got shape {values.shape}.")
        if values.min() < 0:
            raise ValueError(f"Expected masses of 0 or more, got {values.min()}.")
        table = np.zeros((2**net.d, 2**net.s))
        table[np.ix_(_codes(net.inputs), _codes(net.outputs))] = values
        return self._layout.masses(table)

    def _recalibrated(self) -> Floats:
        """The θ that keep p(y|x): the recorded ones cancel a leak that is now smaller."""

        def logits(kernel: Kernel) -> Floats:
            return odds(*self._layout.masses(kernel.bit_probs())).clip(-self.margin, self.margin)

        stand_in, _ = stand_in_for(infer(self._net), lambda q: self.network(logits(q)))
        return logits(stand_in)


def sharing_parameters(net: Network) -> Sharing:
    """The trainable form of a deep or "shallow" construction."""
    return Sharing(net)


def _layout(net: Network, record: Construction, logits: Floats) -> DeepLayout | ShallowLayout:
    layout: DeepLayout | ShallowLayout = ShallowLayout(net.d, net.s)
    if record.moves is not None and record.j is not None:
        layout = DeepLayout(net.d, net.s, record.j, str(record.schedule), record.moves)
    if layout.widths != net.widths or logits.shape != layout.rows.shape:
        raise ValueError(f"Expected a record that describes the network, got {record!r}.")
    return layout


def _base(net: Network, groups: list[Selectors], penalty: float) -> tuple[Wiring, Floats]:
    """The network at θ = 0, with every connection that some θ needs."""
    old, assembly = net.wiring, Assembly(net.widths)
    fixed = np.flatnonzero(~np.isin(old.children, np.concatenate([g.units for g in groups])))
    assembly.connect(old.children[fixed], old.parents[fixed], net.parameters[fixed])
    assembly.biases[net.d :] = net.parameters[old.connections :]
    for group in groups:
        zeros = np.zeros(len(group.units))
        assembly.place(group, group.terms(zeros, zeros, zeros + penalty, zeros + penalty))
    return assembly.flatten()


def _slopes(wiring: Wiring, group: Selectors, count: int) -> sparse.csr_array:
    """θ enters the bias of its unit, and θ′ − θ the weight of bit k."""
    paired = group.split != 0
    # A unit's connections stand side by side, and the last comes from the bit of mask 1.
    ends = np.searchsorted(wiring.children, group.units[paired], side="right")
    steps = ends - 1 - np.bitwise_count(group.split[paired] - 1)
    rows = np.concatenate([wiring.bias_index(group.units), steps, steps])
    columns = np.concatenate([group.slots[0], *group.slots[:, paired]])
    values = np.concatenate([group.sign, -group.sign[paired], group.sign[paired]])
    return sparse.csr_array((values.astype(np.float64), (rows, columns)), (wiring.size, count))


def _codes(variables: tuple[Variable, ...]) -> Ints:
    bits = to_bits(variables, all_positions(variables))
    return flat_index(unnamed("bit", bits.shape[1]), bits)
