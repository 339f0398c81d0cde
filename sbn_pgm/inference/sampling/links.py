"""The weights from one layer to the next, arranged for the kernels."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sbn_pgm.inference.sampling.kernels.common import Step
from sbn_pgm.inference.sampling.kernels.dense import (
    CHAINS_AT_ONCE,
    MAX_WEIGHT,
    DenseTables,
    Scratch,
    add_products,
    sweep_dense,
    tabulate,
)
from sbn_pgm.inference.sampling.kernels.lanes import LANES
from sbn_pgm.inference.sampling.kernels.sparse import Compressed, SparseTables, sweep_sparse
from sbn_pgm.inference.sampling.layout import ChildLayout, aligned_zeros, padded
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Link", "LinkState"]

_MODERATE_SOFTMAX_LOGIT = 1e3
"""Past this, float32 blurs the differences between the logits of a softmax."""
_SPARSE_COST = 150
"""A connection in the sparse kernel takes as long as this many in the dense one."""
_UNIT_COST = 300
"""So does drawing a unit, apart from its connections."""
_SMALL_TABLE = 2**22
"""A dense table of so many entries is allowed however many of them are 0."""


class Link:
    """A layer's weights, split between the two kernels parent by parent.

    Args:
        weight: Children × parents, dense or sparse.
        bias: The children's biases.
        heads: Their heads, if they are the output layer.
        device: A torch device for the matrix products with the dense part.
    """

    def __init__(
        self, weight: Any, bias: np.ndarray, heads: OutputHeads | None = None, device: Any = None
    ) -> None:
        self.layout = layout = ChildLayout(len(bias), heads)
        self.bias = layout.spread(bias[None], np.float64)
        self.device = None if str(device) in ("None", "cpu") else device
        self.parents = weight.shape[1]
        largest, moderate = _split(weight, bias, softmax=len(layout.blocks) > 1)
        self.dense_units, self.sparse_units = np.flatnonzero(moderate), np.flatnonzero(~moderate)
        self._drifts = largest[moderate] * (2.0 if len(layout.blocks) > 1 else 1.0)
        dense_part = weight if moderate.all() else weight[:, self.dense_units]
        self._dense_part = dense_part.toarray() if sparse.issparse(weight) else dense_part
        self.weights = layout.spread(self._dense_part.T, np.float32)
        """The dense part, as its parents × columns."""
        self.cost = self.weights.size + _UNIT_COST * self.parents
        """The work of one chain's sweep, in connections of the dense kernel."""
        if not moderate.all():
            self._sparse_part = sparse.csr_array(weight[:, self.sparse_units], dtype=np.float64)
            self.sparse_tables = self._compress(sparse.csr_array(weight, dtype=np.float64))
            self.cost += _SPARSE_COST * self._sparse_part.nnz

    @cached_property
    def dense_tables(self) -> DenseTables:
        """The dense part, for its kernel."""
        growth, sums = aligned_zeros(*self.weights.shape), np.empty(len(self.weights))
        tables = DenseTables(
            self.dense_units, self.weights, self._drifts, self.layout.blocks, growth, sums
        )
        tabulate(tables)
        return tables

    @cached_property
    def transposed(self) -> np.ndarray:
        """The dense part, as columns × its parents with padding."""
        transposed = aligned_zeros(self.layout.width, padded(len(self.dense_units)))
        transposed[self.layout.index, : len(self.dense_units)] = self._dense_part
        return transposed

    def logits(self, values: np.ndarray) -> Floats:
        """The children's logits, chains × columns, from the parents' values."""
        logits = aligned_zeros(len(values), self.layout.width, np.float64)
        if len(self.sparse_units):
            logits[:, self.layout.index] = values[:, self.sparse_units] @ self._sparse_part.T
            values = values[:, self.dense_units]
        logits += self.bias
        if len(self.dense_units):
            self.add_products(logits, values, self.weights, self.device)
        return logits

    @staticmethod
    def add_products(out: Floats, left: np.ndarray, right: np.ndarray, device: Any) -> None:
        """`out += left @ right`, in float32."""
        left = np.array(left, dtype=np.float32, order="C")
        if device is None:
            shape = 1, left.shape[1]
            add_products(out, left, right, np.empty(shape, np.int64), np.empty(shape, np.float32))
        else:
            import torch

            product = torch.as_tensor(left, device=device) @ torch.as_tensor(right, device=device)
            out += product.cpu().numpy()

    def _compress(self, weight: sparse.csr_array) -> SparseTables:
        columns, by_parent = self.layout.columns, weight.tocsc()
        entries = weight.tocoo()
        by_column = sparse.csr_array(
            (entries.data, (columns[entries.row], entries.col)), (self.layout.width, self.parents)
        )

        def compressed(starts: Any, indices: Any, values: Any) -> Compressed:
            return Compressed(starts.astype(np.int64), indices.astype(np.int64), values.copy())

        return SparseTables(
            self.sparse_units,
            compressed(by_parent.indptr, columns[by_parent.indices], by_parent.data),
            compressed(by_column.indptr, by_column.indices, by_column.data),
            self.bias[0],
            self.layout.spans,
        )


