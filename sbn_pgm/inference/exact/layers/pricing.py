"""What an exact computation will cost, and by which route, before anything runs."""

import math
from dataclasses import dataclass, field

from sbn_pgm.inference.exact.layers.all_states import AllStates
from sbn_pgm.inference.exact.layers.evaluation import Route
from sbn_pgm.inference.exact.layers.job import LOG_SLACK, Job
from sbn_pgm.inference.exact.layers.likely_states import LikelyStates
from sbn_pgm.inference.exact.layers.product import Product
from sbn_pgm.inference.exact.layers.running_sums import STEP_OVERHEAD, RunningSums, SumCounter
from sbn_pgm.inference.exact.layers.spectrum import Spectrum
from sbn_pgm.inference.exact.layers.tilting import Tilting
from sbn_pgm.inference.exact.planning import Plan

__all__ = ["Job", "LayeredPlan", "best_plan", "make_plan"]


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
