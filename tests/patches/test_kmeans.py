import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastfeat import KMeans
from fastfeat.kernels.distances import Points
from fastfeat.patches.kmeans import MiniBatchKMeans

pytestmark = pytest.mark.usefixtures("one_peer_thread")


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def shaped(kind, size, n_clusters):
    rng = np.random.default_rng(0)
    if kind == "uneven blobs":
        counts = 800 // np.arange(1, n_clusters + 1)
        return make_blobs(counts, size, cluster_std=0.3, random_state=0)[0]
    return rng.standard_t(3 if kind == "heavy tails" else 1000, (3000, size))


@parametrize_with_checks(
    [KMeans(2, n_init=2), MiniBatchKMeans(2, n_init=2, batch_size=10)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "as in scikit-learn, starts are random"
    },
)
def test_scikit_learn_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("shape", "n_clusters"), [((900, 3), 7), ((1500, 70), 150)])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_same_start_ends_where_scikit_learn_does(every_set, shape, n_clusters, weighted):
    points = noise(*shape)
    weights = np.random.default_rng(1).random(len(points)) if weighted else None
    ours, theirs = (
        kind(n_clusters, init=points[:n_clusters], tol=0).fit(points, sample_weight=weights)
        for kind in (KMeans, cluster.KMeans)
    )
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-5)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5)
    assert ours.score(points, sample_weight=weights) == pytest.approx(-ours.inertia_, rel=1e-5)
    np.testing.assert_array_equal(ours.predict(points), ours.labels_)
    np.testing.assert_allclose(
        ours.transform(points), cdist(points, ours.cluster_centers_), atol=1e-5
    )


@pytest.mark.parametrize("init", ["k-means++", "random", "bootstrap"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-100), (0, 1e100)])
def test_blobs_are_found_at_any_offset_and_scale(init, offset, scale):
    points, labels = make_blobs(400, 30, centers=4, random_state=0)
    model = KMeans(4, init=init, n_init=10, bootstrap_components=3, random_state=0)
    assert adjusted_rand_score(labels, model.fit_predict(points * scale + offset)) == 1
    assert model.inertia_ / scale**2 == pytest.approx(400 * 30, rel=0.05)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("init", ["k-means++", "random", "bootstrap"])
@pytest.mark.parametrize(("size", "n_clusters"), [(2, 8), (24, 70)])
@pytest.mark.parametrize("rows", [[0], [0, 3, 500], range(0, 900, 2)])
@pytest.mark.parametrize(
    ("dtype", "far"), [("f8", 1e5), ("f4", 1e9), ("f8", 1e30), ("f4", -3.4e38), ("f8", -1.797e308)]
)
def test_far_values_do_not_spoil_the_other_rows(init, size, n_clusters, rows, dtype, far):
    points = noise(900, size).astype(dtype)
    points[rows, 0] = far
    model = KMeans(n_clusters, init=init, n_init=1, random_state=0).fit(points)
    true = cdist(points, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, true.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(points), model.labels_)
    np.testing.assert_allclose(model.transform(points).min(axis=1), true.min(axis=1), atol=1e-4)
    assert model.inertia_ == pytest.approx(np.square(true.min(axis=1)).sum(), rel=1e-4)
    means = [points[model.labels_ == label, 1].mean() for label in range(n_clusters)]
    np.testing.assert_allclose(model.cluster_centers_[:, 1], means, atol=0.03)
    assert model.inertia_ < 0.9 * points.size


def test_weights_can_be_given_by_position():
    points, weights = [[0], [1], [2], [100]], [1, 1, 1, 0]
    assert len(set(KMeans(2, random_state=0).fit_predict(points, None, weights)[:3])) == 2
    assert KMeans(1).fit_transform(points, None, weights).ravel().tolist() == [1, 0, 1, 99]


def test_one_k_means_plus_plus_start_finds_many_small_blobs():
    points, labels = make_blobs(1000, 20, centers=50, cluster_std=0.1, random_state=0)
    assert adjusted_rand_score(labels, KMeans(50, random_state=0).fit_predict(points)) == 1


@pytest.mark.parametrize(("size", "n_clusters"), [(2, 40), (32, 100)])
@pytest.mark.parametrize("kind", ["noise", "heavy tails", "uneven blobs"])
@pytest.mark.parametrize(
    "pair", [(KMeans, cluster.KMeans), (MiniBatchKMeans, cluster.MiniBatchKMeans)]
)
def test_default_settings_cluster_as_well_as_scikit_learns(size, n_clusters, kind, pair):
    points = shaped(kind, size, n_clusters)
    ours, theirs = (
        np.mean([model(n_clusters, random_state=seed).fit(points).inertia_ for seed in range(4)])
        for model in pair
    )
    assert ours < 1.02 * theirs


def test_the_default_start_reads_the_data_far_less_than_once_for_each_centre(monkeypatch):
    reads, nearest = [], Points.nearest
    monkeypatch.setattr(Points, "nearest", lambda *a, **k: reads.append(1) or nearest(*a, **k))
    assert len(set(KMeans(500, max_iter=1, random_state=0).fit_predict(noise(4000, 20)))) == 500
    assert 5 < len(reads) < 25


def test_a_function_can_give_the_start():
    model = KMeans(2, init=lambda X, n_clusters, random_state: X[[3, 0]])
    assert model.fit_predict([[0], [1], [8], [9]]).tolist() == [1, 1, 0, 0]


def test_empty_clusters_are_reseeded():
    model = KMeans(5, init=np.full((5, 2), 100.0)).fit(noise(200, 2))
    assert np.bincount(model.labels_, minlength=5).min() > 10


def test_points_without_weight_move_no_centre():
    model = KMeans(2, random_state=0).fit([[0], [1], [1000]], sample_weight=[1, 1, 0])
    assert sorted(model.cluster_centers_[:, 0]) == pytest.approx([0, 1], abs=1e-4)


def test_duplicates_end_quickly_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        model = KMeans(6, random_state=0).fit(np.repeat(noise(3, 4), 20, axis=0))
    assert model.n_iter_ < 4
    assert model.inertia_ == pytest.approx(0, abs=1e-9)


def test_thread_count_does_not_change_the_centres():
    points = noise(9000, 40)
    one, three = (KMeans(220, max_iter=3, n_jobs=n, random_state=0).fit(points) for n in (1, 3))
    np.testing.assert_array_equal(one.cluster_centers_, three.cluster_centers_)


@pytest.mark.parametrize(
    "setting",
    [{"n_clusters": 0}, {"n_clusters": 11}, {"init": "best"}, {"init": [[0]]}, {"tol": -1}],
)
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        KMeans(**setting).fit(noise(10, 2))
