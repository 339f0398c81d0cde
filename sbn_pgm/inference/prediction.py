"""Predictions for the rows of a table: probabilities, and the most probable combination."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import unknown
from sbn_pgm.inference.exact.planning import MAX_COST, MAX_MEMORY
from sbn_pgm.inference.mixtures import Mixture
from sbn_pgm.inference.predictor import Predictor
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.support import check_rows
from sbn_pgm.model import Name, Network
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.checks import check_network, checked_integer
from sbn_pgm.model.coding import MISSING, check_table_size, combinations
from sbn_pgm.model.schema import (
    decode,
    encode,
    encode_inputs,
    find_columns,
    find_name,
    state_index,
)
from sbn_pgm.progress import progress_bar

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.engine import Device

__all__ = ["predict", "predict_proba"]

_CHUNK_CELLS = 2**22
"""The cells of a table that are encoded at a time, which bounds the memory."""

_Answer = tuple[Any, Floats, bool]
"""A row of values for each row, their standard errors, and whether a search was exhaustive."""


def predict_proba(
    net: Network,
    rows: pd.DataFrame,
    *,
    joint: bool = False,
    given: Name | Iterable[Name] = (),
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
    _check(net, rows)
    if joint:
        advice = "Use predict, or predict_proba without joint, or fewer rows at a time."
        check_table_size(max(1, len(rows)) * combinations(net.outputs), "The result", advice)
        columns = state_index(net.outputs)
    else:
        names = [variable.name for variable in net.outputs for _ in variable.states]
        states = [state for variable in net.outputs for state in variable.states]
        columns = pd.MultiIndex.from_arrays(
            [pd.Index(level, dtype=object) for level in (names, states)], names=["output", "state"]
        )
    values = np.empty((len(rows), len(columns)))
    predictor = _predictor(net, rows, joint, samples, seed, max_memory, max_cost, device)
    attrs = _fill(
        values,
        predictor,
        rows,
        given,
        lambda own: (*(own.joint() if joint else own.marginals()), True),
    )
    return _labelled(pd.DataFrame(values, columns=columns, copy=False), rows, attrs)


def predict(
    net: Network,
    rows: pd.DataFrame,
    *,
    given: Name | Iterable[Name] = (),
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
    _check(net, rows)
    positions = np.empty((len(rows), len(net.outputs)), dtype=np.int64)
    predictor = _predictor(net, rows, False, samples, seed, max_memory, max_cost, device)
    attrs = _fill(positions, predictor, rows, given, lambda mixture: mixture.mode())
    return _labelled(decode(net.outputs, positions), rows, attrs)


def _check(net: Network, rows: pd.DataFrame) -> None:
    check_network(net)
    if not isinstance(rows, pd.DataFrame):
        raise ValueError(f"Expected the rows as a DataFrame, got a {type(rows).__name__}.")


def _predictor(
    net: Network,
    rows: pd.DataFrame,
    joint: bool,
    samples: int,
    seed: Seed,
    max_memory: float,
    max_cost: float,
    device: "Device",
) -> Predictor:
    return Predictor(
        net,
        len(rows),
        joint=joint,
        samples=checked_integer("samples", samples, 2),
        rng=np.random.default_rng(seed),
        max_memory=max_memory,
        max_cost=max_cost,
        device=device,
    )


def _fill(
    values: Any,
    predictor: Predictor,
    rows: pd.DataFrame,
    given: Name | Iterable[Name],
    answer: Callable[[Mixture], _Answer],
) -> dict[str, Any]:
    """Write each row's answer into `values`, a chunk at a time, and say how exact they are."""
    net, attrs = predictor.net, dict[str, Any](exact=True)
    places, outputs = _given_places(net, given), [variable.name for variable in net.outputs]
    needed = [variable.name for variable in net.inputs] + [outputs[place] for place in places]
    find_columns(list(rows.columns), needed, outputs)
    span = max(1, _CHUNK_CELLS // (net.d + len(net.outputs)))
    with progress_bar(len(rows), "Predicting") as bar:
        for start in range(0, max(1, len(rows)), span):
            chunk, own = rows.iloc[start : start + span], values[start : start + span]
            x, y = (
                encode_inputs(net.inputs, chunk),
                np.full((len(chunk), len(net.outputs)), MISSING),
            )
            y[:, places] = encode([net.outputs[place] for place in places], chunk)
            if places:
                check_rows(net, x, y, chunk.index)
            # Discrete rows repeat, and each distinct one is answered once. Real ones hardly do.
            first = numbers = np.arange(len(x))
            if not net.encoding.is_real.any():
                first, numbers = distinct_rows(np.hstack([x, y[:, places]]))
                x, y = x[first], y[first]
            for batch, mixture in predictor.mixtures(x, y):
                own[first[batch]], errors, proven = answer(mixture)
                attrs["exact"] &= proven and not mixture.drawn
                if mixture.drawn:
                    largest = max(attrs.get("standard_error", 0.0), float(errors.max()))
                    attrs["standard_error"] = largest
                bar.update(len(batch) * len(chunk) / len(x))
            own[:] = own[first[numbers]]
    return attrs


def _given_places(net: Network, given: Name | Iterable[Name]) -> list[int]:
    names, places = [variable.name for variable in net.outputs], set()
    if isinstance(given, dict):
        raise ValueError("Expected the names of output columns as given; rows holds their states.")
    for name in [given] if isinstance(given, Name) else () if given is None else given:
        if len(found := find_name(names, name)) != 1:
            raise unknown("output in given", name, names)
        places.add(found[0])
    return sorted(places)


def _labelled(result: pd.DataFrame, rows: pd.DataFrame, attrs: dict[str, Any]) -> pd.DataFrame:
    result.index, result.attrs = rows.index, attrs
    return result
