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
from sbn_pgm.inference.sampling.kernels.sparse import Compressed, SparseTables, sweep_sparse
from sbn_pgm.inference.sampling.layout import ChildLayout, aligned_zeros, padded
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Link", "LinkState"]

_MODERATE_SOFTMAX_LOGIT = 1e3
"""Past this, float32 blurs the differences between the logits of a softmax."""
_DENSE_SPEEDUP = 32
"""The dense kernel is used until its table has this many entries for each connection."""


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
        moderate, largest = np.zeros(self.parents, dtype=bool), np.zeros(self.parents)
        if sparse.issparse(weight) and np.prod(weight.shape) <= _DENSE_SPEEDUP * weight.nnz:
            weight = weight.toarray()
        if weight.size and not sparse.issparse(weight):
            largest = np.abs(weight).max(axis=0)
            blurred = max(largest.max(), np.abs(bias).max()) > _MODERATE_SOFTMAX_LOGIT
            moderate = (largest <= MAX_WEIGHT) & (not (blurred and len(layout.blocks) > 1))
        self.dense_units, self.sparse_units = np.flatnonzero(moderate), np.flatnonzero(~moderate)
        self.drifts = largest[moderate].astype(np.float64) * min(len(layout.blocks), 2)
        self._dense_part = np.zeros((len(bias), 0))
        if moderate.any():
            self._dense_part = weight if moderate.all() else weight[:, moderate]
        self.weights = layout.spread(self._dense_part.T, np.float32)
        """The dense part, as its parents × columns."""
        if not moderate.all():
            self._sparse_part = sparse.csr_array(weight[:, self.sparse_units], dtype=np.float64)
            self.sparse_tables = self._compress(sparse.csr_array(weight, dtype=np.float64))
        self.cost = self.weights.size + _DENSE_SPEEDUP * 4 * (
            self.parents + (0 if moderate.all() else self._sparse_part.nnz)
        )
        """The work of one chain's sweep, in multiply-adds of the dense kernel."""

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


class LinkState:
    """What a batch of chains keeps between the sweeps of the parents of one link.

    Args:
        link: The link.
        child_values: The children's values, chains × columns. The owner may change them.
        child_logits: The children's logits, chains × columns. The sweeps keep them right.
    """

    def __init__(self, link: Link, child_values: np.ndarray, child_logits: Floats) -> None:
        self.link, self.child_values, self.child_logits = link, child_values, child_logits
        self._beta = np.nan
        growth, sums = aligned_zeros(*link.weights.shape), np.empty(len(link.weights))
        self._tables = DenseTables(
            link.dense_units, link.weights, link.drifts, link.layout.blocks, growth, sums
        )
        slots, lists = CHAINS_AT_ONCE, (CHAINS_AT_ONCE, len(link.weights))
        self._scratch = Scratch(
            masses=aligned_zeros(2 * slots, link.layout.width),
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
            if step.beta != self._beta:
                tabulate(self._tables, step.beta)
                self._beta = step.beta
            self._count_children()
            sweep_dense(step, self._tables, self._pulls, self._scratch)
        if len(link.sparse_units):
            sweep_sparse(step, link.sparse_tables, np.empty(link.layout.width))

    def _count_children(self) -> None:
        link, values = self.link, self.child_values.view(np.int8)
        if self._counted is None:
            link.add_products(self._pulls, values, link.transposed, link.device)
        elif (changes := values - self._counted).any():
            link.add_products(self._pulls, changes, link.transposed, None)
        self._counted = values.copy()
