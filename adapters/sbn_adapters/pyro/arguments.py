"""Users' rows as checked tensors, whose last axis has an entry for each variable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro.distributions.util import broadcast_shape
from torch import Tensor

from sbn_pgm.errors import listing
from sbn_pgm.model import Input, Prior, Real, Variable
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import encode, encode_inputs

__all__ = [
    "Columns",
    "InputColumns",
    "PositionColumns",
    "broadcast_shapes",
    "joined",
    "refuse_jit",
    "torch_rng",
]


def broadcast_shapes(*shapes: Sequence[int]) -> torch.Size:
    """As torch's, whose first call takes a second to import SymPy."""
    return torch.Size(broadcast_shape(*shapes))


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Tensors side by side along the last axis. Their other axes broadcast."""
    if len(parts) == 1:
        return parts[0]
    shape = broadcast_shapes(*(part.shape[:-1] for part in parts))
    return torch.cat([part.expand(*shape, -1) for part in parts], dim=-1)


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
    """The variables that one argument, called `what` in errors, has a column for."""

    def __init__(self, variables: Sequence[Input], what: str) -> None:
        self.variables, self.what = tuple(variables), what
        last = [0 if isinstance(v, Real) else v.size - 1 for v in variables]
        self.last = torch.tensor(last, dtype=torch.long, device="cpu")
        """The last position of each discrete variable."""

    def tensor(self, values: Any, device: torch.device | None = None) -> Tensor:
        """`values` as a tensor with the right columns, whose entries are not yet checked.

        A DataFrame holds the states themselves, in columns named after the variables.
        """
        refuse_jit()
        if isinstance(values, pd.DataFrame):
            values = self._encode(values)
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

    def _encode(self, frame: pd.DataFrame) -> Any:
        raise NotImplementedError

    def _refuse(self, values: Tensor, bad: Tensor) -> None:
        if bad.any():
            variable = self.variables[int(bad.nonzero()[0, -1])]
            real = isinstance(variable, Real)
            expected = "finite numbers" if real else f"positions from 0 to {variable.size - 1}"  # type: ignore[union-attr]
            raise ValueError(
                f"Expected {expected} for {variable.name!r} in {self.what}, "
                f"got {values[bad][0].item()}. A tensor holds positions of states, and NaN for a "
                "gap. For the states themselves pass a DataFrame, or use the module's encode."
            )


class PositionColumns(Columns):
    """Discrete variables, each given as the position of its state, or as −1 or NaN if missing.

    Where −1 is one of the variable's states, it could mean either, and is refused.
    """

    variables: tuple[Variable, ...]

    def __init__(self, variables: Sequence[Variable], what: str) -> None:
        super().__init__(variables, what)
        ambiguous = [not {-1, "-1"}.isdisjoint(variable.states) for variable in variables]
        self._ambiguous = torch.tensor(ambiguous, device="cpu") if any(ambiguous) else None

    def unambiguous(self, positions: Ints) -> Any:
        """`positions`, with NaN for its gaps if a −1 among them would be refused."""
        gaps = positions == MISSING
        is_refused = self._ambiguous is not None and gaps[..., self._ambiguous.numpy()].any()
        return np.where(gaps, np.nan, positions) if is_refused else positions

    def checked(self, values: Tensor) -> Tensor:
        """The positions as integers, with −1 for a missing one."""
        positions, bad = self.parse(values)
        self._refuse(values, bad)
        return positions

    def parse(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The entries as integers, and a mask of those that are neither a position nor missing."""
        numbers = values.nan_to_num(MISSING) if values.is_floating_point() else values
        positions = numbers.long().clamp(min=MISSING).minimum(self.last.to(values.device))
        bad = positions != numbers
        if self._ambiguous is not None:
            bad |= (values < 0) & self._ambiguous.to(values.device)
        return positions, bad

    def _encode(self, frame: pd.DataFrame) -> Any:
        return self.unambiguous(encode(self.variables, frame))


class InputColumns(Columns):
    """Inputs, each given as a position or as a real number, or as NaN if missing."""

    def __init__(self, variables: Sequence[Input], prior: Prior) -> None:
        super().__init__(variables, "x")
        self._takes_means = prior.reals is None
        reals = [isinstance(variable, Real) for variable in variables]
        means = [getattr(variable, "mean", None) for variable in variables]
        self._is_real = torch.tensor(reals, dtype=torch.bool, device="cpu") if any(reals) else None
        self._means = torch.from_numpy(np.array(means, dtype=np.float64))

    def checked(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """The values in `dtype`, with their gradient. A missing real input that the prior does not
        cover takes its mean."""
        x, device = values.to(dtype), values.device
        bad = x.detach().round().clamp(min=0).minimum(self.last.to(device)) != x
        is_real = None if self._is_real is None else self._is_real.to(device)
        if is_real is not None:
            bad = torch.where(is_real, ~x.isfinite(), bad)
        if not bad.any():
            return x
        missing = x.isnan()
        self._refuse(values, bad & ~missing)
        if is_real is not None and self._takes_means:
            x = torch.where(missing, self._means.to(x), x)
            if (still_open := x.isnan() & is_real).any():
                name = self.variables[int(still_open.nonzero()[0, -1])].name
                raise ValueError(
                    f"Expected a number for the real input {name!r} in every row of x, since it "
                    "has no mean to stand in for a missing one."
                )
        return x

    def _encode(self, frame: pd.DataFrame) -> Any:
        return encode_inputs(self.variables, frame)
