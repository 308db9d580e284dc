import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from fastfeat.patches.kmeans import MiniBatchKMeans
from tests.patches.test_kmeans import noise

pytestmark = pytest.mark.usefixtures("one_peer_thread")


@pytest.mark.parametrize(("size", "n_clusters"), [(3, 7), (70, 150)])
def test_partial_fit_takes_the_steps_of_scikit_learn(every_set, size, n_clusters):
    points, weights = noise(1500, size), np.random.default_rng(1).random(1500)
    ours, theirs = (
        kind(n_clusters, init=points[:n_clusters], n_init=1, reassignment_ratio=0)
        for kind in (MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    for part in np.split(np.arange(1500), [300, 301, 900]):
        ours = pickle.loads(pickle.dumps(ours))
        for model in (ours, theirs):
            model.partial_fit(points[part], sample_weight=weights[part])
        np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
        np.testing.assert_array_equal(ours.labels_, theirs.labels_)
        assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5)
    assert ours.n_steps_ == 4


@pytest.mark.parametrize("init", ["k-means++", "bootstrap"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-100), (0, 1e100)])
def test_blobs_are_found_at_any_offset_and_scale(init, offset, scale):
    points, labels = make_blobs(4000, 30, centers=4, random_state=0)
    model = MiniBatchKMeans(4, init=init, n_init=10, batch_size=100, random_state=0)
    assert adjusted_rand_score(labels, model.fit_predict(points * scale + offset)) == 1
    assert model.inertia_ / scale**2 == pytest.approx(4000 * 30, rel=0.05)
    assert model.n_iter_ < 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row", [0, 777])
@pytest.mark.parametrize(("dtype", "far"), [("f4", 1e9), ("f4", -3.4e38), ("f8", -1.797e308)])
def test_a_far_value_does_not_spoil_the_other_rows(row, dtype, far):
    points = noise(5000, 2).astype(dtype)
    best = cluster.KMeans(11, random_state=0).fit(points).inertia_
    points[row, 0] = far
    model = MiniBatchKMeans(12, batch_size=256, random_state=0).fit(points)
    true = np.delete(cdist(points, model.cluster_centers_), row, axis=0)
    np.testing.assert_array_equal(np.delete(model.labels_, row), true.argmin(axis=1))
    assert np.square(true.min(axis=1)).sum() < 1.15 * best


def test_rows_count_in_proportion_to_their_weights():
    points, weights = np.repeat([[0], [1], [1000]], 2000, axis=0), np.repeat([1, 3, 0], 2000)
    model = MiniBatchKMeans(1, random_state=0).fit(points, None, weights)
    assert model.cluster_centers_[0, 0] == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(("ratio", "used"), [(0.01, 5), (0, 1)])
def test_centres_without_rows_are_reassigned(ratio, used):
    model = MiniBatchKMeans(
        5, init=np.full((5, 2), 100.0), reassignment_ratio=ratio, random_state=0
    )
    assert len(set(model.fit_predict(noise(3000, 2)))) == used


def test_a_small_distant_cluster_keeps_its_centre():
    points, labels = make_blobs(
        [3000, 3000, 10], centers=[[0, 0], [20, 0], [0, 500]], random_state=0
    )
    assert adjusted_rand_score(labels, MiniBatchKMeans(3, random_state=0).fit_predict(points)) == 1


def test_centres_stay_in_use_in_many_dimensions():
    labels = MiniBatchKMeans(50, random_state=0).fit_predict(noise(6000, 200))
    assert np.median(np.bincount(labels, minlength=50)) > 20


def test_the_settings_decide_when_to_stop():
    def steps(**settings):
        model = MiniBatchKMeans(3, batch_size=100, max_iter=20, random_state=0, **settings)
        return model.fit(noise(1000, 2)).n_steps_

    assert steps(max_no_improvement=None) == 200
    assert steps(max_no_improvement=1) < steps() < 200
    assert steps(max_no_improvement=None, tol=0.01) < 200


def test_without_labels_the_inertia_is_estimated():
    points = noise(5000, 4)
    model = MiniBatchKMeans(compute_labels=False, random_state=0)
    np.testing.assert_array_equal(model.fit_predict(points), model.predict(points))
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(-model.score(points), rel=0.05)


def test_thread_count_does_not_change_the_centres():
    points = noise(4000, 300)
    one, three = (MiniBatchKMeans(80, n_jobs=n, random_state=0).fit(points) for n in (1, 3))
    np.testing.assert_array_equal(one.cluster_centers_, three.cluster_centers_)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "setting",
    [
        {"n_clusters": 11},
        {"init": "best"},
        {"batch_size": 0},
        {"init_size": 0},
        {"max_no_improvement": -1},
        {"reassignment_ratio": -1},
    ],
)
def test_bad_settings_are_refused_by_name(method, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        getattr(MiniBatchKMeans(**setting), method)(noise(10, 2))
