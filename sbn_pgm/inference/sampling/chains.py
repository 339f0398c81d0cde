"""A batch of Markov chains over the hidden units. Importing this module loads numba."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_expit, log_softmax, logsumexp

from sbn_pgm.inference.sampling.kernels.common import Step, uniforms
from sbn_pgm.inference.sampling.links import Link, LinkState
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, bit_table
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Chains", "new_streams"]


def new_streams(count: int, rng: np.random.Generator) -> np.ndarray:
    """A stream of random numbers for each of `count` chains."""
    return rng.integers(2**64, size=count, dtype=np.uint64)


class Chains:
    """The values and logits of every layer after the inputs, with a row for each chain.

    Layers are counted from 0 here, and the output layer is the last. The chains are tempered: they
    leave Π p(layer | its parents)^β invariant, with a β of the caller's choice for each layer.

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

    def anneal(self, betas: Floats, move_inputs: Callable[[float], None] | None = None) -> Floats:
        """Sweep all layers once for each row of `betas`, which is steps × layers.

        The result, less the log-probability with which the start was drawn, is the log weight of
        annealed importance sampling (Neal, 2001). That weight is usually summed over the changes of
        β, at the price of a likelihood each. Here it is what is left of log p(h, y | x) at the end
        once the gains of the moves are taken away, which the moves know anyway.
        """
        for row in betas.tolist():
            if move_inputs is not None:
                move_inputs(row[0])
            for layer in range(len(row) - 1):
                self.sweep(layer, row[layer], row[layer + 1])
        return sum(self.log_prob(layer) for layer in range(len(self.values))) - self.gains

    def sweep(self, layer: int, beta: float = 1.0, child_beta: float = 1.0) -> None:
        """Draw each free unit of a hidden layer anew, under its own β and that of the next."""
        units = self.values[layer], self._free[layer], self.logits[layer]
        posterior_logits = self.posterior_logits[layer]
        self.sweep_parents(
            layer + 1, self._links[layer], *units, beta, child_beta, posterior_logits
        )

    def sweep_parents(
        self,
        layer: int,
        link: LinkState,
        states: np.ndarray,
        free: np.ndarray,
        logits: Floats,
        beta: float,
        child_beta: float,
        posterior_logits: Floats,
    ) -> None:
        """Sweep any binary units that feed `layer` through `link`. The rest is as in `Step`."""
        # An output in its last state has several codes. One of them is drawn and held during the
        # sweep; then it is summed out again, so its probability is taken out of the gain.
        spare = self._spare_codes if layer == len(self.values) - 1 else []
        codes = [self._draw_code(place, rows, child_beta) for place, rows in spare]
        children = link.child_values, link.child_logits, float(beta), float(child_beta)
        link.sweep(
            Step(states, free, logits, *children, self._streams, self.gains, posterior_logits)
        )
        for (place, rows), code in zip(spare, codes, strict=True):
            logs = log_softmax(child_beta * self._code_log_probs(place, rows), axis=1)
            self.gains[rows] -= logs[np.arange(len(rows)), code]

    def log_prob(self, layer: int, beta: float = 1.0, logits: Floats | None = None) -> Floats:
        """log p(a layer's values | its parents)^β, or that under other `logits`, chains × units."""
        if logits is None:
            logits = self.logits[layer][:, self.layouts[layer].index]
        if layer < len(self.values) - 1:
            return beta * log_expit(np.where(self.hidden(layer), logits, -logits)).sum(axis=1)
        logits = np.where((self.y == MISSING)[:, self.heads.owners], 0, logits)
        logs = beta * self.heads.log_prob(logits, self.y)
        for place, rows in self._spare_codes:
            # The sweeps raise each code to the power, rather than their sum.
            codes = log_softmax(self._code_log_probs(place, rows, logits), axis=1)
            logs[rows] += logsumexp(beta * codes, axis=1)
        return logs

    def _codes(self, place: int) -> Ints:
        """The codes of an output's last state, codes × bits."""
        variable = self.heads.variables[place]
        return bit_table(variable.bits, np.arange(variable.size - 1, 2**variable.bits))

    def _code_log_probs(self, place: int, rows: Ints, logits: Floats | None = None) -> Floats:
        own = (self.logits[-1] if logits is None else logits)[rows, self.heads.slices[place]]
        bits = self._codes(place).T
        return log_expit(own) @ bits + log_expit(-own) @ (1 - bits)

    def _draw_code(self, place: int, rows: Ints, beta: float) -> Ints:
        logs = log_softmax(beta * self._code_log_probs(place, rows), axis=1)
        streams, noise = self._streams[rows], np.empty(len(rows))
        uniforms(streams, noise)
        self._streams[rows] = streams
        code = (np.exp(logs[:, :-1]).cumsum(axis=1) < noise[:, None]).sum(axis=1)
        self.values[-1][rows, self.heads.slices[place]] = self._codes(place)[code]
        self.gains[rows] += logs[np.arange(len(rows)), code]
        return code
