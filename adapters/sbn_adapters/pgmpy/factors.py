"""The factors that pgmpy's `VariableElimination` works with on our models.

The arithmetic is pgmpy's. What differs is the bookkeeping. pgmpy keeps its factors in sets, where
two that the evidence makes equal, as it does for twin units, would count once and give a wrong
answer. It also holds on to every intermediate table that mentions a queried variable.
"""

from collections.abc import Collection, Hashable
from typing import Any

from pgmpy.factors.discrete import DiscreteFactor, TabularCPD

__all__ = ["QueryCPD"]


class QueryCPD(TabularCPD):
    """A table for the length of one query, which asks for or observes the nodes `kept`."""

    kept: Collection[Hashable]

    @classmethod
    def of(cls, cpd: TabularCPD, kept: Collection[Hashable]) -> "QueryCPD":
        """A view of `cpd`."""
        return _recast(cpd, cls, kept=kept)

    def is_valid_cpd(self) -> bool:
        """The engine checked the whole model when it was made."""
        return True

    def to_factor(self) -> DiscreteFactor:
        """The table as a factor that is told apart from equal ones."""
        return _recast(self, _QueryFactor).copy()


class _QueryFactor(DiscreteFactor):
    kept: Collection[Hashable]
    operands: tuple[DiscreteFactor, ...] = ()
    """The factors that this one was copied or multiplied from."""

    __hash__ = object.__hash__

    def copy(self) -> "_QueryFactor":
        # Elimination replaces the values of its copies and never writes to them: share them.
        twin = _recast(self, _QueryFactor, operands=self.operands or (self,))
        for name in "variables", "cardinality", "state_names", "name_to_no", "no_to_name":
            setattr(twin, name, getattr(self, name).copy())
        return twin

    def __mul__(self, other: "_QueryFactor") -> "_QueryFactor":
        product = super().__mul__(other)
        product.operands += (other,)
        return product

    def marginalize(self, variables: Any, inplace: bool = True) -> Any:
        result = super().marginalize(variables, inplace)
        if result is not None and any(node not in self.kept for node in variables):
            # A node has been eliminated, so the tables that went into this step are done with.
            for factor in self.operands:
                factor.values = None
            result.operands = ()
        return result

    def normalize(self, inplace: bool = True) -> Any:
        if inplace:
            return super().normalize()
        # This is the last step of every query, and the user gets an ordinary factor.
        return _recast(self, DiscreteFactor).normalize(inplace=False)


def _recast(factor: DiscreteFactor, kind: Any, **attributes: Any) -> Any:
    """The same names and values in an object of another class."""
    twin = kind.__new__(kind)
    vars(twin).update(vars(factor), **attributes)
    return twin
