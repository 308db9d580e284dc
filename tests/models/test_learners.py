import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

from fastfeat.linear import ridge
from fastfeat.model.calibration import fit_sharpness
from fastfeat.model.learners import fit_estimator


@pytest.mark.parametrize("share", [1, 0.6])
@pytest.mark.parametrize("shape", [(40, 100), (100, 40), (130, 1025), (1025, 30)])
def test_ridge_agrees_with_scikit_learn_on_any_subset_of_rows(shape, share):
    rng = np.random.default_rng(0)
    features, targets = 0.5 + rng.standard_normal(shape), 2 + rng.standard_normal((shape[0], 3))
    weights, used = rng.uniform(0.1, 2, shape[0]), rng.random(shape[0]) < share
    problem = ridge.Ridge(features.astype(np.float32), targets.astype(np.float32), weights, 2)
    for penalty, (coef, intercept) in zip([1, 30], problem.solve(used, [1, 30]), strict=True):
        expected = Ridge(penalty).fit(features[used], targets[used], weights[used])
        np.testing.assert_allclose(coef, expected.coef_.T, atol=1e-4)
        np.testing.assert_allclose(intercept, expected.intercept_, atol=1e-3)


def test_a_stored_tree_walks_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((300, 5), np.float32), rng.integers(4, size=300)
    tree = DecisionTreeClassifier(min_samples_leaf=3, random_state=0)
    scorer = fit_estimator(rows, labels, np.ones(300), {"classifier": tree}, 0, 1)
    unseen = rng.standard_normal((500, 5), np.float32)
    np.testing.assert_allclose(scorer(unseen), tree.fit(rows, labels).predict_proba(unseen), 1e-6)


def test_calibration_recovers_the_true_sharpness():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((5000, 4))
    labels = rng.multinomial(1, softmax(2.5 * scores, axis=1)).argmax(axis=1)
    assert fit_sharpness(scores, labels)[0] == pytest.approx(2.5, rel=0.06)
