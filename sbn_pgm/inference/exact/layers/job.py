"""What the planner is asked for, and the units in which the routes price it.

A *cost* is in operations: the floating-point operations of a large matrix product, of which one
core does about 40 in a nanosecond. Slower work counts as the operations that take equally long.
A *size* is in float64 values, and *memory* is in bytes. A plain factor of 2 in a cost is the
multiplication and the addition of one term in a matrix product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from sbn_pgm.errors import unknown
from sbn_pgm.inference.exact.layers.sections import MAX_TABLE_BITS, Sections
from sbn_pgm.inference.exact.planning import ELEMENTWISE, MAX_COST, MAX_MEMORY, check_limits
from sbn_pgm.model.arrays import Floats

__all__ = [
    "CELL",
    "ELIMINATION",
    "EMITTED_VALUE",
    "EXAMPLES",
    "LARGEST_MESSAGE",
    "LOG_SLACK",
    "ROUTES",
    "SLOT_OVERHEAD",
    "Job",
    "RouteChoice",
    "Tuning",
    "evenly_spaced",
]

ELIMINATION = "elimination"
ROUTES = ("product", "running sums", "spectrum", "likely states", "tilting", ELIMINATION)

LOG_SLACK = -37.0
"""The log of the probability that a first pass aims to leave out at most: 9e-17."""

SLOT_OVERHEAD = 1e6
"""Operations for the Python calls that one slot takes, however small it is."""

CELL = 10 * ELEMENTWISE
"""Operations to gather, check and hand over one cell of the result."""
EMITTED_VALUE = 2 * ELEMENTWISE
"""Operations for one value that is written on the way to p(column | state)."""

_VALUES_PER_PARAMETER = 10
"""The size of the index arrays that `Sections` makes, for each parameter of the network."""
_INPUT_COPIES = 4
"""The copies of the inputs that are alive at a time, as positions and as features."""
_LIVE_SCRATCH = 8
"""The scratch arrays that are alive at a time."""

EXAMPLES = 4
"""The number of inputs on which the planner tries a route out."""

LARGEST_MESSAGE = 2**24
"""Larger arrays of masses than this are no quicker, whatever the memory allows."""
_MESSAGES_IN_MEMORY = 16
_LARGEST_COUNT = 2**200


def evenly_spaced(x: NDArray[Any]) -> NDArray[Any]:
    """At most `EXAMPLES` rows of `x`, from all over it."""
    return x[:: max(1, -(-len(x) // EXAMPLES))].copy()


@dataclass(frozen=True)
class Tuning:
    """Choices that are normally the planner's. None of them changes an answer.

    Small sizes make a small network take the paths of a large one, which is how those are tested.
    """

    route: str | None = None
    """One of `ROUTES`, to be taken wherever it applies, whatever the others would cost."""
    max_table_bits: int = MAX_TABLE_BITS
    """See `Sections`."""
    scratch_size: int = 2**20
    """The most values in a scratch array. It is a power of two that stays in the cache."""
    batch_size: int = _LARGEST_COUNT
    """The most inputs that are taken at a time."""

    def __post_init__(self) -> None:
        if self.route is not None and self.route not in ROUTES:
            raise unknown("route", self.route, ROUTES)

    @classmethod
    def of(cls, route: "RouteChoice") -> "Tuning":
        """The tuning that the `route` argument of a public call stands for."""
        return route if isinstance(route, Tuning) else cls(route)


RouteChoice = str | Tuning | None


@dataclass(frozen=True)
class Job:
    """Tables of `rows` inputs by `columns` output states, `repeats` times over."""

    sections: Sections
    rows: int
    columns: int
    parameters: Floats | None
    """Their values, if the output layer is fixed. Only then can equal output logits merge."""
    softmax: bool = False
    """Whether an output is a softmax, under which a large logit is not a certain outcome."""
    examples: Callable[[], Floats] | None = None
    """Makes the features of a few typical inputs, examples × features, for a route to try out."""
    repeats: int = 1
    gradients: bool = False
    max_memory: float = MAX_MEMORY
    max_cost: float = MAX_COST
    tuning: Tuning = Tuning()
    log_slack: float = LOG_SLACK
    """The log of the probability that the route may leave out. Rare evidence lowers it."""

    def __post_init__(self) -> None:
        check_limits(self.max_memory, self.max_cost)

    @property
    def shape(self) -> tuple[float, float]:
        """The rows and the columns as floats, capped so that every estimate stays finite."""
        return float(min(self.rows, _LARGEST_COUNT)), float(min(self.columns, _LARGEST_COUNT))

    @property
    def max_message_size(self) -> int:
        """The most values in one array of masses. Several such arrays are alive at a time."""
        return int(min(LARGEST_MESSAGE, self.max_memory / 8 / _MESSAGES_IN_MEMORY)) + 1

    @property
    def scratch_size(self) -> int:
        """The tuning's scratch size, or a smaller power of two if memory is short."""
        return min(self.tuning.scratch_size, 1 << max(0, self.max_message_size.bit_length() - 4))

    def common_size(self, cost: float) -> float:
        """The values that any route of that `cost` holds, beside its masses and its results."""
        wiring = self.sections.wiring
        inputs = _INPUT_COPIES * self.shape[0] * wiring.widths[0]
        scratch = min(_LIVE_SCRATCH * self.scratch_size, cost / ELEMENTWISE)
        return _VALUES_PER_PARAMETER * wiring.size + inputs + scratch
