"""Distributions p(x) over the inputs, in a form that stays small when there are many.

A *column* is an input's place among the discrete inputs, and `given` maps columns to positions.
`values` are rows × real inputs, with NaN for a gap.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from sbn_pgm.model.arrays import Floats, Frozen, Ints, distinct_rows, distributions
from sbn_pgm.model.coding import MISSING, all_positions, check_table_size, combinations, flat_index
from sbn_pgm.model.gaussian import Gaussian
from sbn_pgm.model.labels import label_positions
from sbn_pgm.model.tree import ROOT, Tree
from sbn_pgm.model.uniforms import Uniforms, pick
from sbn_pgm.model.variable import Input, Real, Variable, discrete

__all__ = [
    "SELECTOR",
    "ConditionalTable",
    "ImpossibleInputsError",
    "IndependentPrior",
    "JointPrior",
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


class Prior(Frozen):
    """p(x): with probability `share` a listed combination, and otherwise a draw from a `tree`.

    Users make one by `IndependentPrior` or `JointPrior`. `fit` estimates one with all its parts.

    Args:
        variables: The discrete inputs.
        tree: A node for each of them, and then any latent nodes. By default it is uniform.
        positions: The listed combinations × inputs: each state's position. No row repeats.
        probs: The probability of each listed combination among them.
        share: The probability of them all.
        reals: The distribution of the real inputs. If it has several groups, they are the states
            of the tree's last node, which is latent, and nothing is listed.
        rows: The number of observations that it was estimated from.

    Example:
        >>> Prior([Variable("a"), Variable("b")], None, [[1, 1]], [1.0], share=0.6).dense()
        array([0.1, 0.1, 0.1, 0.7])
    """

    variables: tuple[Variable, ...]
    tree: Tree
    positions: Ints
    probs: Floats
    share: float
    reals: Gaussian | None
    rows: float | None

    def __init__(
        self,
        variables: Sequence[Variable],
        tree: Tree | None = None,
        positions: ArrayLike = (),
        probs: ArrayLike = (),
        share: float = 0.0,
        reals: Gaussian | None = None,
        rows: float | None = None,
    ) -> None:
        sizes = [variable.size for variable in variables]
        if tree is None or share == 1:
            tree = Tree([ROOT] * len(sizes), (np.full((1, size), 1 / size) for size in sizes))
        listed, weights = np.zeros((0, len(sizes)), dtype=np.int64), np.zeros(0)
        if share:
            listed, weights = _checked_listing(sizes, positions, probs)
        self._set(variables=tuple(variables), tree=tree, positions=listed, probs=weights)
        self._set(share=float(share), reals=reals, rows=None if rows is None else float(rows))
        shape = [table.shape[1] for table in tree.tables]
        fits = shape[: len(sizes)] == sizes and 0 <= share <= 1
        if reals is not None and self.is_coupled:
            fits = fits and not share and shape[len(sizes) :][-1:] == [len(reals.shifts)]
        if not fits or not (rows is None or 0 < rows < np.inf):
            raise ValueError(
                "Expected the parts of a prior to be over the same inputs, with a share from 0 to "
                f"1 and some rows, got share {share} and rows {rows}."
            )

    @property
    def is_coupled(self) -> bool:
        """Whether the real inputs depend on the discrete ones."""
        return self.reals is not None and len(self.reals.shifts) > 1

    @cached_property
    def marginals(self) -> tuple[Floats, ...]:
        """The probabilities of each discrete input's states."""
        pairs = zip(self.tree.marginals(), self.positions.T, strict=False)
        return tuple(
            (1 - self.share) * probs + self.share * np.bincount(column, self.probs, len(probs))
            for probs, column in pairs
        )

    def dense(self) -> Floats:
        """p(x) for every combination of the discrete inputs, in table order."""
        check_table_size(
            combinations(self.variables), "The prior as a vector", "Use compact_prior."
        )
        probs = (1 - self.share) * self.tree.dense(len(self.variables))
        probs[flat_index(self.variables, self.positions)] += self.share * self.probs
        return probs

    def log_prob(self, positions: Ints, values: Floats | None = None) -> Floats:
        """log p(x) for rows of positions without gaps.

        With `values` it is the posterior given those, up to a term that depends on them alone.
        """
        logs = np.full(len(positions), -np.inf)
        if self.share < 1:
            logs = self.tree.upward(positions, self.log_likelihoods(values))[0]
            logs += np.log1p(-self.share)
        if listed := len(self.probs):
            # The listed rows come first and are distinct, so each one's number is its own place.
            numbers = distinct_rows(np.vstack([self.positions, positions]))[1][listed:]
            listed_logs = np.append(np.log(self.share) + np.log(self.probs), -np.inf)
            logs = np.logaddexp(logs, listed_logs[np.minimum(numbers, listed)])
        return logs

    def log_likelihoods(self, values: Floats | None) -> Floats | None:
        """What real values say of the tree's last node, rows × states; None if nothing."""
        if values is None or self.reals is None or not self.is_coupled:
            return None
        return self.reals.log_likelihoods(np.atleast_2d(values))

    def conditioned(self, given: Mapping[int, int], values: Floats | None = None) -> "Prior":
        """The prior of the other inputs, given these and the real `values` that are not NaN."""
        row, reals = self._row(given), self.reals
        log_in_tree = self.tree.upward(row)[0][0]
        agreeing, weights = self._parts(row[0], log_in_tree)
        # Rounding must not take from the tree the little mass that keeps everything possible.
        share = min(weights[:-1].sum(), np.nextafter(1, 0))
        share = 1.0 if self.share == 1 or log_in_tree == -np.inf else share
        tree = self.tree.conditioned(row, self.log_likelihoods(values))
        if reals is not None and values is not None:
            reals = reals.conditioned(values, np.isnan(values))
        listed = self.positions[agreeing], self.probs[agreeing] / self.probs[agreeing].sum()
        return Prior(self.variables, tree, *listed, share, reals, self.rows).without(given)

    def without(self, columns: Collection[int], values: Floats | None = None) -> "Prior":
        """The prior of the other inputs, with these, and the real ones in `values`, summed out."""
        reals = self.reals
        if reals is not None and values is not None:
            reals = reals.conditioned(np.full_like(values, np.nan), np.isnan(values))
        kept = np.delete(np.arange(len(self.variables)), list(columns)).tolist()
        groups = [len(self.tree.tables) - 1] if reals is not None and self.is_coupled else []
        first, numbers = distinct_rows(positions := self.positions[:, kept])
        listed = positions[first], np.bincount(numbers, self.probs) / self.probs.sum()
        variables, tree = [self.variables[i] for i in kept], self.tree.keeping(kept, groups)
        return Prior(variables, tree, *listed, self.share, reals, self.rows)

    def beside_reals_of(self, other: "Prior") -> "Prior":
        """This prior or, if only `other` covers real inputs, this beside their distribution."""
        if self.reals is not None or (reals := other.reals) is None:
            return self
        reals = reals.pooled(other.tree.marginals()[-1]) if other.is_coupled else reals
        parts = self.variables, self.tree, self.positions, self.probs, self.share
        return Prior(*parts, reals, self.rows)

    def tables(self) -> dict[int, ConditionalTable]:
        """The discrete part as a Bayesian network: a table for each column, after its parents'.

        Columns past the inputs' are latent nodes. The states of `SELECTOR` are the listed
        combinations and, last, the tree.
        """
        tables, has_tree = {}, self.share < 1
        if self.share:
            shares = np.append(self.share * self.probs, [1 - self.share] * has_tree)
            tables[SELECTOR] = _table((), shares)
        for node in self.tree.order:
            parent, table = int(self.tree.parents[node]), self.tree.tables[node]
            parents: tuple[int, ...] = () if parent == ROOT else (parent,)
            table = table if parents else table[0]
            if self.share and node < len(self.variables):
                listed = self.positions[:, node].reshape(-1, *[1] * table.ndim)
                certain = np.ones_like(table) * (listed == np.arange(table.shape[-1]))
                parents, table = (SELECTOR, *parents), np.r_[certain, table[None][: int(has_tree)]]
            tables[node] = _table(parents, table)
        return tables

    def support_size(self, columns: Sequence[int], given: Mapping[int, int]) -> int:
        """The most rows that `support` would make."""
        if self.share == 1:
            return len(self.support(columns, given)[0])
        return combinations([self.variables[column] for column in columns if column not in given])

    def support(self, columns: Sequence[int], given: Mapping[int, int]) -> tuple[Ints, Floats]:
        """The possible positions of the inputs `columns`, with log p(those, given).

        Inputs outside `columns` and `given` are summed out, and their positions mean nothing.
        """
        row, named = self._row(given)[0], sorted({*columns, *given})
        free = [column for column in named if column not in given]
        if self.share == 1:
            agreeing = self._parts(row, 0.0)[0]
            first, numbers = distinct_rows(self.positions[agreeing][:, free])
            probs = np.bincount(numbers, self.probs[agreeing])
            return self.positions[agreeing[first]], np.log(probs)
        states = all_positions([self.variables[column] for column in free])
        positions = row.clip(0)[:, None].repeat(len(states), axis=1).T
        positions[:, free], others = states, set(range(len(row))).difference(named)
        logs = self.without(others).log_prob(positions[:, named])
        if not (possible := logs > -np.inf).any():
            raise impossible(self.variables, given)
        return positions[possible], logs[possible]

    def draw(
        self, positions: Ints, draws: int, numbers: Uniforms, values: Floats | None = None
    ) -> tuple[Ints, Floats | None]:
        """The positions and values, each rows × draws × inputs, with their gaps drawn.

        Each row's draws are from the posterior given all its other cells. Without `reals` the
        values are None.
        """
        logs, likelihoods = self.tree.upward(positions, self.log_likelihoods(values))
        # The dimensions of the uniform numbers go in turn to the real gaps, the list and the tree.
        used = np.zeros(len(positions), np.int64) if values is None else np.isnan(values).sum(1)
        nodes = positions.T[..., None].repeat(draws if self.share == 1 else 0, axis=2)
        if self.share < 1:
            nodes = self.tree.downward(positions, likelihoods, draws, numbers, used + 1)
        drawn = np.moveaxis(nodes[: len(self.variables)], 0, 2)
        # Rows without a gap need no prior, and may be ones that it rules out.
        gappy = np.flatnonzero((positions == MISSING).any(axis=1))
        gappy = gappy if self.share else gappy[np.isneginf(logs[gappy])]
        alike = distinct_rows(positions[gappy])[1]
        for rows in np.split(gappy[np.argsort(alike)], np.bincount(alike).cumsum())[:-1]:
            agreeing, weights = self._parts(positions[rows[0]], logs[rows[0]])
            parts = pick(weights[None], 0, numbers(used[rows]))
            which, draw = np.nonzero(parts < len(agreeing))
            drawn[rows[which], draw] = self.positions[agreeing[parts[which, draw]]]
        if self.reals is None or values is None:
            return drawn, None
        groups = nodes[-1] if self.is_coupled else np.zeros((len(values), draws), dtype=np.int64)
        return drawn, self.reals.draw(values, groups, numbers)

    def _row(self, given: Mapping[int, int]) -> Ints:
        row = np.full((1, len(self.variables)), MISSING)
        row[0, list(given)] = list(given.values())
        return row

    def _parts(self, row: Ints, log_in_tree: float) -> tuple[Ints, Floats]:
        """The listed combinations that agree with a row; the posterior of each, and of the tree."""
        seen = np.flatnonzero(row != MISSING)
        agreeing = np.flatnonzero((self.positions[:, seen] == row[seen]).all(axis=1))
        with np.errstate(divide="ignore"):
            logs = np.log(np.append(self.share * self.probs[agreeing], 1 - self.share))
        logs[-1] += log_in_tree
        if np.isneginf(logs).all():
            raise impossible(self.variables, dict(zip(seen, row[seen], strict=True)))
        return agreeing, softmax(logs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Prior):
            return NotImplemented
        if (self.variables, self.reals) != (other.variables, other.reals):
            return False
        listed, other = (self, other) if self.share >= other.share else (other, self)
        if listed.share < 1 and (listed.share != other.share or listed.tree != other.tree):
            return False
        # The listed probabilities sum to 1, so a prior that agrees on them has no mass elsewhere.
        ours, theirs = (prior.log_prob(listed.positions) for prior in (listed, other))
        return np.allclose(ours, theirs, rtol=1e-15, atol=1e-15)

    def __repr__(self) -> str:
        facts = f"{len(self.variables) + len(self.reals.names if self.reals else ())} inputs"
        facts += f", {len(self.probs)} combinations" if self.share else ""
        return f"{type(self).__name__}({facts}{f', from {self.rows:g} rows' if self.rows else ''})"


