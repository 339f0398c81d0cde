"""scikit-learn's X as inputs, whose columns are read as `fit` reads them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from sbn_pgm.files.states import find_states, looks_real
from sbn_pgm.model import Input, Real
from sbn_pgm.model.coding import check_table_size
from sbn_pgm.model.column import Column
from sbn_pgm.model.schema import Unknown, encode_inputs

__all__ = ["checked_features", "input_values", "training_inputs"]

_DENSE_CELLS = 2**22
"""A sparse matrix is made dense for training only up to this size, and otherwise in such runs."""


def checked_features(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """A DataFrame, an array or a CSR matrix, whose width and names the estimator knows."""
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame) and X.size:
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return validate_data(
        estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
    )


def training_inputs(X: Any, names: Sequence[Any]) -> tuple[tuple[Input, ...], Any]:
    """A variable for each column, and their values. A large sparse matrix stays one, of reals."""
    if sparse.issparse(X) and (cells := X.shape[0] * X.shape[1]) > _DENSE_CELLS:
        if not np.isnan(X.data).any():
            return tuple(map(Real, names)), sparse.csr_array(X, dtype=np.float64)
        check_table_size(cells, "A sparse matrix with NaN, made dense,", "Fill its gaps first.")
    frame = _as_frame(X, names)
    inputs = tuple(
        _variable(Column(name, values)) for name, values in frame.infer_objects().items()
    )
    return inputs, encode_inputs(inputs, frame)


def input_values(X: Any, inputs: Sequence[Input], unknown: Unknown, dense: bool) -> Iterator[Any]:
    """The values of the inputs in runs of rows, which stay sparse unless they must be `dense`."""
    names, are_real = [v.name for v in inputs], all(isinstance(v, Real) for v in inputs)
    if not sparse.issparse(X):
        yield encode_inputs(inputs, _as_frame(X, names), unknown)
    elif are_real and not dense:
        yield X.astype(np.float64, copy=False)
    else:
        for start in range(0, X.shape[0], span := max(1, _DENSE_CELLS // X.shape[1])):
            x = X[start : start + span].astype(np.float64).toarray()
            yield x if are_real else encode_inputs(inputs, _as_frame(x, names), unknown)


def _as_frame(X: Any, names: Sequence[Any]) -> pd.DataFrame:
    """Checked features under the inputs' `names`, which go by position."""
    if isinstance(X, pd.DataFrame):
        return X.set_axis(names, axis=1)
    return pd.DataFrame(X.toarray() if sparse.issparse(X) else X, columns=names, copy=False)


def _variable(column: Column) -> Input:
    ordered = isinstance(column.values.dtype, pd.CategoricalDtype)
    # A fold may have no value at all in a column, which then has no states either.
    if not ordered and (looks_real(column) or column.values.isna().all()):
        return Real(column.name)
    return find_states(column, np.ones(len(column.values), dtype=bool), ordered=ordered)
