"""The model of the inputs that `fit` stores. It keeps strong dependence, and no rare row.

The discrete inputs get a Chow–Liu tree, beside the common combinations that the tree misses. The
real ones get a normal distribution, whose mean depends on a few of the discrete ones. Counts below
`FEWEST` are never stored, and others are rounded so that no difference of them gives one away.
docs/methods/inputs.md has the formulas.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING, all_positions, combinations
from sbn_pgm.model.covariance import FEWEST, estimate_gaussian, standardised
from sbn_pgm.model.gaussian import Gaussian
from sbn_pgm.model.prior import IndependentPrior, Prior
from sbn_pgm.model.tree import ROOT, Tree, spanning_forest
from sbn_pgm.model.uniforms import uniforms
from sbn_pgm.model.variable import Input, Real, Variable, discrete

__all__ = ["estimate_prior"]

_MAX_INPUTS = 2048
"""More discrete inputs than this are independent, and so are more real ones."""
_MAX_ROWS, _MAX_CELLS = 2**16, 2**23
"""A larger table is sampled."""
_MAX_LISTED = 4096
_MAX_GROUPS = 256
"""The most combinations of the discrete inputs on which the real ones depend."""
_LARGE_COUNT = 50
"""A table with this mean count keeps its frequencies, even if a tree would do."""


class _Rows(NamedTuple):
    positions: Ints
    values: Floats
    weights: Floats
    observations: Floats


def estimate_prior(
    inputs: Sequence[Input],
    x: Any,
    counts: Floats,
    earlier: Prior | None = None,
    observations: Floats | None = None,
) -> Prior:
    """The prior over `inputs`, from their values `x`, in which some may be missing.

    Args:
        inputs: The variables of the columns of `x`.
        x: Rows × inputs, dense or sparse.
        counts: What each row weighs.
        earlier: The prior of a network that is trained further. Its rows are pooled with these.
        observations: How many individuals each row stands for, by default its count.
    """
    variables, reals = discrete(inputs), [v for v in inputs if isinstance(v, Real)]
    observations = counts if observations is None else observations
    if (observations % 1).any() and observations.sum() < 101:
        # A table of shares or percentages has no individuals to protect.
        observations = observations * 1e6 / observations.sum()
    is_wide, total = len(reals) > _MAX_INPUTS, float(observations.sum())
    rows = _sample(inputs, x, _trimmed(counts, observations), observations, not is_wide)
    if earlier is not None and (earlier.rows or earlier != IndependentPrior(variables)):
        # A prior that was not counted weighs as much as the new rows.
        rows = _pooled(rows, earlier, old := earlier.rows or total, old / total)
        total += old
    rows = rows._replace(weights=rows.weights * rows.observations.sum() / rows.weights.sum())
    names, means = [v.name for v in reals], [v.mean for v in reals if v.mean is not None]
    gaussian, grouping = None, list[int]()
    if reals and not is_wide:
        centres, scales, z = standardised(rows.values, rows.weights, rows.observations)
        grouping, by_row, by_group = _grouping(variables, rows, z)
        moments = estimate_gaussian(np.c_[by_row, z], by_group, rows.weights, rows.observations)
        gaussian = Gaussian(names, centres, scales, *moments)
    elif reals and len(means) == len(reals):
        gaussian = Gaussian(names, means, [variable.scale for variable in reals])
    return Prior(
        variables, **_parts(variables, rows, grouping), reals=gaussian, rows=_rounded(total)
    )


def _trimmed(counts: Floats, observations: Floats) -> Floats:
    """The counts, with the heaviest sampling weights cut so that no individual stands out."""
    weights = np.divide(counts, observations, out=np.zeros(len(counts)), where=observations > 0)
    order = np.argsort(-weights)
    rank = np.searchsorted(observations[order].cumsum(), max(FEWEST, observations.sum() / 100))
    return observations * np.minimum(weights, weights[order[min(rank, len(order) - 1)]])


def _sample(
    inputs: Sequence[Input], x: Any, weights: Floats, observations: Floats, with_reals: bool
) -> _Rows:
    """The rows or, if they are many, a sample. Its observations are never more than the table's."""
    is_real = np.array([isinstance(variable, Real) for variable in inputs], dtype=bool)
    columns = np.flatnonzero(~is_real | with_reals)
    if len(weights) > (most := _most_rows(len(columns))):
        hits = np.random.default_rng(0).multinomial(most, weights / weights.sum())
        x, weights = x[hits > 0], hits[hits > 0].astype(np.float64)
        observations = np.minimum(weights, observations[hits > 0])
    x = x[:, columns].toarray() if sparse.issparse(x) else x[:, columns]
    positions = np.nan_to_num(x[:, ~is_real[columns]], nan=MISSING).astype(np.int64, order="F")
    return _Rows(positions, x[:, is_real[columns]].astype(np.float64), weights, observations)


