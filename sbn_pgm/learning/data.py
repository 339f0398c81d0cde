"""The rows that `fit` learns from: distinct, sorted and counted."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sbn_pgm.errors import DataWarning, listing
from sbn_pgm.files.counts import read_weights
from sbn_pgm.files.ranks import row_ranks
from sbn_pgm.files.tables import distinct_observations, read_observations
from sbn_pgm.model import Input, Kernel, Name, Network, Observations, Variable
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING, all_positions, combinations
from sbn_pgm.model.schema import find_name

__all__ = [
    "deal_folds",
    "degrees_of_freedom",
    "entropy",
    "hold_out",
    "name_ranks",
    "tally",
    "training_rows",
]

_MOST_CELLS = 2**17
_RAREST = 1e-9
"""A smaller share is rounding, and stands for no whole observation."""


def training_rows(
    data: Any, inputs: Any, outputs: Any, start: Network | None, **reading: Any
) -> Observations:
    """The rows of a file, a DataFrame, a kernel or arrays, with a warning if some were dropped.

    A kernel, arrays and a start network bring their own variables, which must be those asked for.
    """
    for known, source in (data, type(data).__name__.lower()), (start, "start network"):
        if isinstance(known, Kernel | Network | Observations):
            inputs = _agreed(inputs, known.inputs, f"inputs of the {source}")
            outputs = _agreed(outputs, known.outputs, f"outputs of the {source}")
    for name in reading["weight"], reading["sampling_weight"]:
        if isinstance(data, Kernel | Observations) and name not in (None, False):
            raise ValueError(
                f"Expected no weight column with a {type(data).__name__}, got {name!r}."
            )
    if isinstance(data, Kernel):
        return _kernel_rows(data)
    if isinstance(data, Observations):
        rows = tally(replace(data, inputs=inputs))
    else:
        rows = read_observations(data, inputs, outputs, **reading)
    if (rows.y == MISSING).all():
        names = listing(variable.name for variable in rows.outputs)
        raise ValueError(f"Expected a value of {names} in some row, got only missing cells.")
    if rows.dropped_rows:
        message = f"Dropped {rows.dropped_rows} row(s) with a missing count."
        warnings.warn(message, DataWarning, stacklevel=3)
    return _as_counts(rows)


def tally(rows: Observations) -> Observations:
    """Arrays of rows as `read_observations` gives a table: distinct, sorted, and with fractions on
    rows of individuals taken for sampling weights. A sparse table keeps its rows as they are."""
    counts, weights = rows.individuals, rows.sampling_weights
    if not (rows.counts >= 0).all() or not 0 < rows.counts.sum() < np.inf:
        raise ValueError("Expected finite weights, none negative and not all zero.")
    # The rows of a sparse table are told apart by their numbers.
    is_sparse, y = sparse.issparse(rows.x), list(rows.y.T)
    x = [np.arange(len(counts), dtype=np.float64)] if is_sparse else _columns(rows.inputs, rows.x)
    records = None
    if weights is None:
        counts, weights, records = read_weights(x, y, counts)
    if not is_sparse:
        return distinct_observations(rows.inputs, rows.outputs, x + y, counts, weights, records)
    rows = replace(rows, sampling_weights=None, records=records).with_counts(counts)
    if weights is not None:
        rows = rows.with_sampling_weights(weights[counts > 0])
    return rows.with_moments()


def _columns(variables: Sequence[Input], table: Any, by_name: bool = False) -> list[NDArray[Any]]:
    """Each column's real numbers, or its states' positions or else their ranks `by_name`."""
    columns = [] if sparse.issparse(table) else list(table.T)
    for place, variable in enumerate(variables[: len(columns)]):
        if isinstance(variable, Variable):
            numbers = np.append(name_ranks(variable) if by_name else range(variable.size), MISSING)
            columns[place] = numbers[np.nan_to_num(columns[place], nan=MISSING).astype(np.int64)]
    return columns


def _as_counts(rows: Observations) -> Observations:
    """Shares say nothing of how many were observed, except that the rarest row was seen once."""
    counts = rows.counts
    if rows.sampling_weights is not None or counts.max() > 1:
        return rows
    return replace(rows, counts=counts / max(counts.min(), _RAREST))


def _agreed(asked: Any, known: tuple[Input, ...], what: str) -> tuple[Input, ...]:
    if asked is not None:
        asked = [asked] if isinstance(asked, Name | Input) else list(asked)
        if len(asked) != len(known) or not all(
            item == variable if isinstance(item, Input) else find_name([variable.name], item)
            for item, variable in zip(asked, known, strict=True)
        ):
            raise ValueError(f"Expected the {what}, [{listing(known)}], got [{listing(asked)}].")
    return known


def _kernel_rows(kernel: Kernel) -> Observations:
    """A row for each possible cell, weighted by p(x) p(y|x).

    An input that the prior excludes weighs as much as the rarest other, so it is matched too.
    """
    prior = kernel.prior
    joint = np.maximum(prior, prior[prior > 0].min())[:, None] * kernel.probs
    rows, columns = joint.nonzero()
    x, y = all_positions(kernel.inputs)[rows], all_positions(kernel.outputs)[columns]
    return Observations(
        kernel.inputs, kernel.outputs, x.astype(np.float64), y, joint[rows, columns]
    )


def hold_out(
    rows: Observations, share: float, rng: np.random.Generator
) -> tuple[Observations, Observations]:
    """Training and held-out rows. Single observations are split, however they were counted."""
    if not 0 < share < 1:
        raise ValueError(f"Expected a table or a share between 0 and 1 to hold out, got {share}.")
    individuals = rows.individuals
    if (fractional := individuals % 1 != 0).any():
        raise ValueError(
            f"Expected whole counts to hold out a share of, got {individuals[fractional][0]}. "
            "Pass a second table as held_out."
        )
    held = rng.binomial(individuals.astype(np.int64), share)
    if not 0 < held.sum() < individuals.sum():
        raise ValueError(
            f"Expected rows on both sides, but a share of {share} held out {held.sum():g} "
            f"of {individuals.sum():g}."
        )
    weights = rows.counts / individuals
    return rows.with_counts((individuals - held) * weights), rows.with_counts(held * weights)


def deal_folds(rows: Observations, folds: int) -> Floats:
    """Folds × rows: the count that each fold holds out.

    A row's individuals are dealt out at random, as if they had come one by one. Single ones go
    round the folds in the order of their outputs, so that each fold gets its share of a rare class.
    The deal is always the same, and goes by the names of the states and not by their order.
    """
    columns = _columns(rows.outputs, rows.y, True) + _columns(rows.inputs, rows.x, True)
    order, rng = np.argsort(row_ranks(columns), kind="stable"), np.random.default_rng(0)
    individuals = rows.individuals[order]
    whole = np.where(individuals < 2, 0, np.floor(individuals)).clip(max=2**62).astype(np.int64)
    held = rng.multinomial(whole, np.full(folds, 1 / folds)).astype(np.float64)
    single = np.flatnonzero(individuals > whole)
    outputs = row_ranks(columns[: len(rows.outputs)])[order]
    single = single[np.lexsort([rng.random(len(single)), outputs[single]])]
    held[single, np.arange(len(single)) % folds] += (individuals - whole)[single]
    return held[np.argsort(order)].T * (rows.counts / rows.individuals)


def name_ranks(variable: Variable) -> Ints:
    """The position that each state would have if they were sorted by name."""
    return np.argsort(np.argsort([str(state) for state in variable.states]))


def degrees_of_freedom(rows: Observations) -> int:
    """The number of free probabilities in p(y|x), for the inputs that occur."""
    return len(distinct_rows(rows.x)[0]) * (combinations(rows.outputs) - 1)


def entropy(rows: Observations) -> float:
    """The loss of the empirical table, in nats a row, which no network can beat on these rows.

    For a table far too large to be matched it is taken to be 0.
    """
    if sparse.issparse(rows.x) or len(rows.y) > _MOST_CELLS:
        return 0.0
    _, groups = distinct_rows(np.hstack([rows.x, rows.y == MISSING]))
    totals = np.bincount(groups, rows.counts)[groups]
    return float(np.average(np.log(totals) - np.log(rows.counts), weights=rows.counts))
