"""Fit the classifier that the settings name, on weighted rows of features."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter

from fastfeat.errors import SettingError
from fastfeat.linear.ridge import Ridge
from fastfeat.linear.svm import LinearSVM
from fastfeat.model.corpus import Indices
from fastfeat.model.scorers import Foreign, Linear, Matrix, Scorer, Tree, one_column_per_class
from fastfeat.model.settings import CLASSIFIERS, Settings

Weights = NDArray[np.float64]

ALPHAS = (0.002, 0.008, 0.03, 0.12, 0.5)
_SCALE_FLOOR = 0.01  # of the mean variance, or an atom that hardly fires would be blown up


def alphas_to_try(settings: Settings) -> Sequence[float]:
    """Return the ridge penalties to choose among; one alone if there is nothing to choose."""
    return ALPHAS if settings.get("alpha", 1.0) is None else [settings.get("alpha", 1.0)]


def ridge_fitter(
    rows: Matrix, labels: Indices, weights: Weights, n_threads: int
) -> Callable[[NDArray[np.bool_], Sequence[float]], list[Scorer]]:
    """Return a function that fits the rows in a mask, and gives a scorer for each alpha.

    `rows` is overwritten; a clip's weights sum to about 1.
    """
    mean, scale = _standardise(rows, weights)
    ridge = Ridge(rows, np.eye(labels.max() + 1, dtype=np.float32)[labels], weights, n_threads)
    return lambda used, alphas: [
        _linear(*solution, mean, scale)
        for solution in ridge.solve(used, [alpha * rows.shape[1] for alpha in alphas])
    ]


def fit_estimator(
    rows: Matrix, labels: Indices, weights: Weights, settings: Settings, seed: int, n_threads: int
) -> Scorer:
    """Fit any other classifier than ridge. `rows` is overwritten."""
    classifier = settings["classifier"]
    if isinstance(classifier, dict):
        raise SettingError(f"to train again, pass the classifier itself: {classifier['repr']}")
    if isinstance(classifier, str):
        options = {name: settings[name] for name in CLASSIFIERS[classifier]}
        estimator: Any = (
            LinearSVM(**options, random_state=seed, n_jobs=n_threads)
            if classifier == "svm"
            else DecisionTreeClassifier(**options, criterion="entropy", random_state=seed)
        )
    else:
        estimator = clone(classifier)
    is_weighted = has_fit_parameter(estimator, "sample_weight")
    weighting = {"sample_weight": weights / weights.mean()} if is_weighted else {}
    if isinstance(estimator, DecisionTreeClassifier):
        return _tree(estimator.fit(rows, labels, **weighting).tree_)
    mean, scale = _standardise(rows, weights)
    estimator.fit(rows, labels, **weighting)
    if _is_linear(estimator, rows[:64]):
        coef = one_column_per_class(estimator.coef_.T)
        intercept = one_column_per_class(np.reshape(estimator.intercept_, (1, -1)))[0]
        return _linear(coef, np.resize(intercept, coef.shape[1]), mean, scale)
    return Foreign(estimator, mean, scale)


def _standardise(rows: Matrix, weights: Weights) -> tuple[Matrix, Matrix]:
    shares = (weights / weights.sum()).astype(np.float32)
    mean = shares @ rows
    rows -= mean
    variance = np.einsum("i,ij,ij->j", shares, rows, rows)
    scale = np.sqrt(variance + _SCALE_FLOOR * variance.mean() + np.float32(1e-12))
    rows /= scale
    return mean, scale


def _linear(coef: NDArray[Any], intercept: NDArray[Any], mean: Matrix, scale: Matrix) -> Linear:
    on_raw_rows = (coef / scale[:, None]).astype(np.float32)
    offset = mean.astype(np.float64) @ on_raw_rows
    return Linear(on_raw_rows, (intercept - offset).astype(np.float32))


def _is_linear(estimator: Any, rows: Matrix) -> bool:
    # Having coefficients is not enough: those of SVC are for pairs of classes.
    if not all(hasattr(estimator, name) for name in ("coef_", "intercept_", "decision_function")):
        return False
    expected = estimator.decision_function(rows).reshape(len(rows), -1)
    found = (rows @ estimator.coef_.T + estimator.intercept_).reshape(len(rows), -1)
    return found.shape == expected.shape and np.allclose(found, expected, atol=1e-3)


def _tree(nodes: Any) -> Tree:
    return Tree(
        np.column_stack([nodes.children_left, nodes.children_right]).astype(np.int64),
        nodes.feature.astype(np.int64),
        nodes.threshold.astype(np.float64),
        nodes.value[:, 0].astype(np.float32),
    )
