"""The tree of pairwise products by which the factors are multiplied, and its cost.

A *term* is a factor, or the product of two terms, from which every node is summed out that no other
term holds. An order of elimination gives a first tree. Rotations then improve it, by simulated
annealing (Kalachev, Panteleev and Yung, 2021):

    (a · b) · c   →   (a · c) · b

They find what no order does: that tables which all rows share are best multiplied first, so that
the rows meet them in one large matrix product.

A set of nodes is the mask of a bit for each. The lowest bit says that a term has an axis of rows.
"""

import math
import random
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from sbn_pgm.inference.exact.elimination.ordering import greedy_order
from sbn_pgm.inference.exact.planning import ELEMENTWISE, capped

__all__ = ["Step", "Tree"]

_ROWS = 1
_MULTIPLY_ADD = 3
"""Operations for one term of a matrix product as small as these."""
_TRANSPOSED = 4 * ELEMENTWISE
"""Operations to move one value to where the values of a row are adjacent."""
_MATRIX_CALL = 4000
"""Operations to start one matrix product of a stack."""
_TEMPERATURE = 0.3
"""At first, the log of the factor by which an accepted rotation may typically raise its cost."""
_ORDERING_COST, _MOVE_COST = 2e6, 2e5
"""The operations that finding one order is worth, for each factor, and trying one rotation."""
_SEARCH_SHARE = 0.2
"""The search goes on while it has taken less than this share of the best tree's cost."""
_LONGEST_SEARCH = 8e10
"""But for no more than this many operations, which is about two seconds."""
_MOST_GAIN = 1e3
"""No search is expected to make a tree more than this many times cheaper."""


class Step(NamedTuple):
    """One product of two terms. The factors are the first terms, and the products follow."""

    number: int
    left: int
    right: int
    summed: list[int]
    traced: list[int]
    """The nodes that are taken out afterwards, one at a time."""
    has_rows: bool
    by_matrices: bool
    """Whether a matrix product is quicker than a loop over the rows."""
    size: float
    """The values of the result, with the traced nodes, for one row."""
    scratch: float
    """The most values in an array on the way there."""


