"""The weights behind a plain table, if it is logistic."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space
from scipy.optimize import linprog

from sbn_adapters.pgmpy.cpd import logistic_table
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["solve_weights"]

_RELATIVE = 1e-9
_MOST_COLUMNS = 2**16


def solve_weights(values: Floats, guess: bool) -> tuple[list[Floats], Floats, bool]:
    """The weights and bias of a table, and whether the table determines them.

    Args:
        values: The table, [own state, first parent's state, …].
        guess: Probabilities of 0 only bound a logit. If the others leave weights open, this allows
            any that give the same table.

    Returns:
        Each parent's weights, [its states, own states], and the biases, [own states]. Both are 0
        for one own state, the first of two, and the weights are 0 for a parent's first state.

    Raises:
        ValueError: With the reason, if no weights give the table.
    """
    sizes, table = values.shape[1:], values.reshape(len(values), -1)
    rounding = _noise(table)
    # The state whose probabilities lie furthest from 0 is the best one to compare with.
    reference = int(table.min(axis=1).argmax()) if len(table) > 2 else 0
    terms, determined = np.zeros((1 + sum(sizes) - len(sizes), len(table))), True
    for state in set(range(len(table))) - {reference}:
        pair = [reference, state]
        terms[:, state], fixed = _log_odds_terms(table[pair], rounding[pair], sizes, guess)
        determined &= fixed
    bias, *rest = np.split(terms, np.cumsum([1, *(size - 1 for size in sizes)])[:-1])
    weights = [np.vstack([np.zeros(len(table)), rows]) for rows in rest]
    for axis, weight in enumerate(weights, start=1):
        slices = np.moveaxis(values, axis, 0)
        weight[[np.array_equal(part, slices[0]) for part in slices]] = 0
    gaps = np.abs(logistic_table(weights, bias[0]) - table)
    if not (gaps <= _RELATIVE * table + 2 * len(table) * rounding[:, None]).all():
        raise ValueError(f"the closest weights miss a probability by {gaps.max():.2g}")
    return weights, bias[0], determined


def _log_odds_terms(
    pair: Floats, rounding: Floats, sizes: Sequence[int], guess: bool
) -> tuple[Floats, bool]:
    """The bias and weights that give log(pair[1] / pair[0]), and whether no others do."""
    least, noise = pair.min(axis=0), rounding[pair.argmin(axis=0)]
    known = least > noise
    design, columns = _design(sizes, known)
    logits = np.log(pair[1, columns]) - np.log(pair[0, columns])
    trust = 1 / (1 + noise[columns] / least[columns] / 1e-13)
    terms, _, rank, _ = np.linalg.lstsq(design * trust[:, None], logits * trust)
    if rank == len(terms):
        return terms, True
    if not guess:
        raise ValueError("it has probabilities of 0 or 1, which no finite weights give")
    bounds, columns = _design(sizes, ~known & (pair[0] != pair[1]))
    signs = np.sign(pair[1, columns] - pair[0, columns])
    return _saturate(terms, design, bounds * signs[:, None], -np.log(2 * noise[columns])), False


def _noise(table: Floats) -> Floats:
    """Each row's absolute rounding: to 8 decimals as in NET files, by 1 − p, or by underflow."""
    if np.array_equal(table, table.round(8)):
        return np.full(len(table), 1e-8)
    return np.where((table == 1 - table[::-1]).all(axis=1), 2**-52, 1e-300)


def _design(sizes: Sequence[int], chosen: NDArray[np.bool_]) -> tuple[Floats, Ints]:
    """For the chosen columns, or a sample if they are many: a 1, then the parents' indicators."""
    columns = np.flatnonzero(chosen)
    if len(columns) > _MOST_COLUMNS:
        columns = np.random.default_rng(0).choice(columns, _MOST_COLUMNS, replace=False)
    positions = np.unravel_index(columns, sizes) if sizes else ()
    parts = [at[:, None] == np.arange(1, size) for at, size in zip(positions, sizes, strict=True)]
    return np.column_stack([np.ones(len(columns)), *parts]), columns


def _saturate(terms: Floats, fixed: Floats, bounds: Floats, least: Floats) -> Floats:
    """`terms`, moved as little as makes `bounds @ terms` ≥ `least`, with `fixed @ terms` kept."""
    free = null_space(fixed.T @ fixed)
    if not free.size or not len(bounds):
        return terms
    steps = bounds @ free
    found = linprog(steps.sum(axis=0), -steps, bounds @ terms - least, bounds=(None, None))
    return terms + free @ found.x if found.success else terms
