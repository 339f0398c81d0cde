"""A graph's free parameters: its weights and biases against each variable's first state.

One-hot parents and softmax nodes have a unit to spare, so many vectors of parameters give the same
network. The coefficients are the differences among them that do not change.
"""

import numpy as np
import pandas as pd
from scipy import linalg

from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.learning.parameterization import Logits, Parameterization, Weights
from sbn_pgm.model import Graph, Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import MISSING, combinations
from sbn_pgm.model.named_weights import unit_labels
from sbn_pgm.model.variable import discrete

__all__ = ["COLLINEAR", "MAX_VALUES", "contrasts", "count_free", "has_codes", "reference_units"]

MAX_VALUES = 4096
"""The side of the largest dense matrix here. Its eigenvectors take ten seconds."""
COLLINEAR = 1e-11
"""A combination of standardised parents is 0 but for rounding, if its mean square is below this."""


def has_codes(graph: Graph) -> bool:
    """Whether some variable of over two states is spelt in a binary code, and not one-hot."""
    return bool(((graph.sizes > 2) & (np.diff(graph.unit_starts) < graph.sizes)).any())


def reference_units(graph: Graph) -> np.ndarray:
    """A mask of the units of first states. A binary variable's first state has no unit."""
    return np.isin(np.arange(graph.wiring.units), graph.unit_starts[:-1][graph.sizes > 2])


def count_free(trained: Parameterization, rows: Observations | None) -> int:
    """The free parameters of a construction's tables, or the `contrasts` less redundant ones."""
    graph = trained.graph
    free = np.where(graph.sizes > 0, graph.sizes - 1, 1)
    counts = free * (1 + graph.edges @ free)
    if not isinstance(trained, Logits):
        if has_codes(graph):
            return graph.wiring.size
        if rows is not None and isinstance(trained, Weights):
            counts -= free * _redundant(trained, rows)
        return int(counts[graph.first_hidden :].sum())
    # Some of the logits belong to codes that no state uses.
    if isinstance(trained.sharing, Sharing):
        return combinations(discrete(graph.inputs)) * (combinations(graph.outputs) - 1)
    for node, parents in trained.sharing.families.items():
        counts[node] = free[node] * graph.sizes[parents].prod()
    return int(counts[graph.first_output :].sum())


def _redundant(weights: Weights, rows: Observations) -> np.ndarray:
    """For each node, how many of its observed parents' units are constant or follow from others."""
    graph, rng = weights.graph, np.random.default_rng(0)
    is_seen = (graph.node_of < graph.first_hidden) | (graph.node_of >= graph.first_output)
    units = np.intersect1d(np.flatnonzero(is_seen & ~reference_units(graph)), graph.wiring.parents)
    found = np.zeros(graph.node_count, dtype=np.int64)
    if len(units) > MAX_VALUES:
        return found
    kept, squares = np.flatnonzero((rows.y != MISSING).any(axis=1)), 0
    for chunk in np.array_split(kept, 1 + len(kept) // MAX_VALUES):
        design = weights.standard.of_rows(graph, rows.take(chunk))[:, units]
        # A gap may hold anything, so no relation is taken to hold there.
        design[np.isnan(design)] = rng.standard_normal(np.isnan(design).sum())
        design = np.c_[design, np.ones(len(design))]
        squares += design.T @ design / len(kept)
    variances, axes = np.linalg.eigh(squares)
    relations = axes[:-1, variances < COLLINEAR]
    for node in range(graph.first_hidden, graph.node_count):
        # Only the relations that need no other unit are among this node's parents.
        others = relations[~np.isin(graph.node_of[units], graph.parents(node))]
        found[node] = relations.shape[1] - (linalg.svdvals(others) > COLLINEAR**0.5).sum()
    return found


def contrasts(graph: Graph) -> tuple[pd.DataFrame, Floats]:
    """The coefficients' labels, each bias before its weights, and coefficients × parameters."""
    wiring, (names, states) = graph.wiring, unit_labels(graph)
    is_reference = reference_units(graph)

    def differences(node: int) -> Floats:
        units = np.eye(len(graph.units_of([node])))
        return units[1:] - units[0] if graph.sizes[node] > 2 else units

    labels, matrices = [], []
    for node in range(graph.first_hidden, graph.node_count):
        children, parents = graph.units_of([node]), graph.units_of(graph.parents(node))
        of_parents = linalg.block_diag([[1.0]], *map(differences, graph.parents(node)))
        # The bias is the logit where every parent is in its first state, or is 0.
        of_parents[0, 1:] = is_reference[parents]
        block = np.kron(differences(node), of_parents)
        places = np.c_[wiring.bias_index(children), wiring.places(children, parents)]
        matrices.append(np.zeros((len(block), wiring.size + 1)))
        matrices[-1][:, places.ravel()] = block
        sources = [(None, None), *((names[p], states[p]) for p in parents if not is_reference[p])]
        labels += [
            (names[c], states[c], *p) for c in children if not is_reference[c] for p in sources
        ]
    columns = ["child", "child_state", "parent", "parent_state"]
    return pd.DataFrame(labels, None, columns, object), np.vstack(matrices)[:, :-1]
