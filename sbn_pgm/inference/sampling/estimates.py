"""Answers at any width: exact where that is cheap, and else estimates with standard errors."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.exact.planning import MAX_MEMORY, Device, scaled_tick
from sbn_pgm.inference.exact.posteriors import plan_query, posterior
from sbn_pgm.inference.exact.rows import log_prob_of_values
from sbn_pgm.inference.questions import Given, Likelihoods, Question, observed_rows
from sbn_pgm.inference.sampling.evidence import Evidence, Recorder, forward_cost
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.sampling.particles import Particles
from sbn_pgm.inference.sampling.weighing import Weighing
from sbn_pgm.inference.support import check_question, naming_rows
from sbn_pgm.model import Name, Network
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import flat_index
from sbn_pgm.model.schema import Unknown, state_index
from sbn_pgm.progress import progress_bar

__all__ = ["estimate_log_prob", "estimate_query", "estimate_rows", "exact_budget"]

_DEFAULT_SWEEPS = 1500, 200_000
"""The least and the most for a row."""
_DEFAULT_WORK = 5e9
"""Within those limits, the rows share this much `forward_cost`, which takes a few seconds."""
_BATCH_SWEEPS = 2**21
"""Rows are weighed in batches of this many sweeps, which bounds the memory for their particles."""
_READS = 8
"""For a query, each annealed chain goes on and is read this many times."""


def estimate_log_prob(
    net: Network,
    frame: pd.DataFrame,
    *,
    unknown: Unknown = "error",
    samples: int | None = None,
    seed: Seed = None,
    force_sampling: bool = False,
    device: Device = None,
) -> pd.DataFrame:
    """log p(y|x) for each row of `frame`, at any width, in nats.

    The columns are `estimate`, `standard_error` and `effective_samples`. Where exact inference is
    about as quick, the values are exact, their errors 0, and `attrs["exact"]` is true. Otherwise
    they come from annealed importance sampling, and tend to be a little low. The errors include the
    bias that can be detected. Bias does not average out over rows, so take the error of the mean
    estimate from `attrs["standard_error_of_mean"]`.

    Args:
        net: The network.
        frame: A column for each input and output. Missing cells are treated as in `log_prob`.
        unknown: As for `log_prob`.
        samples: The work for each distinct row, in sweeps over the hidden units. By default it is
            1,500 for a large table, and up to 200,000 where that takes just a few seconds.
        seed: Makes the result repeatable.
        force_sampling: Whether to estimate even where the exact value is cheap.
        device: A torch device for the matrix products.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> estimate_log_prob(net, pd.DataFrame({"x1": [1], "y1": [1]})).round(3)
           estimate  standard_error  effective_samples
        0    -0.236             0.0                inf
    """
    x, y = observed_rows(net, frame, unknown)
    if not (force_sampling and len(x)):
        with suppress(TooLargeError), naming_rows(net, x, frame.index):
            count = len(distinct_rows(np.hstack([x, y]))[0])
            budget = exact_budget(net, _sweeps(net, count, samples) * count)
            logs = log_prob_of_values(net, x, y, max_cost=budget, device=device, exact=True)[0]
            table = _table(logs, frame.index)
            table.attrs["standard_error_of_mean"] = 0.0
            return table
    return estimate_rows(net, x, y, samples, seed, device).set_axis(frame.index)


def estimate_rows(
    net: Network,
    x: Floats,
    y: Ints,
    samples: int | None = None,
    rng: Seed = None,
    device: Device = None,
) -> pd.DataFrame:
    """`estimate_log_prob` with `force_sampling`, for input values and output positions."""
    (first, numbers), rng = distinct_rows(np.hstack([x, y])), np.random.default_rng(rng)
    evidence = Evidence(net, Findings.of_rows(net.graph, x[first], y[first]), (), device)
    samples = _sweeps(net, len(first), samples)
    estimates, noise, shortfalls, biases, log_biases = np.zeros((5, len(evidence.x)))
    effective = np.full(len(evidence.x), np.inf)
    # A row without any observed output has probability 1.
    rows, span = np.flatnonzero(evidence.has_evidence), max(1, _BATCH_SWEEPS // samples)
    with progress_bar(len(rows) * samples, "Estimating") as bar:
        for start in range(0, len(rows), span):
            batch = rows[start : start + span]
            weighed = Weighing(evidence, batch, samples, rng, tick=scaled_tick(bar, 1)).weigh()
            sample, shortfalls[batch], biases[batch] = weighed
            estimates[batch], noise[batch] = sample.estimates, sample.noise
            effective[batch] = sample.effective
            # The log of a noisy mean is low, by half of that mean's relative variance.
            log_biases[batch] = sample.variance / sample.counts / 2
    estimates, errors = np.minimum(estimates, 0), np.hypot(noise, biases)
    table = _table(estimates[numbers], None, errors[numbers], effective[numbers])
    shares = np.bincount(numbers) / len(numbers)
    # The shortfalls are a cautious guess, so it is enough that three standard errors reach them.
    # However doubtful a row is, its truth is at most 0.
    biases = np.minimum(biases, -estimates)
    bias = max(shares @ shortfalls / 3, shares @ biases, shares @ log_biases)
    table.attrs["standard_error_of_mean"] = float(np.hypot(np.linalg.norm(shares * noise), bias))
    return table


def estimate_query(
    net: Network,
    variables: Name | Iterable[Name],
    given: Given = None,
    *,
    likelihood: Likelihoods = None,
    do: Given = None,
    samples: int = 100_000,
    seed: Seed = None,
    force_sampling: bool = False,
    device: Device = None,
) -> pd.DataFrame:
    """`query` at any width, with the columns and the `attrs["exact"]` of `estimate_log_prob`.

    Args:
        net: The network.
        variables: The inputs, hidden units and outputs whose joint posterior is wanted.
        given: As for `query`.
        likelihood: As for `query`.
        do: As for `query`.
        samples: The work, in sweeps over the hidden units; a forward draw counts as one.
        seed: Makes the result repeatable.
        force_sampling: Whether to estimate even where the exact answer is cheap.
        device: A torch device for the matrix products.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> estimate_query(net, "x1", {"y1": 1})["estimate"].round(2).tolist()
        [0.21, 0.79]
    """
    question = Question(net, variables, given, likelihood, do)
    if not question.variables:
        raise ValueError("Expected at least one variable to ask for, got none.")
    check_question(question)
    samples, rng = checked_integer("samples", samples, 2), np.random.default_rng(seed)
    index = state_index(question.variables)
    if not force_sampling and not question.net.encoding.is_real.any():
        with suppress(TooLargeError):
            way = plan_query(question, MAX_MEMORY, exact_budget(question.net, samples), None)
            return _table(posterior(question, way, device)[0], index)
    evidence = Evidence(question.net, question.findings, question.nodes, device)

    def cells(states: np.ndarray) -> Ints:
        return flat_index(question.variables, states["positions"][:, question.nodes])

    with progress_bar(samples, "Estimating") as bar:
        recorder, tick = Recorder(cells, _READS), scaled_tick(bar, 1)
        weighed = Weighing(evidence, np.arange(1), samples, rng, recorder, tick=tick).weigh()
    probs, noise = _shares(weighed.sample, len(index))
    return _table(probs, index, np.hypot(noise, weighed.doubts), weighed.sample.effective[0])


def exact_budget(net: Network, sweeps: float) -> float:
    """The operations that exact inference may take in place of so many sweeps.

    Being exact is worth a few times the wait, and always a second or two.
    """
    return max(1e11, 50 * sweeps * forward_cost(net))


def _sweeps(net: Network, rows: int, samples: int | None) -> int:
    """The work for each of so many distinct rows."""
    if samples is None:
        return int(np.clip(_DEFAULT_WORK / (forward_cost(net) * max(1, rows)), *_DEFAULT_SWEEPS))
    return checked_integer("samples", samples, 2)


def _shares(sample: Particles, cells: int) -> tuple[Floats, Floats]:
    """Each cell's weighted share of the records, and its standard error over the chains."""
    records, effective = sample.records, sample.effective[0]  # Chains × draws.
    # An entry for each pair of a chain and a cell that it visited.
    pairs, counts = np.unique(
        np.arange(len(records))[:, None] * cells + records, return_counts=True
    )
    chains, visited = np.divmod(pairs, cells)
    weights, shares = sample.weights[chains], counts / records.shape[1]
    masses = np.bincount(visited, weights * shares, cells).astype(np.float64)
    probs = masses / masses.sum()
    # Σ w² (share − p)² over all chains, of which most have no share in a given cell.
    excess = weights**2 * shares * (shares - 2 * probs[visited])
    variance = np.bincount(visited, excess, cells) + probs**2 / effective
    # One more chain could have ended elsewhere, so a cell that never or always came is not sure.
    return probs, np.sqrt(np.maximum(variance, 0) + (effective + 1) ** -2)


def _table(
    estimates: ArrayLike,
    index: pd.Index | None,
    errors: Floats | None = None,
    effective: ArrayLike = np.inf,
) -> pd.DataFrame:
    """The result, which is exact if it has no `errors`."""
    table = pd.DataFrame({"estimate": np.asarray(estimates)}, index=index)
    table["standard_error"] = 0.0 if errors is None else errors
    table["effective_samples"] = np.where(np.isinf(table["standard_error"]), 0.0, effective)
    table.attrs["exact"] = errors is None
    return table
