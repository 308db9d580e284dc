import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

from fastfeat.models.calibration import fit_sharpness
from fastfeat.models.learners import fit_scorers
from fastfeat.models.ridge import ridge_path


@pytest.mark.parametrize("shape", [(40, 100), (100, 40)])
def test_ridge_agrees_with_scikit_learn(shape):
    rng = np.random.default_rng(0)
    features, targets = rng.standard_normal(shape), rng.standard_normal((shape[0], 3))
    weights = rng.uniform(0.1, 2, shape[0])
    features -= np.average(features, 0, weights)
    path = ridge_path(features.astype(np.float32), targets.astype(np.float32), weights, [1, 30])
    for penalty, coef in zip([1, 30], path, strict=True):
        expected = Ridge(penalty).fit(features, targets, weights).coef_.T
        np.testing.assert_allclose(coef, expected, atol=1e-4)


def test_a_stored_tree_walks_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((300, 5), np.float32), rng.integers(4, size=300)
    tree = DecisionTreeClassifier(min_samples_leaf=3, random_state=0)
    (scorer,) = fit_scorers(rows, labels, np.ones(300), {"classifier": tree}, [1], 0, 1)
    unseen = rng.standard_normal((500, 5), np.float32)
    np.testing.assert_allclose(scorer(unseen), tree.fit(rows, labels).predict_proba(unseen), 1e-6)


def test_calibration_recovers_the_true_sharpness():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((5000, 4))
    labels = rng.multinomial(1, softmax(2.5 * scores, axis=1)).argmax(axis=1)
    assert fit_sharpness(scores, labels)[0] == pytest.approx(2.5, rel=0.06)
