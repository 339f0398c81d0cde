"""Distributions p(x) over the inputs, in forms that stay small when there are many inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sbn_pgm.model.arrays import Floats, Frozen, Ints, distinct_rows, distributions, read_only
from sbn_pgm.model.coding import all_positions, check_table_size, combinations, flat_index
from sbn_pgm.model.variable import Variable

__all__ = ["IndependentPrior", "JointPrior", "Prior", "as_prior"]

_IMPOSSIBLE = (
    "The evidence is impossible: the prior gives {} probability 0. "
    "net.with_prior(None) is the same network with a uniform prior."
)


class IndependentPrior(Frozen):
    """Independent inputs: a vector of probabilities for each, uniform unless given."""

    variables: tuple[Variable, ...]
    marginals: tuple[Floats, ...]

    def __init__(
        self, variables: Sequence[Variable], marginals: Iterable[ArrayLike] | None = None
    ) -> None:
        if marginals is None:
            vectors = [np.full(variable.size, 1 / variable.size) for variable in variables]
        else:
            vectors = [distributions(vector, "prior probabilities") for vector in marginals]
        expected, got = [(v.size,) for v in variables], [vector.shape for vector in vectors]
        if got != expected:
            raise ValueError(f"Expected marginals of shapes {expected}, got {got}.")
        self._set(variables=tuple(variables), marginals=tuple(map(read_only, vectors)))

    def dense(self) -> Floats:
        """p(x) for every input combination, in table order."""
        _check_dense(self.variables)
        probs = np.ones(1)
        for marginal in self.marginals:
            probs = np.outer(probs, marginal).ravel()
        return probs

    def support_size(self, columns: Sequence[int], given: Mapping[int, int]) -> int:
        """The most rows that `support` would make."""
        self._check_possible(given)
        return combinations([self.variables[column] for column in columns if column not in given])

    def support(self, columns: Sequence[int], given: Mapping[int, int]) -> tuple[Ints, Floats]:
        """The possible positions of the inputs `columns`, with log p(those, given).

        `given` maps an input's column to its position. Inputs outside `columns` are summed out,
        and their positions in the result mean nothing.
        """
        self._check_possible(given)
        free = [column for column in columns if column not in given]
        variables = [self.variables[column] for column in free]
        positions = np.zeros((combinations(variables), len(self.variables)), dtype=np.int64)
        positions[:, free] = all_positions(variables)
        positions[:, list(given)] = list(given.values())
        log_probs = np.zeros(len(positions))
        with np.errstate(divide="ignore"):
            for column in [*free, *given]:
                log_probs += np.log(self.marginals[column])[positions[:, column]]
        possible = log_probs > -np.inf
        return positions[possible], log_probs[possible]

    def sample(self, count: int, given: Mapping[int, int], rng: np.random.Generator) -> Ints:
        """Positions drawn from p(x | given)."""
        self._check_possible(given)
        positions = np.empty((count, len(self.variables)), dtype=np.int64)
        for column, marginal in enumerate(self.marginals):
            positions[:, column] = (
                given[column] if column in given else rng.choice(len(marginal), count, p=marginal)
            )
        return positions

    def _check_possible(self, given: Mapping[int, int]) -> None:
        for column, position in given.items():
            if self.marginals[column][position] == 0:
                raise ValueError(_IMPOSSIBLE.format(_describe(self.variables, {column: position})))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, IndependentPrior):
            same = map(np.array_equal, self.marginals, other.marginals)
            return self.variables == other.variables and all(same)
        return NotImplemented

    def __repr__(self) -> str:
        return f"IndependentPrior({len(self.variables)} inputs)"


class JointPrior(Frozen):
    """Input combinations (`positions`, a distinct row each) and their `probs`; others have none."""

    variables: tuple[Variable, ...]
    positions: Ints
    probs: Floats

    def __init__(
        self, variables: Sequence[Variable], positions: ArrayLike, probs: ArrayLike
    ) -> None:
        probs = distributions(probs, "prior probabilities")
        rows = np.array(positions, dtype=np.int64)
        if probs.ndim != 1 or rows.shape != (len(probs), len(variables)):
            raise ValueError(
                f"Expected a row of {len(variables)} positions for each prior probability, "
                f"got shapes {rows.shape} and {probs.shape}."
            )
        if ((rows < 0) | (rows >= [variable.size for variable in variables])).any():
            raise ValueError("Expected the prior's positions to lie among the inputs' states.")
        if len(distinct_rows(rows)[0]) < len(rows):
            raise ValueError("Expected each input combination once in the prior, got repeats.")
        self._set(variables=tuple(variables), positions=rows[probs > 0], probs=probs[probs > 0])

    def dense(self) -> Floats:
        """p(x) for every input combination, in table order."""
        _check_dense(self.variables)
        probs = np.zeros(combinations(self.variables))
        probs[flat_index(self.variables, self.positions)] = self.probs
        return probs

    def support_size(self, columns: Sequence[int], given: Mapping[int, int]) -> int:
        """The number of rows that `support` would make."""
        return len(self.support(columns, given)[0])

    def support(self, columns: Sequence[int], given: Mapping[int, int]) -> tuple[Ints, Floats]:
        """As `IndependentPrior.support`."""
        positions, probs = self._agreeing(given)
        first, numbers = distinct_rows(positions[:, list(columns)])
        return positions[first], np.log(np.bincount(numbers, probs))

    def sample(self, count: int, given: Mapping[int, int], rng: np.random.Generator) -> Ints:
        """Positions drawn from p(x | given)."""
        positions, probs = self._agreeing(given)
        return positions[rng.choice(len(probs), count, p=probs / probs.sum())]

    def _agreeing(self, given: Mapping[int, int]) -> tuple[Ints, Floats]:
        agree = (self.positions[:, list(given)] == list(given.values())).all(axis=1)
        if not agree.any():
            raise ValueError(_IMPOSSIBLE.format(_describe(self.variables, given)))
        return self.positions[agree], self.probs[agree]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Prior) or self.variables != other.variables:
            return False
        if isinstance(other, JointPrior):
            return self._by_position() == other._by_position()
        columns = zip(other.marginals, self.positions.T, strict=True)
        possible = math.prod(int(np.count_nonzero(marginal)) for marginal in other.marginals)
        products = np.prod([marginal[column] for marginal, column in columns], axis=0)
        return possible == len(self.probs) and bool((products == self.probs).all())

    def _by_position(self) -> dict[bytes, float]:
        return {row.tobytes(): prob for row, prob in zip(self.positions, self.probs, strict=True)}

    def __repr__(self) -> str:
        return f"JointPrior({len(self.variables)} inputs, {len(self.probs)} combinations)"


Prior = IndependentPrior | JointPrior


def as_prior(prior: Prior | ArrayLike | None, inputs: tuple[Variable, ...]) -> Prior:
    """A prior over `inputs` from a prior, a vector in table order, or None for uniform."""
    if prior is None:
        return IndependentPrior(inputs)
    if isinstance(prior, Prior):
        if prior.variables != inputs:
            raise ValueError(f"Expected a prior over {inputs}, got one over {prior.variables}.")
        return prior
    probs = distributions(prior, "prior probabilities")
    if probs.shape != (combinations(inputs),):
        raise ValueError(
            f"Expected a prior with {combinations(inputs)} entries, one per input combination, "
            f"got shape {probs.shape}."
        )
    return JointPrior(inputs, all_positions(inputs), probs)


def _check_dense(variables: Sequence[Variable]) -> None:
    check_table_size(combinations(variables), "The prior as a vector", "Use compact_prior.")


def _describe(variables: Sequence[Variable], given: Mapping[int, int]) -> str:
    return ", ".join(
        f"{variables[column].name} = {variables[column].states[position]!r}"
        for column, position in given.items()
    )
