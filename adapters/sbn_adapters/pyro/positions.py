"""Tensors of positions: the last axis has an entry per variable, its state's number from 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sbn_pgm.errors import listing
from sbn_pgm.model import Variable
from sbn_pgm.model.coding import MISSING, bit_table
from sbn_pgm.model.schema import encode

__all__ = ["as_positions", "state_log_probs"]


def as_positions(
    values: Any, variables: Sequence[Variable], what: str, *, missing: bool = False
) -> Tensor:
    """`values` as whole numbers, checked against `variables`; −1 passes if `missing`.

    A DataFrame holds the states themselves, in columns named after the variables.
    """
    if isinstance(values, pd.DataFrame):
        values = encode(variables, values)
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.array(values, dtype=np.float64))
        except (TypeError, ValueError):
            raise ValueError(
                f"Expected {what} as an array of positions or a DataFrame of states, "
                f"got a {type(values).__name__} of other things."
            ) from None
    if values.shape[-1:] != (len(variables),):
        raise ValueError(
            f"Expected {what} with a column for each of [{listing(v.name for v in variables)}], "
            f"got shape {tuple(values.shape)}."
        )
    positions = values.long()
    sizes = positions.new_tensor([variable.size for variable in variables])
    bad = (positions != values) | (positions >= sizes) | (positions < (MISSING if missing else 0))
    if bad.any():
        variable = variables[int(bad.nonzero()[0, -1])]
        raise ValueError(
            f"Expected positions from 0 to {variable.size - 1} for {variable.name!r} in {what}, "
            f"got {values[bad][0].item()}."
        )
    return positions


def state_log_probs(variable: Variable, logits: Tensor) -> Tensor:
    """log p(each position) from the logits of the variable's units, both on the last axis.

    Unused codes count as the last state.
    """
    bits = logits.new_tensor(bit_table(variable.bits).T)
    codes = logsigmoid(logits) @ bits + logsigmoid(-logits) @ (1 - bits)
    used, rest = codes.tensor_split([variable.size - 1], dim=-1)
    return torch.cat([used, rest.logsumexp(-1, keepdim=True)], dim=-1)
