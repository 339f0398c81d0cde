"""Multiplying the factors along a tree, with a last axis of rows on every array.

Going back down the tree gives posteriors. The derivative of the total in a product's term is the
derivative in the product times the other term, and a factor times its derivative is the joint
probability of its nodes and the evidence (Darwiche, 2003). A traced node is taken out of an array
that is kept, from which it can be drawn or maximised once the later nodes have been.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from sbn_pgm.inference.exact.arithmetic import LOG_UNDERFLOW, Arithmetic
from sbn_pgm.inference.exact.elimination.tree import Step, Tree
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, full, namespace, permuted

__all__ = ["Pass", "Term"]

_ROWS = -1
"""Stands for the axis of rows, where that is summed over like a node."""


class Term(NamedTuple):
    """An array with an axis for each of some nodes, and a last one for the rows or of length 1."""

    nodes: tuple[int, ...]
    values: Array

    def aligned(self, nodes: Sequence[int]) -> Array:
        """A view with an axis for each of `nodes`, of length 1 where the term does not have it."""
        values = self._ordered([node for node in nodes if node in self.nodes])
        return values[tuple([slice(None) if node in self.nodes else None for node in nodes])]

    def grouped(
        self, first: list[int], second: list[int], third: list[int]
    ) -> tuple[Array, list[tuple[int, ...]]]:
        """The values with one axis for each group of nodes, and the shape that each group had."""
        values = self._ordered(first + second + third)
        start, stop, shape = len(first), len(first) + len(second), values.shape
        shapes = [shape[:start], shape[start:stop], shape[stop:-1]]
        return values.reshape(*map(math.prod, shapes), shape[-1]), shapes

    def _ordered(self, nodes: list[int]) -> Array:
        return permuted(self.values, (*map(self.nodes.index, nodes), len(nodes)))


class Pass:
    """One run of a tree on a chunk of rows.

    Args:
        tree: The products.
        factor: Gives a factor by its number. None of its entries stands for more than 1.
        arithmetic: The form in which the terms hold probabilities.
        shared: The terms without rows, which the first pass puts here for the later ones.
        like: An array of the library and on the device to compute with.
        maximise: Whether the traced nodes are maximised over, rather than summed out.
        keep: Whether to keep the terms, for `beliefs`. Going back takes NumPy only.
    """

    def __init__(
        self,
        tree: Tree,
        factor: Callable[[int], Term],
        arithmetic: Arithmetic,
        shared: dict[int, tuple[Term, list[Term]]],
        like: Array,
        maximise: bool,
        keep: bool,
    ) -> None:
        self._tree, self._arithmetic, self._maximise = tree, arithmetic, maximise
        self._terms: dict[int, Term] = {}
        self._traces: list[Term] = []
        """For each traced node, the product that it was taken out of. It is the first node."""

        def operand(number: int) -> Term:
            # A factor is made only when it is needed, so that it is still in the cache.
            if number not in self._terms:
                term, _ = made = shared.get(number) or (factor(number), [])
                self._terms[number] = term
                if not tree.has_rows(number):
                    shared[number] = made
            return self._terms[number] if keep else self._terms.pop(number)

        self._operand = operand
        for step in tree.steps:
            result = shared.get(step.number) or self._step(step)
            if not step.has_rows:
                shared[step.number] = result
            self._terms[step.number] = result[0]
            self._traces += result[1]

        # Parts that share no node are multiplied in logs, since there can be thousands of them.
        self._kept, self._totals = Term((), full([1], arithmetic.one, like)), {}
        self.log_totals: Array = full([1], 0.0, like)
        """For each row, the log of the sum of the product over all nodes."""
        self.is_reliable = True
        """Whether the totals are so large that whatever underflowed on the way cannot matter."""
        for root in tree.roots:
            nodes, total = term = operand(root)
            if nodes:
                self._kept, total = term, arithmetic.sum(total.reshape(-1, total.shape[-1]), 0)
            logs, self._totals[root] = arithmetic.to_log(total), total
            self.log_totals = self.log_totals + logs
            self.is_reliable &= arithmetic.is_log or bool(logs.min() > LOG_UNDERFLOW)

    def joint(self, nodes: Sequence[int]) -> Array:
        """The posterior of the kept `nodes`, rows × combinations; 0 for an impossible row."""
        arithmetic, table = self._arithmetic, self._kept.aligned(nodes)
        table = table.reshape(-1, table.shape[-1])
        return self._plain(arithmetic.mul(table, self._inverse(arithmetic.sum(table, 0)))).T

    def beliefs(self, factors: Collection[int], weights: Floats) -> dict[int, Floats]:
        """For some factors, the posterior of their nodes × the rows' `weights`, in their shape.

        That is the derivative of Σ weights × log total in the factor's logs, and is summed over
        the rows for a factor without any. No node may be kept.
        """
        if weights.min() < 0:
            # Logs cannot carry a sign.
            minus = self.beliefs(factors, (-weights).clip(0))
            plus = self.beliefs(factors, weights.clip(0)) if weights.max() > 0 else {}
            return {number: plus.get(number, 0) - minus[number] for number in minus}
        arithmetic, wanted, tree = self._arithmetic, set(factors), self._tree
        for step in tree.steps:
            if step.left in wanted or step.right in wanted:
                wanted.add(step.number)
        weights = np.log(weights) if arithmetic.is_log else weights
        slopes = {}
        for root, total in self._totals.items():
            slope = arithmetic.mul(weights, self._inverse(total))
            slopes[root] = Term(
                (), slope if tree.has_rows(root) else arithmetic.sum(slope[None], 1)
            )
        for step in reversed(tree.steps):
            above = slopes.pop(step.number, None)
            for number, other in (step.left, step.right), (step.right, step.left):
                if above and number in wanted:
                    nodes, a, b = self._operand(number).nodes, above, self._operand(other)
                    summed = [node for node in b.nodes if node not in nodes]
                    if over_rows := step.has_rows and not tree.has_rows(number):
                        a, b = (_with_rows_as_node(term, len(weights)) for term in (a, b))
                        summed.append(_ROWS)
                    by_matrices = over_rows or step.by_matrices
                    slopes[number] = _product(a, b, summed, by_matrices, arithmetic)
        terms = {number: self._operand(number) for number in factors}
        return {
            number: self._plain(arithmetic.mul(slopes[number].aligned(nodes), values))
            for number, (nodes, values) in terms.items()
        }

    def positions(self, rows: Ints, rng: np.random.Generator | None) -> dict[int, Ints]:
        """For each entry of `rows` the traced nodes' mode or, given `rng`, a posterior draw."""
        chosen: dict[int, Ints] = {}
        for (node, *later), table in reversed(self._traces):
            masses = table[(..., *(chosen[other] for other in later), rows % table.shape[-1])]
            if rng is None:
                chosen[node] = masses.argmax(axis=0)
            else:
                is_log = self._arithmetic.is_log
                totals = (np.exp(masses - masses.max(axis=0)) if is_log else masses).cumsum(axis=0)
                chosen[node] = (totals[:-1] <= rng.random(len(rows)) * totals[-1]).sum(axis=0)
        return chosen

    def _step(self, step: Step) -> tuple[Term, list[Term]]:
        """The product, and the traces that it leaves."""
        left, right, traces = self._operand(step.left), self._operand(step.right), []
        term = _product(left, right, step.summed, step.by_matrices, self._arithmetic)
        for node in step.traced:
            others = tuple(other for other in term.nodes if other != node)
            traces.append(Term((node, *others), values := term.aligned((node, *others))))
            term = Term(
                others, values.max(0) if self._maximise else self._arithmetic.sum(values, 0)
            )
        return term, traces

    def _inverse(self, totals: Array) -> Array:
        """1 over `totals`, or 1 where they are 0."""
        arithmetic = self._arithmetic
        totals = namespace(totals).where(totals > arithmetic.zero, totals, arithmetic.one)
        return -totals if arithmetic.is_log else 1 / totals

    def _plain(self, values: Array) -> Array:
        return namespace(values).exp(values) if self._arithmetic.is_log else values