class IndependentPrior(Prior):
    """A p(x) under which the inputs are independent.

    Args:
        variables: The discrete inputs.
        marginals: A vector of probabilities for each, by default uniform.

    Example:
        >>> IndependentPrior([Variable("a"), Variable("b")], [[0.5, 0.5], [0.8, 0.2]]).dense()
        array([0.4, 0.1, 0.4, 0.1])
    """

    def __init__(
        self, variables: Sequence[Variable], marginals: Iterable[ArrayLike] | None = None
    ) -> None:
        tree = None
        if marginals is not None:
            vectors = [distributions(vector, "prior probabilities") for vector in marginals]
            expected, got = [(v.size,) for v in variables], [vector.shape for vector in vectors]
            if got != expected:
                raise ValueError(f"Expected marginals of shapes {expected}, got {got}.")
            tree = Tree([ROOT] * len(vectors), (vector[None] for vector in vectors))
        super().__init__(variables, tree)


class JointPrior(Prior):
    """A p(x) that lists the possible input combinations. All others have probability 0.

    Args:
        variables: The discrete inputs.
        positions: Combinations × inputs: each state's position in its variable. No row repeats.
        probs: The probability of each combination.

    Example:
        >>> JointPrior([Variable("a"), Variable("b")], [[0, 0], [1, 1]], [0.3, 0.7]).dense()
        array([0.3, 0. , 0. , 0.7])
    """

    def __init__(
        self, variables: Sequence[Variable], positions: ArrayLike, probs: ArrayLike
    ) -> None:
        super().__init__(variables, None, positions, probs, share=1.0)


