import inspect
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow
import pytest
from scipy import sparse
from sklearn.inspection import partial_dependence
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import sbn_pgm as sbn
from sbn_adapters import SBNClassifier, fit

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
LABELS = (X + RNG.normal(0, 0.3, X.shape) > 0).astype(int)
LEVELS = np.array(["low", "mid", "top"])[np.digitize(X[:, :2], [-0.5, 0.5])]


def quick(**options):
    return SBNClassifier(**{"hidden": (3,), "weight_scale": 3, "max_steps": 60} | options)


@parametrize_with_checks([SBNClassifier(max_steps=20, random_state=0)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("y", "shapes"),
    [
        (LABELS[:, 0] > 0, (120, 2)),
        (LEVELS[:, 0], (120, 3)),
        (LABELS, (120, 3)),
        (np.c_[LABELS, np.zeros(120, int)], (120, 4)),
        (LEVELS, [(120, 3), (120, 3)]),
        (pd.DataFrame({"a": LEVELS[:, 0], "b": LABELS[:, 1]}), [(120, 3), (120, 2)]),
    ],
)
def test_each_kind_of_target_has_scikit_learns_shapes(y, shapes):
    model = quick(hidden=(), random_state=0).fit(X, y)
    probs, predicted = model.predict_proba(X), model.predict(X)
    assert ([part.shape for part in probs] if isinstance(probs, list) else probs.shape) == shapes
    assert (predicted.shape, predicted.dtype) == (np.shape(y), np.asarray(y).dtype)
    right = (predicted == np.asarray(y)).reshape(120, -1).all(axis=1)
    assert model.score(X, y) == pytest.approx(right.mean())
    assert right.mean() > 0.6


def test_predict_gives_the_likeliest_set_of_labels():
    labels = np.repeat(np.eye(3, dtype=int), [48, 36, 36], axis=0)
    model = SBNClassifier(random_state=0).fit(np.zeros((120, 1)), labels)
    assert model.predict_proba([[0]]).round().tolist() == [[0, 0, 0]]
    assert model.predict([[0]]).tolist() == [[1, 0, 0]]


def test_log_prob_is_scikit_learns_log_loss():
    model = quick(random_state=0).fit(X, LEVELS[:, 0])
    expected = log_loss(LEVELS[:, 0], model.predict_proba(X))
    assert -model.log_prob(X, LEVELS[:, 0]).mean() == pytest.approx(expected)


def test_sparse_matrices_give_the_dense_result():
    dense = quick(random_state=0).fit(X, LABELS)
    model = quick(random_state=0).fit(sparse.csc_array(X), sparse.csr_array(LABELS))
    np.testing.assert_allclose(model.predict_proba(sparse.coo_array(X)), dense.predict_proba(X))


def test_a_frame_keeps_its_names_categories_and_gaps():
    frame = pd.DataFrame(
        {"level": LEVELS[:, 0], "children": LABELS[:, 1], "bins": pd.cut(X[:, 2], 3)}
    )
    frame.loc[:5, ["level", "children"]] = None
    model = quick(random_state=0).fit(frame, pd.Series(LABELS[:, 0], name="ill"))
    level, children, bins = model.network_.inputs
    assert (level.states, children.states, bins.size) == (("low", "mid", "top"), (0, 1), 3)
    with pytest.warns(sbn.DataWarning, match="nearest"):
        probs = model.predict_proba(frame.assign(children=7))
    np.testing.assert_allclose(probs, model.predict_proba(frame.assign(children=1)))
    with pytest.raises(ValueError, match="level"):
        model.predict(frame.assign(level="new"))
    probs = model.set_params(unknown="missing").predict_proba(frame.assign(level="new"))
    np.testing.assert_allclose(probs, model.predict_proba(frame.assign(level=None)))


def test_it_finds_the_network_that_fit_finds_also_with_missing_labels():
    frame = pd.DataFrame({"a": X[:, 0], "kids": (X[:, 1] + 3).round(), "level": LEVELS[:, 1]})
    labels = pd.DataFrame(LABELS, columns=list("uvw")).mask(np.eye(120, 3, dtype=bool))
    options = {"max_steps": 10}
    model = SBNClassifier(random_state=3, **options).fit(frame, labels)
    result = fit(frame.join(labels), list(frame), list(labels), seed=3, **options)
    assert model.network_ == result.network
    assert model.predict_proba(frame).shape == (120, 3)
    assert 0 < model.score(frame, labels) < 1


def test_it_has_the_training_options_and_defaults_of_fit():
    reading = {"data", "inputs", "outputs", "weight", "sampling_weight", "header", "sheet"}
    others = {"encoding", "posterior", "concentration", "seed"}
    options = {name: p.default for name, p in inspect.signature(fit).parameters.items()}
    for name in options.keys() - reading - others:
        assert SBNClassifier().get_params()[name] == options[name]


@pytest.mark.parametrize("y", [LABELS[:, 0], LEVELS[:, 0], LABELS, LABELS[:, :2]])
def test_partial_dependence_rises_with_a_feature_that_raises_the_label(y):
    model = quick(hidden=(), random_state=0).fit(X, y)
    curve = partial_dependence(model, X, [0], grid_resolution=5)["average"][-(y.dtype.kind == "U")]
    assert curve[0] < 0.3 < 0.7 < curve[-1]


def test_another_librarys_frame_may_have_text_columns():
    frame = pd.DataFrame({"level": LEVELS[:, 0], "b": X[:, 1]})
    ours, theirs = (
        quick(hidden=(), random_state=0).fit(table, LABELS[:, 0]).predict_proba(table)
        for table in (frame, pyarrow.table(frame))
    )
    np.testing.assert_allclose(theirs, ours)


def test_a_large_sparse_matrix_is_never_made_dense():
    words = sparse.random_array((20_100, 5000), density=0.002, format="csr", rng=0).ceil()
    words = sparse.hstack([words, (labels := np.arange(20_100) % 2)[:, None]], format="csr")
    tracemalloc.start()
    model = SBNClassifier(hidden=(), max_steps=20).fit(words[:20_000], labels[:20_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 5000 * 8 / 2
    assert model.score(words[20_000:], labels[20_000:]) > 0.95
    assert model.log_prob(words[20_000:], labels[20_000:]).mean() > -0.6


def test_pipelines_searches_and_parallel_folds():
    pipeline = make_pipeline(StandardScaler(), quick(random_state=0))
    grid = {"sbnclassifier__weight_scale": [1e-3, 3]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc").fit(X, LABELS)
    assert search.best_params_ == {"sbnclassifier__weight_scale": 3}
    assert cross_val_predict(pipeline, X, LABELS, cv=2, method="predict_proba").shape == (120, 3)
    parallel = cross_val_score(pipeline, X, LABELS, cv=2, n_jobs=2)
    np.testing.assert_allclose(parallel, cross_val_score(pipeline, X, LABELS, cv=2))


@pytest.mark.filterwarnings("ignore::sbn_pgm.EstimateWarning")
@pytest.mark.parametrize("kind", [float, Decimal, str])
def test_numbers_that_are_stored_as_objects_are_real(kind):
    frame = pd.DataFrame({"a": [np.nan, *X[1:, 0]], "b": np.nan})
    objects = pd.DataFrame({"a": [pd.NA, *map(kind, X[1:, 0].tolist())], "b": None}, dtype=object)
    plain, other = (
        quick(hidden=(), random_state=0).fit(table, LABELS[:, 0]).predict_proba(table)
        for table in (frame, objects)
    )
    np.testing.assert_allclose(other, plain)
