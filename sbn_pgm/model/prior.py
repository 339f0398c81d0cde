"""Distributions p(x) over the discrete inputs, in forms that stay small when there are many.

A *column* is an input's place among the discrete inputs, and `given` maps columns to positions.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

from sbn_pgm.model.arrays import Floats, Frozen, Ints, distinct_rows, distributions, read_only
from sbn_pgm.model.coding import all_positions, check_table_size, combinations, flat_index
from sbn_pgm.model.variable import Variable

__all__ = [
    "SELECTOR",
    "ConditionalTable",
    "IndependentPrior",
    "JointPrior",
    "MixedPrior",
    "Prior",
    "as_prior",
    "impossible",
]

SELECTOR = -1
"""In `tables`, the column of one more variable, which says what part of the prior a row is from."""


class ConditionalTable(NamedTuple):
    """The distribution of one variable given its parents."""

    parents: tuple[int, ...]
    log_probs: Floats
    """An axis for each parent, and a last one for the variable."""


class IndependentPrior(Frozen):
    """A p(x) under which the inputs are independent.

    Args:
        variables: The discrete inputs.
        marginals: A vector of probabilities for each, by default uniform.

    Example:
        >>> IndependentPrior([Variable("a"), Variable("b")], [[0.5, 0.5], [0.8, 0.2]]).dense()
        array([0.4, 0.1, 0.4, 0.1])
    """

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

    def log_prob(self, positions: Ints) -> Floats:
        """log p(x) for each row of positions, none of which may be missing."""
        log_probs = np.zeros(len(positions))
        with np.errstate(divide="ignore"):
            for marginal, column in zip(self.marginals, positions.T, strict=True):
                log_probs += np.log(marginal)[column]
        return log_probs

    def conditioned(self, given: Mapping[int, int]) -> "IndependentPrior":
        """The prior of the other inputs, given these."""
        self._check_possible(given)
        return self.without(given)

    def without(self, columns: Collection[int]) -> "IndependentPrior":
        """The prior of the other inputs, with these summed out."""
        return IndependentPrior(
            *(_without(side, columns) for side in (self.variables, self.marginals))
        )

    def tables(self) -> dict[int, ConditionalTable]:
        """The prior as a Bayesian network: a table for each column, after those of its parents."""
        return {column: _table((), probs) for column, probs in enumerate(self.marginals)}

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
                raise impossible(self.variables, {column: position})

    def __eq__(self, other: object) -> bool:
        if isinstance(other, IndependentPrior):
            same = map(np.array_equal, self.marginals, other.marginals)
            return self.variables == other.variables and all(same)
        return NotImplemented

    def __repr__(self) -> str:
        return f"IndependentPrior({len(self.variables)} inputs)"


class JointPrior(Frozen):
    """A p(x) that lists the possible input combinations. All others have probability 0.

    Args:
        variables: The discrete inputs.
        positions: Combinations × inputs: each state's position in its variable. No row repeats.
        probs: The probability of each combination.

    Example:
        >>> JointPrior([Variable("a"), Variable("b")], [[0, 0], [1, 1]], [0.3, 0.7]).dense()
        array([0.3, 0. , 0. , 0.7])
    """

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

    @property
    def marginals(self) -> tuple[Floats, ...]:
        """The probabilities of each input's states."""
        pairs = zip(self.variables, self.positions.T, strict=True)
        sums = (np.bincount(column, self.probs, variable.size) for variable, column in pairs)
        return tuple(own.astype(np.float64) for own in sums)

    def log_prob(self, positions: Ints) -> Floats:
        """As `IndependentPrior.log_prob`."""
        # The listed rows come first and are distinct, so each one's number is its own place.
        listed = len(self.probs)
        numbers = distinct_rows(np.vstack([self.positions, positions]))[1][listed:]
        return np.append(np.log(self.probs), -np.inf)[np.minimum(numbers, listed)]

    def conditioned(self, given: Mapping[int, int]) -> "JointPrior":
        """The prior of the other inputs, given these."""
        positions, probs = self._agreeing(given)
        others = np.delete(positions, list(given), axis=1)
        return JointPrior(_without(self.variables, given), others, probs / probs.sum())

    def without(self, columns: Collection[int]) -> "JointPrior":
        """As `IndependentPrior.without`."""
        others = np.delete(self.positions, list(columns), axis=1)
        first, numbers = distinct_rows(others)
        probs = np.bincount(numbers, self.probs)
        return JointPrior(_without(self.variables, columns), others[first], probs)

    def tables(self) -> dict[int, ConditionalTable]:
        """As `IndependentPrior.tables`."""
        return {SELECTOR: _table((), self.probs)} | {
            column: _table((SELECTOR,), np.eye(variable.size)[self.positions[:, column]])
            for column, variable in enumerate(self.variables)
        }

    def mass(self, given: Mapping[int, int]) -> float:
        """p(given)."""
        return float(self.probs[self._agree(given)].sum())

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

    def _agree(self, given: Mapping[int, int]) -> NDArray[np.bool_]:
        return (self.positions[:, list(given)] == list(given.values())).all(axis=1)

    def _agreeing(self, given: Mapping[int, int]) -> tuple[Ints, Floats]:
        agree = self._agree(given)
        if not agree.any():
            raise impossible(self.variables, given)
        return self.positions[agree], self.probs[agree]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, IndependentPrior | JointPrior):
            return NotImplemented
        if self.variables != other.variables:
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


