import numpy as np
from sklearn.linear_model import Ridge

from fastfeat.data.dataset import Dataset
from fastfeat.evaluation.checking import labels


def test_held_out_scores_are_those_of_fits_without_each_unit():
    rng = np.random.default_rng(0)
    vectors, truth = rng.standard_normal((40, 8), np.float32), rng.random((40, 3)) < 0.5
    weights, units = rng.random(40), rng.permutation(np.arange(40) ** 2 // 100)
    scores, rows = labels._held_out_scores(vectors, truth, weights, units), np.c_[vectors, [1] * 40]
    for held in (units == unit for unit in set(units)):
        ridge = Ridge(labels._PENALTY, fit_intercept=False)
        ridge.fit(rows[~held], truth[~held].astype(float), weights[~held])
        np.testing.assert_allclose(scores[held], ridge.predict(rows[held]), atol=1e-4)


def doubted(codes, centres):
    rng = np.random.default_rng(0)
    vectors = np.eye(32)[centres] + 0.1 * rng.standard_normal((len(codes), 32))
    data = Dataset.of(["clip.wav" + "x" * i for i in range(len(codes))], map(str, codes))
    found = labels.wrong_labels(data, vectors.astype(np.float32), np.arange(len(codes)))
    return sorted(finding.rows[0] for finding in found)


def test_no_label_is_doubted_where_the_sound_says_nothing():
    assert doubted(np.arange(300) % 3, np.zeros(300, int)) == []


def test_a_small_class_is_not_doubted_for_being_small():
    codes = np.repeat(np.arange(5), [400, 400, 6, 2, 1])
    assert doubted(codes, codes) == []


def test_the_pieces_of_a_misfiled_recording_do_not_vouch_for_each_other():
    recordings = np.arange(240) // 10
    names = [f"song{'x' * own}_part{index % 10}.wav" for index, own in enumerate(recordings)]
    rng, codes = np.random.default_rng(0), recordings % 2
    vectors = np.eye(32)[codes] + np.eye(32)[2 + recordings] + 0.05 * rng.standard_normal((240, 32))
    data = Dataset.of(names, map(str, np.where(recordings == 0, 1, codes)))
    found = labels.wrong_labels(data, vectors.astype(np.float32), np.arange(240))
    assert sorted(finding.rows[0] for finding in found) == list(range(10))