def as_prior(prior: Prior | ArrayLike | None, inputs: Sequence[Input]) -> Prior:
    """A prior over `inputs`, from a prior, a vector in table order, or None for uniform.

    A Series or a DataFrame is matched by its labels. A model of other real inputs is dropped.
    """
    variables = discrete(inputs)
    if prior is None:
        return IndependentPrior(variables)
    if isinstance(prior, Prior):
        if prior.variables != variables:
            raise ValueError(f"Expected a prior over {variables}, got one over {prior.variables}.")
        names = tuple(variable.name for variable in inputs if isinstance(variable, Real))
        if prior.reals is None or prior.reals.names == names:
            return prior
        return prior.without((), np.zeros(len(prior.reals.names)))
    if isinstance(prior, pd.Series | pd.DataFrame) and (cells := _labels(prior, variables)):
        return JointPrior(variables, *cells)
    probs = distributions(prior, "prior probabilities")
    if probs.shape != (combinations(variables),):
        raise ValueError(
            f"Expected a prior with {combinations(variables)} entries, one per input combination, "
            f"got shape {probs.shape}."
        )
    return JointPrior(variables, all_positions(variables), probs)


class ImpossibleInputsError(ValueError):
    """The prior rules out the inputs at these `positions`, which are by name."""

    positions: dict[Any, int]


