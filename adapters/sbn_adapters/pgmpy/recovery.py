"""A pgmpy model as a network, from the tables and weights that it holds now."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.cpd import has_weights, logistic_table
from sbn_adapters.pgmpy.logistic import solve_weights
from sbn_adapters.pgmpy.nodes import ROWS, Nodes, default_place
from sbn_adapters.pgmpy.priors import exported_prior
from sbn_adapters.pgmpy.sum_chains import MAX_SHIFT, parse_state, running_sums
from sbn_adapters.pgmpy.tables import Node, check_columns, values_of
from sbn_adapters.pgmpy.targets import joint_of
from sbn_adapters.pgmpy.units import bit_of, last_on, spelled
from sbn_pgm.errors import DataWarning, listing
from sbn_pgm.model import Graph, JointPrior, Network, Prior, Variable, Wiring
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.named_weights import from_named_weights
from sbn_pgm.model.variable import checked_variables

__all__ = ["from_pgmpy"]

Terms = tuple[dict[Node, Any], Any]
"""A node's weights by parent, and its bias, as `Network.from_graph` takes them."""


def from_pgmpy(
    model: DiscreteBayesianNetwork,
    inputs: Iterable[Node] | None = None,
    outputs: Iterable[Node] | None = None,
) -> Network:
    """The network that a model of logistic CPDs is, with its names, states and prior.

    An export knows the role of each node. In another model the latent nodes are hidden, the other
    roots are inputs, and the rest are outputs. But if it has no latent node and is drawn in layers,
    only the last layer holds outputs, and those in between become hidden units h1_1, ….

    Args:
        model: Apart from the inputs', its tables are `SigmoidCPD`s, `SoftmaxCPD`s or plain tables
            that are logistic. For any other model, use `construct_from_pgmpy`.
        inputs: The inputs, instead of those. They may depend on each other.
        outputs: The outputs, instead of those. The nodes that are left are hidden.

    Example:
        >>> from sbn_adapters import SigmoidCPD
        >>> model = DiscreteBayesianNetwork([("flu", "fever"), ("fever", "rest")], latents={"flu"})
        >>> model.add_cpds(SigmoidCPD("flu", {}, -2.0), SigmoidCPD("fever", {"flu": 3.0}))
        >>> model.add_cpds(SigmoidCPD("rest", {"fever": 1.5}))
        >>> net = from_pgmpy(model)
        >>> net.hidden_names, [variable.name for variable in net.outputs]
        (('flu',), ['fever', 'rest'])
    """
    nodes = Nodes(model)
    starts, ends = nodes.listed(inputs), nodes.listed(outputs)
    if inputs is None:
        starts = [node for node in nodes.inputs if node not in ends]
    if outputs is None:
        ends = [node for node in nodes.visible if node not in starts]
    named = {*starts, *ends}
    hidden = [node for node in nodes.having("input", "hidden", "output", None) if node not in named]
    xs = tuple(map(nodes.variable, starts))
    prior = _prior(nodes, xs, model.graph.get(ROWS))
    first, last = _side(nodes, starts, is_input=True), _side(nodes, ends, is_input=False)
    # Among an export's hidden units a 0 is underflow; anywhere else it is meant.
    guess = any(default_place(node) or nodes.marks[node] for node in hidden)
    guessed: list[Node] = []
    terms = {node: _terms(nodes, node, guess, guessed) for node in hidden + last}
    units = {*first, *terms}
    for node, (weights, _) in terms.items():
        if strangers := weights.keys() - units:
            raise _refusal(node, f"depends on {listing(strangers)}, which is not a unit")

    is_layered = False
    if outputs is None and not any(nodes.roles.values()):
        leaves = [node for node in ends if not nodes.children[node]]
        inner = [node for node in ends if nodes.children[node]]
        drawn, parameters, _ = _wired(nodes, terms, first, inner, leaves)
        is_layered = drawn.is_layered
    xs, ys = checked_variables(xs, map(nodes.variable, leaves if is_layered else ends))
    if is_layered:
        graph = Graph(drawn.wiring, xs, ys)
    elif recorded := _recorded(nodes, hidden):
        # Passed as outputs, the hidden nodes keep their order.
        hidden, widths = recorded
        flat, parameters, _ = _wired(nodes, terms, first, [], hidden + last)
        widths = [flat.wiring.widths[0], *widths, flat.wiring.widths[-1] - sum(widths)]
        wiring = Wiring(widths, flat.wiring.children, flat.wiring.parents)
        graph = Graph(wiring, xs, ys, _hidden_variables(nodes, hidden))
    else:
        drawn, parameters, hidden = _wired(nodes, terms, first, hidden, last)
        graph = Graph(drawn.wiring, xs, ys, _hidden_variables(nodes, hidden))
    if guessed:
        warnings.warn(
            f"The tables of {listing(guessed)} hold probabilities that round to 0, which leaves "
            "some weights open. These weights give the same tables, but may not be the original.",
            DataWarning,
            stacklevel=2,
        )
    causal = all(nodes.marks[node].get("causes", True) for node in ends)
    return Network.from_parameters(graph, parameters, prior, causal=causal)


