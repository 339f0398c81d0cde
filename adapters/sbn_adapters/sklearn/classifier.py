"""`SBNClassifier`: `fit`, `predict` and `predict_proba` behind scikit-learn's interface."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from sbn_adapters.sklearn.features import as_frame, checked_features, frames, input_variables
from sbn_adapters.sklearn.targets import Targets, label_table
from sbn_pgm import inference
from sbn_pgm.errors import EstimateWarning
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.schema import encode, encode_inputs

__all__ = ["SBNClassifier"]


class SBNClassifier(MultiOutputMixin, ClassifierMixin, BaseEstimator):
    """A sigmoid belief network that predicts one target, or several correlated ones.

    X is an array, a sparse matrix or a DataFrame. Numbers are real inputs and need no scaling; a
    DataFrame's text and categorical columns are discrete ones. Cells may be missing.

    Args:
        hidden: The widths of the hidden layers; `()` is logistic regression.
        weight_scale: The standard deviation of the prior on the weights; by default it is chosen
            from the training rows.
        max_steps: The most training steps; by default `fit` chooses.
        device: A torch device to train on.
        random_state: Makes training, and any sampled prediction, repeatable.

    Attributes:
        network_: The fitted `Network`.
        classes_: The classes, or for several targets each one's classes in turn.
        n_iter_: The number of training steps.

    Example:
        >>> X, Y = [[0.0], [1.0], [8.0], [9.0]] * 10, [[0, 1], [0, 1], [1, 0], [1, 0]] * 10
        >>> SBNClassifier(hidden=(), random_state=0).fit(X, Y).predict([[0.5], [8.5]]).tolist()
        [[0, 1], [1, 0]]
    """

    def __init__(
        self,
        hidden: Sequence[int] = (8,),
        *,
        weight_scale: float | None = None,
        max_steps: int | None = None,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden = hidden
        self.weight_scale = weight_scale
        self.max_steps = max_steps
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> "SBNClassifier":
        """Train on binary, multi-class, multi-label or multi-output `y`. Weights act as counts."""
        # Predicting needs no Pyro, so a process that only loads a fitted model does not import it.
        from sbn_adapters.pyro import fit

        X = checked_features(self, X, reset=True)
        unnamed = [f"x{number}" for number in range(1, X.shape[1] + 1)]
        frame = as_frame(X, list(getattr(self, "feature_names_in_", unnamed)))
        targets = Targets.of(y, list(frame.columns))
        positions = encode(targets.outputs, targets.frame(y))
        check_consistent_length(frame, positions)
        counts = _check_sample_weight(sample_weight, frame, dtype=float, ensure_non_negative=True)
        inputs = tuple(input_variables(frame))
        x = encode_inputs(inputs, frame)
        self._seed = _seed(self.random_state)
        result = fit(
            Observations(inputs, targets.outputs, x, positions, counts, 0),
            hidden=self.hidden,
            weight_scale=self.weight_scale,
            max_steps=self.max_steps,
            device=self.device,
            seed=self._seed,
            progress=False,
        )
        if result.stopped == "interrupted":
            # `fit` takes Ctrl-C as "enough", but here it must also end a search over many fits.
            raise KeyboardInterrupt
        self._targets, self.network_, self.n_iter_ = targets, result.network, len(result.losses)
        self.classes_ = targets.shaped_classes()
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable combination of labels for each row, in the shape of y."""
        result = self._predicted(inference.predict, X)
        return self._targets.labels(encode(self.network_.outputs, result))

    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Rows × classes; rows × labels if multi-label; a list of the former if multi-output."""
        result = self._predicted(inference.predict_proba, X)
        return self._targets.shaped(result.to_numpy(copy=True))

    def predict_log_proba(self, X: Any) -> Floats | list[Floats]:
        """The logarithm of `predict_proba`."""
        probs = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [*map(np.log, probs)] if isinstance(probs, list) else np.log(probs)

    def log_prob(self, X: Any, y: Any) -> Floats:
        """The exact log probability of each row's labels together, in nats."""
        X, names = self._checked(X)
        labels = self._targets.frame(y)
        check_consistent_length(X, labels)
        tables = (
            pd.concat([frame, labels.iloc[rows].set_axis(frame.index)], axis=1)
            for rows, frame in frames(X, names)
        )
        return np.concatenate([inference.log_prob(self.network_, table) for table in tables])

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows whose labels are all predicted right."""
        predicted, truth = label_table(self.predict(X)), label_table(y)
        if predicted.shape != truth.shape:
            raise ValueError(f"Expected y of shape {predicted.shape}, got {truth.shape}.")
        weights = _check_sample_weight(sample_weight, truth, dtype=float)
        return float(np.average((predicted == truth).all(axis=1), weights=weights))

    def _checked(self, X: Any) -> tuple[Any, list[Any]]:
        check_is_fitted(self, "network_")
        names = [variable.name for variable in self.network_.inputs]
        return checked_features(self, X, reset=False), names

    def _predicted(self, predict: Callable[..., pd.DataFrame], X: Any) -> pd.DataFrame:
        runs = frames(*self._checked(X))
        parts = [predict(self.network_, frame, seed=self._seed) for _, frame in runs]
        if not all(part.attrs["exact"] for part in parts):
            # An array has no place for the label that the DataFrame carries.
            message = "These predictions are estimates: the network is too wide for exact ones."
            warnings.warn(message, EstimateWarning, stacklevel=3)
        return pd.concat(parts)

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
