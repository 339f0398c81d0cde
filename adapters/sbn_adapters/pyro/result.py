"""What `fit` returns."""

from dataclasses import dataclass

import pandas as pd

from sbn_adapters.pyro.posterior import Posterior
from sbn_pgm.model import Network, display
from sbn_pgm.model.arrays import Floats

__all__ = ["FitResult"]


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """A trained network, and how the training went."""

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

    @property
    def weight_scale(self) -> float:
        """The first of `weight_scales`."""
        return self.weight_scales[0]

    def summary(self) -> dict[str, str]:
        """What a reader wants to know first, as text."""
        facts = {
            "shape": display.shape(self.network.widths),
            "estimator": self.estimator,
            "trained parameters": f"{self.trained_parameters:,}",
            "steps": f"{len(self.losses):,} ({self.stopped})",
        }
        style = "{:.4f}" if self.loss_is_exact else "about {:.2f}"
        facts["loss"] = style.format(self.loss)
        if self.best_step in self.held_out_losses:
            facts["held-out loss"] = style.format(self.held_out_losses[self.best_step])
        return facts

    def __repr__(self) -> str:
        return f"<FitResult {'; '.join(f'{k}: {v}' for k, v in self.summary().items())}>"

    def _repr_html_(self) -> str:
        title = f"Fit of {display.signature(self.network.inputs, self.network.outputs)}"
        return display.html(title, pd.Series(self.summary()).to_frame(), header=False)
