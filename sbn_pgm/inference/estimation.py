"""Predictions from posterior draws, of which each row gets more until its error is small.

No row's answer depends on the others. All rows take the same random numbers for their forward
draws, and a row whose evidence is too unlikely for those gets Markov chains of its own.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.elimination import Goal
from sbn_pgm.inference.job import MAX_VALUES, STANDARD_ERROR, Job, split
from sbn_pgm.inference.mixtures import (
    Conditionals,
    can_link,
    is_coded,
    state_indicators,
    weighted_means,
)
from sbn_pgm.inference.sampling.evidence import Evidence, Recorder
from sbn_pgm.inference.sampling.weighing import Weighing
from sbn_pgm.inference.threads import in_threads
from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.column import place

__all__ = ["estimate"]

_MAX_FORWARD_DRAWS = 2**15
"""Chains are the quicker way for a row that would need more forward draws."""
_MAX_DRAWS = 2**18
"""A row that is not precise after this many chains, or would need far more, is refused."""
_SWEEPS_OF_A_DRAW = 32
"""The work for each chain."""
_READS = 16
"""Annealing a chain takes far longer than moving it on, so each is read so often."""
_PATIENCE = 32
"""Among draws, a longer search is slow, and mostly finds combinations that were lucky."""


def estimate(job: Job) -> None:
    """Answer the rows that are still open."""
    size = job.net.graph.node_count + job.net.d + max(job.values.shape[1], 2 * len(job.asked))
    most = max(job.samples, min(_MAX_FORWARD_DRAWS, MAX_VALUES // size))
    counts = np.full(len(job.findings), float(job.samples))  # The draws that a row wants next.
    seen = job.findings.nodes

    def draw_forward(rows: Ints) -> None:
        count, wanted = int(counts[rows[0]]), np.append(seen, job.asked)
        evidence = Evidence(job.net, job.findings.take(rows), wanted, job.device)
        states, logs = evidence.draw_alike(count, job.entropy)
        values, spread = _summary(job, rows, seen, states[..., None], softmax(logs, axis=1))
        # One more draw could have had the weight 1, and a state that none has come upon.
        unseen = 1 / np.exp(logs).sum(axis=1).clip(1e-9)
        is_done = (growths := _growths(spread, unseen)) <= 1
        job.store(rows[is_done], values[is_done], errors=np.maximum(spread, unseen)[is_done])
        # Rows go on together if their numbers of draws are the same, so those are rounded.
        counts[rows] = job.samples * np.ceil(1.2 * growths * count / job.samples)

    while (count := counts[job.is_open].min(initial=np.inf)) <= most:
        rows = np.flatnonzero(job.is_open & (counts == count))
        in_threads(draw_forward, split(rows, count * size))
    for row in np.flatnonzero(job.is_open)[:, None]:
        _by_chains(job, row)


def _by_chains(job: Job, row: Ints) -> None:
    findings, count = job.findings.take(row), job.samples
    seen = findings.nodes[~np.isnan(findings.values[0])]
    evidence = Evidence(job.net, findings, job.asked, job.device)
    rng, recorder = np.random.default_rng(job.entropy), Recorder(np.copy, _READS)
    has_evidence = evidence.has_evidence[0]
    while True:
        # A draw without annealing is read once, so as many of those fit as chains have reads.
        # A row without evidence is here only for its size, and needs no more than it asks for.
        sweeps, most = _SWEEPS_OF_A_DRAW * count, count * (_READS if has_evidence else 1)
        weighed = Weighing(evidence, np.arange(1), sweeps, rng, recorder, most).weigh()
        states, weights = weighed.sample.records[None], weighed.sample.weights[None]
        values, spread = _summary(job, row, seen, states, weights)
        # What no chain has come upon may still be as probable as one effective chain. The mode is
        # the one combination that they do come upon, so for that each read counts.
        reads = states.shape[2] if job.goal is Goal.MODE else 1
        unseen = np.maximum(weighed.doubts, 1 / (weighed.sample.effective * reads))
        errors, growth = np.maximum(spread, unseen), _growths(spread, unseen)[0]
        if growth <= 1:
            return job.store(row, values, errors=errors)
        if count >= _MAX_DRAWS or (count > job.samples and count * growth > 4 * _MAX_DRAWS):
            raise TooLargeError(
                f"After {count:,} draws, the prediction for {place(job.index, job.is_open)} "
                f"still has a standard error of {errors[0]:.2g}, where {STANDARD_ERROR} "
                "is allowed. Raise samples, give fewer columns, or use estimate_query, which "
                "returns an estimate of any error."
            )
        count = min(count * int(np.ceil(min(1.2 * growth, 16))), _MAX_DRAWS)


def _growths(spread: Floats, unseen: Floats) -> Floats:
    """How many times as many draws each row needs. The spread falls with the root of the draws, and
    the probability of what they have not come upon with their number."""
    return np.maximum((spread / STANDARD_ERROR) ** 2, unseen / STANDARD_ERROR)


def _summary(
    job: Job, rows: Ints, seen: Ints, states: np.ndarray, weights: Floats
) -> tuple[Any, Floats]:
    """The rows' values and their largest standard errors, from weighted and independent chains.

    The `states` are rows × chains × reads, and a forward draw is a chain of one read. The rows have
    evidence on some of the `seen` nodes.
    """
    given, (_, chains, reads) = job.positions(rows, job.asked), states.shape

    def moments(goal: Goal, part: Ints) -> Floats:
        # Each chain is a mixture of its own reads.
        draws = states[:, as_run(part)].reshape(-1, reads)
        even, held = np.full(draws.shape, 1 / reads), given.repeat(len(part), axis=0)
        mixture = _conditionals(job, goal, seen, draws).mixture(even, draws["x"], held)
        probs = mixture.joint() if goal is Goal.JOINT else mixture.marginals()
        return _moments(probs.reshape(len(rows), len(part), -1), weights[:, part])

    def probabilities(goal: Goal) -> tuple[Floats, Floats]:
        # A table of all combinations for each of many draws would not fit in memory.
        parts = split(np.arange(chains), len(rows) * reads * job.values.shape[1])
        return _mean_and_error(sum(moments(goal, part) for part in parts), weights)

    if job.goal is not Goal.MODE:
        return probabilities(job.goal)
    draws, shares = states.reshape(len(rows), -1), weights.repeat(reads, axis=1) / reads
    mixture = _conditionals(job, Goal.MODE, seen, draws).mixture(shares, draws["x"], given)
    best = mixture.mode(_PATIENCE)[0]
    shifts = mixture.links and state_indicators(job.variables, best) @ mixture.links.weights
    predicted = replace(mixture, given=np.where(given == MISSING, best, MISSING), offsets=shifts)
    probs = np.exp(predicted.log_evidence()).reshape(*states.shape, 1).mean(axis=2)
    means, errors = _mean_and_error(_moments(probs, weights), weights)
    if (is_lucky := (2 * errors >= means[:, 0]) & np.isneginf(mixture.logits).any()).any():
        # Where no combination of drawn states recurs, the most frequent is a matter of luck, and
        # each variable's own likeliest state is the better guess.
        ends = job.net.graph.sizes[job.asked].cumsum()[:-1]
        parts = np.hsplit(probabilities(Goal.MARGINALS)[0][is_lucky], ends)
        best[is_lucky] = np.transpose([part.argmax(axis=1) for part in parts])
    return best, errors


def _moments(values: Floats, weights: Floats) -> Floats:
    """Σ w·v, Σ w²·v and Σ w²·v² over the chains, for values v that are rows × chains × columns."""
    terms = (weights, values), (weights**2, values), (weights**2, values**2)
    return np.array([weighted_means(*term) for term in terms])


def _mean_and_error(moments: Any, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted means, and each row's largest standard error: the root of Σ w²·(v − mean)²."""
    means, linear, quadratic = moments
    variances = quadratic - 2 * means * linear + means**2 * (weights**2).sum(axis=1, keepdims=True)
    return means, np.sqrt(variances.max(axis=1).clip(min=0))