def impossible(variables: Sequence[Any], given: Mapping[int, int]) -> ValueError:
    """The error for inputs that the prior rules out."""
    states = (f"{variables[i].name} = {variables[i].states[given[i]]!r}" for i in given)
    error = ImpossibleInputsError(
        f"The evidence is impossible: the prior gives {', '.join(states)} probability 0. "
        "net.with_prior(None) is the same network with a uniform prior."
    )
    error.positions = {variables[i].name: position for i, position in given.items()}
    return error


def _labels(
    table: pd.Series | pd.DataFrame, variables: Sequence[Variable]
) -> tuple[Ints, Any] | None:
    """The positions that the labels of a table spell, and its numbers. None if it has no labels."""
    names: list[Any] = [variable.name for variable in variables]
    if isinstance(table, pd.DataFrame):
        # A frame lists the combinations in its columns or its index, or is a cross-table.
        if set(names) < set(table.columns):
            table = table.set_index(names)
        levels = [*range(table.columns.nlevels)]
        table = table.iloc[:, 0] if table.shape[1] == 1 else table.stack(levels, future_stack=True)
    positions = label_positions(table.index, variables)
    return None if positions is None else (positions, table.to_numpy())


def _checked_listing(sizes: list[int], positions: Any, probs: Any) -> tuple[Ints, Floats]:
    probs, rows = distributions(probs, "prior probabilities"), np.array(positions, dtype=np.int64)
    if probs.ndim != 1 or rows.shape != (len(probs), len(sizes)):
        raise ValueError(
            f"Expected a row of {len(sizes)} positions for each prior probability, "
            f"got shapes {rows.shape} and {probs.shape}."
        )
    if ((rows < 0) | (rows >= sizes)).any():
        raise ValueError("Expected the prior's positions to lie among the inputs' states.")
    if len(distinct_rows(rows)[0]) < len(rows):
        raise ValueError("Expected each input combination once in the prior, got repeats.")
    return rows[probs > 0], probs[probs > 0]


def _table(parents: tuple[int, ...], probs: Floats) -> ConditionalTable:
    with np.errstate(divide="ignore"):
        return ConditionalTable(parents, np.log(probs))
