"""The weights out of the nodes that a chain moves, arranged for the two kernels."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sbn_pgm.inference.sampling.kernels.dense import MAX_WEIGHT, DenseTables, add_products, tabulate
from sbn_pgm.inference.sampling.kernels.lanes import LANES
from sbn_pgm.inference.sampling.kernels.sparse import Compressed, SparseTables
from sbn_pgm.inference.sampling.layout import Layout, aligned_zeros, padded
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Block", "DenseMove", "Moves"]

_MODERATE_SOFTMAX_LOGIT = 1e3
"""Past this, float32 blurs the differences between the logits of a softmax."""
_SPARSE_COST = 150
"""A connection in the sparse kernel takes as long as this many in the dense one."""
_UNIT_COST = 300
"""So does drawing a unit, apart from its connections."""
_SMALL_TABLE = 2**22
"""A dense table of so many entries is allowed however many of them are 0."""


class Block(NamedTuple):
    """Some nodes of a `Layout` that move, with all the weights out of them."""

    nodes: Ints
    first: int
    """The first of a run of units that holds all their children."""
    weight: Any
    """That run × the nodes' units, dense or sparse."""


class DenseMove:
    """The part of a block that goes to the dense kernel."""

    def __init__(self, layout: Layout, block: Block, largest: Floats, device: Any) -> None:
        self._device = None if str(device) in ("None", "cpu") else device
        weight = block.weight.toarray() if sparse.issparse(block.weight) else block.weight
        columns = layout.columns[block.first : block.first + len(weight)]
        start = int(min(columns.min(), layout.blocks[0])) // (2 * LANES) * (2 * LANES)
        blocks = layout.blocks - start
        index: Any = columns - start
        if not (has_softmax := columns.max() >= layout.blocks[0]):
            blocks, index = np.array([padded(index[-1] + 1)]), slice(index[0], index[-1] + 1)
        self.children = slice(start, start + padded(blocks[-1]))
        shape = len(block.nodes), padded(blocks[-1])
        weights, self._transposed = aligned_zeros(*shape), aligned_zeros(shape[1], padded(shape[0]))
        weights[:, index], self._transposed[index, : shape[0]] = weight.T, weight
        units, drifts = layout.columns[layout.starts[block.nodes]], largest * (1.0 + has_softmax)
        growth, sums = aligned_zeros(*shape), np.empty(shape[0])
        self.tables = DenseTables(units, start, columns[0], weights, drifts, blocks, growth, sums)
        tabulate(self.tables)
        self.child_tier = layout.column_tiers[columns[0]]

    def add_logits(self, logits: Floats, values: np.ndarray) -> None:
        """Add to the children's logits what these units give them."""
        self._add(logits, self.children.start, values[:, self.tables.units], self.tables.weights)

    def pulls(self, values: np.ndarray) -> Floats:
        """Chains × these units: the sum of each one's weights to the children that are on."""
        pulls = aligned_zeros(len(values), self._transposed.shape[1], np.float64)
        self._add(pulls, 0, values[:, self.children], self._transposed)
        return pulls

    def _add(self, out: Floats, start: int, left: np.ndarray, right: np.ndarray) -> None:
        if self._device is None:
            add_products(out, start, np.ascontiguousarray(left), right)
        else:
            import torch

            first, second = (torch.as_tensor(part, device=self._device) for part in (left, right))
            out[:, start : start + right.shape[1]] += (first.float() @ second).cpu().numpy()


