"""What an exact computation will cost, and by which route, before anything runs."""

import math
from dataclasses import dataclass, field
from typing import Self

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.all_states import AllStates
from sbn_pgm.inference.exact.evaluation import Route
from sbn_pgm.inference.exact.job import ADVICE, LOG_SLACK, MAX_COST, MAX_MEMORY, Job
from sbn_pgm.inference.exact.routes.likely_states import LikelyStates
from sbn_pgm.inference.exact.routes.product import Product
from sbn_pgm.inference.exact.routes.running_sums import STEP_OVERHEAD, RunningSums, SumCounter
from sbn_pgm.inference.exact.routes.spectrum import Spectrum
from sbn_pgm.inference.exact.routes.tilting import Tilting

__all__ = [
    "ADVICE",
    "MAX_COST",
    "MAX_MEMORY",
    "Job",
    "LayeredPlan",
    "Plan",
    "best_plan",
    "make_plan",
]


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


@dataclass(frozen=True, repr=False)
class LayeredPlan(Plan):
    """A plan for one of the routes through layers."""

    job: Job = field(compare=False)
    method: Route | Tilting = field(compare=False)
    refinements: dict[tuple[float, int], "LayeredPlan"] = field(default_factory=dict, compare=False)
    """The plans that rare evidence has called for so far, so that training makes each only once."""

    @classmethod
    def of(cls, job: Job, method: Route | Tilting) -> "LayeredPlan":
        """The plan that does `job` by one route."""
        cost, size, autograd_values = method.estimate
        size += job.gradients * job.repeats * autograd_values
        width = int(job.sections.widths.max(initial=0))
        return cls(
            float(cost * job.repeats),
            float(8 * size),
            len(job.sections),
            width,
            method.name,
            job.max_memory,
            job.max_cost,
            job,
            method,
        )


def make_plan(job: Job) -> LayeredPlan:
    """The best plan for a table. A route that takes a trial to price is tried if it may win."""
    all_states, wanted = AllStates(job), job.tuning.route
    plans = [LayeredPlan.of(job, Product(all_states))]

    def cost_to_beat() -> float:
        return min((plan.cost / job.repeats for plan in plans if plan.fits), default=math.inf)

    if wanted in (None, LikelyStates.name) and (
        likely := LikelyStates.planned(job, cost_to_beat())
    ):
        plans.append(LayeredPlan.of(job, likely))

    feeding = len(job.sections.feeding)
    may_win = wanted is None and all_states.cost + STEP_OVERHEAD * feeding < cost_to_beat()
    can_merge = not job.softmax and feeding > 1 and all_states.is_feasible
    is_wanted = may_win or wanted in (RunningSums.name, Spectrum.name)
    if job.parameters is not None and can_merge and is_wanted:
        counter = SumCounter(all_states, job.parameters)
        if (counts := counter.counts(counter.readout)) is not None:
            plans.append(LayeredPlan.of(job, RunningSums(all_states, counts)))
        # A spectrum cannot vouch for tiny probabilities, so it is the last resort.
        is_needed = wanted == Spectrum.name or cost_to_beat() == math.inf
        if (
            is_needed
            and job.log_slack == LOG_SLACK
            and (last := Spectrum.planned(all_states, counter))
        ):
            plans.append(LayeredPlan.of(job, last))
    return best_plan(plans)


def best_plan(plans: list[LayeredPlan]) -> LayeredPlan:
    """The route that was asked for, else the cheapest that fits, else the one of least memory."""
    wanted = [plan for plan in plans if plan.route == plan.job.tuning.route]
    return min(wanted or plans, key=lambda plan: (0, plan.cost) if plan.fits else (1, plan.memory))


def _bytes(count: float) -> str:
    if count > 2**40:
        return "over 1 TiB"
    return f"{count / 2**30:.3g} GiB" if count >= 2**30 else f"{count / 2**20:.3g} MiB"
