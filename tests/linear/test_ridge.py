import numpy as np
import pytest
from sklearn.linear_model import Ridge

from fastfeat.linear.ridge import RowRidge, StreamingRidge


def problem(n_rows, n_features):
    rng = np.random.default_rng(0)
    features, targets = rng.standard_normal((n_rows, n_features)), rng.random((n_rows, 3))
    return features.astype(np.float32), targets.astype(np.float32), rng.uniform(0.1, 2, n_rows)


@pytest.mark.parametrize("penalty", [1, 30])
@pytest.mark.parametrize("shape", [(40, 300), (130, 1025), (300, 200)])
def test_ridge_over_rows_agrees_with_scikit_learn_with_and_without_each_group(shape, penalty):
    features, targets, weights = problem(*shape)
    groups = np.array_split(np.random.default_rng(0).permutation(shape[0]), 7)
    ridge = RowRidge(np.array_split(features, 3))
    duals, intercept, scores = ridge.solve(targets, weights, penalty, groups)
    coef = ridge.coefficients(duals)
    expected = Ridge(penalty).fit(features, targets, weights)
    np.testing.assert_allclose(coef, expected.coef_.T, atol=2e-4)
    np.testing.assert_allclose(intercept, expected.intercept_, atol=2e-3)
    for held in groups:
        rest = Ridge(penalty).fit(*(np.delete(x, held, 0) for x in (features, targets, weights)))
        np.testing.assert_allclose(scores[held], rest.predict(features[held]), atol=2e-3)


@pytest.mark.parametrize("shape", [(40, 1100), (1025, 30)])
def test_streaming_ridge_agrees_with_scikit_learn_after_each_block(shape):
    features, targets, weights = problem(*shape)
    ridge = StreamingRidge(shape[1], 3, 2)
    for rows in np.array_split(np.arange(shape[0]), 3):
        ridge.add(features[rows], targets[rows], weights[rows])
        expected = Ridge(5).fit(*(x[: rows[-1] + 1] for x in (features, targets, weights)))
        coef, intercept = ridge.solve(5)
        np.testing.assert_allclose(coef, expected.coef_.T, atol=1e-4)
        np.testing.assert_allclose(intercept, expected.intercept_, atol=1e-4)
