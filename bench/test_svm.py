"""LinearSVM against LinearSVC. Each contender must come within 0.1% of the same minimum.

All run on one thread, since liblinear has no more, and get the type of array that they work in.
The peers get the loosest tolerance that reaches the minimum; ours keeps its default.

FASTFEAT_SVM_FEATURES may name an .npz with real `features` and `labels`, such as a preset's
window features; they take the place of the synthetic ones in the "windows" workload.
"""

import os
from functools import cache, partial

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from fastfeat import LinearSVM


def window_features(n_clips, n_windows, n_features, n_classes):
    """Rectified mixtures of a few strong factors, which the windows of a clip mostly share."""
    rng = np.random.default_rng(0)
    n_factors = 400
    labels = np.arange(n_clips) % n_classes
    clips = 0.4 * rng.normal(size=(n_classes, n_factors))[labels]
    clips += rng.normal(size=clips.shape)
    factors = np.repeat(clips, n_windows, axis=0)
    factors += rng.normal(size=factors.shape)
    factors /= np.arange(1, n_factors + 1) ** 0.8
    features = factors.astype(np.float32) @ rng.standard_normal((n_factors, n_features), np.float32)
    features += 0.2 * rng.standard_normal(features.shape, np.float32)
    return np.maximum(features, -1, out=features), np.repeat(labels, n_windows)


def preset_features():
    if path := os.environ.get("FASTFEAT_SVM_FEATURES"):
        with np.load(path) as arrays:
            return arrays["features"], arrays["labels"]
    return window_features(308, 28, 6400, 7)


WORKLOADS = {
    "windows": (preset_features, 1e-3),
    "clips": (lambda: window_features(600, 1, 3200, 7), 1e-3),
    "binary": (lambda: window_features(150, 28, 1600, 2), 1e-3),
    "tall": (lambda: make_classification(50_000, 50, n_informative=20, random_state=0), 1.0),
    "digits": (lambda: load_digits(return_X_y=True), 1.0),
    "tiny": (lambda: load_breast_cancer(return_X_y=True), 1.0),
}
TOLERANCES = {
    "LinearSVC dual": [0.5, 0.3, 0.2, 0.1, 0.05, 0.03, 0.01, 0.001],
    "LinearSVC primal": [0.5, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001],
}


def objective(model, X, y):
    classes = model.classes_[-len(model.coef_) :]
    slacks = 1 - np.where(y[:, None] == classes, 1, -1) * (X @ model.coef_.T + model.intercept_)
    penalty = np.sum(model.coef_**2) + np.sum(model.intercept_**2)
    return float(penalty / 2 + model.C * np.sum(np.maximum(slacks, 0) ** 2))


@cache
def problem(workload):
    make, C = WORKLOADS[workload]
    X, y = make()
    X = StandardScaler().fit_transform(X).astype(np.float32)
    return X, y, C, objective(LinearSVM(C, tol=1e-5, max_iter=10_000).fit(X, y), X, y)


@pytest.mark.parametrize("contender", ["fastfeat", *TOLERANCES])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_fit(race, workload, contender):
    if (workload, contender) in [("tall", "LinearSVC dual"), ("windows", "LinearSVC primal")]:
        pytest.skip("this solver takes minutes here, several times as long as the other")
    X, y, C, minimum = problem(workload)

    def is_solved(model):
        return objective(model, X, y) == pytest.approx(minimum, rel=1e-3)

    with threadpool_limits(1):
        if contender == "fastfeat":
            model = LinearSVM(C, n_jobs=1)
        else:
            X = X.astype(np.float64)
            peer = partial(LinearSVC, dual="dual" in contender, max_iter=100_000, random_state=0)
            trials = (peer(C=C, tol=tol).fit(X, y) for tol in TOLERANCES[contender])
            model = next(filter(is_solved, trials))
        name = f"SVM, {workload}: {len(X):,} x {X.shape[1]:,}, C={C:g}"
        assert is_solved(race(name, contender, partial(model.fit, X, y)))
