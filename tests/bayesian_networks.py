"""Random Bayesian networks as pgmpy models, and the ones that ship with pgmpy."""

from importlib.resources import files

import numpy as np
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork


def shipped(name):
    """The path of one of pgmpy's example networks."""
    return str(files("pgmpy.utils") / "example_models" / f"{name}.bif.gz")


def model_of(tables):
    """The model of {node: (parents, table)}, where a table is [first parent, …, node]."""
    model = DiscreteBayesianNetwork()
    model.add_nodes_from(tables)
    for node, (parents, table) in tables.items():
        *sizes, size = np.shape(table)
        names = {n: [f"s{k}" for k in range(np.shape(tables[n][1])[-1])] for n in (node, *parents)}
        model.add_edges_from((parent, node) for parent in parents)
        values = np.reshape(table, (-1, size)).T
        model.add_cpds(TabularCPD(node, size, values, list(parents) or None, sizes or None, names))
    return model


def random_source(seed, nodes=5, states=4, zeros=0.2, most_parents=3):
    """Nodes of 1 to `states` states, listed in no topological order."""
    rng = np.random.default_rng(seed)
    sizes = np.where(rng.random(nodes) < 0.1, 1, rng.integers(2, states + 1, nodes))
    sizes[0], tables = max(sizes[0], 2), {}
    for node in range(nodes):
        parents = rng.permutation(node)[: rng.integers(most_parents + 1)]
        table = rng.dirichlet(np.full(sizes[node], 0.7), sizes[parents])
        table[(rng.random(table.shape) < zeros) & (table < table.max(-1, keepdims=True))] = 0
        tables[f"v{node}"] = [f"v{p}" for p in parents], table / table.sum(-1, keepdims=True)
    return model_of({f"v{node}": tables[f"v{node}"] for node in rng.permutation(nodes)})


def sources(**options):
    return st.builds(
        lambda seed, nodes, zeros: random_source(seed, nodes, zeros=zeros, **options),
        st.integers(0, 2**32 - 1),
        st.integers(1, 6),
        st.sampled_from([0, 0.2, 0.6]),
    )


def joint(model, do=()):
    """The product of the model's tables, an axis for each node. Nodes in `do` have no table."""
    nodes, operands = list(model), []
    for cpd in model.cpds:
        values = np.ones(cpd.values.shape) if cpd.variable in do else cpd.values
        operands += [values, [nodes.index(node) for node in cpd.variables]]
    return np.einsum(*operands, range(len(nodes)))