class Tree:
    """The products for some factors, from an order of elimination.

    Args:
        scopes: The nodes of each factor. A node that is summed out is in at least two.
        has_rows: For each factor, whether it has an axis of rows.
        sizes: The number of states of each node.
        rows: How many rows there will be.
        kept: The nodes that are not taken out.
        traced: Nodes that will be maximised over or drawn, which must wait for the summed ones.
        order: All the nodes that are not kept.
    """

    def __init__(
        self,
        scopes: Sequence[Sequence[int]],
        has_rows: Sequence[bool],
        sizes: Sequence[int],
        rows: float,
        kept: Sequence[int],
        traced: Collection[int],
        order: Sequence[int],
    ) -> None:
        self._nodes, self._rows = [*order, *kept], rows
        bits = {node: 2 << place for place, node in enumerate(self._nodes)}
        self._size = _Sizes({bit: sizes[node] for node, bit in bits.items()}).__getitem__
        self._traced = sum(map(bits.__getitem__, traced))
        self._summed = (2 << len(order)) - 2 - self._traced
        self._masks = masks = [
            sum(map(bits.__getitem__, scope)) | (by_row and rows > 1)
            for scope, by_row in zip(scopes, has_rows, strict=True)
        ]
        self._pairs: dict[int, tuple[int, int]] = {}
        self.roots: list[int] = []
        """The terms that are left at the end. At most one has nodes, which are the kept ones."""
        self._eliminate(len(order))

        # So far a product's mask has all the nodes of its factors.
        outside = dict.fromkeys(self.roots, sum(map(bits.__getitem__, kept)))
        for term, (left, right) in reversed(self._pairs.items()):
            outside[left], outside[right] = (
                outside[term] | masks[right],
                outside[term] | masks[left],
            )
        self._costs: dict[int, float] = {}
        for term, (left, right) in self._pairs.items():
            masks[term] = self._left_open(masks[left] | masks[right], outside[term])
            self._costs[term] = min(self._prices(masks[left], masks[right], masks[term]))

    @classmethod
    def greedy(
        cls,
        scopes: Sequence[Sequence[int]],
        has_rows: Sequence[bool],
        sizes: Sequence[int],
        rows: float,
        kept: Sequence[int],
        traced: Collection[int],
    ) -> "Tree | None":
        """The tree of the order by weight or, if that is dear and this cheaper, by fill. None if
        both were given up."""
        trees = []
        for by_fill in False, True:
            order = greedy_order([*scopes, kept], sizes, {*kept, *traced}, by_fill)
            if order is not None:
                order = [node for node in order if node not in kept]
                trees.append(cls(scopes, has_rows, sizes, rows, kept, traced, order))
                # A second order is sought only if both stay within the search's share of the cost.
                if _SEARCH_SHARE * trees[0].cost < 2 * _ORDERING_COST * len(scopes):
                    break
        return min(trees, key=lambda tree: tree.cost, default=None)

    @property
    def cost(self) -> float:
        """The operations for all rows."""
        return sum(self._costs.values())

    @cached_property
    def steps(self) -> list[Step]:
        """The products, each directly after those that it needs."""
        steps, waiting, masks, size = [], list(self.roots), self._masks, self._size
        while waiting:
            if pair := self._pairs.get(term := waiting.pop()):
                waiting += pair
                left, right, mask = masks[pair[0]], masks[pair[1]], masks[term]
                gone = (left | right) & ~mask
                by_loop, by_matrices = self._prices(left, right, mask)
                result = size(mask | gone & self._traced)
                sides = max(size(side) for side in (left, right) if side & _ROWS == mask & _ROWS)
                scratch = size(left | right) if by_loop < by_matrices else max(result, sides)
                nodes = self._listed(gone & self._summed), self._listed(gone & self._traced)
                flags = bool(mask & _ROWS), by_matrices <= by_loop
                steps.append(Step(term, *pair, *nodes, *flags, result, scratch))
        return steps[::-1]

    def has_rows(self, term: int) -> bool:
        """Whether a term has an axis of rows."""
        return bool(self._masks[term] & _ROWS)

    @property
    def width(self) -> int:
        """The most nodes in one term."""
        return max(((mask >> 1).bit_count() for mask in self._masks), default=0)

    def improve(self, most: float) -> bool:
        """Search among rotations, for a tree that may cost `most`. True if one was cheaper."""
        before, spent, moves = self.cost, 0.0, 4 * len(self._pairs)
        # The runs double in length, so that the search stops soon after the cost has fallen.
        while moves and before <= _MOST_GAIN * most:
            spent += moves * _MOVE_COST
            if spent > min(_SEARCH_SHARE * min(self.cost, most), _LONGEST_SEARCH):
                break
            self._anneal(moves)
            moves *= 2
        return self.cost < before

    def _anneal(self, moves: int) -> None:
        """Try so many rotations, the same in every run, and keep the cheapest tree that was met."""
        masks, pairs, costs, rng = self._masks, self._pairs, self._costs, random.Random(0)
        best, terms = (self.cost, masks.copy(), pairs.copy(), costs.copy()), list(pairs)
        for done in range(0, moves, len(terms)):
            temperature = _TEMPERATURE * max(0, 1 - 1.2 * done / moves)
            # Dear products are tried more often, but the cheap ones below them must move too.
            for top in rng.choices(terms, [math.sqrt(costs[t]) for t in terms], k=len(terms)):
                inner, c = pairs[top] if rng.random() < 0.5 else pairs[top][::-1]
                inner, c = (inner, c) if inner in pairs else (c, inner)
                if inner not in pairs:
                    continue
                a, b = pairs[inner] if rng.random() < 0.5 else pairs[inner][::-1]
                mask = self._left_open(masks[a] | masks[c], masks[b] | masks[top])
                first = min(self._prices(masks[a], masks[c], mask))
                second = min(self._prices(mask, masks[b], masks[top]))
                allowed = (costs[inner] + costs[top]) * (1 - rng.random()) ** -temperature
                # A traced node that has to wait longer would change the terms further up.
                if first + second < allowed and (
                    self._left_open(mask | masks[b], masks[top]) == masks[top]
                ):
                    masks[inner], pairs[inner], pairs[top] = mask, (a, c), (inner, b)
                    costs[inner], costs[top] = first, second
            if self.cost < best[0]:
                best = self.cost, masks.copy(), pairs.copy(), costs.copy()
        _, self._masks, self._pairs, self._costs = best
        vars(self).pop("steps", None)

    def _eliminate(self, count: int) -> None:
        """Bucket elimination (Dechter, 1999): multiply the terms of each of the first `count`
        nodes in turn, and last those of the kept nodes."""
        masks, size = self._masks, self._size
        buckets: list[list[tuple[int, float, int, int]]] = [[] for _ in range(count + 1)]

        def pass_on(term: int, mask: int) -> None:
            if nodes := mask >> 1:
                first = min((nodes & -nodes).bit_length() - 1, count)
                buckets[first].append((mask & _ROWS, size(mask), term, mask))
            else:
                self.roots.append(term)

        for term, mask in enumerate(masks):
            pass_on(term, mask)
        for place, bucket in enumerate(buckets):
            if bucket:
                (_, _, product, scope), *others = sorted(bucket)
                for _, _, term, mask in others:
                    self._pairs[len(masks)], scope = (product, term), scope | mask
                    masks.append(masks[product] | masks[term])
                    product = len(masks) - 1
                pass_on(product, scope & ~(2 << place) if place < count else 0)

    def _left_open(self, mask: int, outside: int) -> int:
        """The nodes of a product that cannot be taken out yet, given those of all other terms."""
        needed = mask & (outside | _ROWS)
        return needed | mask & self._traced if needed & self._summed else needed

    def _prices(self, left: int, right: int, mask: int) -> tuple[float, float]:
        """The operations for a product: by a loop over the rows, and by matrices."""
        size, both = self._size, left | right
        mask |= both & self._traced
        terms, result = size(both), size(mask)
        if not both & _ROWS:
            moved = size(left) + size(right) + result
            return math.inf, _TRANSPOSED * moved + _MULTIPLY_ADD * terms
        if left & right & _ROWS:
            moved = size(left) + size(right) + result
            overhead = _TRANSPOSED * moved + _MATRIX_CALL * size(left & right & mask)
        else:
            overhead = ELEMENTWISE * (size(left if left & _ROWS else right) + result / 2)
        by_loop = ELEMENTWISE * (terms + result) / 2
        return self._rows * by_loop, self._rows * (overhead + _MULTIPLY_ADD * terms)

    def _listed(self, mask: int) -> list[int]:
        nodes = []
        while mask:
            nodes.append(self._nodes[mask.bit_length() - 2])
            mask ^= 1 << mask.bit_length() - 1
        return nodes


class _Sizes(dict[int, float]):
    """The combinations of the nodes in any mask, from the number of states of each bit's node."""

    def __init__(self, sizes: dict[int, int]) -> None:
        self._masks: dict[int, int] = {}
        for bit, size in sizes.items():
            self._masks[size] = self._masks.get(size, 0) | bit

    def __missing__(self, mask: int) -> float:
        count = 1
        for size, nodes in self._masks.items():
            count *= size ** (mask & nodes).bit_count()
        self[mask] = found = capped(count)
        return found
