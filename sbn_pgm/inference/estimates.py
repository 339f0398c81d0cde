"""Monte Carlo estimates with standard errors, for networks too wide for exact inference.

The hidden units are drawn forward, and evidence weights each draw by its probability. Evidence
that few draws explain leaves few *effective samples*; the standard error is then itself unsure.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import log_expit, logsumexp

from sbn_pgm.inference.ancestral import Ancestral, Seed, check_count
from sbn_pgm.inference.questions import Given, Question, observed_rows
from sbn_pgm.model import Name, Network, Variable
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import (
    MISSING,
    bit_table,
    combinations,
    flat_index,
    from_bits,
    state_index,
    to_bits,
)
from sbn_pgm.progress import progress_bar

__all__ = ["estimate_log_prob", "estimate_query"]


def estimate_log_prob(
    net: Network, frame: pd.DataFrame, *, samples: int = 10_000, seed: Seed = None
) -> pd.DataFrame:
    """An estimate of log p(y|x) for each row of `frame`, from `samples` draws per distinct row.

    The columns are `estimate`, `standard_error` and `effective_samples`. The estimate of p is
    unbiased, so its log is low on average, by about half the squared standard error.
    """
    x, y = observed_rows(net, frame)
    samples, sampler = check_count(samples, "samples", 2), Ancestral(net, seed)
    first, numbers = distinct_rows(np.hstack([x, y]))
    # For each row, the logs of the sum of its weights and of the sum of their squares.
    sums = np.full((2, len(first)), -np.inf)
    together = max(1, sampler.chunk // samples)
    with progress_bar(len(first), "Estimating") as bar:
        for start in range(0, len(first), together):
            rows, own = first[start : start + together], sums[:, start : start + together]
            for done in range(0, samples, sampler.chunk):
                cases = rows.repeat(min(sampler.chunk, samples - done))
                logits, _, _ = _draw(net, sampler, x[cases], {})
                logs = _log_evidence(net.outputs, logits, y[cases]).reshape(len(rows), -1)
                own[:] = np.logaddexp(own, logsumexp([logs, 2 * logs], axis=2))
            bar.update(len(rows))
    effective = np.exp(2 * sums[0] - sums[1])
    error = np.sqrt(np.maximum(samples / effective - 1, 0) / (samples - 1))
    estimate = sums[0] - np.log(samples)
    return _table(estimate[numbers], error[numbers], effective[numbers], frame.index)


def estimate_query(
    net: Network,
    variables: Name | Iterable[Name],
    given: Given = None,
    *,
    samples: int = 100_000,
    seed: Seed = None,
) -> pd.DataFrame:
    """An estimate of `query`, by likelihood weighting, with the columns of `estimate_log_prob`."""
    question = Question(net, variables, given)
    if not question.variables:
        raise ValueError("Expected at least one variable to ask for, got none.")
    samples, sampler = check_count(samples, "samples", 2), Ancestral(net, seed)
    observed = np.full((1, len(net.outputs)), MISSING)
    observed[0, list(question.outputs)] = list(question.outputs.values())
    inputs, outputs = question.asked(question.inputs), question.asked(question.outputs)
    asked = [net.inputs[place] for place in inputs]
    asked += [Variable(unit) for unit in question.asked(question.hidden)]
    asked += [net.outputs[place] for place in outputs]
    sums, peak = np.zeros((2, combinations(asked))), -np.inf
    with progress_bar(samples, "Estimating") as bar:
        for done in range(0, samples, sampler.chunk):
            count = min(sampler.chunk, samples - done)
            x = net.compact_prior.sample(count, question.given(question.inputs), sampler.rng)
            logits, units, logs = _draw(net, sampler, x, question.hidden)
            logs += _log_evidence(net.outputs, logits, observed.repeat(count, axis=0))
            y = from_bits(net.outputs, sampler.draw(logits).T)
            cells = flat_index(asked, np.hstack([x[:, inputs], units, y[:, outputs]]))
            if logs.max() > peak:
                sums *= np.exp([[1], [2]] * np.array(peak - logs.max()))
                peak = logs.max()
            for power, row in enumerate(sums, start=1):
                np.add.at(row, cells, np.exp(power * (logs - peak)))
            bar.update(count)
    weights, squares = map(question.in_users_order, sums)
    probs, effective = weights / weights.sum(), weights.sum() ** 2 / squares.sum()
    variance = (
        squares * (1 - probs) ** 2 + (squares.sum() - squares) * probs**2
    ) / weights.sum() ** 2
    # One more draw could have fallen elsewhere, so a state that never or always came is not sure.
    error = np.sqrt(np.maximum(variance, (effective + 1) ** -2))
    return _table(probs, error, effective, state_index(question.variables))


def _draw(
    net: Network, sampler: Ancestral, x: Ints, hidden: Mapping[int, int]
) -> tuple[Floats, Ints, Floats]:
    """The output logits, the hidden units asked for, and the log probability of those given."""
    asked = np.array(Question.asked(hidden), dtype=np.int64)
    layers, starts = net.wiring.layer_of(asked), net.wiring.starts
    units, logs = np.empty((len(x), len(asked)), dtype=np.int64), np.zeros(len(x))
    values = bits = to_bits(net.inputs, x).T.astype(np.float64)
    for layer, (values, log_weight) in enumerate(sampler.hidden(bits, Question.given(hidden)), 1):
        units[:, layers == layer] = values[asked[layers == layer] - starts[layer]].T
        logs += log_weight
    return sampler.logits(-1, values), units, logs


def _log_evidence(outputs: Sequence[Variable], logits: Floats, y: Ints) -> Floats:
    """log p(y | logits) for each case; `y` is cases × outputs, and may be missing."""
    total, start = np.zeros(len(y)), 0
    for variable, positions in zip(outputs, y.T, strict=True):
        own, start = logits[start : start + variable.bits], start + variable.bits
        seen = np.flatnonzero(positions != MISSING)
        signs = 2 * bit_table(variable.bits, positions[seen]).T - 1
        logs = log_expit(signs * own[:, seen]).sum(axis=0)
        last = positions[seen] == variable.size - 1
        for unused in bit_table(variable.bits)[variable.size :]:
            other = log_expit((2 * unused[:, None] - 1) * own[:, seen[last]]).sum(axis=0)
            logs[last] = np.logaddexp(logs[last], other)
        total[seen] += logs
    return total


def _table(estimate: Floats, error: Floats, effective: Floats, index: pd.Index) -> pd.DataFrame:
    columns = {"estimate": estimate, "standard_error": error, "effective_samples": effective}
    return pd.DataFrame(columns, index=index)
