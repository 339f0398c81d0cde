"""The nodes behind some evidence, as Markov chains. Importing this module loads numba."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from sbn_pgm.inference.sampling.chains import Chains, new_streams
from sbn_pgm.inference.sampling.inputs import InputNodes, Proposal, floored_log
from sbn_pgm.inference.sampling.layout import Layout
from sbn_pgm.inference.sampling.moves import Block, Moves
from sbn_pgm.inference.sampling.schedules import Path, Ramp
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, bit_table

if TYPE_CHECKING:
    from sbn_pgm.inference.sampling.evidence import Evidence

__all__ = ["Annealer"]


class Annealer:
    """Runs chains over the open inputs and the nodes that have evidence or lead to some.

    A node that no row leaves free is only an offset on its children's logits. A node that leads to
    no evidence in a given row is absent from that row's chains.
    """

    def __init__(self, evidence: "Evidence", device: Any) -> None:
        net, graph = evidence.net, evidence.net.graph
        self._net, self._inputs = net, InputNodes(net, evidence.x)
        inputs, first = self._inputs, len(self._inputs.sizes)
        tiers = graph.depths.copy()
        if not net.is_layered:
            tiers[evidence.witnesses] = tiers[evidence.relevant].max(initial=0) + 1
        nodes = np.flatnonzero(evidence.relevant & (graph.depths > 0) & (graph.sizes > 1))
        self._nodes = nodes = nodes[np.argsort(tiers[nodes], kind="stable")]
        self._present, self._free = evidence.roles(nodes)
        widths = np.diff(graph.unit_starts)[nodes]
        self._layout = layout = Layout(
            np.append(inputs.sizes, graph.sizes[nodes]),
            np.append(inputs.widths, widths),
            np.append(np.zeros(first, np.int64), tiers[nodes]),
        )

        # The chain's own network: the prior's tree on top, and the relevant nodes under it.
        units, (tree_weights, tree_biases) = graph.units_of(nodes), inputs.weights()
        incoming, top = net.weights[units], len(tree_biases)
        self._biases = np.append(tree_biases, net.biases[units - net.d])
        of_inputs = sparse.vstack([tree_weights, incoming[:, : net.d] @ self._features_of_units()])
        of_nodes = sparse.vstack([sparse.csr_array((top, len(units))), incoming[:, units]])
        weights = sparse.hstack([of_inputs, of_nodes], format="csc")

        # Weights out of given inputs and held nodes make the offsets, and the others the moves.
        moves = np.append(np.ones(first, bool), self._free.any(axis=0))
        self._held = np.flatnonzero(~moves[layout.owners] & (np.diff(weights.indptr) > 0))
        self._held_weights = weights[:, self._held]
        is_given = ~np.isin(net.encoding.owners, inputs.open_inputs)
        self._given_weights = incoming[:, : net.d] @ sparse.diags_array(1.0 * is_given)
        places = np.zeros(graph.node_count, np.int64)
        places[inputs.open_inputs] = np.flatnonzero(inputs.is_open)
        places[nodes] = first + np.arange(len(nodes))
        soft = {int(places[n]): floored_log(w) for n, w in evidence.likelihoods.items()}
        depths = np.append(np.zeros(first, np.int64), graph.depths[nodes])
        blocks = _blocks(layout, weights, moves & (layout.options == layout.sizes), depths)
        self._moves = Moves(layout, blocks, self._biases, soft, device)
        self.cost = self._moves.cost + 1000
        """The work of one sweep of one chain, in the units of `Moves.cost`."""

        is_discrete = graph.sizes[graph.node_of] > 0
        biases = self._biases[top:][moves[layout.owners[top:]]]
        self._tiers = int(tiers[evidence.relevant | net.is_layered].max())
        self._ramp = Ramp([incoming[:, is_discrete]], [biases, *soft.values()], self._tiers)
        is_moved = np.diff(incoming[:, : net.d].indptr) > 0
        is_moved = np.bincount(layout.owners, np.append(np.ones(top), is_moved)) > 0
        self._moved_by_inputs = layout.scored_units[is_moved[layout.owners[layout.scored_units]]]

    def run(
        self,
        rows: Ints,
        states: np.ndarray,
        path: Path | None,
        steps: int,
        rng: np.random.Generator,
    ) -> Floats:
        """Anneal along a path and return the log weights, or without one just sweep.

        The `states` of these rows change in place. Nodes outside their chains become `MISSING`.
        """
        x, inputs = states["x"], self._inputs
        patterns = rows if len(self._free) > 1 else np.zeros(len(rows), np.int64)
        present, start = self._present[patterns], inputs.start(x, rows, rng)
        known = np.where(present, states["positions"][:, self._nodes].clip(0), MISSING)
        positions = np.hstack([start.positions, known])
        free = np.hstack([start.free, self._free[patterns]])
        offsets = self._offsets(x, positions)
        chains = Chains(self._moves, offsets, positions, free, new_streams(len(rows), rng))
        logs, jump = np.zeros(len(rows)), None
        if inputs.needs_proposals:
            jump = self._jumps(chains, rows, x, positions, free, rng)
        if path is None:
            chains.run(np.ones((steps, 1 + self._tiers)), jump)
        else:
            logs = chains.anneal(*self._ramp.schedule(path, steps), jump)
        of_inputs, of_nodes = np.hsplit(chains.positions, [len(inputs.sizes)])
        x[:, inputs.open_inputs] = of_inputs[:, inputs.is_open]
        states["positions"] = MISSING
        states["positions"][:, self._nodes] = np.where(present, of_nodes, MISSING)
        return logs

    def _features_of_units(self) -> sparse.csr_array:
        """The network's features × the units of the inputs in a chain, which are never coded."""
        encoding, inputs = self._net.encoding, self._inputs
        features = sparse.lil_array((encoding.width, inputs.widths.sum()))
        for node, place in zip(inputs.open_inputs, np.flatnonzero(inputs.is_open), strict=True):
            width, units = inputs.widths[place], slice(*self._layout.starts[place : place + 2])
            codes = bit_table(encoding.widths[node], np.arange(width)).T
            features[encoding.slices[node], units] = np.eye(width) if width == len(codes) else codes
        return features.tocsr()

    def _offsets(self, x: Floats, positions: np.ndarray) -> Floats:
        """Chains × units: the logits that come from biases, given inputs and held nodes."""
        offsets = np.tile(self._biases, (len(x), 1))
        given = (self._given_weights @ self._net.encoding.features(x).T).T
        offsets[:, offsets.shape[1] - given.shape[1] :] += given
        if len(self._held):
            offsets += (self._held_weights @ self._layout.values(positions).T[self._held]).T
        return offsets

    def _jumps(
        self,
        chains: Chains,
        rows: Ints,
        x: Floats,
        positions: np.ndarray,
        free: np.ndarray,
        rng: np.random.Generator,
    ) -> Callable[[Floats], None]:
        """A Metropolis step to inputs that the prior proposes, for given β. It changes `x`."""
        proposals: Iterator[Proposal] = self._inputs.proposals(rows, rng)
        inputs = slice(len(self._inputs.sizes))
        # Open discrete inputs are nodes of the chains, so only real ones can change the offsets.
        fixed = None if self._inputs.has_reals else self._offsets(x, positions)

        def jump(betas: Floats) -> None:
            proposed = next(proposals)
            positions[:, inputs] = proposed.positions
            offsets = self._offsets(proposed.x, positions) if fixed is None else fixed
            slack = rng.exponential(size=len(x))
            accepted = chains.propose(positions, offsets, self._moved_by_inputs, betas, slack)
            np.copyto(x, proposed.x, where=accepted[:, None])
            np.copyto(free[:, inputs], proposed.free, where=accepted[:, None])
            chains.set_free(free, positions)

        return jump


def _blocks(layout: Layout, weights: sparse.csc_array, moves: Any, depths: Ints) -> Iterator[Block]:
    """The nodes that move, depth by depth. `weights` are children × parents over all units."""
    moving = np.flatnonzero(moves)[np.argsort(depths[moves], kind="stable")]
    for nodes in np.split(moving, np.flatnonzero(np.diff(depths[moving])) + 1):
        weight = weights[:, layout.units_of(nodes)]
        first, stop = (weight.indices.min(), weight.indices.max() + 1) if weight.nnz else (0, 0)
        yield Block(nodes, int(first), weight[first:stop])
