"""`SBNClassifier`: `fit`, `predict` and `predict_proba` behind scikit-learn's interface."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from sbn_adapters.sklearn.features import checked_features, input_values, training_inputs
from sbn_adapters.sklearn.targets import Targets, label_table
from sbn_pgm.errors import EstimateWarning
from sbn_pgm.inference.exact.rows import log_prob_of_values
from sbn_pgm.inference.predictor import Goal, predict_arrays
from sbn_pgm.model import Network, Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.schema import Unknown, encode

__all__ = ["SBNClassifier"]

_ESTIMATED = "These are estimates, from draws of what cannot be summed out."
"""An array has no place for the label that a DataFrame carries, so a warning says it."""


@dataclass(eq=False, repr=False)
class SBNClassifier(MultiOutputMixin, ClassifierMixin, BaseEstimator):
    """A sigmoid belief network that predicts one target, or several correlated ones.

    X is an array, a sparse matrix or a DataFrame, whose columns are read as `fit` reads them, and
    need no scaling. Cells and labels may be missing.

    Args:
        hidden: As for `fit`, like all arguments but the last two: the widths of the hidden layers.
            `()` is logistic regression, and by default cross-validation chooses the network.
        direct: Whether the inputs feed the outputs.
        links: Whether each output feeds those after it.
        graph: The edges of a graph of your own, between the names of columns and hidden nodes.
        start: A network to go on from, whose variables are those of the columns.
        free_weights: Whether to train every weight of a construction.
        held_out: A share of the rows on which to stop early.
        weight_scale: The standard deviation of the prior on the weights.
        link_scale: The scale of the prior on the links.
        estimator: "auto", "exact" or "sampled".
        batch_size: The rows in a sampled step.
        particles: The chains for each of those rows.
        optimizer: Any of `pyro.optim`.
        max_steps: The most training steps.
        device: A torch device to train on.
        progress: Whether to show a bar for a long fit.
        unknown: "error", or "missing" to predict a state that was never seen as a gap.
        random_state: Makes training, and any sampled prediction, repeatable.

    Attributes:
        network_: The fitted `Network`.
        classes_: The classes, or for several targets each one's classes in turn.
        candidates_: What cross-validation compared, as in `FitResult`.
        n_iter_: The number of training steps.

    Example:
        >>> X, Y = [[0.0], [1.0], [8.0], [9.0]] * 10, [[0, 1], [0, 1], [1, 0], [1, 0]] * 10
        >>> SBNClassifier(hidden=(), random_state=0).fit(X, Y).predict([[0.5], [8.5]]).tolist()
        [[0, 1], [1, 0]]
    """

    hidden: Sequence[Any] | None = None
    _: KW_ONLY
    direct: bool | None = None
    links: bool | None = None
    graph: Any = None
    start: Network | None = None
    free_weights: bool = False
    held_out: float | None = None
    weight_scale: float | None = None
    link_scale: float | None = None
    estimator: str = "auto"
    batch_size: int | None = None
    particles: int | None = None
    optimizer: Any = None
    max_steps: int | None = None
    device: str | None = None
    progress: bool | None = None
    unknown: Unknown = "error"
    random_state: int | np.random.RandomState | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        sampling_weight: ArrayLike | None = None,
    ) -> "SBNClassifier":
        """Train on binary, multi-class, multi-label or multi-output `y`.

        `sample_weight` is read as the `weight` of `fit`: whole numbers are counts. Of a
        `sampling_weight` only the ratios matter.
        """
        # Predicting needs no Pyro, so a process that only loads a fitted model does not import it.
        from sbn_adapters.pyro import fit

        X = checked_features(self, X, reset=True)
        unnamed = [f"x{number}" for number in range(1, X.shape[1] + 1)]
        names = list(getattr(self, "feature_names_in_", unnamed))
        targets = Targets.of(y.to_pandas() if hasattr(y, "to_pandas") else y, names)
        if self.start is None:
            inputs, x = training_inputs(X, names)
        else:
            inputs = self.start.inputs
            x = np.vstack([*input_values(X, inputs, self.unknown, dense=True)])
            targets = replace(targets, outputs=self.start.outputs)
        positions = encode(targets.outputs, targets.frame(y))
        check_consistent_length(x, positions)
        counts, weights = (
            _check_sample_weight(given, positions, dtype=float, ensure_non_negative=True)
            for given in (sample_weight, sampling_weight)
        )
        rows = Observations(inputs, targets.outputs, x, positions, counts)
        if sampling_weight is not None:
            rows = rows.take(kept := np.flatnonzero(weights)).with_sampling_weights(weights[kept])
        options = self.get_params(deep=False)
        self._seed = _seed(options.pop("random_state"))
        del options["unknown"]
        result = fit(rows, seed=self._seed, **{k: v for k, v in options.items() if v is not None})
        if result.stopped == "interrupted":
            # `fit` takes Ctrl-C as "enough", but here it must also end a search over many fits.
            raise KeyboardInterrupt
        self._targets, self.network_, self.n_iter_ = targets, result.network, len(result.losses)
        self.classes_, self.candidates_ = targets.shaped_classes(), result.candidates
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable combination of labels for each row, in the shape of y."""
        positions = self._predicted(Goal.MODE, X)
        return self._targets.labels(positions)

    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Rows × classes; rows × labels if multi-label; a list of the former if multi-output."""
        probs = self._predicted(Goal.MARGINALS, X)
        return self._targets.shaped(probs)

    def predict_log_proba(self, X: Any) -> Floats | list[Floats]:
        """The logarithm of `predict_proba`."""
        probs = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [*map(np.log, probs)] if isinstance(probs, list) else np.log(probs)

    def log_prob(self, X: Any, y: Any) -> Floats:
        """The log probability of each row's labels together, in nats."""
        runs, net, logs = self._inputs(X, dense=True), self.network_, list[Floats]()
        positions = encode(net.outputs, self._targets.frame(y))
        check_consistent_length(X, positions)
        for x in runs:
            labels, positions = np.split(positions, [len(x)])
            scores = log_prob_of_values(net, x, labels)
            logs.append(scores.log_probs)
            if scores.estimated.any():
                warnings.warn(_ESTIMATED, EstimateWarning, stacklevel=2)
        return np.concatenate(logs)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows whose labels, where they are given, are all predicted right."""
        predicted, truth = label_table(self.predict(X)), label_table(y)
        if predicted.shape != truth.shape:
            raise ValueError(f"Expected y of shape {predicted.shape}, got {truth.shape}.")
        weights = _check_sample_weight(sample_weight, truth, dtype=float)
        missing = pd.isna(truth)
        is_right = (predicted == np.where(missing, predicted, truth)).all(axis=1)
        return float(np.average(is_right, weights=weights * ~missing.all(axis=1)))

    def _inputs(self, X: Any, dense: bool = False) -> Iterator[Any]:
        check_is_fitted(self, "network_")
        X = checked_features(self, X, reset=False)
        return input_values(X, self.network_.inputs, self.unknown, dense)

    def _predicted(self, goal: Goal, X: Any) -> NDArray[Any]:
        parts = [predict_arrays(self.network_, x, goal, seed=self._seed) for x in self._inputs(X)]
        if not all(part.exact for part in parts):
            warnings.warn(_ESTIMATED, EstimateWarning, stacklevel=3)
        return np.concatenate([part.values for part in parts])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_label = True
        return tags


def _seed(random_state: int | np.random.RandomState | None) -> int:
    """A whole number as it is. None gives a fresh one, and leaves NumPy's global state alone."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if random_state is None:
        return int(np.random.default_rng().integers(2**63))
    return int(check_random_state(random_state).randint(2**31 - 1))
