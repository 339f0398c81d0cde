"""The factors that pgmpy's `VariableElimination` works with on our models.

The arithmetic is pgmpy's. What differs is the bookkeeping. pgmpy keeps its factors in sets, where
two that the evidence makes equal, as it does for twin units, would count once and give a wrong
answer. It also holds on to every intermediate table that mentions a queried variable.
"""

from typing import Any

from pgmpy.factors.discrete import DiscreteFactor

__all__ = ["QueryFactor"]


class QueryFactor(DiscreteFactor):
    """A factor that is told apart from equal ones, and is freed once it has been used."""

    operands: tuple[DiscreteFactor, ...] = ()
    """The factors that this one was copied or multiplied from."""

    __hash__ = object.__hash__

    def copy(self) -> "QueryFactor":
        # Elimination replaces the values of its copies and never writes to them: share them.
        twin = QueryFactor.__new__(QueryFactor)
        twin.values, twin.operands = self.values, self.operands or (self,)
        for name in "variables", "cardinality", "state_names", "name_to_no", "no_to_name":
            setattr(twin, name, getattr(self, name).copy())
        return twin

    def __mul__(self, other: "QueryFactor") -> "QueryFactor":
        product = super().__mul__(other)
        product.operands += (other,)
        return product

    def marginalize(self, variables: Any, inplace: bool = True) -> Any:
        result = super().marginalize(variables, inplace)
        # A node has been eliminated, so the tables that went into this step are done with.
        for factor in self.operands:
            factor.values = None
        result.operands = ()
        return result
