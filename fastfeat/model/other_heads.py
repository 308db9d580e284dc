"""Fit any other classifier than ridge. These need all their rows at once, and scikit-learn."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter

from fastfeat.errors import SettingError
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.scaling import Floats
from fastfeat.linear.svm import LinearSVM
from fastfeat.model.classes import ClassTargets
from fastfeat.model.examples import Example, HeldOut
from fastfeat.model.scorers import Foreign, Scaler, Scorer, Tree, one_column_per_class
from fastfeat.model.settings import CLASSIFIERS, Settings
from fastfeat.parallel.runner import Runner

_ROWS_BYTES = 720 * 2**20  # a larger library gives fewer rows from each clip
_ENOUGH_TO_CALIBRATE = 100


def fit_in_folds(
    stream: Iterable[Example], targets: ClassTargets, settings: Settings, runner: Runner, seed: int
) -> tuple[Scorer, list[HeldOut]]:
    """Return the scorer, and the scores that enough examples got without their fold."""
    examples = [_thinned(example, _ROWS_BYTES / len(targets.codes)) for example in stream]
    runner.release()
    folds = sorted({example.fold for example in examples} - {-1})
    held: list[HeldOut] = []
    with blas_threads(runner.n_threads):
        for fold in folds:
            runner.progress("Fitting the classifier", len(held), _ENOUGH_TO_CALIBRATE)
            kept = [example for example in examples if example.fold != fold]
            if len({targets.codes[example.clip] for example in kept}) == len(targets.classes):
                scorer = fit_estimator(kept, targets, settings, seed, runner.n_threads)
                seen = {example.fingerprint for example in kept}
                unseen = [x for x in examples if x.fold == fold and x.fingerprint not in seen]
                held += [HeldOut.of(x, scorer(x.features), settings.vote) for x in unseen]
            if len(held) >= _ENOUGH_TO_CALIBRATE:
                break
        scorer = fit_estimator(examples, targets, settings, seed, runner.n_threads)
    runner.progress("Fitting the classifier", 1, 1)
    return scorer, held


def fit_estimator(
    examples: Sequence[Example], targets: ClassTargets, settings: Settings, seed: int, n_jobs: int
) -> Scorer:
    """Fit the classifier that the settings name."""
    rows = np.concatenate([example.features for example in examples])
    clips = np.concatenate([[example.clip] * len(example.weights) for example in examples])
    weights = np.concatenate([x.weighted([settings.copy_weight or 1] * 2) for x in examples])
    weights *= targets.weights()[clips]
    estimator, labels = _estimator(settings, seed, n_jobs), targets.codes[clips]
    is_weighted = has_fit_parameter(estimator, "sample_weight")
    weighting = {"sample_weight": weights / weights.mean()} if is_weighted else {}
    if isinstance(estimator, DecisionTreeClassifier):
        nodes = estimator.fit(rows, labels, **weighting).tree_
        children = np.column_stack([nodes.children_left, nodes.children_right]).astype(np.int64)
        shares = nodes.value[:, 0].astype(np.float32)
        return Tree(children, nodes.feature.astype(np.int64), nodes.threshold.copy(), shares)
    scaler = Scaler.fit([rows], [weights])
    estimator.fit(rows, labels, **weighting)
    if not _is_linear(estimator, rows[:64]):
        return Foreign(estimator, scaler)
    coef = one_column_per_class(estimator.coef_.T)
    intercept = one_column_per_class(np.reshape(estimator.intercept_, (1, -1)))[0]
    return scaler.linear(coef, np.resize(intercept, coef.shape[1]))


def _estimator(settings: Settings, seed: int, n_jobs: int) -> Any:
    classifier = settings.classifier
    if isinstance(classifier, dict):
        raise SettingError(f"to train again, pass the classifier itself: {classifier['repr']}")
    if not isinstance(classifier, str):
        return clone(classifier)
    options = {name: getattr(settings, name) for name in CLASSIFIERS[classifier]}
    if classifier == "svm":
        return LinearSVM(**options, random_state=seed, n_jobs=n_jobs)
    return DecisionTreeClassifier(**options, criterion="entropy", random_state=seed)


def _thinned(example: Example, clip_bytes: float) -> Example:
    count, most = len(example.weights), max(1, int(clip_bytes / example.features[0].nbytes))
    if count <= most:
        return example
    thinned = example.take(np.arange(most) * count // most)
    thinned.weights[:] *= count / most
    return thinned


def _is_linear(estimator: Any, rows: Floats) -> bool:
    # Having coefficients is not enough: those of SVC are for pairs of classes.
    if not all(hasattr(estimator, name) for name in ("coef_", "intercept_", "decision_function")):
        return False
    expected = estimator.decision_function(rows).reshape(len(rows), -1)
    found = (rows @ estimator.coef_.T + estimator.intercept_).reshape(len(rows), -1)
    return found.shape == expected.shape and np.allclose(found, expected, atol=1e-3)