def _conditionals(job: Job, goal: Goal, seen: Ints, draws: np.ndarray) -> Conditionals:
    """The distributions of the asked nodes in components that are these `draws`.

    Wherever it can, a component gives a node its probabilities given the drawn parents, which vary
    much less than its state. A node that other evidence or answers depend on is *pinned* to that.
    """
    net, graph, asked = job.net, job.net.graph, job.asked
    is_fixed = np.isin(np.arange(graph.node_count), seen)
    if goal is not Goal.MARGINALS:
        is_fixed |= graph.ancestors(asked)
        is_fixed[asked] = np.isin(asked, seen) | (goal is Goal.JOINT or not can_link(net))
    is_pinned = graph.ancestors(np.unique(graph.edges[is_fixed].indices))
    # Hidden variables have no binary code, so they could not share the heads of such outputs.
    is_pinned[: graph.first_output if is_coded(graph) else graph.first_hidden] = True
    pinned, free = asked[is_pinned[asked]], asked[~is_pinned[asked]]
    parents = graph.edges[free].indices
    # Only the search for the mode follows links.
    causes = np.setdiff1d(parents[parents >= graph.first_hidden], free if goal is Goal.MODE else [])
    causes = np.union1d(causes, pinned).astype(np.int64)
    return Conditionals(net, asked, causes, draws["positions"][:, :, None, causes], pinned)
