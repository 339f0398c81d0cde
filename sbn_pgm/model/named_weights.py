"""Between a vector of parameters and weights that are named by their variables."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbn_pgm.errors import unknown
from sbn_pgm.model.arrays import Floats, finite
from sbn_pgm.model.graph import Graph
from sbn_pgm.model.variable import Input, Name, Real, Variable

__all__ = ["from_named_weights", "to_named_weights", "unit_labels"]

Weights = Mapping[Name, Mapping[Name, ArrayLike]]


def from_named_weights(
    weights: Weights,
    biases: Mapping[Name, ArrayLike] | None,
    inputs: Iterable[Input | Name],
    outputs: Iterable[Variable | Name] | None,
    hidden: Iterable[Variable | Name],
) -> tuple[Graph, Floats]:
    """The graph and the parameters that the arguments of `Network.from_graph` describe."""
    biases = {} if biases is None else biases
    if not isinstance(weights, Mapping) or not isinstance(biases, Mapping):
        raise ValueError("Expected weights as {node: {parent: weight}}, biases as {node: bias}.")
    for name, parents in weights.items():
        if not isinstance(parents, Mapping):
            raise ValueError(f"Expected {{parent: weight}} for {name!r}, got {parents!r}.")
    sides = _variables(weights, biases, inputs, outputs, hidden)
    variables = {variable.name: variable for side in sides for variable in side}
    for variable in sides[0]:
        if weights.get(variable.name) or variable.name in biases:
            raise ValueError(f"Expected no weights and no bias for the input {variable.name!r}.")

    edges = [(name, v.name) for v in sides[1] + sides[2] for name in weights.get(v.name, {})]
    for name, child_name in edges:
        if name not in variables:
            raise unknown(f"parent of {child_name!r}", name, variables)

    graph = Graph.from_edges(edges, *sides)
    wiring, parameters = graph.wiring, np.zeros(graph.wiring.size)
    units = {name: graph.units_of([graph.node(name)]) for name in variables}
    for child in sides[1] + sides[2]:
        bias = _unit_bias(child, biases.get(child.name, 0.0))
        if parents := weights.get(child.name, {}):
            parts = [_unit_weights(variables[name], child, parents[name]) for name in parents]
            blocks, constants = zip(*parts, strict=True)
            places = wiring.places(units[child.name], np.concatenate([units[n] for n in parents]))
            parameters[places] = np.concatenate(blocks).T
            # Adding 0 would turn a bias of −0.0 into 0.0.
            bias = sum(constants, bias) if np.any(constants) else bias
        parameters[wiring.bias_index(units[child.name])] = bias
    return graph, parameters


def to_named_weights(graph: Graph, parameters: Floats) -> pd.DataFrame:
    """The frame of `Network.to_frame`, with each unit's bias before its weights."""
    wiring = graph.wiring
    names, states = (np.append(labels, [None]) for labels in unit_labels(graph))
    units = np.arange(wiring.widths[0], wiring.units)
    children = np.concatenate([wiring.children, units])
    parents = np.concatenate([wiring.parents, np.full(len(units), -1)])
    order = np.lexsort((parents, children))
    children, parents = children[order], parents[order]
    labels = {
        "child": names[children],
        "child_state": states[children],
        "parent": names[parents],
        "parent_state": states[parents],
    }
    return pd.DataFrame(labels, dtype=object).assign(weight=parameters[order])


def unit_labels(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """For each unit, the name of its variable and the state in which it is on, as objects."""
    names: list[object] = []
    states: list[object] = []
    for variable, width in zip(graph.variables, np.diff(graph.unit_starts).tolist(), strict=True):
        names += [variable.name] * width
        if isinstance(variable, Real):
            states.append(None)
        elif variable.size <= 2 or width == variable.size:
            states += variable.states[variable.size - width :]
        else:
            states += [f"bit {number}" for number in range(1, width + 1)]
    return np.array(names, dtype=object), np.array(states, dtype=object)


def _variables(
    weights: Weights,
    biases: Mapping[Name, ArrayLike],
    inputs: Iterable[Input | Name],
    outputs: Iterable[Variable | Name] | None,
    hidden: Iterable[Variable | Name],
) -> tuple[list[Any], list[Any], list[Any]]:
    """The inputs, the outputs and the hidden variables. A bare name's bias tells its states."""

    def declared(side: Any) -> list[Any]:
        variables = []
        for item in [side] if isinstance(side, Input | Name) else side:
            if not isinstance(item, Input):
                bias = finite(biases.get(item, 0.0), f"the bias of {item!r}")
                item = Variable(item, range(len(bias) if bias.ndim else 2))
            variables.append(item)
        return variables

    inputs, hidden, known_outputs = declared(inputs), declared(hidden), declared(outputs or ())
    known = {variable.name for variable in inputs + hidden + known_outputs}
    others = declared(name for name in dict.fromkeys([*weights, *biases]) if name not in known)
    if outputs is None:
        return inputs, others, hidden
    # A misspelt output would become a hidden unit, and leave the true output a fair coin.
    parents = {name for of_child in weights.values() for name in of_child}
    mentioned = parents | {*weights, *biases}
    if unmentioned := [v.name for v in known_outputs if v.name not in mentioned]:
        for variable in others:
            if variable.name not in parents:
                raise unknown("node", variable.name, unmentioned)
    return inputs, known_outputs, hidden + others


def _unit_bias(child: Variable, bias: ArrayLike) -> Floats:
    """A bias for each of the child's units."""
    values = finite(bias, f"the bias of {child.name!r}")
    if values.shape not in ((), (child.size,)):
        raise ValueError(
            f"Expected one number, or one for each of its {child.size} states, as the bias of "
            f"{child.name!r}, got shape {values.shape}."
        )
    if not values.ndim:
        return values[None] if child.size == 2 else _on_units(np.full(child.size, values))
    return _on_units(values)


def _unit_weights(parent: Input, child: Variable, weight: ArrayLike) -> tuple[Floats, Floats]:
    """The parent's units × the child's units, and what is left over for the child's biases."""
    values = finite(weight, f"the weight from {parent.name!r} to {child.name!r}")
    is_real = isinstance(parent, Real)
    size = 1 if isinstance(parent, Real) else parent.size
    from_parent = [(size,)] * (not is_real) + [()] * (is_real or size == 2)
    to_child = [()] if child.size == 2 else [(child.size,)]
    shapes = [first + last for first in from_parent for last in to_child]
    # As in a softmax, a binary child may also have a logit for each of its two states.
    is_softmax = child.size != 2 or values.shape == (size, 2)
    if values.shape not in shapes and not (is_softmax and values.shape == (size, child.size)):
        raise ValueError(
            f"Expected the weight from {parent.name!r} to {child.name!r} to have the shape "
            f"{' or '.join(map(str, shapes))}, got {values.shape}."
        )
    rows = _on_units(values.reshape(-1, child.size)) if is_softmax else values.reshape(-1, 1)
    if is_real or len(rows) != size or size > 2:
        return rows, np.zeros(rows.shape[1])
    # The first state of a binary or a constant parent has no unit.
    return rows[1:] - rows[0], rows[0]


def _on_units(logits: Floats) -> Floats:
    """From a last axis over a node's states to one over its units."""
    return logits if logits.shape[-1] > 2 else logits[..., 1:] - logits[..., :1]
