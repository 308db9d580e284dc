"""Every kernel set against SciPy's float64 distances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from fastfeat import nearest_centroid, triangle
from fastfeat.kernels.distances import Frame, Points, as_floats, closer_pairs
from fastfeat.kernels.scaling import finite_peak

pytestmark = pytest.mark.usefixtures("every_set")

KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "binary": lambda rng, shape: rng.choice([-1.0, 1.0], shape),  # rounding errors line up
    "sparse": lambda rng, shape: rng.standard_cauchy(shape) * (rng.random(shape) < 0.1),
    "tight": lambda rng, shape: rng.integers(3, size=(shape[0], 1)) + 1e-3 * rng.random(shape),
    "far": lambda rng, shape: 1e9 + rng.standard_normal(shape),
    "huge": lambda rng, shape: (1e30 * rng.standard_normal(shape)).astype(np.float32),
    "tiny": lambda rng, shape: (1e-30 * rng.standard_normal(shape)).astype(np.float32),
    "pixels": lambda rng, shape: rng.integers(256, size=shape[::-1], dtype=np.uint8).T,
}


@st.composite
def problems(draw):
    n_points = draw(st.integers(1, 150))
    n_centers = draw(st.integers(1, 40) | st.integers(200, 600))
    size = draw(st.integers(1, 20) | st.integers(40, 130))
    kind = KINDS[draw(st.sampled_from(list(KINDS)))]
    rows = kind(np.random.default_rng(size), (n_points + n_centers, size))
    spread = np.sqrt(rows.var(axis=0, dtype=float).sum())
    return rows[:n_points], rows[n_points:], spread


@given(problems())
def test_the_chosen_centroid_is_the_nearest(problem):
    points, centers, spread = problem
    indices, distances = nearest_centroid(points, centers)
    true = cdist(points, centers)
    chosen = true[np.arange(len(points)), indices]
    np.testing.assert_allclose(chosen, true.min(axis=1), rtol=1e-6, atol=1e-6 * spread)
    np.testing.assert_allclose(distances, chosen, rtol=1e-6, atol=1e-6 * spread)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [16, 99, 784])
def test_screening_never_loses_the_nearest(kind, size):
    rows = KINDS[kind](np.random.default_rng(0), (900, size))
    points, centers = rows[:200], rows[150:]
    true = cdist(points, centers)
    chosen = true[np.arange(200), nearest_centroid(points, centers)[0]]
    np.testing.assert_allclose(chosen, true.min(axis=1), rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [16, 99, 784])
def test_the_likely_nearest_is_the_nearest_on_many_kinds_of_data(kind, size):
    rows = as_floats(KINDS[kind](np.random.default_rng(0), (900, size)))
    points, centers = rows[:200], rows[150:]
    frame = Frame(rows, finite_peak(rows, "X"), rows.dtype)
    distances = Points(points, frame, len(centers), 1).nearest(centers, likely=True)[1]
    np.testing.assert_allclose(distances, cdist(points, centers).min(axis=1), rtol=1e-3)


@pytest.mark.parametrize("shape", [(7, 3), (150, 40), (900, 300)])
def test_closer_pairs_are_those_within_each_limit(shape):
    rows = np.random.default_rng(0).standard_normal((500 + shape[0], shape[1]))
    points, centers = rows[:500], rows[500:]
    true = cdist(points, centers)
    limits = np.sort(true, axis=1)[:, 2:4].mean(axis=1)
    pairs, shares = closer_pairs(points, centers, limits, Frame(rows, 10, rows.dtype), 2)
    np.testing.assert_array_equal(pairs, np.argwhere(true < limits[:, None]))
    np.testing.assert_allclose(shares, (true / limits[:, None])[*pairs.T] ** 2, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 3), (200, 64)])
def test_the_first_of_equal_centroids_wins(shape):
    centers = np.random.default_rng(0).standard_normal(shape)
    indices, distances = nearest_centroid(centers, np.tile(centers, (3, 1)))
    assert indices.tolist() == list(range(len(centers)))
    assert not distances.any()


@given(problems())
def test_triangle_is_the_shortfall_from_the_mean_distance(problem):
    points, centers, _ = problem
    true = cdist(points, centers)
    expected = np.maximum(true.mean(axis=1, keepdims=True) - true, 0)
    np.testing.assert_allclose(triangle(points, centers), expected, atol=1e-5 * true.max())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "far"), [("f4", 1e9), ("f8", 1e9), ("f8", 1e30), ("f4", -3.4e38), ("f8", 1e150)]
)
@pytest.mark.parametrize("shape", [(5, 2), (100, 40)])
@pytest.mark.parametrize("share", [0, 0.01, 0.95])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_far_values_do_not_spoil_the_other_distances(dtype, far, shape, share, offset):
    rng = np.random.default_rng(0)
    points, centers = (rng.normal(offset, 1, (n, shape[1])).astype(dtype) for n in (200, shape[0]))
    points[:9, 0] = centers[: int(np.ceil(share * (shape[0] - 3))), 0] = far
    true = cdist(points, centers)
    indices, distances = nearest_centroid(points, centers)
    np.testing.assert_allclose(true[np.arange(200), indices], true.min(axis=1), rtol=1e-6)
    np.testing.assert_allclose(distances[9:], true.min(axis=1)[9:], rtol=1e-4)
    if far < 1e38:
        means = true.mean(axis=1, keepdims=True)
        errors = triangle(points, centers) - np.maximum(means - true, 0)
        assert np.abs(errors / means).max() < 1e-5
