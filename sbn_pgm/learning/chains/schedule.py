"""The default settings of training by chains. They follow from sizes, and never from a clock."""

import math
from itertools import pairwise

import numpy as np
from scipy import sparse

from sbn_pgm.learning.chains.layers import DenseLayers
from sbn_pgm.learning.parameterization import Logits, Weights
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Problem
from sbn_pgm.learning.starts import weight_sizes
from sbn_pgm.model.arrays import distinct_rows

__all__ = ["Schedule", "chain_prior"]

_BATCH_SIZE = 100
_SMALL_TABLE = 256
"""Fewer distinct rows than this share this many chains, and every step moves them all."""
_FEW_OUTPUT_BITS = 16
"""Outputs of up to this many bits say so little that forward draws often explain them."""
_MANY_INPUTS, _DROPOUT = 100, 0.1
"""So many inputs, as in an image, repeat each other, and a fit should not lean on a few."""
_FIRST_SCALE = 2.2
"""Under the prior, the standard deviation of a first-layer logit over the rows."""
_LATER_SCALE = 15.0
"""That of a later weight is this over the root of the number of units in its two layers.
With few outputs it is twice that, as single units must then pass on more."""
_WARM_UP = 0.2
"""The share of a deep network's steps that come before the chains."""
_RECOGNITION_RATE = 1 / 3
"""The share of the rate at which a recognition network trains, whose gradients are noisier."""
_LINK_SCALE = 0.1
"""That of the Cauchy prior on a link, which leaves most near 0 and lets a few be large."""
_RATE, _SHARED_RATE = 0.1, 0.25
"""In units of the parameterization. Shared draws have less noise, so they can go faster."""
_FEWEST_DRAWS, _MOST_DRAWS = 128, 512
_USUAL_ENTRIES, _MAX_ENTRIES = 2**17, 2**21
"""The size of a step with shared draws: the values of hidden and output units in all of them."""
_MIN_STEPS, _STEPS_PER_ROOT_ROW = 2000, 150
_LINKED_STEPS = 1 / 3
"""The share of those steps under links, which learn most of the dependence quickly."""
_MAX_SECONDS = 480
"""By default a run is cut to the steps that are predicted to take this long."""

# What `seconds` is predicted from: a step, a chain in it, and an entry of shared draws.
_SECONDS_PER_STEP = 1.2e-3
_SECONDS_PER_CONNECTION, _SECONDS_PER_UNIT, _SECONDS_PER_ENTRY = 3e-10, 3e-8, 1e-8


class Schedule:
    """The user's settings, and for the others what suits the numbers of rows, units and outputs."""

    def __init__(self, problem: Problem) -> None:
        trained, distinct = problem.parameterization, len(problem.rows.counts)
        self.dense = DenseLayers(trained, problem.device)
        widths, bits = self.dense.widths, sum(math.log2(v.size) for v in trained.outputs)
        self.has_few_outputs = few = bits <= _FEW_OUTPUT_BITS
        self.shared_draws, entries = _shared_draws(problem, self.dense, bits)
        """If not 0, all steps use so many shared draws for each input, in place of chains."""
        self.parts = max(distinct, _SMALL_TABLE)
        """A row with more than 1 / `parts` of the total count is cut into parts."""
        usual = 2 * self.parts if distinct <= _SMALL_TABLE else _BATCH_SIZE
        self.batch_size, self.particles = problem.batch_size or usual, problem.particles or 1
        """The parts in a step, and the chains of each part."""
        connections = sum(m * n for m, n in pairwise(widths))
        chain_seconds = _SECONDS_PER_CONNECTION * connections + _SECONDS_PER_UNIT * sum(widths[1:])
        work = min(self.batch_size, self.parts) * self.particles * chain_seconds
        pace = _STEPS_PER_ROOT_ROW * (_LINKED_STEPS if self.dense.has_links else 1)
        wanted = min(pace * math.sqrt(distinct), _MAX_SECONDS / (_SECONDS_PER_STEP + work))
        if self.shared_draws:
            self.parts, self.batch_size, self.particles = 1, distinct, 1
            wanted, work = 0, _SECONDS_PER_ENTRY * self.shared_draws * entries
        self.steps = problem.max_steps or int(max(wanted, _MIN_STEPS))
        self.seconds = self.steps * (_SECONDS_PER_STEP + work)
        """The predicted time on one core."""

        unit = weight_sizes(max(widths[:-1])) if trained.is_random else trained.unit
        self.rate = (_SHARED_RATE if self.shared_draws else _RATE) * unit
        """Adam's highest learning rate."""
        warms_up = trained.is_random and len(widths) > 3 and not few
        self.warm_up = int(_WARM_UP * self.steps) if warms_up else 0
        """How many steps of the warm-up come first."""
        self.recognises = warms_up and 2 * widths[0] < widths[-1]
        """Whether those draw the hidden units from the outputs, because the inputs are few."""
        has_hidden, scale = len(widths) > 2, problem.weight_scale
        self.aligns = trained.is_random and has_hidden and few and scale != math.inf
        """Whether to begin at `aligned_start`."""
        self.jumps = has_hidden and (few or isinstance(trained, Logits))
        """Whether each step also proposes a fresh forward draw to every chain."""
        drops = scale is None and len(trained.inputs) >= _MANY_INPUTS and has_hidden and not few
        self.dropout = _DROPOUT if drops else 0.0
        """The share of features that a step replaces by their means."""

    def rate_at(self, step: int) -> float:
        """The rate is level for the first half of each phase, and then falls to 0."""
        if step >= self.warm_up:
            return self.rate * min(1, 2 * (self.steps - step) / (self.steps - self.warm_up))
        share = _RECOGNITION_RATE if self.recognises else 1
        return self.rate * share * min(1, 2 * (1 - step / self.warm_up))


