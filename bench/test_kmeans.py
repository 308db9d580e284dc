"""KMeans, MiniBatchKMeans and the distance functions against scikit-learn, faiss and NumPy."""

from functools import cache, partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import fastfeat
from fastfeat.parallel.threads import thread_count
from fastfeat.patches.kmeans import MiniBatchKMeans

# Points, features, centres and passes. No contender converges earlier.
SIZES = {
    "200000x100x1600": (200_000, 100, 1600, 10),
    "100000x64x256": (100_000, 64, 256, 10),
    "10000x8x10": (10_000, 8, 10, 20),
}
LARGE = {
    "100000x768x1000": (100_000, 768, 1000, 20),
    "300000x128x4096": (300_000, 128, 4096, 20),
}
ROUNDS = 2  # of the large fits, for every contender


@cache
def prepared(size):
    """Return overlapping clusters, and a random start."""
    n_points, n_features, n_clusters, _ = (SIZES | LARGE)[size]
    rng = np.random.default_rng(0)
    means = 0.5 * rng.standard_normal((2 * n_clusters, n_features), np.float32)
    points = means[rng.integers(len(means), size=n_points)]
    points += rng.standard_normal(points.shape, np.float32)
    return points, points[:n_clusters].copy()


def fit_estimator(kind, points, start, passes, **options):
    model = kind(len(start), init=start, n_init=1, max_iter=passes, tol=0, **options).fit(points)
    assert model.n_iter_ == passes
    return model.inertia_


def fit_sklearn(points, start, passes, algorithm="lloyd"):
    from sklearn.cluster import KMeans

    return fit_estimator(KMeans, points, start, passes, algorithm=algorithm)


def fit_faiss(points, start, passes):
    faiss = _faiss()
    model = faiss.Kmeans(points.shape[1], len(start), niter=passes, max_points_per_centroid=10**6)
    model.train(points, init_centroids=start)
    return model.assign(points)[0].sum(dtype=np.float64)  # the others label the points too


def _faiss():
    import faiss

    faiss.omp_set_num_threads(thread_count())
    return faiss


FITS = {
    "fastfeat": partial(fit_estimator, fastfeat.KMeans),
    "scikit-learn": fit_sklearn,
    "faiss": fit_faiss,
}


@cache
def our_inertia(size):
    return FITS["fastfeat"](*prepared(size), SIZES[size][3])


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("size", SIZES)
def test_kmeans(race, size, name):
    inertia = race(f"k-means {size}", name, partial(FITS[name], *prepared(size), SIZES[size][3]))
    assert inertia == pytest.approx(our_inertia(size), rel=1e-3)


def default_fastfeat(points, n_clusters):
    return fastfeat.KMeans(n_clusters, max_iter=20, tol=0, random_state=0).fit(points).inertia_


def default_faiss(points, n_clusters):
    model = _faiss().Kmeans(points.shape[1], n_clusters, niter=20, min_points_per_centroid=1)
    model.train(points)
    return model.assign(points)[0].sum(dtype=np.float64)


def batches_fastfeat(points, n_clusters):
    return MiniBatchKMeans(n_clusters, random_state=0).fit(points).inertia_


def batches_sklearn(points, n_clusters):
    from sklearn import cluster

    with threadpool_limits(thread_count()):
        return cluster.MiniBatchKMeans(n_clusters, random_state=0).fit(points).inertia_


# Whole fits, each with its own default start.
DEFAULT_FITS = {
    "k-means with its start": {"fastfeat": default_fastfeat, "faiss": default_faiss},
    "mini-batch k-means": {"fastfeat": batches_fastfeat, "scikit-learn": batches_sklearn},
}


@pytest.mark.parametrize(
    ("size", "workload", "name"),
    [(size, key, name) for size in LARGE for key, fits in DEFAULT_FITS.items() for name in fits],
)
def test_default_fit(benchmark, size, workload, name):
    # `race` would take five fits of each, and some take minutes.
    benchmark.group, benchmark.extra_info["contender"] = f"{workload} {size}", name
    points, start = prepared(size)
    fits = DEFAULT_FITS[workload]
    fits[name](points[:2000], 100)  # load the libraries and start their threads
    inertia = benchmark.pedantic(fits[name], (points, len(start)), rounds=ROUNDS)
    if name != "fastfeat":
        assert fits["fastfeat"](points, len(start)) <= inertia


def nearest_sklearn(points, centers):
    from sklearn.metrics import pairwise_distances_argmin_min

    return pairwise_distances_argmin_min(points, centers)[1]


NEAREST = {
    "fastfeat": lambda points, centers: fastfeat.nearest_centroid(points, centers)[1],
    "scikit-learn": nearest_sklearn,
    "faiss": lambda points, centers: np.sqrt(_faiss().knn(points, centers, 1)[0][:, 0]),
}


@pytest.mark.parametrize("name", NEAREST)
@pytest.mark.parametrize("size", SIZES)
def test_nearest_centroid(race, size, name):
    points, centers = prepared(size)
    distances = race(f"nearest_centroid {size}", name, partial(NEAREST[name], points, centers))
    np.testing.assert_allclose(distances[-500:], cdist(points[-500:], centers).min(1), rtol=1e-4)


def triangle_torch():
    import torch

    @torch.compile(dynamic=False)
    def codes(points, centers):
        squares = torch.addmm(centers.square().sum(1), points, centers.T, alpha=-2)
        distances = (squares + points.square().sum(1, keepdim=True)).relu().sqrt()
        return (distances.mean(1, keepdim=True) - distances).relu()

    def triangle(points, centers, chunk):
        out = np.empty((len(points), len(centers)), np.float32)
        parts = torch.from_numpy(out).split(chunk), torch.from_numpy(points).split(chunk)
        for target, rows in zip(*parts, strict=True):
            target.copy_(codes(rows, torch.from_numpy(centers)))
        return out

    return triangle


@pytest.mark.parametrize("name", ["fastfeat", "torch.compile"])
def test_triangle(race, fastest, name):
    size = "100000x64x256"
    points, centers = prepared(size)
    run = partial(fastfeat.triangle, points, centers)
    if name != "fastfeat":
        peer = partial(triangle_torch(), points, centers)
        run = partial(peer, fastest([1000, 4000, 20000], lambda chunk: partial(peer, chunk)))
        run()  # compile
    codes, distances = race(f"triangle {size}", name, run), cdist(points[-500:], centers)
    expected = np.maximum(distances.mean(1, keepdims=True) - distances, 0)
    np.testing.assert_allclose(codes[-500:], expected, atol=1e-4)
