"""scikit-learn's y as outputs, and predictions in the shapes that it expects for each kind of y."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from sbn_pgm.model import Name, State, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.cells import as_text

__all__ = ["Targets", "label_table"]


def label_table(y: Any) -> NDArray[Any]:
    """The labels as an array, rows × outputs."""
    if y is None:
        raise ValueError("SBNClassifier requires y to be passed, but the target y is None.")
    options = {"ensure_2d": False, "accept_sparse": True, "ensure_all_finite": "allow-nan"}
    y = check_array(y, dtype=None, input_name="y", **options)
    return y.toarray() if sparse.issparse(y) else y.reshape(len(y), -1)


class _LabelStates(np.ndarray):
    """Labels × 2, whose rows are read as lists. `partial_dependence` takes a first row that is an
    array to mean a list of probabilities, and refuses it."""

    def __getitem__(self, key: Any) -> Any:
        item = np.asarray(self)[key]
        return item.tolist() if isinstance(key, int) else item


@dataclass(frozen=True)
class Targets:
    """The outputs for one y, and each one's `classes` in the order of its states."""

    outputs: tuple[Variable, ...]
    classes: list[NDArray[Any]]
    multilabel: bool

    @classmethod
    def of(cls, y: Any, taken: Sequence[Name]) -> "Targets":
        """The targets of `y`. They have its own names if it has any that are not `taken`."""
        table = label_table(y)
        # A DataFrame's columns may differ in type, which one array could not keep apart.
        columns = [v.to_numpy() for _, v in y.items()] if isinstance(y, pd.DataFrame) else table.T
        columns = [_present(column) for column in columns]
        for column in columns:
            # SciPy reads the labels of an ARFF file as bytes, which scikit-learn would refuse.
            is_bytes = isinstance(column[0], bytes)
            check_classification_targets(column.astype(str) if is_bytes else column)
        classes = [np.unique(column) for column in columns]
        numeric = all(column.dtype.kind in "biuf" for column in columns) and len(classes) > 1
        multilabel = numeric and len(both := np.unique(np.concatenate(classes))) <= 2
        if multilabel:
            # A label that no training row has is still a label.
            classes = [both if len(both) == 2 else np.array([0, 1], both.dtype)] * len(classes)
        if max(map(len, classes)) < 2:
            raise ValueError("Expected at least two classes in y, got 1 class.")
        names = _names(y, len(classes), taken)
        states = (
            [c if isinstance(c, State) else as_text(c) for c in labels.tolist()]
            for labels in classes
        )
        return cls(tuple(map(Variable, names, states)), classes, multilabel)

    def frame(self, y: Any) -> pd.DataFrame:
        """The labels `y` under the names of the outputs, which go by position."""
        table = y if isinstance(y, pd.DataFrame) else pd.DataFrame(label_table(y))
        if table.shape[1] != len(self.outputs):
            raise ValueError(f"Expected {len(self.outputs)} column(s) in y, got {table.shape[1]}.")
        return table.set_axis([variable.name for variable in self.outputs], axis=1)

    def labels(self, positions: Ints) -> NDArray[Any]:
        """A vector of labels for one output, and otherwise rows × outputs."""
        columns = [labels[column] for labels, column in zip(self.classes, positions.T, strict=True)]
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)

    def shaped_classes(self) -> NDArray[Any] | list[NDArray[Any]]:
        """scikit-learn's `classes_`. Its tools want an array wherever the probabilities are one."""
        if self.multilabel:
            return np.array(self.classes).view(_LabelStates)
        return self.classes[0] if len(self.classes) == 1 else self.classes

    def shaped(self, probs: Floats) -> Floats | list[Floats]:
        """scikit-learn's form of `probs`, which has a column for each state of each output."""
        if self.multilabel:
            return probs[:, 1::2]
        parts = np.hsplit(probs, np.cumsum([len(labels) for labels in self.classes])[:-1])
        return parts[0] if len(parts) == 1 else parts


def _present(column: NDArray[Any]) -> NDArray[Any]:
    """The labels that are not missing. A gap may have turned numbers into objects."""
    if (missing := pd.isna(column)).all():
        raise ValueError("Expected a label in some row of y, got only NaN.")
    return pd.Series(column[~missing]).infer_objects().to_numpy() if missing.any() else column


def _names(y: Any, count: int, taken: Sequence[Name]) -> list[str]:
    names: list[Any] = (
        list(y.columns) if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
    )
    if len(set(names)) < count or not all(isinstance(name, str) and name for name in names):
        names = ["y"] if count == 1 else [f"y{number}" for number in range(1, count + 1)]
    while set(names) & set(taken):
        names = [f"{name}_" for name in names]
    return names