def _refusal(node: Node, reason: str) -> ValueError:
    return ValueError(
        f"Expected a network of logistic nodes, but {node!r} {reason}. For any other Bayesian "
        "network use construct_from_pgmpy, or kernel_from_pgmpy for a few of its nodes."
    )


def _prior(nodes: Nodes, inputs: Sequence[Variable], rows: float | None) -> Prior:
    names: list[Node] = [*(variable.name for variable in inputs), *nodes.having("prior")]
    for name in names:
        check_columns(nodes.cpds[name])
        if strangers := set(nodes.parents[name]).difference(names):
            raise _refusal(name, f"is an input, and depends on {listing(strangers)}")
    if (prior := exported_prior(nodes, inputs, rows)) is not None:
        return prior
    joint = joint_of(nodes, inputs)
    return JointPrior(inputs, np.argwhere(joint), joint[joint > 0])


def _side(nodes: Nodes, names: list[Node], is_input: bool) -> list[Node]:
    """The inputs or the outputs, with their bits in the place of those in a binary code."""
    is_coded = not nodes.bits.keys().isdisjoint(names)
    side: list[Node] = []
    for name in names:
        if not is_coded or (size := len(nodes.states[name])) <= 2:
            side.append(name)
            continue
        bits = [bit for _, bit in sorted(nodes.bits.get(name, {}).items())]
        if len(bits) != (size - 1).bit_length():
            raise _refusal(name, f"has {size} states and no binary nodes that spell them")
        if not is_input:
            _expect(nodes, name, bits, spelled(size), "is not the number that its bits spell")
        for number, bit in enumerate(bits if is_input else []):
            _expect(nodes, bit, [name], bit_of(size, number), f"is not a bit of {name!r}")
        side += bits
    return side


def _recorded(nodes: Nodes, hidden: list[Node]) -> tuple[list[Node], list[int]] | None:
    """The hidden nodes layer by layer, and the widths of those, if marks or names tell them."""
    layers = {node: marks["layer"] for node, marks in nodes.marks.items() if marks.get("layer")}
    places = {n: (layers[n], 0) if n in layers else default_place(n) or (0, 0) for n in hidden}
    if not (places or layers) or (0, 0) in places.values():
        return None
    counts = Encoding(_hidden_variables(nodes, hidden)).widths
    units = np.repeat([places[node][0] for node in hidden], counts).astype(np.int64)
    widths = np.bincount(units, minlength=max(layers.values(), default=0))
    return sorted(hidden, key=places.__getitem__), widths[1:].tolist()


