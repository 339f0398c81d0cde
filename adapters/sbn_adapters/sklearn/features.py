"""scikit-learn's X as inputs: numbers are real, and a DataFrame's other columns are discrete."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.states import find_states, looks_real
from sbn_pgm.model import Input, Real
from sbn_pgm.model.column import Column

__all__ = ["as_frame", "checked_features", "frames", "input_variables"]

_MAX_DENSE = 2**28
"""The most cells of a sparse matrix that are made dense for training: 2 GiB."""
_CHUNK_CELLS = 2**23


def checked_features(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """A DataFrame, an array or a CSR matrix, whose width and names the estimator knows."""
    if isinstance(X, pd.DataFrame) and X.size:
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return validate_data(
        estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
    )


def as_frame(X: Any, names: Sequence[Any]) -> pd.DataFrame:
    """Checked features under the inputs' `names`, which go by position."""
    if isinstance(X, pd.DataFrame):
        return X.set_axis(names, axis=1)
    if sparse.issparse(X):
        if X.shape[0] * X.shape[1] > _MAX_DENSE:
            raise TooLargeError(
                f"Expected a sparse matrix of at most {_MAX_DENSE:,} cells, since training makes "
                f"it dense, got shape {X.shape}. Put TruncatedSVD or SelectKBest before it."
            )
        X = X.toarray()
    return pd.DataFrame(X.astype(np.float64, copy=False), columns=names, copy=False)


def frames(X: Any, names: Sequence[Any]) -> Iterator[tuple[slice, pd.DataFrame]]:
    """`as_frame` in runs of rows, so that a large sparse matrix is never dense as a whole."""
    span = max(1, _CHUNK_CELLS // X.shape[1]) if sparse.issparse(X) else X.shape[0]
    for start in range(0, X.shape[0], span):
        rows = slice(start, start + span)
        yield rows, as_frame(X[rows] if sparse.issparse(X) else X, names)


def input_variables(frame: pd.DataFrame) -> list[Input]:
    """A variable for each column.

    Unlike `fit`, this takes even a few different numbers as real: scikit-learn's users expect a
    number that no training row had to be predicted, and not to be an unknown state.
    """
    variables: list[Input] = []
    for name, values in frame.infer_objects().items():
        if is_numeric_dtype(values) or _holds_numbers(name, values):
            variables.append(Real(name))
        else:
            ordered = isinstance(values.dtype, pd.CategoricalDtype)
            every_row = np.ones(len(values), dtype=bool)
            variables.append(
                find_states(
                    Column(name, values),
                    every_row,
                    ordered=ordered,
                    repeats=True,
                    few_are_states=True,
                )
            )
    return variables


def _holds_numbers(name: Any, values: pd.Series) -> bool:
    """Whether a column of another type has only numbers and gaps, or text that `fit` calls real."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return False
    kinds = "floating", "integer", "mixed-integer-float", "decimal", "empty"
    return infer_dtype(values.dropna()) in kinds or looks_real(Column(name, values))
