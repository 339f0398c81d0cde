"""A posterior over the parameters, and credible intervals for p(y|x)."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sbn_pgm.inference.questions import observed_rows
from sbn_pgm.learning.losses import exact_loss
from sbn_pgm.learning.parameterization import Parameterization
from sbn_pgm.model import Network, Observations, Prior, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import checked_number
from sbn_pgm.model.coding import all_positions, check_table_size, combinations
from sbn_pgm.model.schema import decode, encode_inputs, find_name, state_index
from sbn_pgm.progress import progress_bar

__all__ = ["Posterior"]

_COMPLETIONS = 2**15
"""Missing inputs are filled in at most about this many ways in all, and beyond that by draws."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws from the posterior over the trained parameters, from `fit(posterior=True)`.

    Example:
        >>> from sbn_adapters import fit
        >>> frame = pd.DataFrame({"dose": list("aabb"), "ill": [0, 1, 0, 1], "n": [90, 10, 40, 60]})
        >>> result = fit(frame, ["dose"], ["ill"], weight="n", hidden=[], posterior=True, seed=0)
        >>> ill = frame[frame["ill"] == 1]
        >>> result.posterior.intervals(0.9, ill).round(1)["mean"].tolist()
        [0.1, 0.6]
        >>> a, b = result.posterior.probs(ill).to_numpy()
        >>> np.quantile(b - a, [0.05, 0.95]).round(1)  # An interval for the effect of the dose.
        array([0.4, 0.6])
        >>> len(result.posterior.networks(3))
        3
    """

    draws: Floats = field(repr=False)
    """Draws × trained values."""
    losses: Floats = field(repr=False)
    """In nats a row: the negative ELBO at each step of SVI, or the penalised loss along a chain.
    Empty where the posterior has a closed form."""
    guide: str
    """The family of the approximation, or "HMC" for draws by Hamiltonian Monte Carlo."""
    _parameterization: Parameterization = field(repr=False)
    _prior: Prior = field(repr=False)

    def networks(self, count: int) -> list[Network]:
        """The networks of the first draws.

        Args:
            count: How many, at most the number of `draws`.
        """
        if not 0 <= count <= len(self.draws):
            raise ValueError(f"Expected a count from 0 to {len(self.draws)}, got {count}.")
        return [
            self._parameterization.network(values, self._prior) for values in self.draws[:count]
        ]

    def probs(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """p(y|x) under each draw: a row for each case, and a column for each draw.

        The difference of two rows gives draws of an effect, and so an interval for it.

        Args:
            frame: The cases, with missing cells summed out. Real inputs need one. Without any of
                the outputs' columns, each row stands for every combination of their states. By
                default every cell of the table, labelled by its inputs and outputs.
        """
        trained, net = self._parameterization, self.networks(1)[0]
        labels = [] if frame is None else list(frame.columns)
        listed: tuple[Variable, ...] = ()
        if not any(find_name(labels, variable.name) for variable in net.outputs):
            listed = net.outputs
        if frame is None:
            listed = net.discrete_inputs("Pass the rows that you want as frame.") + net.outputs
        ways = combinations(listed)
        check_table_size(
            len(self.draws) * ways * (1 if frame is None else len(frame)),
            "The draws of p(y|x)",
            "Pass a frame with fewer rows, and the outputs' states that you want intervals for.",
        )
        if frame is None:
            positions, y = np.hsplit(all_positions(listed), [len(net.inputs)])
            x, index = positions.astype(np.float64), state_index(listed)
        elif listed:
            x = encode_inputs(net.inputs, frame).repeat(ways, axis=0)
            y, cases = np.tile(all_positions(listed), (len(frame), 1)), frame.index.repeat(ways)
            index = (
                decode(listed, y)
                .set_index(cases)
                .set_index([v.name for v in listed], append=True)
                .index
            )
        else:
            (x, y), index = observed_rows(net, frame), frame.index
        probs = np.empty((len(self.draws), len(x)))
        if len(x):
            rows = Observations(net.inputs, net.outputs, x, y, np.ones(len(x)))
            loss = exact_loss(trained, rows, self._prior, _COMPLETIONS)
            with progress_bar(len(probs), "Intervals") as bar:
                for row, values in zip(probs, self.draws, strict=True):
                    row[:] = np.exp(loss.log_probs(values))
                    bar.update()
        return pd.DataFrame(probs.T, index, copy=False).rename_axis(columns="draw")

    def intervals(self, level: float = 0.9, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """The posterior `mean` of p(y|x), and the `lower` and `upper` end of a central interval.

        Args:
            level: The posterior probability within each interval.
            frame: As for `probs`.
        """
        level, probs = checked_number("level", level, 1), self.probs(frame)
        lower, upper = np.quantile(probs, [(1 - level) / 2, (1 + level) / 2], axis=1)
        return probs.mean(axis=1).to_frame("mean").assign(lower=lower, upper=upper)
