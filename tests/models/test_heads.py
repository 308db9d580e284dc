import numpy as np
import pytest
from scipy.special import softmax
from sklearn.tree import DecisionTreeClassifier

from fastfeat.model.classes import ClassTargets
from fastfeat.model.examples import Example, HeldOut
from fastfeat.model.other_heads import fit_estimator
from fastfeat.model.settings import resolve


def examples_of(rows):
    one, first = np.ones(1), np.zeros(1, int)
    return [
        Example(x[None], one, first, first, i, clip=i, unit=i, fold=i % 5)
        for i, x in enumerate(rows)
    ]


def test_a_stored_tree_walks_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((300, 5), np.float32), np.arange(300) % 4
    tree = DecisionTreeClassifier(min_samples_leaf=3, random_state=0)
    settings = resolve("default", {"classifier": tree})
    scorer = fit_estimator(examples_of(rows), ClassTargets.of(labels), settings, 0, 1)
    unseen = rng.standard_normal((500, 5), np.float32)
    np.testing.assert_allclose(scorer(unseen), tree.fit(rows, labels).predict_proba(unseen), 1e-6)


def calibrated(scores, labels):
    held = [HeldOut(clip, 1.0, row) for clip, row in enumerate(scores)]
    sample = examples_of(scores[:50].astype(np.float32))
    return ClassTargets.of(labels).head(None, held, np.arange(len(labels)), sample, resolve("li"))


def test_calibration_recovers_the_true_sharpness():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((5000, 4))
    labels = rng.multinomial(1, softmax(2.5 * scores, axis=1)).argmax(axis=1)
    assert calibrated(scores, labels).sharpness == pytest.approx(2.5, rel=0.06)


def test_the_few_clips_withheld_from_networks_do_not_leave_them_unsure():
    rng = np.random.default_rng(0)
    found = []
    for _ in range(20):
        scores = rng.standard_normal((42, 7))
        labels = np.r_[range(7), rng.multinomial(1, softmax(4 * scores[7:], axis=1)).argmax(axis=1)]
        scores[range(7), range(7)] += 3
        found.append(calibrated(scores, labels).sharpness)
    assert np.median(found) == pytest.approx(4, rel=0.2)
