"""Bucket elimination (Dechter, 1999), with a last axis of rows on every array.

Each *bucket* multiplies the factors that hold its node, sums the node out, and passes the result
on to the bucket of the next node in it. The product, divided by that result, is the posterior of
the node given the later ones. Going back through those gives marginals, draws or the mode.
"""

import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from sbn_pgm.inference.exact.arithmetic import LOG_UNDERFLOW, Arithmetic
from sbn_pgm.inference.exact.elimination.factors import Factor
from sbn_pgm.inference.exact.elimination.ordering import MAX_BITS, orders
from sbn_pgm.inference.exact.job import ELEMENTWISE
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, full, namespace

__all__ = ["Contraction", "Pass"]

_ORDERING_COST = 2e6
"""The operations that finding one order is worth, for each node."""
_SEARCH_SHARE = 0.1
"""More orders are tried while they have taken less than this share of the best one's cost."""
_MAX_ORDERS = 64


class _Bucket(NamedTuple):
    scope: tuple[int, ...]
    """The nodes of its product, in the order of elimination, so that its own is the first."""
    operands: list[int]
    """Numbers of factors and, after those, of earlier buckets' results; the smallest first."""
    has_rows: bool
    size: float


class Contraction:
    """The buckets for some factors, in the cheapest order that was found.

    Args:
        factors: The terms of the product.
        sizes: The number of states of each node.
        rows: How many rows there will be.
        kept: Nodes that are not summed out.
        maximised: Nodes that are maximised over, once all others have been summed out.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        sizes: Sequence[int],
        rows: float,
        kept: Sequence[int] = (),
        maximised: Collection[int] = (),
    ) -> None:
        self.factors, self.sizes, self.kept, self.maximised = factors, sizes, tuple(kept), maximised
        self.buckets: list[_Bucket] = []
        self.final = _Bucket(self.kept, [], True, 2.0**MAX_BITS)
        """What is left at the end: the factors of the kept nodes, and those without any."""
        self.cost = math.inf
        scopes = [factor.scope for factor in factors]
        if max(map(len, scopes), default=0) > MAX_BITS:
            return
        effort = _ORDERING_COST * (1 + len({node for scope in scopes for node in scope}))
        for attempt, order in enumerate(orders([*scopes, kept], sizes, {*kept, *maximised}), 1):
            if order is not None:
                *buckets, final = every = self._buckets([n for n in order if n not in kept])
                values = sum(b.size * len(b.operands) * (rows if b.has_rows else 1) for b in every)
                if ELEMENTWISE * values < self.cost:
                    self.buckets, self.final, self.cost = buckets, final, ELEMENTWISE * values
            most = _MAX_ORDERS if self.cost < math.inf else 2
            if attempt >= most or attempt * effort > _SEARCH_SHARE * self.cost:
                return

    def _buckets(self, order: list[int]) -> list[_Bucket]:
        """A bucket for each node of `order`, and the final one."""
        rank = {node: place for place, node in enumerate([*order, *self.kept])}
        waiting: list[list[int]] = [[] for _ in range(len(order) + 1)]
        terms: list[tuple[bool, float, tuple[int, ...]]] = []

        def add(scope: tuple[int, ...], has_rows: bool) -> None:
            waiting[min([len(order), *map(rank.__getitem__, scope)])].append(len(terms))
            terms.append((has_rows, math.prod(map(self.sizes.__getitem__, scope)), scope))

        for factor in self.factors:
            add(factor.scope, factor.has_rows)
        buckets = []
        for place, operands in enumerate(waiting):
            nodes = {node for operand in operands for node in terms[operand][2]}
            scope = tuple(sorted(nodes, key=rank.__getitem__)) if place < len(order) else self.kept
            has_rows = any(terms[operand][0] for operand in operands)
            size = float(math.prod(map(self.sizes.__getitem__, scope)))
            buckets.append(_Bucket(scope, sorted(operands, key=terms.__getitem__), has_rows, size))
            if place < len(order):
                add(scope[1:], has_rows)
        return buckets


class Pass:
    """One run of a contraction on the values of its factors.

    Args:
        contraction: The buckets.
        values: An array for each factor, none of whose entries stands for more than 1.
        arithmetic: The form in which they hold probabilities.
        like: An array of the library and on the device to compute with.
        backward: Whether to keep what `marginals`, `draws` and `mode` need. They take NumPy only.
    """

    def __init__(
        self,
        contraction: Contraction,
        values: list[Array],
        arithmetic: Arithmetic,
        like: Array,
        backward: bool,
    ) -> None:
        self._contraction, self._arithmetic = contraction, arithmetic
        self._terms = dict(enumerate(values))
        self._scopes = [factor.scope for factor in contraction.factors]
        self._conditionals: list[Array] = []
        for bucket in contraction.buckets:
            operands = [self._aligned(number, bucket.scope) for number in bucket.operands]
            result = self._traced(bucket, operands) if backward else self._summed(operands)
            self._terms[len(self._scopes)] = result
            self._scopes.append(bucket.scope[1:])

        # Parts that share no node are multiplied in logs, since there can be thousands of them.
        final = contraction.final
        joined = [number for number in final.operands if self._scopes[number]]
        ones = full([*map(contraction.sizes.__getitem__, final.scope), 1], arithmetic.one, like)
        table = reduce(arithmetic.mul, (self._aligned(n, final.scope) for n in joined), ones)
        self._table = table.reshape(-1, table.shape[-1])
        self._total = arithmetic.sum(self._table, 0)
        logs = [arithmetic.to_log(part) for part in (self._total, *self._terms.values())]
        self.log_totals: Array = sum(logs[1:], logs[0])
        """For each row, the log of the sum of the product over all nodes."""
        self.is_reliable = arithmetic.is_log or all(part.min() > LOG_UNDERFLOW for part in logs)
        """Whether the totals are so large that whatever underflowed on the way cannot matter."""

    def joint(self) -> Array:
        """The posterior of the kept nodes, rows × combinations."""
        return self._divided(self._table, self._total).T

    def marginals(self, nodes: Collection[int]) -> dict[int, Floats]:
        """The posterior of each of these nodes, states × rows."""
        buckets = self._contraction.buckets
        place_of = {bucket.scope[0]: place for place, bucket in enumerate(buckets)}
        wanted = set(nodes)
        for bucket in buckets:
            if bucket.scope[0] in wanted:
                wanted.update(bucket.scope[1:2])
        beliefs: dict[int, Floats] = {}
        for bucket, belief in zip(buckets[::-1], self._conditionals[::-1], strict=True):
            node, *later = bucket.scope
            if node in wanted and later:
                scope = buckets[place_of[later[0]]].scope
                others = tuple(axis for axis, other in enumerate(scope) if other not in later)
                belief = belief * beliefs[later[0]].sum(axis=others)
            beliefs[node] = belief
        return {n: beliefs[n].sum(axis=tuple(range(1, beliefs[n].ndim - 1))) for n in nodes}

    def beliefs(self, weights: Floats) -> dict[int, Floats]:
        """By each factor's number, the posterior of its nodes × the rows' `weights`, in its shape.

        That is the derivative of Σ weights × log total in the factor's logs. No node may be kept.
        """
        contraction = self._contraction
        found = dict.fromkeys(contraction.final.operands, weights)
        for place, bucket in reversed(list(enumerate(contraction.buckets))):
            above = found.pop(len(contraction.factors) + place)
            if not bucket.has_rows:
                above = above.sum(axis=-1, keepdims=True)
            belief = self._conditionals[place] * above
            for operand in bucket.operands:
                axes = [*map(bucket.scope.index, self._scopes[operand]), len(bucket.scope)]
                found[operand] = np.einsum(belief, list(range(belief.ndim)), axes)
        return found

    def draws(self, rows: Ints, rng: np.random.Generator) -> dict[int, Ints]:
        """A position of every node for each entry of `rows`, from that row's posterior."""
        return self._back(rows, rng)

    def mode(self, rows: Ints) -> dict[int, Ints]:
        """The most probable positions of the maximised nodes, for each entry of `rows`."""
        return self._back(rows, None)

    def _back(self, rows: Ints, rng: np.random.Generator | None) -> dict[int, Ints]:
        chosen: dict[int, Ints] = {}
        for bucket, table in zip(
            self._contraction.buckets[::-1], self._conditionals[::-1], strict=True
        ):
            node, *later = bucket.scope
            if rng is None and node not in self._contraction.maximised:
                break
            probs = table[(..., *(chosen[other] for other in later), rows % table.shape[-1])]
            if rng is None:
                chosen[node] = probs.argmax(axis=0)
            else:
                totals = probs.cumsum(axis=0)
                chosen[node] = (totals[:-1] <= rng.random(len(rows)) * totals[-1]).sum(axis=0)
        return chosen

    def _aligned(self, number: int, scope: tuple[int, ...]) -> Array:
        """Take a term out, as a view with an axis for each node of `scope` and for the rows."""
        values, nodes = self._terms.pop(number), self._scopes[number]
        places = [scope.index(node) for node in nodes]
        if places != sorted(places):
            axes = (*sorted(range(len(nodes)), key=places.__getitem__), len(nodes))
            values = (
                values.transpose(axes) if isinstance(values, np.ndarray) else values.permute(axes)
            )
        return values[tuple(slice(None) if node in nodes else None for node in scope)]

    def _summed(self, operands: list[Array]) -> Array:
        """The product of `operands`, summed over its first axis."""
        arithmetic = self._arithmetic
        if arithmetic.is_log or len(operands) == 1:
            return arithmetic.sum(reduce(arithmetic.mul, operands), 0)
        tables = [operand for operand in operands if operand.shape[-1] == 1]
        if 0 < len(tables) < len(operands):
            by_row = [operand for operand in operands if operand.shape[-1] > 1]
            return _table_product(reduce(np.multiply, tables), reduce(np.multiply, by_row))
        return np.einsum("i...,i...->...", reduce(np.multiply, operands[:-1]), operands[-1])

    def _traced(self, bucket: _Bucket, operands: list[Floats]) -> Floats:
        """As `_summed`, or the maximum; also keeps the node's posterior given the later ones."""
        product = reduce(self._arithmetic.mul, operands)
        if bucket.scope[0] in self._contraction.maximised:
            self._conditionals.append(product)
            return product.max(axis=0)
        result = self._arithmetic.sum(product, 0)
        self._conditionals.append(self._divided(product, result))
        return result

    def _divided(self, values: Array, totals: Array) -> Array:
        """`values` over `totals` as plain probabilities; 0 where the total is."""
        xp, arithmetic = namespace(values), self._arithmetic
        totals = xp.where(totals > arithmetic.zero, totals, arithmetic.one)
        return xp.exp(values - totals) if arithmetic.is_log else values / totals


def _table_product(table: Floats, by_row: Floats) -> Floats:
    """Σ over the first axis of a table that all rows share, times an array with rows.

    The axes that only the table has become the rows of a matrix, so that BLAS does the work.
    """
    axes = range(1, table.ndim - 1)
    alone = [axis for axis in axes if by_row.shape[axis] == 1]
    others = [axis for axis in axes if by_row.shape[axis] > 1]
    matrices = table[..., 0].transpose(*others, *alone, 0)
    matrices = matrices.reshape(*matrices.shape[: len(others)], -1, len(table))
    columns = by_row.transpose(*alone, *others, 0, -1)[(0,) * len(alone)]
    shape = [by_row.shape[axis] for axis in others] + [table.shape[axis] for axis in alone]
    product = (np.ascontiguousarray(matrices) @ columns).reshape(*shape, -1)
    return product.transpose(*np.argsort(others + alone), -1)