def _most_rows(columns: int) -> int:
    return int(np.clip(_MAX_CELLS // max(columns, 1), 256, _MAX_ROWS))


def _pooled(rows: _Rows, earlier: Prior, count: float, ratio: float) -> _Rows:
    """The rows, and draws that stand for `count` earlier ones and weigh `ratio` times as much."""
    draws = _most_rows(rows.positions.shape[1] + rows.values.shape[1]) // 4
    gaps, values = np.full_like(rows.positions[:1], MISSING), np.full_like(rows.values[:1], np.nan)
    positions, drawn = earlier.draw(gaps, draws, uniforms(draws), values if values.size else None)
    values = values.repeat(draws, axis=0) if drawn is None else drawn[0]
    weights = np.full(draws, rows.weights.sum() * ratio / draws)
    old: Any = positions[0], values, weights, np.full(draws, min(1, count / draws))
    return _Rows(*(np.r_[pair] for pair in zip(rows, old, strict=True)))


def _grouping(
    variables: Sequence[Variable], rows: _Rows, z: Floats
) -> tuple[list[int], Floats, Floats]:
    """The discrete inputs whose combinations are the groups; and, for each row and for each group,
    indicators of the states that the real inputs `z` depend on."""
    is_seen, z = (~np.isnan(z)).astype(np.float64), np.nan_to_num(z)
    chance, scores, features = np.log(max(1, len(variables)) * z.shape[1]) + 1, {}, {}
    for column, variable in enumerate(variables if len(variables) <= _MAX_INPUTS else ()):
        states, kept = rows.positions[:, column], np.flatnonzero(rows.positions[:, column] >= 0)
        shape = variable.size, len(z)
        members = sparse.csr_array((rows.observations[kept], (states[kept], kept)), shape=shape)
        common = np.flatnonzero(members.sum(axis=1) >= FEWEST)
        if variable.size <= _MAX_GROUPS and (freedom := len(common) - 1) > 0:
            sums, counts = members[common] @ z, members[common] @ is_seen + 1e-9
            # The analysis of variance of each real input counts where it is beyond chance.
            between = (sums**2 / counts).sum(axis=0) - sums.sum(axis=0) ** 2 / counts.sum(axis=0)
            excess = between - freedom - np.sqrt(2 * freedom * chance) - chance
            scores[column] = excess.clip(0).sum()
            # The last row, which `MISSING` picks, is that of a gap.
            features[column] = np.r_[np.eye(variable.size)[:, common[1:]], [[np.nan] * freedom]]
    chosen: list[int] = []
    for column in sorted(filter(scores.get, scores), key=lambda column: -scores[column]):
        if combinations([variables[place] for place in (*chosen, column)]) <= _MAX_GROUPS:
            chosen.append(column)
    # The groups take the place of the listed combinations, so a small table is grouped whole.
    is_small = chosen and combinations(variables) <= _MAX_GROUPS
    grouping = chosen + [i for i in range(len(variables)) if is_small and i not in chosen]
    by_row, by_group = (
        np.hstack([cells[:, :0], *(features[c][cells[:, i]] for i, c in enumerate(chosen))])
        for cells in (rows.positions[:, chosen], all_positions([variables[c] for c in grouping]))
    )
    return grouping, by_row, by_group


def _parts(
    variables: Sequence[Variable], rows: _Rows, grouping: Sequence[int] = ()
) -> dict[str, Any]:
    """The arguments of `Prior` that describe the discrete inputs."""
    sizes = np.array([variable.size for variable in variables], dtype=np.int64)
    marginals = [_table(rows, [i], np.full(size, 1 / size)) for i, size in enumerate(sizes)]
    parents, tables = np.full(len(sizes), ROOT), [marginal[None] for marginal in marginals]
    if 1 < len(sizes) <= _MAX_INPUTS:
        parents = spanning_forest(_dependence(rows, sizes), grouping)[0]
    for column in np.flatnonzero(parents != ROOT).tolist():
        parent = int(parents[column])
        pairs = _table(rows, [parent, column], np.outer(marginals[parent], marginals[column]))
        tables[column] = pairs / pairs.sum(axis=1, keepdims=True)
    if not grouping:
        tree = Tree(parents, tables)
        return {"tree": tree} | (_listing(variables, rows, tree) if len(sizes) > 1 else {})
    grouped = [variables[column] for column in grouping]
    # An input departs from its group as often as the rule of succession allows, so that no real
    # value, however odd, can rule out one of its states.
    doubt = 2 / (_rounded(rows.observations.sum()) + 2)
    for column, states in zip(grouping, all_positions(grouped).T, strict=True):
        table = (1 - doubt) * np.eye(sizes[column])[states] + doubt * marginals[column]
        parents[column], tables[column] = len(sizes), table
    parts = _parts(grouped, rows._replace(positions=rows.positions[:, grouping]))
    return {"tree": Tree([*parents, ROOT], [*tables, Prior(grouped, **parts).dense()[None]])}


def _rounded(counts: Any) -> Any:
    """The middle of the run of `FEWEST` whole numbers that each count is in; never 0."""
    return (counts + 1e-6) // FEWEST * FEWEST + FEWEST // 2


def _table(rows: _Rows, columns: list[int], expected: Floats) -> Floats:
    """The joint frequencies of some inputs. Rare cells share their total as is `expected`."""
    cells = rows.positions[:, columns].T
    places: Any = np.ravel_multi_index(cells, expected.shape, "clip")
    places[(cells == MISSING).any(axis=0)] = expected.size
    weights, counts = (np.bincount(places, side, expected.size + 1)[:-1] for side in rows[2:])
    is_rare = counts + 1e-6 < FEWEST
    # A lone input has no other table to be subtracted from.
    if rows.positions.shape[1] > 1:
        weights = weights * _rounded(counts) / np.maximum(counts, 1)
    shares = expected.ravel()[is_rare]
    weights[is_rare] = _rounded(counts[is_rare].sum()) * shares / shares.sum()
    return (weights / weights.sum()).reshape(expected.shape)


def _dependence(rows: _Rows, sizes: Ints) -> Floats:
    """For each pair of inputs, the nats that their table gains over independence, beyond chance."""
    # The work is quadratic in the number of states, so inputs with very many are left out.
    by_size = np.argsort(sizes, kind="stable")
    kept = by_size[sizes[by_size].cumsum() <= 2 * _MAX_INPUTS]
    scores, sizes = np.zeros((len(sizes), len(sizes))), sizes[kept]
    starts, owners = sizes.cumsum() - sizes, np.arange(len(kept)).repeat(sizes)
    pairs, span = np.zeros((len(owners), len(owners)), np.float32), _most_rows(len(owners))
    for start in range(0, len(rows.positions), span):
        cells = rows.positions[start : start + span, kept].astype(np.int16)[:, owners]
        roots = np.sqrt(rows.observations[start : start + span, None], dtype=np.float32)
        one_hot = (cells == np.arange(len(owners)) - starts[owners]) * roots
        pairs += one_hot.T @ one_hot
    # Each pair's margins are those of the rows that observe both.
    margins = np.add.reduceat(pairs, starts, axis=1)
    totals = np.add.reduceat(margins, starts).clip(1e-9)
    expected = (margins / totals[owners])[:, owners] * margins.T[owners]
    # That a rare combination occurred at all must not make an edge.
    pairs = np.where(pairs < FEWEST - 1e-3, np.minimum(pairs, expected), pairs)
    gains = xlogy(pairs, pairs / expected.clip(1e-30)) - pairs + expected
    gains = np.add.reduceat(np.add.reduceat(gains, starts, axis=1), starts)
    scores[np.ix_(kept, kept)] = gains - np.outer(sizes - 1, sizes - 1) - 2 * np.log(len(scores))
    return scores


def _listing(variables: Sequence[Variable], rows: _Rows, tree: Tree) -> dict[str, Any]:
    """The common combinations, their probabilities and their share; nothing if the tree will do."""
    positions, _, weights, counts = (side[(rows.positions != MISSING).all(axis=1)] for side in rows)
    first, numbers = distinct_rows(positions)
    weights, counts = np.bincount(numbers, weights), np.bincount(numbers, counts)
    common = np.argsort(-counts, kind="stable")[: min(_MAX_LISTED, (counts + 1e-6 >= FEWEST).sum())]
    if not len(common):
        return {}
    positions, total, every = positions[first[common]], counts.sum(), combinations(variables)
    rest = _rounded(total - counts[common].sum()) if len(common) < every else 0.0
    frequencies, rest = (side / (weights[common].sum() + rest) for side in (weights[common], rest))
    logs = tree.upward(positions)[0]
    in_tree = np.exp(logs).clip(1e-300)
    # The tree gets the share that gives the unlisted combinations the rest, or as much of that as
    # leaves the listed ones their frequencies.
    wanted = rest / max(1 - in_tree.sum(), 1e-15)
    tree_share = min(wanted, max(rest, (frequencies / in_tree).min()))
    gain = total * (frequencies @ (np.log(frequencies) - logs) + xlogy(rest, wanted))
    probs = (frequencies - tree_share * in_tree).clip(0)
    is_worth_it = gain > len(common) * np.log(total) / 2 or float(total) >= _LARGE_COUNT * every
    if not (is_worth_it and probs.any() and tree_share < 1):
        return {}
    return {"positions": positions, "probs": probs / probs.sum(), "share": 1 - tree_share}
