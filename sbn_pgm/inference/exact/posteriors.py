"""The posterior for a question: a table over the inputs that matter, weighted by their prior."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np

from sbn_pgm.inference.exact.engine import Device, log_probs, on_device
from sbn_pgm.inference.exact.evaluation import Tick
from sbn_pgm.inference.exact.job import Job, RouteChoice, Tuning
from sbn_pgm.inference.exact.outputs import Grid
from sbn_pgm.inference.exact.planning import Plan, make_plan
from sbn_pgm.inference.exact.progress import progress
from sbn_pgm.inference.exact.sections import Sections
from sbn_pgm.inference.exact.tables import example_inputs, needed_sections
from sbn_pgm.inference.questions import Question
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import logsumexp, to_numpy
from sbn_pgm.model.coding import combinations, flat_index

__all__ = ["plan_query", "posterior"]


def plan_query(question: Question, max_memory: float, max_cost: float, route: RouteChoice) -> Plan:
    """The plan of `posterior`, whether or not it fits the limits."""
    net, tuning = question.net, Tuning.of(route)
    sections = needed_sections(net, list(question.outputs), list(question.hidden), tuning)
    given, asked_units = question.given(question.inputs), question.asked(question.hidden)
    rows = net.compact_prior.support_size(_needed_inputs(question, sections), given)
    job = Job(
        sections,
        rows,
        combinations([net.outputs[place] for place in question.asked(question.outputs)]),
        net.parameters,
        softmax=net.heads.softmax,
        examples=example_inputs(net, rows, given),
        repeats=1 + 2 ** len(asked_units) if asked_units else 1,
        max_memory=max_memory,
        max_cost=max_cost,
        tuning=tuning,
    )
    return make_plan(job)


def posterior(question: Question, checked: Plan, device: Device) -> Floats:
    """A probability for each combination of the asked variables, in the user's order."""
    net = question.net
    needed = _needed_inputs(question, checked.job.sections)
    x, log_prior = net.compact_prior.support(needed, question.given(question.inputs))
    asked_inputs = [question.input_variables[place] for place in question.asked(question.inputs)]
    rows = flat_index(asked_inputs, x[:, question.asked(question.inputs)])
    features, parameters = net.encoding.features(x), on_device(net.parameters, device)
    grid = Grid(net.heads.select(list(question.outputs)), [*question.outputs.values()])
    asked_units, observed_units = question.asked(question.hidden), question.given(question.hidden)

    def log_joint(clamps: Mapping[int, int], log_evidence: float, tick: Tick) -> Floats:
        """log p(x, asked outputs, given outputs, clamps), inputs × columns."""
        table = log_probs(
            checked,
            parameters,
            features,
            grid,
            clamps=clamps,
            log_prior=log_prior,
            log_evidence=log_evidence,
            tick=tick,
        )
        return to_numpy(table) + log_prior[:, None]

    # Its axes are the states of the asked inputs, hidden units and outputs.
    joint = np.zeros((combinations(asked_inputs), 2 ** len(asked_units), grid.count))
    with progress(checked) as tick:
        logs = log_joint(observed_units, -math.inf, tick)
        log_evidence = float(logsumexp(logs.ravel())[0])
        # Each state of the asked hidden units is a run of its own, with them as further evidence.
        for case, values in enumerate(product((0, 1), repeat=len(asked_units))):
            if values:
                clamps = observed_units | dict(zip(asked_units, values, strict=True))
                logs = log_joint(clamps, log_evidence, tick)
            np.add.at(joint[:, case], rows, np.exp(logs - log_evidence))
    return question.in_users_order(joint / joint.sum())


def _needed_inputs(question: Question, sections: Sections) -> list[int]:
    """The places of the inputs that the question names or its sections read."""
    net = question.net
    return sorted({*net.encoding.owners[sections.needed[: net.d]].tolist(), *question.inputs})