def _product(
    a: Term, b: Term, summed: list[int], by_matrices: bool, arithmetic: Arithmetic
) -> Term:
    """a × b, summed over some nodes that both have."""
    if a.values.shape[-1] > b.values.shape[-1]:
        a, b = b, a
    common = [node for node in b.nodes if node in a.nodes and node not in summed]
    of_a = [node for node in a.nodes if node not in b.nodes]
    of_b = [node for node in b.nodes if node not in a.nodes]
    nodes, is_numpy = (*common, *of_a, *of_b), isinstance(a.values, np.ndarray)
    if not by_matrices:
        left, right = a.aligned((*summed, *nodes)), b.aligned((*summed, *nodes))
        if summed and is_numpy and not arithmetic.is_log:
            axes = list(range(left.ndim))
            return Term(nodes, np.einsum(left, axes, right, axes, axes[len(summed) :]))
        product = arithmetic.mul(left, right)
        shape = product.shape[len(summed) :]
        return Term(nodes, arithmetic.sum(product.reshape(-1, *shape), 0) if summed else product)

    summed = [node for node in b.nodes if node in summed]
    left, (stack, height, _) = a.grouped(common, of_a, summed)
    right, (_, _, width) = b.grouped(common, summed, of_b)
    multiply = arithmetic.matmul if summed else arithmetic.mul
    if left.shape[-1] == 1:
        # All rows share the left matrix, so they are further columns of the right one.
        product = multiply(left[..., 0], right.reshape(*right.shape[:2], -1))
    else:
        # Each row has matrices of its own, whose entries BLAS wants side by side.
        packed = np.ascontiguousarray if is_numpy else type(left).contiguous
        product = multiply(*(packed(permuted(side, (3, 0, 1, 2))) for side in (left, right)))
        product = packed(permuted(product, (1, 2, 3, 0)))
    return Term(nodes, product.reshape(*stack, *height, *width, -1))


def _with_rows_as_node(term: Term, count: int) -> Term:
    values = np.broadcast_to(term.values, (*term.values.shape[:-1], count))
    return Term((*term.nodes, _ROWS), values[..., None])