def _shared_draws(problem: Problem, dense: DenseLayers, bits: float) -> tuple[int, int]:
    """The draws for each input and the entries of one; zeros if the table is not for them."""
    rows, widths = problem.rows, dense.widths
    is_plain = isinstance(problem.parameterization, Weights) and not dense.has_links
    suits = is_plain and len(widths) > 2 and bits <= _FEW_OUTPUT_BITS / 2
    if not suits or problem.batch_size or len(rows.y) * _FEWEST_DRAWS > _MAX_ENTRIES:
        return 0, 0
    if sparse.issparse(rows.x) or np.isnan(rows.x).any():
        return 0, 0
    entries = len(distinct_rows(rows.x)[0]) * sum(widths[1:-1]) + len(rows.y) * widths[-1]
    # The bias of the estimate is about in proportion to the distinct outputs over the draws.
    usual = np.clip(_USUAL_ENTRIES // entries, _FEWEST_DRAWS, _MOST_DRAWS)
    draws = max(int(usual), 4 * len(distinct_rows(rows.y)[0]), problem.particles or 0)
    # Under a prior the table is a noisy sample, and matching it closely is not worth a wait.
    most = _MAX_ENTRIES if problem.weight_scale == math.inf else 2 * _USUAL_ENTRIES
    return (draws, entries) if draws * entries <= most else (0, 0)


def chain_prior(problem: Problem, schedule: Schedule) -> WeightPrior:
    """A normal prior on the weights out of each layer, and Cauchy's on the links.

    A user's own graph keeps the prior that exact training would give it.
    """
    trained, count = problem.parameterization, float(problem.rows.counts.sum())
    widths, layers = schedule.dense.widths, schedule.dense.sources
    scales, degrees = np.full((2, len(trained.start)), math.inf)
    if not isinstance(trained, Weights) or trained.causal or widths[-1] > trained.heads.width:
        scales, degrees = problem.prior.scales, problem.prior.degrees
    else:
        variance = max(trained.standard.variances[: widths[0]].sum(), 0.25)
        size = _LATER_SCALE * (2 if schedule.has_few_outputs else 1)
        later = (size / math.sqrt(m + n) for m, n in pairwise(widths[1:]))
        guesses = _FIRST_SCALE / math.sqrt(variance), *later
        by_layer = [problem.weight_scale or guess for guess in guesses]
        link_scale = problem.link_scale or problem.weight_scale or _LINK_SCALE
        scales[: len(layers)] = np.append(by_layer, link_scale)[layers]
        if problem.link_scale or not problem.weight_scale:
            degrees[np.flatnonzero(layers == len(widths) - 1)] = 1
    centre, scales, degrees = np.array([trained.centre, scales, degrees], np.float32)
    return WeightPrior(centre, scales, degrees, count)
