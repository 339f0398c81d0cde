"""Monte Carlo estimates with standard errors, for networks too wide for exact inference.

Evidence that few draws explain leaves few *effective samples*; the standard error is then itself
unsure. If no draw explains it, one more could outweigh them all: the standard error is infinite.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from sbn_pgm.inference.completion import complete
from sbn_pgm.inference.questions import Given, Question, observed_rows
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.sampling.importance import ImportanceSampler
from sbn_pgm.model import Name, Network, Variable
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import MISSING, combinations, flat_index
from sbn_pgm.model.schema import state_index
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
    samples, weighting = checked_integer("samples", samples, 2), ImportanceSampler(net, seed)
    sampler = weighting.sampler
    first, numbers = distinct_rows(np.hstack([x, y]))
    # For each row, the logs of the sum of its weights and of the sum of their squares.
    sums = np.full((2, len(first)), -np.inf)
    surprise = np.full(len(first), np.inf)
    together = max(1, sampler.chunk // samples)
    with progress_bar(len(first), "Estimating") as bar:
        for start in range(0, len(first), together):
            own = slice(start, start + together)
            rows = first[own]
            for done in range(0, samples, sampler.chunk):
                cases = rows.repeat(min(sampler.chunk, samples - done))
                filled = complete(net.encoding, net.compact_prior, x[cases], 1, sampler.rng)
                draws = weighting.draw(filled.x, {}, y[cases])
                logs = draws.log_weights.reshape(len(rows), -1)
                sums[:, own] = np.logaddexp(sums[:, own], logsumexp([logs, 2 * logs], axis=2))
                surprise[own] = np.minimum(surprise[own], draws.surprise.reshape(logs.shape).min(1))
            bar.update(len(rows))
    effective = np.exp(2 * sums[0] - sums[1])
    error = np.sqrt(np.maximum(samples / effective - 1, 0) / (samples - 1))
    estimate = sums[0] - np.log(samples)
    return _table(estimate, error, effective, surprise, samples).take(numbers).set_axis(frame.index)


def estimate_query(
    net: Network,
    variables: Name | Iterable[Name],
    given: Given = None,
    *,
    samples: int = 100_000,
    seed: Seed = None,
) -> pd.DataFrame:
    """An estimate of `query`, by importance sampling, with the columns of `estimate_log_prob`."""
    question = Question(net, variables, given)
    if not question.variables:
        raise ValueError("Expected at least one variable to ask for, got none.")
    net = question.net
    samples, weighting = checked_integer("samples", samples, 2), ImportanceSampler(net, seed)
    sampler = weighting.sampler
    observed = np.full((1, len(net.outputs)), MISSING)
    observed[0, list(question.outputs)] = list(question.outputs.values())
    inputs, outputs = question.asked(question.inputs), question.asked(question.outputs)
    asked = [question.input_variables[place] for place in inputs]
    asked += [Variable(unit) for unit in question.asked(question.hidden)]
    asked += [net.outputs[place] for place in outputs]
    sums, peak, surprise = np.zeros((2, combinations(asked))), -np.inf, np.inf
    with progress_bar(samples, "Estimating") as bar:
        for done in range(0, samples, sampler.chunk):
            count = min(sampler.chunk, samples - done)
            x = net.compact_prior.sample(count, question.given(question.inputs), sampler.rng)
            draws = weighting.draw(x, question.hidden, observed.repeat(count, axis=0))
            logs, surprise = draws.log_weights, min(surprise, draws.surprise.min())
            y = net.heads.sample(draws.logits.T, sampler.rng)
            cells = flat_index(asked, np.hstack([x[:, inputs], draws.asked, y[:, outputs]]))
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
    return _table(probs, error, effective, surprise, samples).set_axis(
        state_index(question.variables)
    )


def _table(
    estimate: Floats, error: Floats, effective: ArrayLike, surprise: ArrayLike, samples: int
) -> pd.DataFrame:
    """The result; `surprise` is that of the draw which explains the evidence best."""
    unexplained = np.greater(surprise, np.log(samples) + 5) & np.ones(len(estimate), dtype=bool)
    return pd.DataFrame(
        {
            "estimate": estimate,
            "standard_error": np.where(unexplained, np.inf, error),
            "effective_samples": np.where(unexplained, 0.0, effective),
        }
    )
