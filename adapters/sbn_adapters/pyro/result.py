"""What `fit` returns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sbn_adapters.pyro.posterior import Posterior
from sbn_adapters.pyro.summary import Summary, notes_on, summarize
from sbn_pgm.learning.coefficients import count_free
from sbn_pgm.learning.parameterization import Parameterization
from sbn_pgm.learning.refit import Refit
from sbn_pgm.model import Network, Observations, display
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import checked_number
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.column import Column
from sbn_pgm.model.schema import encode_inputs, find_name

__all__ = ["FitResult"]

_MOST_PRINTED = 500
"""A summary with more coefficients would take long, and nobody could read it."""


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """A trained network, how the training went, and its statistics. It holds the training rows.

    Example:
        >>> from sbn_adapters import fit
        >>> frame = pd.DataFrame({"dose": list("aabb"), "ill": [0, 1, 0, 1], "n": [90, 10, 40, 60]})
        >>> result = fit(frame, ["dose"], ["ill"], weight="n", hidden=[], weight_scale=math.inf)
        >>> result.coefficients().round(2)
          child child_state parent parent_state  estimate  standard_error   low  high
        0   ill           1   None         None      -2.2            0.33 -2.85 -1.54
        1   ill           1   dose            b       2.6            0.39  1.84  3.37
        >>> result.effects(frame).round(2)
          input input_state output output_state  estimate   low  high
        0  dose           b    ill            1       0.5  0.39  0.61
        >>> round(result.bic, 1)
        210.2
    """

    network: Network
    """The best network of the run. Its prior is the data's input frequencies, smoothed."""
    loss: float
    """Its −log p(y|x) on the training rows, in nats a row."""
    loss_is_exact: bool
    """False under "sampled", and where rows have too many missing inputs to list every filling."""
    losses: Floats
    """The loss before each step; under "sampled", on that step's minibatch."""
    held_out_losses: pd.Series
    """The same on the held-out rows, indexed by the number of steps taken; empty without any."""
    estimator: str
    """Which ran: "exact" or "sampled"."""
    stopped: str
    """"converged", "held-out loss", "step limit" or "interrupted"."""
    best_step: int
    """The number of steps after which the run had `network`."""
    trained_parameters: int
    weight_scales: tuple[float, ...]
    """For each layer, the standard deviation of the prior on its weights; infinite for none."""
    dropped_rows: int
    candidates: pd.DataFrame | None
    """What cross-validation compared, the best first; None for a construction or a sampled run."""
    posterior: Posterior | None
    _trained: Parameterization
    _values: Floats
    _table: Observations | None
    """The training rows; None for a kernel."""
    _has_prior: bool
    _weight: Any
    """The column of counts or of sampling weights, if one was named."""

    @property
    def weight_scale(self) -> float:
        """The first of `weight_scales`."""
        return self.weight_scales[0]

    @property
    def observations(self) -> float:
        """The training observations with an output; with sampling weights, the effective number."""
        return float(self._rows.counts[self._answered].sum())

    @property
    def log_likelihood(self) -> float:
        """log p(y|x) of the training rows under `network`; an estimate unless `loss_is_exact`."""
        return -self.loss * float(self._rows.counts.sum())

    @cached_property
    def free_parameters(self) -> int:
        """The weights and biases, less those of first states and of collinear parents."""
        return count_free(self._trained, self._table)

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2 × `free_parameters` − 2 × `log_likelihood`; lower is better."""
        return 2 * self.free_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian criterion, in which a free parameter costs log(`observations`)."""
        return math.log(self.observations) * self.free_parameters - 2 * self.log_likelihood

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Each bias and weight in your own units, against the first state of each variable.

        They come from the same structure, refitted with linear features and a weak prior, or none
        if the fit had none. A bias has no parent. A coefficient that the rows cannot identify has
        NaN for its standard error and its interval, and `summary` says why.

        Args:
            level: How often an interval is to cover the truth.
        """
        return self._refit.coefficients(checked_number("level", level, 1))

    def effects(self, frame: pd.DataFrame | None = None, level: float = 0.95) -> pd.DataFrame:
        """Each input's average effect on the probability of each output's states, from that refit.

        It is the change when all rows are set to a state instead of the first or, for a real input,
        the mean derivative. Hidden units and other outputs are summed out, or drawn where
        `attrs["exact"]` is false.

        Args:
            frame: The inputs to average over, by default those of the training rows. If it has the
                fit's column of counts or sampling weights, the average is weighted.
            level: How often an interval is to cover the truth.
        """
        if frame is None:
            rows = self._refit.rows
            return self._refit.effects(rows.x, rows.counts, checked_number("level", level, 1))
        if not isinstance(frame, pd.DataFrame):
            raise ValueError(f"Expected a DataFrame to average over, got a {type(frame).__name__}.")
        weight, counts = self._weight, np.ones(len(frame))
        if weight is not None and weight is not False:
            for place in find_name(list(frame.columns), weight)[:1]:
                counts = np.nan_to_num(Column(weight, frame.iloc[:, place]).numbers())
        if (counts < 0).any() or not counts.any():
            raise ValueError("Expected some rows to average over, and no negative weight.")
        x = encode_inputs(self.network.inputs, frame[counts > 0])
        return self._refit.effects(x, counts[counts > 0], checked_number("level", level, 1))

    def summary(self, level: float = 0.95) -> Summary:
        """The fit's figures and its `coefficients`, as text to print or to show in a notebook.

        Args:
            level: That of the intervals.
        """
        level = checked_number("level", level, 1)
        facts, table, rows = self.facts(), None, self._table
        if rows is not None:
            mark = "" if self.loss_is_exact else " (estimated)"
            facts["observations"] = f"{rows.individuals[self._answered].sum():,.10g}"
            if rows.sampling_weights is not None:
                facts["effective sample size"] = f"{self.observations:,.1f}"
            facts["free parameters"] = f"{self.free_parameters:,}"
            figures = {"log-likelihood": self.log_likelihood, "AIC": self.aic, "BIC": self.bic}
            facts |= {name: f"{value:.4f}{mark}" for name, value in figures.items()}
        try:
            refit, notes = self._refit, ["There are too many to print; call coefficients()."]
            if self.free_parameters <= _MOST_PRINTED:
                table = self.coefficients(level)
                notes = notes_on(refit, table)
        except ValueError as error:
            notes = [f"There are no coefficients. {error}"]
        return summarize(self._title, facts, table, notes)

    def facts(self) -> dict[str, str]:
        """How the training went, as text."""
        facts = {
            "shape": self.network.summary()["shape"],
            "estimator": self.estimator,
            "trained parameters": f"{self.trained_parameters:,}",
            "steps": f"{len(self.losses):,} ({self.stopped})",
        }
        style = "{:.4f}" if self.loss_is_exact else "about {:.2f}"
        facts["loss"] = style.format(self.loss)
        if self.best_step in self.held_out_losses:
            facts["held-out loss"] = style.format(self.held_out_losses[self.best_step])
        return facts

    @property
    def _rows(self) -> Observations:
        if self._table is None:
            raise ValueError("Expected a fit to a table, got one to a Kernel, which has no counts.")
        return self._table

    @property
    def _answered(self) -> np.ndarray:
        """A mask of the rows with an output. The others say nothing of p(y|x)."""
        return (self._rows.y != MISSING).any(axis=1)

    @cached_property
    def _refit(self) -> Refit:
        input_prior = self.network.compact_prior
        return Refit(self._trained, self._values, self._rows, input_prior, self._has_prior)

    @property
    def _title(self) -> str:
        return f"Fit of {display.signature(self.network.inputs, self.network.outputs)}"

    def __repr__(self) -> str:
        return f"<FitResult {'; '.join(f'{k}: {v}' for k, v in self.facts().items())}>"

    def _repr_html_(self) -> str:
        return display.html(self._title, pd.Series(self.facts()).to_frame(), header=False)
