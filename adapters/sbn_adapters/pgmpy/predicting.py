"""pgmpy's `predict` and `predict_probability`, with latent nodes summed out.

pgmpy's own take the joint of all the nodes that the data lacks. With hidden units that is huge,
and its mode is not the most probable combination of the outputs.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.inference import VariableElimination

from sbn_pgm.errors import unknown

__all__ = ["predict", "predict_probability"]

_SMALL_JOINT = 2**16
"""Up to this many combinations, one query for all nodes is quicker than one for each."""


def predict(
    model: Any,
    data: pd.DataFrame,
    algo: Any = None,
    stochastic: bool = False,
    n_jobs: int = -1,
    seed: int | None = None,
    **kwargs: Any,
) -> pd.DataFrame:
    """As in pgmpy. To have a latent node predicted too, give it an empty column."""
    engine, rng = (algo or VariableElimination)(model), np.random.default_rng(seed)
    filled = data.reindex(columns=[*dict.fromkeys([*data, *_wanted(model, data)])]).astype(object)
    for evidence, rows in _cases(data):
        if asked := [node for node in filled if node not in evidence]:
            ask = engine.query if stochastic else engine.map_query
            found = ask(variables=asked, evidence=evidence, show_progress=False, **kwargs)
            found = found.sample(len(rows), rng) if stochastic else pd.DataFrame([found])
            filled.iloc[rows, filled.columns.get_indexer(asked)] = found[asked].to_numpy(object)
    return filled.infer_objects().sort_index(kind="stable")


def predict_probability(model: Any, data: pd.DataFrame) -> pd.DataFrame:
    """As in pgmpy, but cells may be missing. A latent node gets columns if it has an empty one."""
    engine, asked, states = VariableElimination(model), _wanted(model, data), model.states
    is_small = math.prod(len(states[node]) for node in asked) <= _SMALL_JOINT
    probs = {node: np.empty((len(data), len(states[node]))) for node in asked}
    for evidence, rows in _cases(data):
        for group in [asked] if is_small and asked else [[node] for node in asked]:
            for node, factor in engine.query(group, evidence, joint=False).items():
                probs[node][rows] = factor.values
    columns = {f"{n}_{state}": probs[n][:, k] for n in asked for k, state in enumerate(states[n])}
    return pd.DataFrame(columns, index=data.index)


def _wanted(model: Any, data: pd.DataFrame) -> list[Any]:
    """The nodes without a filled cell. Latent ones count only if named, or if no other is left."""
    for name in data:
        if name not in model:
            raise unknown("node", name, model)
    filled, summed = set(data.columns[data.notna().any()]), model.latents - set(data)
    absent = [node for node in model if node not in filled]
    wanted = [node for node in absent if node not in summed]
    if wanted or data.isna().any(axis=None):
        return wanted
    if not absent:
        raise ValueError("Expected a node to predict, but the data has a cell for every one.")
    return absent


def _cases(data: pd.DataFrame) -> list[tuple[dict[Any, Any], list[int]]]:
    """The evidence of each distinct row, with the places of the rows that have it."""
    places = defaultdict(list)
    for place, cells in enumerate(data.to_numpy(object)):
        pairs = zip(data, cells, strict=True)
        places[tuple((node, cell) for node, cell in pairs if not pd.isna(cell))].append(place)
    return [(dict(evidence), rows) for evidence, rows in places.items()]