class MixedPrior(Frozen):
    """With probability `share` a `listed` combination, and otherwise `independent` inputs.

    `fit` makes these, from `rows` observations. Without any listed combination `share` is 0.
    """

    variables: tuple[Variable, ...]
    independent: IndependentPrior
    listed: JointPrior | None
    share: float
    rows: float

    def __init__(
        self, independent: IndependentPrior, listed: JointPrior | None, share: float, rows: float
    ) -> None:
        variables = independent.variables
        fits = share == 0 if listed is None else 0 < share < 1 and listed.variables == variables
        if not (fits and 0 < rows < np.inf and all(m.all() for m in independent.marginals)):
            raise ValueError(
                "Expected two priors over the same inputs, the independent one without zeros, a "
                f"share between 0 and 1, and some rows, got share {share} and rows {rows}."
            )
        self._set(variables=variables, independent=independent, listed=listed)
        self._set(share=float(share), rows=float(rows))

    @property
    def marginals(self) -> tuple[Floats, ...]:
        """The probabilities of each input's states."""
        pairs = zip(self.independent.marginals, self._listed.marginals, strict=True)
        return tuple(own + self.share * (listed - own) for own, listed in pairs)

    def dense(self) -> Floats:
        """p(x) for every input combination, in table order."""
        return (1 - self.share) * self.independent.dense() + self.share * self._listed.dense()

    def log_prob(self, positions: Ints) -> Floats:
        """As `IndependentPrior.log_prob`."""
        logs = self.independent.log_prob(positions) + np.log1p(-self.share)
        if self.listed is None:
            return logs
        return np.logaddexp(logs, self.listed.log_prob(positions) + np.log(self.share))

    def conditioned(self, given: Mapping[int, int]) -> "MixedPrior":
        """The prior of the other inputs, given these."""
        share = self._share_given(given)
        listed = self.listed.conditioned(given) if self.listed and share else None
        return MixedPrior(self.independent.conditioned(given), listed, share, self.rows)

    def without(self, columns: Collection[int]) -> "MixedPrior":
        """As `IndependentPrior.without`."""
        listed = self.listed and self.listed.without(columns)
        return MixedPrior(self.independent.without(columns), listed, self.share, self.rows)

    def tables(self) -> dict[int, ConditionalTable]:
        """As `IndependentPrior.tables`."""
        if self.listed is None:
            return self.independent.tables()
        shares = np.append(self.share * self.listed.probs, 1 - self.share)
        pairs = zip(self.listed.positions.T, self.independent.marginals, strict=True)
        return {SELECTOR: _table((), shares)} | {
            column: _table((SELECTOR,), np.vstack([np.eye(len(probs))[positions], probs]))
            for column, (positions, probs) in enumerate(pairs)
        }

    def support_size(self, columns: Sequence[int], given: Mapping[int, int]) -> int:
        """The number of rows that `support` would make."""
        return self.independent.support_size(columns, given)

    def support(self, columns: Sequence[int], given: Mapping[int, int]) -> tuple[Ints, Floats]:
        """As `IndependentPrior.support`."""
        positions, logs = self.independent.support(columns, given)
        logs += np.log1p(-self.share)
        if self.listed is not None and self.listed.mass(given):
            # The independent part has no zeros, so its rows are all combinations in table order.
            free = [column for column in columns if column not in given]
            listed, listed_logs = self.listed.support(columns, given)
            rows = flat_index([self.variables[column] for column in free], listed[:, free])
            logs[rows] = np.logaddexp(logs[rows], listed_logs + np.log(self.share))
        return positions, logs

    def sample(self, count: int, given: Mapping[int, int], rng: np.random.Generator) -> Ints:
        """Positions drawn from p(x | given)."""
        positions = self.independent.sample(count, given, rng)
        if (chosen := rng.random(count) < self._share_given(given)).any():
            positions[chosen] = self._listed.sample(int(chosen.sum()), given, rng)
        return positions

    @property
    def _listed(self) -> IndependentPrior | JointPrior:
        return self.listed or self.independent

    def _share_given(self, given: Mapping[int, int]) -> float:
        """The probability that a row which agrees with `given` came from the listed part."""
        if self.listed is None or not (mass := self.listed.mass(given)):
            return 0.0
        log_other = sum(np.log(self.independent.marginals[i][given[i]]) for i in given)
        share = expit(logit(self.share) + np.log(mass) - log_other)
        return float(min(share, np.nextafter(1, 0)))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, MixedPrior):
            return vars(self) == vars(other)
        return self.listed is None and self.independent == other

    def __repr__(self) -> str:
        return f"MixedPrior({len(self.variables)} inputs, from {self.rows:g} rows)"


Prior = IndependentPrior | JointPrior | MixedPrior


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


def impossible(variables: Sequence[Any], given: Mapping[int, int]) -> ValueError:
    """The error for inputs that the prior rules out."""
    states = (f"{variables[i].name} = {variables[i].states[given[i]]!r}" for i in given)
    return ValueError(
        f"The evidence is impossible: the prior gives {', '.join(states)} probability 0. "
        "net.with_prior(None) is the same network with a uniform prior."
    )


def _table(parents: tuple[int, ...], probs: Floats) -> ConditionalTable:
    with np.errstate(divide="ignore"):
        return ConditionalTable(parents, np.log(probs))


def _without(items: Sequence[Any], given: Collection[int]) -> list[Any]:
    return [item for column, item in enumerate(items) if column not in given]