def _split(weight: Any, bias: np.ndarray, softmax: bool) -> tuple[Floats, np.ndarray]:
    """Each parent's largest weight, and whether it goes to the dense kernel."""
    if not weight.size:
        return np.zeros(weight.shape[1]), np.zeros(weight.shape[1], dtype=bool)
    largest, worthwhile = abs(weight).max(axis=0), True
    if sparse.issparse(weight):
        largest = largest.toarray().ravel()
        limit = min(_SPARSE_COST * weight.nnz, max(_SMALL_TABLE, 8 * weight.nnz))
        worthwhile = np.prod(weight.shape) <= limit
    blurred = softmax and max(largest.max(), np.abs(bias).max()) > _MODERATE_SOFTMAX_LOGIT
    return largest.astype(np.float64), (largest <= MAX_WEIGHT) & (worthwhile and not blurred)


class LinkState:
    """What a batch of chains keeps between the sweeps of the parents of one link.

    Args:
        link: The link.
        child_values: The children's values, chains × columns. The owner may change them.
        child_logits: The children's logits, chains × columns. The sweeps keep them right.
    """

    def __init__(self, link: Link, child_values: np.ndarray, child_logits: Floats) -> None:
        self.link, self.child_values, self.child_logits = link, child_values, child_logits
        slots, lists = CHAINS_AT_ONCE, (CHAINS_AT_ONCE, len(link.weights))
        self._scratch = Scratch(
            masses=aligned_zeros(2 * slots, link.layout.width),
            thresholds=np.empty(lists),
            products=aligned_zeros(slots, 2 * LANES),
            log_products=np.empty(slots),
            log_normalisers=np.empty(slots),
            drifts=np.empty(slots),
            flipped=np.empty(lists, np.int64),
            signs=np.empty(lists, np.float32),
            counts=np.empty(slots, np.int64),
        )
        # Each parent's sum of its weights to the children that are on, as they were last counted.
        self._pulls = aligned_zeros(len(child_values), link.transposed.shape[1], np.float64)
        self._counted: np.ndarray | None = None

    def sweep(self, step: Step) -> None:
        """Draw each parent anew, in every chain."""
        link = self.link
        if len(link.dense_units):
            self._count_children()
            sweep_dense(step, link.dense_tables, self._pulls, self._scratch)
        if len(link.sparse_units):
            thresholds, saved = np.empty((1, len(link.sparse_units))), np.empty(link.layout.width)
            sweep_sparse(step, link.sparse_tables, thresholds, saved)

    def _count_children(self) -> None:
        link, values = self.link, self.child_values.view(np.int8)
        if self._counted is None:
            link.add_products(self._pulls, values, link.transposed, link.device)
        elif (changes := values - self._counted).any():
            link.add_products(self._pulls, changes, link.transposed, None)
        self._counted = values.copy()
