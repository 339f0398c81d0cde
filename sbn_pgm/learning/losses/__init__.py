"""The exact loss, −log p(y|x) in nats a row, and its gradient, by the quickest of three routes."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from sbn_pgm.constructions.sharing import JoinedSharing
from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import Completions, complete, count_completions
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.losses.base import EngineLoss, Loss, SplitLoss, as_they_are
from sbn_pgm.learning.losses.dense import DenseLoss
from sbn_pgm.learning.losses.joined import JoinedLoss
from sbn_pgm.learning.losses.shallow import ShallowLoss
from sbn_pgm.learning.parameterization import Logits, Parameterization, Weights
from sbn_pgm.model import IndependentPrior, Observations, Prior
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import check_table_size
from sbn_pgm.model.variable import discrete

__all__ = ["Loss", "batch_rows", "completions", "exact_loss", "final_loss", "table_loss"]

_WORTH_PLANNING = 0.015
"""The engine takes time to plan, so it is asked only where listing takes more seconds than this."""
_SPARSE_ADVICE = "Sparse inputs train on the CPU, with at most one layer of about 10 hidden units."
_MAX_START = 30.0
"""A start with a larger value can have probabilities that only the engine keeps from underflow."""
_BATCH_PRODUCTS, _CASE_PRODUCTS = 2**28, 2**24
"""Rows × weights: of a minibatch, and of the completions that gaps add to a table."""
_MOST_CASES, _FEWEST_SHARED = 2**16, 16
"""What the gaps of a table may add to its rows, and the fewest draws that rows may share."""
_FINAL_SECONDS, _FINAL_ENTRIES = 0.3, 2**24
"""What the one evaluation of `final_loss` is planned to take, and its cases × units."""


def completions(
    parameterization: Parameterization,
    rows: Observations,
    prior: Prior | None,
    extra: int | None = None,
) -> Completions:
    """The rows with their missing inputs filled in every way, or by draws.

    Rows with the most ways get draws, so that there are about `extra` more completions than rows:
    by default 2,048 or the number of rows. The draws are always the same, so the loss is a plain
    function of the values.
    """
    if sparse.issparse(rows.x):
        return as_they_are(rows)
    encoding, most = parameterization.encoding, 2**20
    prior = prior or IndependentPrior(discrete(rows.inputs))
    counts = count_completions(encoding, prior, rows.x)
    room = len(counts) + (extra or max(2048, len(counts)))
    while most > 4 and np.minimum(counts, most).sum() > room:
        most //= 2
    # Quasi-random numbers are the same in every row, so the error of a few would not average out.
    rng = np.random.default_rng(0) if most < _FEWEST_SHARED else None
    return complete(encoding, prior, rows.x, most, rng)


def exact_loss(
    parameterization: Parameterization,
    rows: Observations,
    prior: Prior | None,
    extra: int | None = None,
    device: torch.device | None = None,
) -> Loss:
    """The quickest loss on the rows' `completions`. Raises `TooLargeError` if there is none."""
    filled = completions(parameterization, rows, prior, extra)
    if isinstance(logits := parameterization, Logits) and isinstance(logits.sharing, JoinedSharing):
        return JoinedLoss(logits, rows, filled)
    graph, is_sparse = parameterization.graph, sparse.issparse(rows.x)
    seconds, listing = _quickest_listing(parameterization, rows, filled, device)
    if is_sparse and seconds == np.inf:
        check_table_size(math.prod(rows.x.shape), "The inputs as a dense table", _SPARSE_ADVICE)
        return exact_loss(parameterization, replace(rows, x=rows.x.toarray()), prior, extra, device)
    has_sums = graph.first_output > graph.first_hidden or rows.has_gaps.any()
    if seconds == np.inf or (seconds > _WORTH_PLANNING and has_sums and not is_sparse):
        try:
            if (engine := EngineLoss(parameterization, rows, filled, device)).seconds < seconds:
                return engine
        except TooLargeError:
            if seconds == np.inf:
                raise
    return listing(parameterization, rows, filled)


def _quickest_listing(
    weights: Parameterization, rows: Observations, filled: Completions, device: torch.device | None
) -> tuple[float, Callable[..., Loss]]:
    """The quicker of the losses that list hidden states, after its seconds, which may be infinite.

    Both need the CPU, binary hidden units, and outputs whose units have no code to spare.
    """
    graph, hidden = weights.graph, sum(weights.wiring.widths[1:-1])
    if (
        not isinstance(weights, Weights)
        or (device and device.type != "cpu")
        or hidden != graph.first_output - graph.first_hidden
        or (graph.heads.joint_heads and not graph.heads.softmax)
        or (hidden and np.abs(weights.start).max() > _MAX_START)
    ):
        return np.inf, ShallowLoss
    shallow = ShallowLoss.predict_seconds(weights, rows, filled)
    dense = DenseLoss.predict_seconds(weights, rows, filled)
    return (dense, DenseLoss) if dense < shallow else (shallow, ShallowLoss)


def batch_rows(parameterization: Parameterization, rows: Observations) -> int:
    """The rows in a minibatch: fewer for many weights, unless sparse inputs leave most unused."""
    fewest, most = DEFAULTS.batch_rows
    affordable = _BATCH_PRODUCTS // parameterization.wiring.size
    return most if sparse.issparse(rows.x) else min(max(affordable, fewest), most)


def table_loss(
    parameterization: Parameterization,
    rows: Observations,
    prior: Prior | None,
    device: torch.device | None = None,
) -> Loss:
    """`exact_loss` for rows with or without gaps. A large table is split into minibatches."""
    size = batch_rows(parameterization, rows)
    count = max(1, len(rows.y) // size)
    extra = max(size, min(_MOST_CASES, _CASE_PRODUCTS // parameterization.wiring.size) // count)
    parts = (rows.take(slice(number, None, count)) for number in range(count))
    losses = [exact_loss(parameterization, part, prior, extra, device) for part in parts]
    return SplitLoss(rows, losses) if count > 1 else losses[0]


def final_loss(
    loss: Loss, prior: Prior, values: Floats, device: torch.device
) -> tuple[float, bool]:
    """The loss at `values`, with far more completions than each step of training can afford, and
    whether those were all of them."""
    if loss.filled.drawn:
        parameterization, rows, cases = loss.parameterization, loss.rows, len(loss.filled.rows)
        extra = cases * min(_FINAL_SECONDS / loss.seconds, 2**10)
        extra = min(extra, _FINAL_ENTRIES / max(parameterization.wiring.widths))
        with suppress(TooLargeError):
            loss = exact_loss(parameterization, rows, prior, max(int(extra), cases), device)
    return loss.value(values), loss.is_exact
