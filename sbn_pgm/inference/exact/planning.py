"""The options that every exact call takes, and the plan that is held against its limits.

A *cost* is in operations: the floating-point operations of a large matrix product, of which one
core does about 40 in a nanosecond. Slower work counts as the operations that take equally long.
A *size* is in float64 values, and *memory* is in bytes. A plain factor of 2 in a cost is the
multiplication and the addition of one term in a matrix product.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from sbn_pgm.errors import TooLargeError
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import Array
from sbn_pgm.progress import progress_bar

if TYPE_CHECKING:
    import torch

__all__ = [
    "ADVICE",
    "ELEMENTWISE",
    "EXPONENTIAL",
    "MAX_COST",
    "MAX_MEMORY",
    "Device",
    "Plan",
    "Tick",
    "capped",
    "check_limits",
    "checked_device",
    "on_device",
    "progress",
    "scaled_tick",
    "state_count",
]

MAX_MEMORY = 2**31
MAX_COST = 1e13
ADVICE = (
    "For a Monte Carlo estimate with its standard error, at any width, "
    "use estimate_query or estimate_log_prob."
)
ELEMENTWISE = 30
"""Operations for one value in an element-wise pass over an array."""
EXPONENTIAL = 200
"""Operations for the exponential or the logarithm of one value."""
_MOST_BITS = 200
_MIN_COST_FOR_BAR = 1e10
"""A run of fewer operations is over before a progress bar would appear."""

Device: TypeAlias = "torch.device | str | None"
Tick = Callable[[float], object]
"""A function that is told the operations done since its last call, for a progress bar."""


@dataclass(frozen=True, repr=False)
class Plan:
    """The size of an exact computation, as `plan` estimates it.

    Example:
        >>> from sbn_pgm import construct, plan
        >>> planned = plan(construct([[0.25] * 4] * 256, "lookup"))
        >>> planned.route, planned.fits
        ('likely states', True)
    """

    cost: float
    """In operations, of which one core does about 4e10 a second."""
    memory: float
    """In bytes, at the peak."""
    sections: int
    """The number of independent parts of the hidden layers."""
    width: int
    """The most units that one section has in a layer; in an elimination, the most nodes that one
    table has."""
    route: str
    """The name of the method that will be used."""
    max_memory: float
    max_cost: float

    @property
    def fits(self) -> bool:
        """Whether the plan is within its `max_memory` and `max_cost`."""
        return self.memory <= self.max_memory and self.cost <= self.max_cost

    def check(self) -> Self:
        """The plan itself if it fits; otherwise raises `TooLargeError`."""
        if not self.fits:
            raise TooLargeError(
                f"Exact inference needs {_bytes(self.memory)} and about {self.cost:.1e} "
                f"operations, past max_memory = {_bytes(self.max_memory)} or max_cost = "
                f"{self.max_cost:.1e}. {ADVICE}"
            )
        return self

    def __repr__(self) -> str:
        return (
            f"<Plan by {self.route}: {self.sections} section(s), at most {self.width} wide; "
            f"{self.cost:.1e} operations, {_bytes(self.memory)}; "
            f"{'fits' if self.fits else 'too large'}>"
        )


def capped(count: int) -> float:
    """A number of combinations as a float, capped so that every estimate stays finite."""
    return float(min(count, 2**_MOST_BITS))


def state_count(bits: Any) -> Any:
    """2^bits, `capped`, for an array or a number."""
    return np.exp2(np.minimum(bits, _MOST_BITS))


def check_limits(max_memory: float, max_cost: float) -> None:
    """Refuse limits that are not positive numbers."""
    if not all(isinstance(limit, Real) and limit > 0 for limit in (max_memory, max_cost)):
        raise ValueError(
            f"Expected a positive max_memory (bytes) and max_cost (operations), "
            f"got {max_memory!r} and {max_cost!r}."
        )


def checked_device(name: Device) -> "torch.device":
    """The torch device of that name, by default the CPU, if it exists and has float64."""
    import torch

    try:
        return torch.zeros(1, dtype=torch.float64, device=name or "cpu").device
    except (RuntimeError, AssertionError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"Expected a device with float64, got {name!r}: {reason}") from None


def on_device(parameters: Floats, device: Device) -> Array:
    """`parameters` as they are if no device is named, and otherwise as a tensor on `device`."""
    if device is None:
        return parameters
    import torch

    return torch.tensor(parameters, dtype=torch.float64, device=checked_device(device))


@contextmanager
def progress(plan: Plan) -> Iterator[Tick]:
    """Refuses a plan that does not fit. Shows a bar during a long run, and yields its `tick`."""
    if plan.check().cost < _MIN_COST_FOR_BAR:
        yield float
        return
    with progress_bar(plan.cost, "Exact inference") as bar:
        yield scaled_tick(bar, 1.0)


def scaled_tick(bar: Any, scale: float) -> Tick:
    """A `tick` that moves the bar by `scale` for each operation, but never past its end."""
    return lambda operations: bar.update(min(scale * operations, max(0, bar.total - bar.n)))


def _bytes(count: float) -> str:
    if count > 2**40:
        return "over 1 TiB"
    return f"{count / 2**30:.3g} GiB" if count >= 2**30 else f"{count / 2**20:.3g} MiB"
