"""A pgmpy model as a network, from the tables and weights that it holds now."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
from pgmpy.models import DiscreteBayesianNetwork
from scipy import sparse

from sbn_adapters.pgmpy.cpd import SigmoidCPD, check_columns, sigmoid_table, table_of, values_of
from sbn_adapters.pgmpy.export import bit_of, spelled
from sbn_adapters.pgmpy.kernels import joint_of
from sbn_adapters.pgmpy.logistic import fit_logistic
from sbn_adapters.pgmpy.nodes import Node, Nodes
from sbn_adapters.pgmpy.sums import MAX_SHIFT, parse_state, running_sums
from sbn_pgm.errors import DataWarning, listing
from sbn_pgm.model import IndependentPrior, JointPrior, Network, Prior, Variable
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.variable import checked_variables

__all__ = ["from_pgmpy"]

Terms = tuple[dict[Node, float], float]
"""A unit's weights by parent, and its bias."""


def from_pgmpy(
    model: DiscreteBayesianNetwork,
    inputs: Iterable[Node] | None = None,
    outputs: Iterable[Node] | None = None,
) -> Network:
    """The layered network of sigmoid units that `model` is, with its names, states and prior.

    Units may be `SigmoidCPD`s or plain logistic tables. By default the inputs are the variables
    that start the graph and the outputs those that end it, in the model's order. For a model of
    any other kind, use `kernel_from_pgmpy`.
    """
    nodes = Nodes(model)
    starts, ends = nodes.listed(inputs), nodes.listed(outputs)
    if inputs is None:
        starts = [node for node in nodes.inputs if node not in ends]
    if outputs is None:
        ends = [node for node in nodes.own if not nodes.children[node] and node not in starts]
    xs, ys = checked_variables(map(nodes.variable, starts), map(nodes.variable, ends))
    prior = _prior(model, nodes, xs)
    first = [unit for variable in xs for unit in _units_of(nodes, variable, is_input=True)]
    last = [unit for variable in ys for unit in _units_of(nodes, variable, is_input=False)]
    others = {*starts, *first, *(v.name for v in ys if v.size != 2), *nodes.sums, nodes.prior}
    guessed: list[Node] = []
    terms = {node: _terms(nodes, node, guessed) for node in nodes.cpds if node not in others}
    layers = _layers(nodes, terms, first, last)
    net = Network([_matrices(terms, *pair) for pair in pairwise(layers)], xs, ys, prior)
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


def _prior(model: DiscreteBayesianNetwork, nodes: Nodes, inputs: Sequence[Variable]) -> Prior:
    names: list[Node] = [variable.name for variable in inputs]
    for name in names:
        check_columns(nodes.cpds[name])
        if strangers := set(nodes.parents[name]) - {*names, nodes.prior}:
            raise _refusal(name, f"is an input, and depends on {listing(strangers)}")
    tables = [table_of(nodes.cpds[name]) for name in names]
    if not any(nodes.parents[name] for name in names):
        return IndependentPrior(inputs, map(_normalised, tables))
    if all(nodes.parents[name] == [nodes.prior] for name in names):
        positions = np.column_stack([table.argmax(axis=0) for table in tables])
        certain = all((table.max(axis=0) == 1).all() for table in tables)
        if certain and len(distinct_rows(positions)[0]) == len(positions):
            check_columns(nodes.cpds[nodes.prior])
            return JointPrior(inputs, positions, _normalised(table_of(nodes.cpds[nodes.prior])))
    joint = joint_of(model, nodes, inputs)
    return JointPrior(inputs, np.argwhere(joint), joint[joint > 0])


def _normalised(table: Floats) -> Floats:
    # Probabilities that are right to rounding keep their bits.
    return table.ravel() / (table.sum() if abs(table.sum() - 1) > 1e-12 else 1)


def _units_of(nodes: Nodes, variable: Variable, is_input: bool) -> list[Node]:
    """The binary nodes that spell a variable, once their tables are known to do just that."""
    name, size = variable.name, variable.size
    if size <= 2:
        return [name] * variable.bits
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
        if held.size == table.size and np.allclose(held, table.ravel(), rtol=1e-12, atol=1e-300):
            return
    raise _refusal(node, reason)


def _terms(nodes: Nodes, unit: Node, guessed: list[Node]) -> Terms:
    cpd, parents = nodes.cpds[unit], nodes.parents[unit]
    if len(parents) == 1 and parents[0] in nodes.sums:
        return _chain_terms(nodes, unit)
    for node in unit, *parents:
        if len(nodes.states[node]) != 2:
            raise _refusal(node, f"has {len(nodes.states[node])} state(s), and a unit has 2")
    if isinstance(cpd, SigmoidCPD) and cpd.is_sigmoid():
        weights, bias = {}, cpd.bias
        for parent, weight in cpd.weights.items():
            if isinstance(weight, tuple):
                weights[parent], bias = weight[1] - weight[0], bias + weight[0]
            else:
                weights[parent] = weight
    else:
        try:
            # Among named hidden units a 0 is underflow; anywhere else it is meant.
            terms, determined = fit_logistic(table_of(cpd), guess=bool(nodes.hidden))
        except ValueError as error:
            raise _refusal(unit, f"has a table that is not logistic: {error}") from None
        guessed += [] if determined else [unit]
        weights, bias = dict(zip(parents, terms[1:].tolist(), strict=True)), float(terms[0])
    return {parent: weight for parent, weight in weights.items() if weight}, bias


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
        links, parents, named = [link, *links], [*own, *parents], [state, *named]
    weights, bias = [weight for weight, _ in named], named[0][1]
    chain = running_sums(weights, bias) if np.isfinite([bias, *weights]).all() else None
    if chain is None or len(set(parents)) < len(parents):
        raise _refusal(links[-1], reason)
    for number, (link, expected) in enumerate(zip(links, chain, strict=True)):
        _expect(nodes, link, [*links[:number][-1:], parents[number]], expected.table(), reason)
    cpd = nodes.cpds[unit]
    shift = cpd.bias if isinstance(cpd, SigmoidCPD) and cpd.is_sigmoid() else 0.0
    if abs(shift) > MAX_SHIFT:
        raise _refusal(unit, f"has a bias beyond ±{MAX_SHIFT} on top of its running sums")
    table = sigmoid_table([chain[-1].logits], shift)
    _expect(nodes, unit, links[-1:], table, "is not the sigmoid of its running sum")
    return dict(zip(parents, weights, strict=True)), bias + shift if shift else bias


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
    terms: Mapping[Node, Terms], parents: list[Node], units: list[Node]
) -> tuple[sparse.dok_array, list[float]]:
    columns = {parent: column for column, parent in enumerate(parents)}
    matrix = sparse.dok_array((len(units), len(parents)))
    for row, unit in enumerate(units):
        for parent, weight in terms[unit][0].items():
            matrix[row, columns[parent]] = weight
    return matrix, [terms[unit][1] for unit in units]
