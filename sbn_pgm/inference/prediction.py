"""Predictions for the rows of a table: probabilities, and the most probable combination."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY, Device
from sbn_pgm.inference.exact.rows import chunks
from sbn_pgm.inference.predictor import Goal, Prediction, entropy_of, predict_arrays
from sbn_pgm.inference.questions import check_roles, named_nodes
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.support import naming_rows
from sbn_pgm.model import Name, Network
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import check_table_size, combinations
from sbn_pgm.model.schema import (
    Unknown,
    decode,
    encode,
    encode_inputs,
    find_columns,
    find_name,
    state_index,
)

__all__ = ["predict", "predict_proba"]

Names = Name | Iterable[Name] | None


def predict_proba(
    net: Network,
    rows: pd.DataFrame,
    *,
    joint: bool = False,
    given: Names = (),
    variables: Names = None,
    unknown: Unknown = "error",
    samples: int = 256,
    seed: Seed = None,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
) -> pd.DataFrame:
    """The probability of each state of each output, for each of `rows`, on their index.

    The columns are (output, state). The result is exact where a plan fits the limits, and otherwise
    estimated, which `attrs["exact"]` tells. An estimate has the largest standard error of its cells
    in `attrs["standard_error"]`. That is at most 0.01, or else `TooLargeError` is raised.

    Args:
        net: The network.
        rows: A column for each input; other columns are ignored. A missing input is averaged over,
            under the network's prior.
        joint: Whether to give a column for each combination of states instead.
        given: Outputs or hidden variables to condition on, in the rows where they are filled.
        variables: What to predict in place of the outputs: any outputs, hidden variables and
            discrete inputs. Such an input needs no column.
        unknown: With "missing", a state that the network has never seen is a gap, not an error.
        samples: The draws with which an estimated row starts.
        seed: Gives other draws. Without it, they are the same in every call.
        max_memory: The bytes that exact inference may take.
        max_cost: The operations that it may take.
        device: A torch device for the layered engine.

    Example:
        >>> from sbn_pgm import Real
        >>> weights = {"flu": {"age": 0.05}, "fever": {"flu": 4.0}}
        >>> net = Network.from_graph(weights, {"flu": -4, "fever": -2}, [Real("age")], ["fever"])
        >>> rows = pd.DataFrame({"age": [20, 70], "fever": [1, None]})
        >>> predict_proba(net, rows)["fever", 1].round(2).tolist()
        [0.16, 0.41]
        >>> predict_proba(net, rows, given="fever", variables="flu")["flu", 1].round(2).tolist()
        [0.27, 0.38]
    """
    nodes, asked = _asked(net, rows, variables)
    if joint:
        advice = "Use predict, or predict_proba without joint, or fewer rows at a time."
        check_table_size(max(1, len(rows)) * combinations(asked), "The result", advice)
        columns = state_index(asked)
    else:
        names = [variable.name for variable in asked for _ in variable.states]
        states = [state for variable in asked for state in variable.states]
        columns = pd.MultiIndex.from_arrays(
            [pd.Index(level, dtype=object) for level in (names, states)],
            names=["output" if variables is None else "variable", "state"],
        )
    values, goal = np.empty((len(rows), len(columns))), Goal.JOINT if joint else Goal.MARGINALS
    options = {"samples": samples, "max_memory": max_memory, "device": device}
    attrs = _fill(values, net, rows, goal, nodes, given, unknown, seed, max_cost, options)
    result = pd.DataFrame(values, rows.index, columns, copy=False)
    result.attrs = attrs
    return result


def predict(
    net: Network,
    rows: pd.DataFrame,
    *,
    given: Names = (),
    variables: Names = None,
    unknown: Unknown = "error",
    samples: int = 1000,
    seed: Seed = None,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
) -> pd.DataFrame:
    """The most probable combination of output states for each of `rows`, a column an output.

    Where the outputs are many, a search takes the place of a table of all their combinations.
    `attrs["exact"]` is true if every combination is proven to be the most probable.

    Args:
        net: The network.
        rows: A column for each input, as for `predict_proba`.
        given: Outputs or hidden variables to condition on. Their filled cells are kept.
        variables: The variables to predict together, in place of the outputs. All others that are
            not observed are summed out.
        unknown: As for `predict_proba`.
        samples: As for `predict_proba`.
        seed: As for `predict_proba`.
        max_memory: As for `predict_proba`.
        max_cost: As for `predict_proba`.
        device: As for `predict_proba`.

    Example:
        >>> from sbn_pgm import Real, Variable
        >>> net = Network([([[0.1]], [-4.0])], [Real("age")], [Variable("ill", ["no", "yes"])])
        >>> predict(net, pd.DataFrame({"age": [25, 62]}))["ill"].tolist()
        ['no', 'yes']
    """
    nodes, asked = _asked(net, rows, variables)
    positions = np.empty((len(rows), len(nodes)), dtype=np.int64)
    options = {"samples": samples, "max_memory": max_memory, "device": device}
    attrs = _fill(positions, net, rows, Goal.MODE, nodes, given, unknown, seed, max_cost, options)
    result = decode(asked, positions)
    result.index, result.attrs = rows.index, attrs
    return result


def _asked(net: Network, rows: pd.DataFrame, variables: Names) -> tuple[list[int], list[Any]]:
    """The nodes that are asked for, and their variables."""
    check_network(net)
    if not isinstance(rows, pd.DataFrame):
        raise ValueError(f"Expected the rows as a DataFrame, got a {type(rows).__name__}.")
    graph = net.graph
    if variables is None:
        return list(range(graph.first_output, graph.node_count)), list(net.outputs)
    nodes = _nodes(net, "variables", variables)
    if not nodes:
        raise ValueError("Expected one or more variables, got none.")
    check_roles(graph, nodes, [], [])
    return nodes, [*map(graph.variable, nodes)]


def _nodes(net: Network, argument: str, names: Any) -> list[int]:
    if isinstance(names, Mapping):
        raise ValueError(f"Expected names as {argument}, got a dict; rows holds the states.")
    return [] if names is None else named_nodes(net.graph, names)


def _fill(
    values: Any,
    net: Network,
    rows: pd.DataFrame,
    goal: Goal,
    asked: Sequence[int],
    given: Names,
    unknown: Unknown,
    seed: Seed,
    max_cost: float,
    options: dict[str, Any],
) -> dict[str, Any]:
    """Write each row's answer into `values`, a chunk at a time, and say how exact they are."""
    graph, labels = net.graph, list(rows.columns)
    seen = sorted({node for node in _nodes(net, "given", given) if node >= graph.first_hidden})
    observed: list[Any] = [*map(graph.variable, seen)]
    absent = [
        n for n in asked if n < graph.first_hidden and not find_name(labels, net.inputs[n].name)
    ]
    inputs = [variable for node, variable in enumerate(net.inputs) if node not in absent]
    find_columns(labels, [v.name for v in inputs + observed], [v.name for v in net.outputs])
    exact, error, options["seed"] = True, 0.0, entropy_of(seed)
    for span, chunk, share in chunks(net, rows):
        x = encode_inputs(inputs, chunk, unknown=unknown)
        if absent:
            x = np.insert(x, np.sort(absent) - np.arange(len(absent)), np.nan, axis=1)
        evidence = dict(zip(seen, encode(observed, chunk, unknown=unknown).T, strict=True))
        options |= {"index": chunk.index, "max_cost": max_cost * share}
        with naming_rows(net, x, chunk.index):
            answer = predict_arrays(net, x, goal, asked, evidence, **options)
        values[span] = answer.values
        exact, error = exact and answer.exact, max(error, answer.standard_error)
    return Prediction(values, exact, error).attrs
