"""Users' rows as checked tensors, whose last axis has an entry for each variable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro.distributions.util import broadcast_shape
from torch import Tensor

from sbn_pgm.errors import listing
from sbn_pgm.model import Input, Prior, Real
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import encode_inputs

__all__ = ["Columns", "broadcast_shapes", "joined", "refuse_jit", "torch_rng"]


def broadcast_shapes(*shapes: Sequence[int]) -> torch.Size:
    """As torch's, whose first call takes a second to import SymPy."""
    return torch.Size(broadcast_shape(*shapes))


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Tensors side by side along the last axis. Their other axes broadcast."""
    if len(parts) == 1:
        return parts[0]
    if len(shapes := {part.shape[:-1] for part in parts}) > 1:
        shape = broadcast_shapes(*shapes)
        parts = [part.expand(*shape, -1) for part in parts]
    return torch.cat([*parts], dim=-1)


def torch_rng() -> np.random.Generator:
    """A generator for our engine that is seeded from torch's, and so follows the user's seed."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


def refuse_jit() -> None:
    """Raise inside `torch.jit.trace`, which would keep the first batch's decisions for ever."""
    if torch.jit.is_tracing():
        raise NotImplementedError(
            "This model cannot be compiled by torch.jit.trace, because what it computes depends on "
            "the values in the batch. Use the loss without 'Jit' in its name, such as Trace_ELBO "
            "or TraceEnum_ELBO, and jit_compile=False in MCMC."
        )


class Columns:
    """The variables that one argument has a column for. A cell holds the position of a state or a
    real number, or NaN if it is missing.

    Args:
        variables: The variables.
        what: The argument's name in errors.
        prior: Their distribution, if they are inputs. Other variables may mark a gap by −1 too,
            unless that is one of their states, and so could mean either.
    """

    def __init__(self, variables: Sequence[Input], what: str, prior: Prior | None = None) -> None:
        self.variables, self.what = tuple(variables), what
        is_real, bounds = [isinstance(v, Real) for v in variables], np.zeros((2, len(variables)))
        for place, variable in enumerate(variables):
            if not isinstance(variable, Real):
                is_marked = prior is None and {-1, "-1"}.isdisjoint(variable.states)
                bounds[:, place] = MISSING if is_marked else 0, variable.size - 1
        self.bounds = torch.from_numpy(bounds)
        """The least and the greatest cell of each discrete variable."""
        self._is_real = torch.tensor(is_real, dtype=torch.bool, device="cpu")
        self._has_reals = any(is_real)
        self._takes_means = self._has_reals and prior is not None and prior.reals is None

    def tensor(self, values: Any, device: torch.device | None = None) -> Tensor:
        """`values` as a tensor with the right columns, whose entries are not yet checked.

        A DataFrame holds the states themselves, in columns named after the variables.
        """
        refuse_jit()
        if isinstance(values, pd.DataFrame):
            values = encode_inputs(self.variables, values)
        if not isinstance(values, Tensor):
            try:
                values = torch.as_tensor(np.array(values, dtype=np.float64), device=device)
            except (TypeError, ValueError):
                raise ValueError(
                    f"Expected {self.what} as an array of numbers or a DataFrame of states, "
                    f"got a {type(values).__name__} of other things."
                ) from None
        if values.shape[-1:] != (len(self.variables),):
            raise ValueError(
                f"Expected {self.what} with a column for each of "
                f"[{listing(v.name for v in self.variables)}], got shape {tuple(values.shape)}."
            )
        return values if device is None else values.to(device)

    def encoded(self, cells: np.ndarray, device: torch.device) -> Tensor:
        """The tensor of integers that means the same as `cells`, or else one with NaN gaps."""
        values = torch.as_tensor(np.ascontiguousarray(cells, dtype=np.float64), device=device)
        values = values.masked_fill((values == MISSING) & ~self._is_real.to(device), torch.nan)
        marked = values.nan_to_num(MISSING)
        return values if self._has_reals or self.outside(marked).any() else marked.long()

    def outside(self, values: Tensor) -> Tensor:
        """A mask of the cells that are neither a value of their variable nor a gap."""
        cells = values.detach() if values.is_floating_point() else values.float()
        is_valid = cells.round().clamp(*self.bounds.to(cells)) == cells
        if self._has_reals:
            is_valid = cells.isfinite().where(self._is_real.to(cells.device), is_valid)
        return ~(is_valid | cells.isnan())

    def checked(self, values: Tensor) -> Tensor:
        """`values`, in which a missing real input that the prior does not cover takes its mean."""
        if (bad := self.outside(values)).any():
            variable = self.variables[int(bad.nonzero()[0, -1])]
            real = isinstance(variable, Real)
            expected = "finite numbers" if real else f"positions from 0 to {variable.size - 1}"  # type: ignore[union-attr]
            raise ValueError(
                f"Expected {expected} for {variable.name!r} in {self.what}, "
                f"got {values[bad][0].item()}. A tensor holds positions of states, and NaN for a "
                "gap. For the states themselves pass a DataFrame, or use the module's encode."
            )
        if self._takes_means and (missing := values.isnan()).any():
            means = np.array([getattr(v, "mean", None) for v in self.variables], dtype=np.float64)
            values = values.where(~missing, torch.as_tensor(means, device=values.device))
            if (still_open := values.isnan() & self._is_real.to(values.device)).any():
                name = self.variables[int(still_open.nonzero()[0, -1])].name
                raise ValueError(
                    f"Expected a number for the real input {name!r} in every row of x, since it "
                    "has no mean to stand in for a missing one."
                )
        return values

    def positions(self, values: Tensor) -> Tensor:
        """The `checked` cells of discrete variables as integers, with −1 for a gap."""
        return self.checked(values).nan_to_num(MISSING).long()
