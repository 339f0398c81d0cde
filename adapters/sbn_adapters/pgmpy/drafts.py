"""The nodes of a model before their tables are allocated, so that their size can be checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike
from pgmpy.factors.discrete import TabularCPD

from sbn_adapters.pgmpy.model import Model
from sbn_adapters.pgmpy.nodes import Marks, Node
from sbn_adapters.pgmpy.tables import MAX_ENTRIES, States, plain_cpd
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model.coding import MAX_TABLE

__all__ = ["Draft", "assemble", "check_nodes", "table_draft"]

MAX_NODES = 50_000
_ADVICE = "Fix some inputs with `given`, switch `hidden`, or use sbn.query, sbn.sample or to_pyro."


@dataclass(frozen=True)
class Draft:
    """A node, and how to `build` its table from its `states`."""

    states: States
    build: Callable[[States], TabularCPD]
    rank: int | None = None
    """For a link of a chain of running sums, the rank of the parent that it adds."""

    @property
    def name(self) -> Node:
        """The node itself."""
        return next(iter(self.states))

    @property
    def parents(self) -> list[Node]:
        """Its parents, in the order of the table's axes."""
        return list(self.states)[1:]

    @property
    def entries(self) -> int:
        """The size of its table."""
        return math.prod(map(len, self.states.values()))


def table_draft(states: States, table: Callable[..., ArrayLike], *args: Any) -> Draft:
    """The draft of a plain table, which `table(*args)` computes."""
    return Draft(states, lambda family: plain_cpd(family, table(*args)))


def assemble(drafts: Sequence[Draft], marks: Marks) -> Model:
    """The model of the drafts, if it is within the limits. Hidden and added nodes are latent."""
    check_nodes(len(drafts))
    total, largest = sum(d.entries for d in drafts), max(drafts, key=lambda d: d.entries)
    if total > MAX_TABLE or largest.entries > MAX_ENTRIES:
        raise TooLargeError(
            f"The network has no small exact form in pgmpy: its tables would have "
            f"2^{math.log2(total):.1f} entries, 2^{math.log2(largest.entries):.1f} of them for "
            f"{largest.name!r} given {len(largest.parents)} parent(s); the limits are "
            f"2^{math.log2(MAX_TABLE):.0f} and 2^{math.log2(MAX_ENTRIES):.0f}. {_ADVICE}"
        )
    latents = [d.name for d in drafts if d.name not in marks or marks[d.name]["role"] == "hidden"]
    return Model.of((draft.build(draft.states) for draft in drafts), latents, marks)


def check_nodes(count: int) -> None:
    """Refuse a model of more than `MAX_NODES` nodes."""
    if count > MAX_NODES:
        raise TooLargeError(
            f"The model would have {count:,} nodes or more, and the limit for pgmpy is "
            f"{MAX_NODES:,}. Use hidden=False, sbn.query, sbn.sample or to_pyro instead."
        )
