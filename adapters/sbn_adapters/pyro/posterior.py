"""A variational posterior over the parameters, and credible intervals for p(y|x)."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from sbn_pgm.inference.questions import observed_rows
from sbn_pgm.learning.parameterization import Parameterization
from sbn_pgm.model import Network, Prior
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import all_positions, check_table_size, combinations
from sbn_pgm.model.schema import state_index
from sbn_pgm.progress import progress_bar

__all__ = ["Posterior"]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws from a variational posterior over the trained parameters."""

    draws: Floats = field(repr=False)
    """Draws × trained values."""
    losses: Floats = field(repr=False)
    """The negative ELBO at each step, in nats a row."""
    guide: str
    """The family of the approximation."""
    _parameterization: Parameterization = field(repr=False)
    _prior: Prior = field(repr=False)

    def networks(self, count: int) -> list[Network]:
        """The networks of the first `count` draws."""
        if not 0 <= count <= len(self.draws):
            raise ValueError(f"Expected a count from 0 to {len(self.draws)}, got {count}.")
        return [
            self._parameterization.network(values, self._prior) for values in self.draws[:count]
        ]

    def intervals(self, level: float = 0.9, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """The posterior `mean` of p(y|x), and the `lower` and `upper` end of a central interval.

        There is a row for each cell of the table, in table order and labelled by its inputs and
        outputs; or, with `frame`, for each of its rows, with missing outputs summed out.
        """
        if not 0 < level < 1:
            raise ValueError(f"Expected a level between 0 and 1, such as 0.9, got {level}.")
        parameterization = self._parameterization
        variables = parameterization.inputs + parameterization.outputs
        check_table_size(
            len(self.draws) * (combinations(variables) if frame is None else len(frame)),
            "The draws of p(y|x)",
            "Pass a frame with fewer rows: those that you want intervals for.",
        )
        if frame is None:
            x, y = np.hsplit(all_positions(variables), [len(parameterization.inputs)])
        else:
            x, y = observed_rows(self.networks(1)[0], frame)
        likelihood = parameterization.likelihood(x, y)
        probs = np.empty((len(self.draws), len(x)))
        with progress_bar(len(probs), "Intervals") as bar:
            for row, values in zip(probs, self.draws, strict=True):
                row[:] = (
                    likelihood(torch.from_numpy(parameterization.parameters(values))).exp().numpy()
                )
                bar.update()
        lower, upper = np.quantile(probs, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return pd.DataFrame(
            {"mean": probs.mean(axis=0), "lower": lower, "upper": upper},
            index=state_index(variables) if frame is None else frame.index,
        )
