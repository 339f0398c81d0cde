"""A pgmpy model as a network, from the tables and weights that it holds now."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
from pgmpy.models import DiscreteBayesianNetwork
from scipy import sparse

from sbn_adapters.pgmpy.cpd import has_weights, logistic_table
from sbn_adapters.pgmpy.kernels import joint_of
from sbn_adapters.pgmpy.logistic import solve_weights
from sbn_adapters.pgmpy.nodes import Node, Nodes
from sbn_adapters.pgmpy.priors import ROWS, exported_prior
from sbn_adapters.pgmpy.sum_chains import MAX_SHIFT, parse_state, running_sums
from sbn_adapters.pgmpy.tables import check_columns, values_of
from sbn_adapters.pgmpy.units import bit_of, spelled
from sbn_pgm.errors import DataWarning, listing
from sbn_pgm.model import JointPrior, Network, Prior, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.variable import checked_variables

__all__ = ["from_pgmpy"]

Terms = tuple[dict[Node, Floats], Floats]
"""A node's weights by parent, each [parent's units, own units], and its biases, [own units].

A binary node is one unit, and any other has a unit for each state.
"""


def from_pgmpy(
    model: DiscreteBayesianNetwork,
    inputs: Iterable[Node] | None = None,
    outputs: Iterable[Node] | None = None,
) -> Network:
    """The layered network of sigmoid units that `model` is, with its names, states and prior.

    For a model of any other kind, use `kernel_from_pgmpy`.

    Args:
        model: Its tables are `SigmoidCPD`s, `SoftmaxCPD`s or plain tables that are logistic. Only
            inputs and outputs may have over two states.
        inputs: By default the variables that start the graph, in the model's order.
        outputs: By default the variables that end it.

    Example:
        >>> from sbn_adapters import to_pgmpy
        >>> net = Network([([[4.0], [-4.0]], [-2.0, 2.0]), ([[3.0, -3.0]], [0.0])])
        >>> from_pgmpy(to_pgmpy(net)) == net
        True
    """
    nodes = Nodes(model)
    starts, ends = nodes.listed(inputs), nodes.listed(outputs)
    if inputs is None:
        starts = [node for node in nodes.inputs if node not in ends]
    if outputs is None:
        ends = [node for node in nodes.own if not nodes.children[node] and node not in starts]
    xs, ys = checked_variables(map(nodes.variable, starts), map(nodes.variable, ends))
    prior = _prior(nodes, xs, model.graph.get(ROWS))
    first, last = _side(nodes, xs, is_input=True), _side(nodes, ys, is_input=False)
    others = {*starts, *first, *(set(ends) - set(last)), *nodes.sums, nodes.prior, nodes.source}
    guessed: list[Node] = []
    terms = {}
    for node in nodes.cpds:
        if node not in others:
            if (size := len(nodes.states[node])) != 2 and node not in last:
                raise _refusal(node, f"has {size} state(s), and a hidden unit has 2")
            terms[node] = _terms(nodes, node, guessed)
    layers = _layers(nodes, terms, first, last)
    net = Network([_matrices(nodes, terms, *pair) for pair in pairwise(layers)], xs, ys, prior)
    if guessed:
        warnings.warn(
            f"The tables of {listing(guessed)} hold probabilities that round to 0, which leaves "
            "some weights open. These weights give the same tables, but may not be the original.",
            DataWarning,
            stacklevel=2,
        )
    return net


def _refusal(node: Node, reason: str) -> ValueError:
    return ValueError(
        f"Expected a layered network of sigmoid units, but {node!r} {reason}. For any other "
        "Bayesian network, use kernel_from_pgmpy and construct a network from its result."
    )


def _prior(nodes: Nodes, inputs: Sequence[Variable], rows: float | None) -> Prior:
    names: list[Node] = [variable.name for variable in inputs]
    for name in names:
        check_columns(nodes.cpds[name])
        if strangers := set(nodes.parents[name]) - {*names, nodes.prior}:
            raise _refusal(name, f"is an input, and depends on {listing(strangers)}")
    if (prior := exported_prior(nodes, inputs, rows)) is not None:
        return prior
    joint = joint_of(nodes, inputs)
    return JointPrior(inputs, np.argwhere(joint), joint[joint > 0])


def _side(nodes: Nodes, variables: Sequence[Variable], is_input: bool) -> list[Node]:
    """The nodes of the first or the last layer: the variables themselves, or their bits."""
    coded = any(variable.name in nodes.bits for variable in variables)
    side: list[Node] = []
    for variable in variables:
        if coded and variable.size > 2:
            side += _bits(nodes, variable, is_input)
        elif variable.size > 1:
            side.append(variable.name)
    return side


def _bits(nodes: Nodes, variable: Variable, is_input: bool) -> list[Node]:
    """The binary nodes that spell a variable, once their tables are known to do just that."""
    name, size = variable.name, variable.size
    if len(bits := nodes.bits.get(name, [])) != variable.bits:
        raise _refusal(name, f"has {size} states and no binary nodes that spell them")
    if not is_input:
        _expect(nodes, name, bits, spelled(size), "is not the number that its bits spell")
    for number, bit in enumerate(bits if is_input else []):
        _expect(nodes, bit, [name], bit_of(size, number), f"is not a bit of {name!r}")
    return bits


def _expect(nodes: Nodes, node: Node, parents: list[Node], table: Floats, reason: str) -> None:
    if set(nodes.parents[node]) == set(parents):
        cpd = nodes.cpds[node]
        axes = [cpd.variables.index(name) for name in (node, *parents)]
        held = values_of(cpd).transpose(axes).ravel()
        # pgmpy may have been set to keep its tables in float32.
        single = np.array_equal(held, table.ravel().astype(np.float32))
        if single or (held.size == table.size and np.allclose(held, table.ravel(), 1e-12, 1e-300)):
            return
    raise _refusal(node, reason)


def _terms(nodes: Nodes, node: Node, guessed: list[Node]) -> Terms:
    cpd, parents = nodes.cpds[node], nodes.parents[node]
    if len(parents) == 1 and parents[0] in nodes.sums:
        return _chain_terms(nodes, node)
    if has_weights(cpd):
        bias = np.atleast_1d(cpd.bias)
        per_state = [weight.reshape(-1, len(bias)) for weight in cpd.state_weights.values()]
    else:
        try:
            # Among named hidden units a 0 is underflow; anywhere else it is meant.
            per_state, bias, determined = solve_weights(values_of(cpd), guess=bool(nodes.hidden))
        except ValueError as error:
            raise _refusal(node, f"has a table that is not logistic: {error}") from None
        guessed += [] if determined else [node]
    if len(bias) == 2:
        per_state, bias = [np.diff(weight) for weight in per_state], np.diff(bias)
    weights = {}
    for parent, weight in zip(parents, per_state, strict=True):
        if len(weight) <= 2:
            # A binary parent adds nothing in its first state, so that weight joins the bias.
            bias = np.where(weight[0], bias + weight[0], bias)
            weight = weight[1:] - weight[0]
        if weight.any():
            weights[parent] = weight
    return weights, bias


def _chain_terms(nodes: Nodes, unit: Node) -> Terms:
    """The weights that a chain's states name, once its tables are known to add just those."""
    links: list[Node] = []
    parents: list[Node] = []
    named: list[tuple[float, float]] = []
    before, reason = nodes.parents[unit], "is no longer a running sum of the weights in its states"
    while before:
        link = before[0]
        before = [parent for parent in nodes.parents[link] if parent in nodes.sums]
        own = [parent for parent in nodes.parents[link] if parent not in nodes.sums]
        if len(own) != 1 or (state := parse_state(nodes.states[link][0])) is None:
            raise _refusal(link, reason)
        links.insert(0, link)
        parents.insert(0, own[0])
        named.insert(0, state)
    weights, bias = [weight for weight, _ in named], named[0][1]
    chain = running_sums(weights, bias) if np.isfinite([bias, *weights]).all() else None
    if chain is None or len(set(parents)) < len(parents):
        raise _refusal(links[-1], reason)
    for number, (link, expected) in enumerate(zip(links, chain, strict=True)):
        _expect(
            nodes, link, [*links[number - 1 : number], parents[number]], expected.table(), reason
        )
    cpd = nodes.cpds[unit]
    shift = cpd.bias if has_weights(cpd) and np.ndim(cpd.bias) == 0 else 0.0
    if abs(shift) > MAX_SHIFT:
        raise _refusal(unit, f"has a bias beyond ±{MAX_SHIFT} on top of its running sums")
    table = logistic_table([chain[-1].logits], shift)
    _expect(nodes, unit, links[-1:], table, "is not the sigmoid of its running sum")
    matrices = np.reshape(weights, (-1, 1, 1))
    return dict(zip(parents, matrices, strict=True)), np.array([bias + shift if shift else bias])


