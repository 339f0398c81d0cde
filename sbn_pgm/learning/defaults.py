"""The defaults of training, in one table. Whatever else `fit` needs, it chooses from the rows.

A *scale* of weights from the inputs is the standard deviation of the logit that they add up to,
over the rows. So it means the same for 3 features as for 3,000. The first guesses lie in the middle
of what won on seven multi-label tables; see docs/methods/training.md.
"""

from typing import NamedTuple

__all__ = ["DEFAULTS"]


class Grid(NamedTuple):
    """A search moves a scale from its `first` guess by factors, at most so often down and up."""

    first: float
    factor: float
    least: int
    most: int

    def at(self, moves: int) -> float:
        """The scale after that many moves."""
        return self.first * self.factor**moves


class Defaults(NamedTuple):
    """Each field is used in one way, by every kind of exact training."""

    # Priors.
    direct_scale: Grid = Grid(1.4, 2.0, -4, 6)
    """Normal where many inputs each say a little, and Cauchy's where a few say much."""
    link_scale: Grid = Grid(0.6, 3.2, -1, 2)
    """Wider links would make impossible whichever pair of labels has not occurred yet."""
    link_degrees: float = 3.0
    hidden_scale: Grid = Grid(2.0, 2.5, -1, 3)
    """Weights from the inputs into hidden units."""
    shared_direct: float = 0.6
    """What is left of the direct scale once hidden units share the work."""
    later_scale: float = 4.0
    """The deviation of a weight from a hidden unit, which must be large to pass its state on."""
    bias_scale: float = 5.0
    """Keeps a state that never occurred from getting probability 0."""
    squash_radius: float = 3.0
    """In standard deviations of a real input."""

    # The choice among candidates.
    widths: tuple[int, ...] = 4, 6, 8
    """Hidden units. The second width is tried if the first won, and more while each wins by far."""
    margin: float = 0.5
    """The standard errors by which links, hidden units or heavy tails must win."""
    hidden_gain: float = 5.0
    """The held-out nats that hidden units must gain too, since they cost the coefficients their
    meaning. Chance alone gives a few."""
    doubt: float = 0.7
    """A scale that has moved m times must gain this many nats × log(1 + m) on the held-out rows."""
    folds: tuple[int, int] = 3, 10
    """The fewest and the most. More are taken while they cost next to nothing."""
    single_fold_rows: int = 4096
    """From this many rows on, one fold holds out enough."""

    # Steps of Adam.
    candidate_steps: int = 120
    steps: int = 250
    """Before the polish. A loss with a single minimum needs only a tenth of them."""
    most_steps: int = 8000
    batch_rows: tuple[int, int] = 2**10, 2**13
    """The fewest and the most. Candidates are compared on at most two such minibatches."""
    rate: float = 0.3
    """A step in a bias, or in a weight from one of a few other units."""
    feature_rates: tuple[float, float] = 0.15, 1.0
    """About how far a step in all weights from the inputs moves a logit. Within these limits it is
    a tenth of their scale."""
    tail_rate: float = 0.2
    """Within the same limits, how far a step in one weight moves a logit under a sparse prior."""
    sparse_scale: float = 0.8
    """Cauchy's prior is sparse below this scale."""


DEFAULTS = Defaults()