class Moves:
    """One sweep: dense moves and runs of sparse nodes, in the order of the blocks.

    Args:
        layout: The nodes. Those with spare codes, which have no children, move first.
        blocks: The other nodes that move, each after its parents.
        biases: A bias for each unit, to judge whether float32 will do.
        likelihoods: The logs of the soft evidence on some of the nodes that move.
        device: A torch device for the matrix products of the dense moves.
    """

    def __init__(
        self,
        layout: Layout,
        blocks: Iterable[Block],
        biases: Floats,
        likelihoods: Mapping[int, Floats] | None = None,
        device: Any = None,
    ) -> None:
        self.layout, self.likelihoods, blocks = layout, likelihoods or {}, list(blocks)
        nodes = np.flatnonzero(layout.options > layout.sizes).tolist()
        self.order: list[DenseMove | slice] = []
        placed = 0
        for block in blocks:
            largest, is_dense = self._split(block, biases)
            if is_dense.any():
                units = np.flatnonzero(is_dense.repeat(layout.widths[block.nodes]))
                weight = block.weight if is_dense.all() else block.weight[:, units]
                part = Block(block.nodes[is_dense], block.first, weight)
                move = DenseMove(layout, part, largest[units], device)
                self.order += [slice(placed, placed := len(nodes)), move]
            nodes += block.nodes[~is_dense].tolist()
        self.order.append(slice(placed, len(nodes)))
        self.order = [m for m in self.order if not isinstance(m, slice) or m.stop > m.start]
        self.dense = [move for move in self.order if isinstance(move, DenseMove)]
        self.cost = sum(
            m.tables.weights.size + _UNIT_COST * len(m.tables.units) for m in self.dense
        )
        """The work of one chain's sweep, in connections of the dense kernel."""
        moved = np.concatenate([nodes, *(block.nodes for block in blocks)]).astype(np.int64)
        self.moving_tiers = set(np.unique(layout.tiers[moved]).tolist())
        self._sparse_weights = None
        if nodes:
            self._tabulate(np.array(nodes), blocks)

    def logits(self, values: np.ndarray, offsets: Floats) -> Floats:
        """The logits, chains × columns, from the values and the offsets."""
        logits = aligned_zeros(len(offsets), self.layout.width, np.float64)
        if self._sparse_weights is not None:
            logits += (self._sparse_weights @ values.T).T
        logits += offsets
        for move in self.dense:
            move.add_logits(logits, values)
        return logits

    def _split(self, block: Block, biases: Floats) -> tuple[Floats, np.ndarray]:
        """Each unit's largest weight, and for each node whether it goes to the dense kernel."""
        layout, (nodes, first, weight) = self.layout, block
        if not weight.size:
            return np.zeros(weight.shape[1]), np.zeros(len(nodes), dtype=bool)
        run, largest = slice(first, first + weight.shape[0]), abs(weight).max(axis=0)
        children = layout.owners[run]
        # That kernel needs children that share one β, and that are not among the nodes themselves.
        suits = not np.ptp(layout.tiers[children]) and children[0] > nodes.max()
        if sparse.issparse(weight):
            largest = largest.toarray().ravel()
            limit = min(_SPARSE_COST * weight.nnz, max(_SMALL_TABLE, 8 * weight.nnz))
            suits &= np.prod(weight.shape) <= limit
        if layout.is_softmax[children].any():
            suits &= max(largest.max(), np.abs(biases[run]).max()) <= _MODERATE_SOFTMAX_LOGIT
        widths = layout.widths[nodes]
        is_plain = (widths == 1) & ~np.isin(nodes, list(self.likelihoods))
        is_moderate = largest[widths.cumsum() - 1] <= MAX_WEIGHT
        return largest.astype(np.float64), is_plain & is_moderate & suits

    def _tabulate(self, nodes: Ints, blocks: list[Block]) -> None:
        """Set the `sparse` tables for these nodes."""
        layout, triples = self.layout, [np.zeros((3, 0))]
        for block in blocks:
            entries, units = sparse.coo_array(block.weight), layout.units_of(block.nodes)
            triples.append(np.array([units[entries.col], block.first + entries.row, entries.data]))
        table = np.hstack(triples)
        parents, children = ends = table[:2].astype(np.int64)
        weights = sparse.csr_array((table[2], tuple(layout.columns[ends])), (layout.width,) * 2)
        places = np.full(len(layout.sizes), -1)
        places[nodes] = np.arange(len(nodes))
        is_sparse = layout.spread(places[None, layout.owners] >= 0, np.float64)[0]
        self._sparse_weights = weights.T @ sparse.diags_array(is_sparse)
        # A softmax is scored once, at its first unit.
        rows, owners = places[layout.owners[parents]], layout.owners[children]
        scored = np.where(layout.is_softmax[owners], layout.starts[owners], children)
        pairs = rows[rows >= 0], layout.columns[scored[rows >= 0]]
        blankets = sparse.csr_array((np.ones(len(pairs[0])), pairs), (len(nodes), layout.width))
        soft = np.zeros((len(nodes), max(map(len, self.likelihoods.values()), default=0)))
        for node, logs in self.likelihoods.items():
            soft[places[node], : len(logs)] = logs
        firsts = layout.columns[layout.starts[nodes]]
        facts = firsts, layout.widths[nodes], layout.options[nodes], layout.sizes[nodes]
        matrices = _compressed(blankets), _compressed(weights), _compressed(weights.T.tocsr())
        self.sparse = SparseTables(np.column_stack(facts), *matrices, soft, layout.spans)
        trials = layout.options[nodes] - 1
        self.cost += int(trials @ (_UNIT_COST + _SPARSE_COST * np.diff(blankets.indptr)))


def _compressed(matrix: sparse.csr_array) -> Compressed:
    return Compressed(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)