def _layers(
    nodes: Nodes, terms: Mapping[Node, Terms], first: list[Node], last: list[Node]
) -> list[list[Node]]:
    """The units of each layer. Every connection must span exactly one."""
    steps: dict[Node, list[tuple[Node, int]]] = {unit: [] for unit in (*first, *terms)}
    for unit, (weights, _) in terms.items():
        for parent in weights:
            if parent not in steps:
                raise _refusal(unit, f"depends on {parent!r}, which is not a unit")
            steps[unit].append((parent, -1))
            steps[parent].append((unit, 1))
    hidden = [unit for unit in terms if unit not in last]
    # The earliest layer for each unit comes first, so that a refusal names a unit that skips one.
    earliest = dict.fromkeys(first, 0)
    for unit in TopologicalSorter({unit: terms[unit][0] for unit in terms}).static_order():
        if unit in terms:
            named = nodes.hidden.get(unit, (1, 0))[0] if unit not in last else 1
            earliest[unit] = max([named, *(earliest[parent] + 1 for parent in terms[unit][0])])
    depth = max([nodes.depth, *(earliest[u] for u in last), *(earliest[u] + 1 for u in hidden)])
    level: dict[Node, int] = dict.fromkeys(first, 0) | dict.fromkeys(last, depth)
    level |= {unit: earliest[unit] for unit in hidden if unit in nodes.hidden}
    stack, loose = list(level), iter(hidden)
    while stack or (stack := next(([u] for u in loose if u not in level), [])):
        unit = stack.pop()
        level.setdefault(unit, earliest[unit])
        for other, step in steps[unit]:
            fresh = other not in level and 0 < level[unit] + step < depth
            if fresh:
                level[other] = level[unit] + step
                stack.append(other)
            elif level.get(other) != level[unit] + step:
                parent, child = (unit, other)[::step]
                raise _refusal(child, f"has the parent {parent!r}, which is not one layer before")
    layers: list[list[Node]] = [first, *([] for _ in range(depth - 1)), last]
    for unit in sorted(hidden, key=lambda unit: nodes.hidden.get(unit, (0, np.inf))[1]):
        layers[level[unit]].append(unit)
    return layers


def _matrices(
    nodes: Nodes, terms: Mapping[Node, Terms], parents: list[Node], layer: list[Node]
) -> tuple[sparse.coo_array, Floats]:
    """The weights, units × parents, and the biases of one layer."""
    sizes = [len(nodes.states[parent]) for parent in parents]
    starts = np.cumsum([0, *(size if size > 2 else 1 for size in sizes)])
    first_column = dict(zip(parents, starts.tolist(), strict=False))
    entries = []
    biases: list[float] = []
    for node in layer:
        for parent, weight in terms[node][0].items():
            for (column, row), value in np.ndenumerate(weight):
                entries.append((len(biases) + row, first_column[parent] + column, value))
        biases += terms[node][1].tolist()
    rows, columns, values = np.reshape(entries, (-1, 3)).T
    places = rows.astype(int), columns.astype(int)
    return sparse.coo_array((values, places), shape=(len(biases), starts[-1])), np.array(biases)
