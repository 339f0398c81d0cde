"""Predictions for the rows of a table: probabilities, and the most probable combination."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing
from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY
from sbn_pgm.inference.predictor import Goal, predict_arrays
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.support import check_rows
from sbn_pgm.model import Name, Network, Real
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import MISSING, check_table_size, combinations
from sbn_pgm.model.schema import decode, encode, encode_inputs, find_columns, find_name, state_index
from sbn_pgm.progress import progress_bar

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.engine import Device

__all__ = ["predict", "predict_proba"]

_CHUNK_CELLS = 2**22
"""The cells of a table that are encoded at a time, which bounds the memory."""

Names = Name | Iterable[Name]


def predict_proba(
    net: Network,
    rows: pd.DataFrame,
    *,
    joint: bool = False,
    given: Names = (),
    variables: Names | None = None,
    samples: int = 1000,
    seed: Seed = None,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: "Device" = None,
) -> pd.DataFrame:
    """The probability of each state of each output, for each of `rows`, on their index.

    The columns are (output, state). The result is exact where the plan fits the limits, and
    otherwise sampled. `attrs["exact"]` tells which, and a sampled result has the largest standard
    error of its cells in `attrs["standard_error"]`.

    Args:
        net: The network.
        rows: A column for each input; other columns are ignored. A missing discrete input is summed
            out under the prior, and a missing real one takes its training mean.
        joint: Whether to give a column for each combination of output states instead.
        given: Outputs to condition on, in the rows where their cells are filled.
        samples: The draws for each row, if it is sampled.
        seed: Makes a sampled result repeatable.
        max_memory: The bytes that exact inference may take.
        max_cost: The operations that it may take.
        device: A torch device for exact inference.

    Example:
        >>> from sbn_pgm import Real, Variable
        >>> net = Network([([[0.1]], [-4.0])], [Real("age")], [Variable("ill", ["no", "yes"])])
        >>> predict_proba(net, pd.DataFrame({"age": [40, 62]}))["ill", "yes"].round(2).tolist()
        [0.5, 0.9]
    """
    asked, labels = _asked(net, rows, variables)
    if joint:
        advice = "Use predict, or predict_proba without joint, or fewer rows at a time."
        check_table_size(max(1, len(rows)) * combinations(labels), "The result", advice)
        columns = state_index(labels)
    else:
        names = [variable.name for variable in labels for _ in variable.states]
        states = [state for variable in labels for state in variable.states]
        columns = pd.MultiIndex.from_arrays(
            [pd.Index(level, dtype=object) for level in (names, states)],
            names=["output" if variables is None else "variable", "state"],
        )
    values, goal = np.empty((len(rows), len(columns))), Goal.JOINT if joint else Goal.MARGINALS
    limits = {"max_memory": max_memory, "max_cost": max_cost, "device": device}
    attrs = _fill(values, net, rows, goal, asked, given, seed, samples=samples, **limits)
    return _labelled(pd.DataFrame(values, columns=columns, copy=False), rows, attrs)


def predict(
    net: Network,
    rows: pd.DataFrame,
    *,
    given: Names = (),
    variables: Names | None = None,
    samples: int = 1000,
    seed: Seed = None,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: "Device" = None,
) -> pd.DataFrame:
    """The most probable combination of output states for each of `rows`, a column an output.

    Where the outputs are many, a search takes the place of a table of all their combinations.
    `attrs["exact"]` is true if every combination is proven to be the most probable.

    Args:
        net: The network.
        rows: A column for each input, as for `predict_proba`.
        given: Outputs to condition on. Their filled cells are kept, and their gaps are predicted.
        samples: The draws for each row, if it is sampled.
        seed: Makes a sampled result repeatable.
        max_memory: The bytes that exact inference may take.
        max_cost: The operations that it may take.
        device: A torch device for exact inference.

    Example:
        >>> from sbn_pgm import Real, Variable
        >>> net = Network([([[0.1]], [-4.0])], [Real("age")], [Variable("ill", ["no", "yes"])])
        >>> predict(net, pd.DataFrame({"age": [25, 62]}))["ill"].tolist()
        ['no', 'yes']
    """
    asked, labels = _asked(net, rows, variables)
    positions = np.empty((len(rows), len(asked)), dtype=np.int64)
    limits = {"max_memory": max_memory, "max_cost": max_cost, "device": device}
    attrs = _fill(positions, net, rows, Goal.MODE, asked, given, seed, samples=samples, **limits)
    return _labelled(decode(labels, positions), rows, attrs)


def _asked(
    net: Network, rows: pd.DataFrame, variables: Names | None
) -> tuple[list[int], list[Any]]:
    """The nodes that are asked for, and their variables."""
    check_network(net)
    if not isinstance(rows, pd.DataFrame):
        raise ValueError(f"Expected the rows as a DataFrame, got a {type(rows).__name__}.")
    graph = net.graph
    if variables is None:
        return list(range(graph.first_output, graph.node_count)), list(net.outputs)
    asked = _nodes(net, "variables", variables)
    labels = [*map(graph.variable, asked)]
    if not asked or len(set(asked)) < len(asked):
        got = listing(variable.name for variable in labels) or "none"
        raise ValueError(f"Expected one or more variables, each of them once, got {got}.")
    if reals := [variable.name for variable in labels if isinstance(variable, Real)]:
        raise ValueError(f"{reals[0]!r} is a real input, which can be given but not asked for.")
    return asked, labels


def _nodes(net: Network, argument: str, names: Names | None) -> list[int]:
    if isinstance(names, Mapping):
        raise ValueError(f"Expected names as {argument}, got a dict; rows holds the states.")
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [] if names is None else [*map(net.graph.node, names if several else [names])]  # type: ignore[arg-type]


def _fill(
    values: Any,
    net: Network,
    rows: pd.DataFrame,
    goal: Goal,
    asked: Sequence[int],
    given: Names,
    seed: Seed,
    **options: Any,
) -> dict[str, Any]:
    """Write each row's answer into `values`, a chunk at a time, and say how exact they are."""
    graph, labels, rng = net.graph, list(rows.columns), np.random.default_rng(seed)
    seen = sorted({node for node in _nodes(net, "given", given) if node >= graph.first_hidden})
    observed: list[Any] = [*map(graph.variable, seen)]
    # An input that is asked for needs no column.
    absent = [
        n for n in asked if n < graph.first_hidden and not find_name(labels, net.inputs[n].name)
    ]
    present = [node for node in range(graph.first_hidden) if node not in absent]
    inputs = [net.inputs[node] for node in present]
    find_columns(labels, [v.name for v in inputs + observed], [v.name for v in net.outputs])
    span, attrs = max(1, _CHUNK_CELLS // (net.d + len(net.outputs))), dict[str, Any](exact=True)
    with progress_bar(len(rows), "Predicting") as bar:
        for start in range(0, max(1, len(rows)), span):
            chunk = rows.iloc[start : start + span]
            x = np.full((len(chunk), len(net.inputs)), np.nan, order="F")
            x[:, present] = encode_inputs(inputs, chunk)
            evidence = dict(zip(seen, encode(observed, chunk).T, strict=True))
            if seen and seen[0] >= graph.first_output:
                y = np.full((len(chunk), len(net.outputs)), MISSING)
                y[:, np.subtract(seen, graph.first_output)] = np.transpose([*evidence.values()])
                check_rows(net, x, y, chunk.index)
            answer = predict_arrays(net, x, goal, asked, evidence, seed=rng, **options)
            values[start : start + span] = answer.values
            attrs["exact"] &= answer.exact
            if answer.standard_error:
                attrs["standard_error"] = max(attrs.get("standard_error", 0), answer.standard_error)
            bar.update(len(chunk))
    return attrs


def _labelled(result: pd.DataFrame, rows: pd.DataFrame, attrs: dict[str, Any]) -> pd.DataFrame:
    result.index, result.attrs = rows.index, attrs
    return result