def _wired(
    nodes: Nodes, terms: Mapping[Node, Terms], *sides: list[Node]
) -> tuple[Graph, Floats, list[Node]]:
    """The graph of inputs, hidden nodes and outputs, its parameters, and its order of the hidden.

    pgmpy's nodes may be any objects, so the graph has numbers in their place.
    """
    order = [node for side in sides for node in side]
    places = {node: place for place, node in enumerate(order)}
    xs, hidden, ys = ([Variable(places[n], range(len(nodes.states[n]))) for n in s] for s in sides)
    weights: Any = {places[n]: {places[p]: w for p, w in terms[n][0].items()} for n in terms}
    biases: Any = {places[node]: bias for node, (_, bias) in terms.items()}
    graph, parameters = from_named_weights(weights, biases, xs, ys, hidden)
    return graph, parameters, [order[int(place)] for place in graph.hidden_names]


def _hidden_variables(nodes: Nodes, hidden: list[Any]) -> list[Variable]:
    # A file has turned the default states into text.
    return [Variable(n) if nodes.states[n] == ["0", "1"] else nodes.variable(n) for n in hidden]


def _expect(nodes: Nodes, node: Node, parents: list[Node], table: Floats, reason: str) -> None:
    if set(nodes.parents[node]) == set(parents):
        held = nodes.table(node, [node, *parents]).ravel()
        # pgmpy may have been set to keep its tables in float32.
        single = np.array_equal(held, table.ravel().astype(np.float32))
        if single or (held.size == table.size and np.allclose(held, table.ravel(), 1e-12, 1e-300)):
            return
    raise _refusal(node, reason)


def _terms(nodes: Nodes, node: Node, guess: bool, guessed: list[Node]) -> Terms:
    cpd, parents = nodes.cpds[node], nodes.parents[node]
    if len(parents) == 1 and nodes.roles[parents[0]] == "sum":
        return _chain_terms(nodes, node)
    if has_weights(cpd):
        per_state, bias = cpd.state_weights.values(), cpd.bias
    else:
        try:
            per_state, bias, determined = solve_weights(values_of(cpd), guess)
        except ValueError as error:
            raise _refusal(node, f"has a table that is not logistic: {error}") from None
        guessed += [] if determined else [node]
    weights = dict(zip(parents, per_state, strict=True))
    for selector in [parent for parent in parents if nodes.roles[parent] == "selector"]:
        none, *others = weights.pop(selector)
        steps = zip(_selected(nodes, selector), others - none, strict=True)
        weights |= {unit: [0 * step, step] for unit, step in steps if step.any()}
        bias = bias + none
    return weights, bias


def _selected(nodes: Nodes, node: Node) -> list[Node]:
    """The units of a selector, once its tables are known to say which of them is on."""
    units: list[Node] = []
    while nodes.roles[node] == "selector":
        # The units are binary, and the first of them stands in for a selector of one.
        family = sorted(nodes.parents[node], key=lambda parent: -len(nodes.states[parent]))
        table = last_on(len(nodes.states[node]) - 1)
        _expect(nodes, node, family, table, "no longer says which of its units is on")
        node = family[0]
        units.append(family[1])
    return [node, *reversed(units)]


def _chain_terms(nodes: Nodes, unit: Node) -> Terms:
    """The weights that a chain's states name, once its tables are known to add just those."""
    links: list[Node] = []
    parents: list[Node] = []
    named: list[tuple[float, float]] = []
    before, reason = nodes.parents[unit], "is no longer a running sum of the weights in its states"
    while before:
        link = before[0]
        before = [parent for parent in nodes.parents[link] if nodes.roles[parent] == "sum"]
        added = [parent for parent in nodes.parents[link] if parent not in before]
        if len(added) != 1 or (state := parse_state(nodes.states[link][0])) is None:
            raise _refusal(link, reason)
        links.insert(0, link)
        parents.insert(0, added[0])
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
    return dict(zip(parents, weights, strict=True)), bias + shift if shift else bias
