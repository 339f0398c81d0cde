"""A graph's free parameters: its weights and biases against each variable's first state.

One-hot parents and softmax nodes have a unit to spare, so many vectors of parameters give the same
network. The coefficients are the differences among them that do not change.
"""

import numpy as np
import pandas as pd
from scipy import linalg

from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.learning.parameterization import Logits, Parameterization
from sbn_pgm.model import Graph
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.named_weights import unit_labels
from sbn_pgm.model.variable import discrete

__all__ = ["contrasts", "count_free", "has_codes", "reference_units"]


def has_codes(graph: Graph) -> bool:
    """Whether some variable of over two states is spelt in a binary code, and not one-hot."""
    return bool(((graph.sizes > 2) & (np.diff(graph.unit_starts) < graph.sizes)).any())


def reference_units(graph: Graph) -> np.ndarray:
    """A mask of the units of first states. A binary variable's first state has no unit."""
    return np.isin(np.arange(graph.wiring.units), graph.unit_starts[:-1][graph.sizes > 2])


def count_free(trained: Parameterization) -> int:
    """The number of free parameters: of a construction's tables, or the rows of `contrasts`."""
    graph = trained.graph
    free = np.where(graph.sizes > 0, graph.sizes - 1, 1)
    counts = free * (1 + graph.edges @ free)
    if not isinstance(trained, Logits):
        return graph.wiring.size if has_codes(graph) else int(counts[graph.first_hidden :].sum())
    # Some of the logits belong to codes that no state uses.
    if isinstance(trained.sharing, Sharing):
        return combinations(discrete(graph.inputs)) * (combinations(graph.outputs) - 1)
    for node, parents in trained.sharing.families.items():
        counts[node] = free[node] * graph.sizes[parents].prod()
    return int(counts[graph.first_output :].sum())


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
