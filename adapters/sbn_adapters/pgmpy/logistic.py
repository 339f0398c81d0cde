"""The weights behind a plain table, if it is logistic."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space
from scipy.optimize import linprog

from sbn_adapters.pgmpy.cpd import sigmoid_table
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import bit_table

__all__ = ["fit_logistic"]

_RELATIVE = 1e-9
_MOST_COLUMNS = 2**16


def fit_logistic(table: Floats, guess: bool) -> tuple[Floats, bool]:
    """The bias and weights of a 2 × 2^n table, and whether the table determines them.

    Columns with a probability of 0 only bound a logit. If the others leave weights open, `guess`
    allows any that give the same table. Raises `ValueError`, with the reason, if there are none.
    """
    count = table.shape[1].bit_length() - 1
    rounding, least = _noise(table), table.min(axis=0)
    noise = rounding[table.argmin(axis=0)]
    known = least > noise
    design, columns = _design(count, known)
    logits = np.log(table[1, columns]) - np.log(table[0, columns])
    trust = 1 / (1 + noise[columns] / least[columns] / 1e-13)
    terms, _, rank, _ = np.linalg.lstsq(design * trust[:, None], logits * trust)
    if not (determined := bool(rank == count + 1)):
        if not guess:
            raise ValueError("it has probabilities of 0 or 1, which no finite weights give")
        bounds, columns = _design(count, ~known)
        signs = np.sign(table[1, columns] - table[0, columns])
        terms = _saturate(terms, design, bounds * signs[:, None], -np.log(2 * noise[columns]))
    for parent in range(count):
        halves = table.reshape(2, 2**parent, 2, -1)
        if np.array_equal(halves[:, :, 0], halves[:, :, 1]):
            terms[parent + 1] = 0
    gaps = np.abs(sigmoid_table(terms[1:], terms[0]) - table)
    if not (gaps <= _RELATIVE * table + 4 * rounding[:, None]).all():
        raise ValueError(f"the closest weights miss a probability by {gaps.max():.2g}")
    return terms, determined


def _noise(table: Floats) -> Floats:
    """Each row's absolute rounding: to 8 decimals as in NET files, by 1 − p, or by underflow."""
    if np.array_equal(table, table.round(8)):
        return np.full(2, 1e-8)
    return np.where((table == 1 - table[::-1]).all(axis=1), 2**-52, 1e-300)


def _design(count: int, chosen: NDArray[np.bool_]) -> tuple[Floats, Ints]:
    """A row (1, parents' values) for the chosen columns, or for a sample if they are many."""
    columns = np.flatnonzero(chosen)
    if len(columns) > _MOST_COLUMNS:
        columns = np.random.default_rng(0).choice(columns, _MOST_COLUMNS, replace=False)
    return np.column_stack([np.ones(len(columns)), bit_table(count, columns)]), columns


def _saturate(terms: Floats, fixed: Floats, bounds: Floats, least: Floats) -> Floats:
    """`terms`, moved as little as makes `bounds @ terms` ≥ `least`, with `fixed @ terms` kept."""
    free = null_space(fixed.T @ fixed)
    if not free.size or not len(bounds):
        return terms
    steps = bounds @ free
    found = linprog(steps.sum(axis=0), -steps, bounds @ terms - least, bounds=(None, None))
    return terms + free @ found.x if found.success else terms
