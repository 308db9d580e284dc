import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastfeat import LinearSVM, PatternCNN
from fastfeat.errors import SettingError
from tests.cnn.interrupts import ctrl_c, ctrl_c_as_a_thread_starts

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

# (rows, features, C): the first two go to dual descent, the last to Newton's method.
SHAPES = [(60, 150, 0.1), (400, 70, 0.01), (400, 12, 3.0)]


def blobs(n_rows, n_features, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(n_classes), rng.binomial(n_classes - 1, 0.35, n_rows - n_classes)]
    X = 0.5 * rng.normal(size=(n_classes, n_features))[y] + rng.normal(size=(n_rows, n_features))
    return (X + rng.normal(size=(n_rows, 1))).astype(np.float32), y


def objectives(model, X, y):
    weights = np.c_[model.coef_, model.intercept_].astype(float)
    signs = np.where(y[:, None] == model.classes_[-len(weights) :], 1, -1)
    slacks = np.maximum(1 - signs * (np.c_[X, np.ones(len(X))] @ weights.T), 0)
    return (weights**2).sum(1) / 2 + model.C * (slacks**2).sum(0)


def exact(**settings):
    return LinearSVC(dual=False, tol=1e-10, max_iter=10_000, **settings)


@parametrize_with_checks(
    [LinearSVM()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "equal within tol only, as in LinearSVC"
    },
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_is_a_scikit_learn_classifier(estimator, check):
    check(estimator)


@given(
    n_rows=st.integers(6, 120),
    n_features=st.integers(1, 90),
    n_classes=st.integers(2, 5),
    C=st.sampled_from([1e-4, 1e-2, 0.3, 10]),
)
def test_each_objective_ends_within_tol_of_its_minimum(n_rows, n_features, n_classes, C):
    X, y = blobs(n_rows, n_features, n_classes)
    ours = objectives(LinearSVM(C, random_state=0).fit(X, y), X, y)
    np.testing.assert_allclose(ours, objectives(exact(C=C).fit(X, y), X, y), rtol=1e-3)


@pytest.mark.parametrize(("n_rows", "n_features", "C"), SHAPES)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "settings",
    [{}, {"class_weight": "balanced"}, {"class_weight": {1: 5}}, {"fit_intercept": False}],
)
def test_weights_mean_what_they_do_in_linear_svc(n_rows, n_features, C, n_classes, settings):
    X, y = blobs(n_rows, n_features, n_classes)
    sample_weight = np.random.default_rng(1).integers(0, 4, n_rows)
    ours = LinearSVM(C, tol=1e-8, random_state=0, **settings).fit(X, y, sample_weight)
    theirs = exact(C=C, **settings).fit(X, y, sample_weight)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-3)


@pytest.mark.parametrize(
    "setting",
    [
        {"C": 0},
        {"tol": np.nan},
        {"max_iter": 1.5},
        {"fit_intercept": "no"},
        {"class_weight": "even"},
        {"class_weight": {0: -1}},
        {"random_state": -1},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(SettingError, match=next(iter(setting))):
        LinearSVM(**setting).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("kind", [LinearSVM, PatternCNN])
@pytest.mark.parametrize("weights", [[1], [[1, 1]], [1, -1], [1, np.nan], [1, np.inf], [0, 0]])
def test_bad_sample_weights_are_refused(kind, weights):
    with pytest.raises(SettingError, match="sample_weight"):
        kind().fit([[0], [1]], [0, 1], weights)


def test_unscaled_features_converge():
    X, y = load_wine(return_X_y=True)
    ours = objectives(LinearSVM().fit(X, y), X, y)
    np.testing.assert_allclose(ours, objectives(exact().fit(X, y), X, y), rtol=1e-3)


@pytest.mark.parametrize(("n_features", "C"), [(300, 0.01), (40, 1.0)])
def test_thread_count_does_not_change_a_single_bit(n_features, C):
    X, y = blobs(600, n_features, 5)
    first, *others = (LinearSVM(C, random_state=0, n_jobs=n).fit(X, y) for n in (1, 2, 3, 9))
    for other in others:
        np.testing.assert_array_equal(other.coef_, first.coef_)
        np.testing.assert_array_equal(other.intercept_, first.intercept_)


def test_a_float32_matrix_is_not_copied():
    X, y = blobs(1000, 1000, 3)
    model = LinearSVM(1e-3).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        assert LinearSVM(max_iter=2).fit(*blobs(60, 150, 3)).n_iter_ == 2


@pytest.mark.parametrize("interrupt", [ctrl_c, ctrl_c_as_a_thread_starts])
def test_ctrl_c_stops_the_solver_threads(interrupt):
    X, y = blobs(100, 150, 3)
    LinearSVM().fit(X, y)
    endless = LinearSVM(1e9, max_iter=2**30)  # each row comes twice, under two labels
    with interrupt():
        endless.fit(np.r_[X[:50], X[:50]], y)


def test_predicting_does_not_import_numba():
    script = """
import sys, numpy as np, fastfeat
model = fastfeat.LinearSVM()
model.classes_, model.coef_, model.intercept_ = np.array([3, 5]), np.ones((1, 2)), np.zeros(1)
assert model.predict([[1, 1], [-1, -1]]).tolist() == [5, 3]
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
