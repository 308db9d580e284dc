import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler, normalize

from fastfeat.model.projection import Projection


def features(n_rows, seed=0, n_causes=6):
    """Positive rows with a large shared mean, as an encoder gives."""
    mixing = np.random.default_rng(9).standard_normal((n_causes, 300))
    rng = np.random.default_rng(seed)
    causes = rng.standard_normal((n_rows, n_causes)) * np.linspace(3, 1, n_causes)
    return np.float32(50 + causes @ mixing + 0.1 * rng.standard_normal((n_rows, 300))) ** 2


def test_similarities_are_those_of_partly_whitened_principal_components():
    rows = features(400)
    pca = PCA(6, random_state=0)
    points = pca.fit_transform(StandardScaler().fit_transform(np.sqrt(rows)))
    expected = normalize(points / pca.explained_variance_**0.35)
    vectors = Projection.fit(rows, 6)(rows)
    assert np.abs(vectors @ vectors.T - expected @ expected.T).mean() < 0.01
    np.testing.assert_array_equal(rows, features(400))


@pytest.mark.parametrize("known", [[0], [0, 0, 0], [0, 1], [0, 1, 2]])
def test_a_few_rows_give_a_projection_that_tells_later_ones_apart(known):
    rows = features(40)
    projection = Projection.fit(rows[known])
    vectors, near = projection(rows), projection(rows + features(40, seed=1) / 2500)
    assert vectors.shape == (40, 128)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    assert (near @ vectors.T).argmax(axis=1)[3:].tolist() == list(range(3, 40))
    assert np.median(vectors @ vectors.T) < 0.7
