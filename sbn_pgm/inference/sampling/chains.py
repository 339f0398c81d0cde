"""A batch of Markov chains over the hidden units. Importing this module loads numba."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, log_softmax

from sbn_pgm.inference.sampling.kernels.common import Step, uniforms
from sbn_pgm.inference.sampling.links import Link, LinkState
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, bit_table
from sbn_pgm.model.heads import OutputHeads

__all__ = ["UNTEMPERED", "Chains", "Tempering", "new_streams"]


class Tempering(NamedTuple):
    """How one layer is annealed: its logits become β × logits + (1 − β) × `base`."""

    beta: float
    base: Floats | float = 0.0

    def __call__(self, logits: Floats) -> Floats:
        return logits if self.beta == 1 else self.beta * logits + (1 - self.beta) * self.base


UNTEMPERED = Tempering(1.0)


def new_streams(count: int, rng: np.random.Generator) -> np.ndarray:
    """A stream of random numbers for each of `count` chains."""
    return rng.integers(2**64, size=count, dtype=np.uint64)


class Chains:
    """The values and logits of every layer after the inputs, with a row for each chain.

    Layers are counted from 0 here, and the last is the output layer.

    Args:
        links: For each layer, the weights into it. Of the first, only the layout is used.
        first_logits: The logits of layer 0, in the columns of its layout. They are kept.
        hidden: The starting values of each hidden layer.
        y: The outputs' positions, which may be missing.
        streams: From `new_streams`.
        free: For each hidden layer, which of its units may change; by default all.
    """

    def __init__(
        self,
        links: Sequence[Link],
        first_logits: Floats,
        hidden: Sequence[np.ndarray],
        y: Ints,
        streams: np.ndarray,
        free: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.layouts, self.y, self._streams = [link.layout for link in links], y, streams
        assert self.layouts[-1].heads is not None
        self.heads: OutputHeads = self.layouts[-1].heads
        outputs, absent = self.layouts[-1].observe(y)
        self.values = [self.layouts[i].spread(own, np.uint8) for i, own in enumerate(hidden)]
        self.values.append(outputs)
        self.logits = [first_logits, *(links[i + 1].logits(own) for i, own in enumerate(hidden))]
        np.putmask(self.logits[-1], absent, -np.inf)
        self._links = [
            LinkState(links[i], self.values[i], self.logits[i]) for i in range(1, len(links))
        ]
        self._free = [np.ones((1, own.shape[1]), bool) for own in hidden]
        if free is not None:
            self._free = [np.array(own, ndmin=2) for own in free]
        self.posterior_logits = [np.zeros(own.shape) for own in hidden]
        """Each hidden unit's logit given all other units, when it was last drawn."""
        self.gains = np.zeros(len(y))
        """For each chain, the total that all moves so far added to its tempered log p(h, y)."""
        self._spare_codes = [
            (place, rows)
            for place in ([] if self.heads.softmax else self.heads.joint_heads)
            if len(rows := np.flatnonzero(y[:, place] == self.heads.variables[place].size - 1))
        ]

    def hidden(self, layer: int) -> np.ndarray:
        """The values of a hidden layer, chains × units."""
        return self.values[layer][:, self.layouts[layer].index]

    def sweep(self, layer: int, own: Tempering = UNTEMPERED, below: Tempering = UNTEMPERED) -> None:
        """Draw each free unit of a hidden layer anew. `below` tempers the layer of its children."""
        logits = self.logits[layer]
        if own.beta != 1:
            logits = own(logits[:, self.layouts[layer].index])
        parents = self.values[layer], self._free[layer], logits
        self.sweep_parents(
            layer + 1, self._links[layer], *parents, below, self.posterior_logits[layer]
        )

    def sweep_parents(
        self,
        layer: int,
        link: LinkState,
        states: np.ndarray,
        free: np.ndarray,
        logits: Floats,
        tempering: Tempering,
        posterior_logits: Floats,
    ) -> None:
        """Sweep any binary units that feed `layer` through `link`. The arguments are `Step`'s."""
        offsets = np.zeros((1, self.layouts[layer].width), np.float32)
        offsets[:, self.layouts[layer].index] = (1 - tempering.beta) * tempering.base
        # An output in its last state has several codes. One of them is drawn and held during the
        # sweep; then it is summed out again, so its probability is taken out of the gain.
        spare = self._spare_codes if layer == len(self.values) - 1 else []
        codes = [self._draw_code(place, rows, tempering) for place, rows in spare]
        children = link.child_values, link.child_logits, float(tempering.beta), offsets
        link.sweep(
            Step(states, free, logits, *children, self._streams, self.gains, posterior_logits)
        )
        for (place, rows), code in zip(spare, codes, strict=True):
            logs = self._spare_log_probs(place, rows, tempering)[1]
            self.gains[rows] -= logs[np.arange(len(rows)), code]

    def log_prob(
        self, layer: int, tempering: Tempering = UNTEMPERED, logits: Floats | None = None
    ) -> Floats:
        """log p(a layer's values | its parents), or under other `logits`, chains × units."""
        if logits is None:
            logits = self.logits[layer][:, self.layouts[layer].index]
        if layer < len(self.values) - 1:
            return log_expit(np.where(self.hidden(layer), 1, -1) * tempering(logits)).sum(axis=1)
        missing = (self.y == MISSING)[:, self.heads.owners]
        return self.heads.log_prob(tempering(np.where(missing, 0, logits)), self.y)

    def _spare_log_probs(self, place: int, rows: Ints, tempering: Tempering) -> tuple[Ints, Floats]:
        """The codes of an output's last state, as bits, and their log-probabilities given it."""
        variable, units = self.heads.variables[place], self.heads.slices[place]
        bits = bit_table(variable.bits, np.arange(variable.size - 1, 2**variable.bits))
        base = np.broadcast_to(tempering.base, self.heads.width)[units]
        logits = Tempering(tempering.beta, base)(self.logits[-1][rows, units])
        return bits, log_softmax(log_expit(logits) @ bits.T + log_expit(-logits) @ (1 - bits).T, 1)

    def _draw_code(self, place: int, rows: Ints, tempering: Tempering) -> Ints:
        bits, logs = self._spare_log_probs(place, rows, tempering)
        streams, noise = self._streams[rows], np.empty(len(rows))
        uniforms(streams, noise)
        self._streams[rows] = streams
        code = (np.exp(logs[:, :-1]).cumsum(axis=1) < noise[:, None]).sum(axis=1)
        self.values[-1][rows, self.heads.slices[place]] = bits[code]
        self.gains[rows] += logs[np.arange(len(rows)), code]
        return code
