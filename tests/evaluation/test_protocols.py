import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import fastfeat as ff
from fastfeat.data.dataset import Dataset
from fastfeat.evaluation.protocols import cross_validate, score_model, train_and_test
from fastfeat.model.training import Recipe
from tests import sounds
from tests.sounds import TINY

RECIPE = Recipe.of("default", TINY)


def split_at(count, clips, labels, groups=None, recipe=RECIPE):
    sides = np.split(np.arange(len(clips)), [count])
    return train_and_test(recipe, Dataset.of(clips, labels, groups), ff.Runner(), *sides)


@pytest.fixture(scope="module")
def shuffled():
    """An evaluation on labels that have nothing to do with the audio, each clip given twice."""
    clips, labels = sounds.clips(12, 0, 0.3)
    labels = np.random.default_rng(0).permutation(labels).tolist()
    copies = [(samples.copy(), rate) for samples, rate in clips]
    recipe = Recipe.of("default", {**TINY, "key_shifts": [0.1], "alpha": 1e-3})
    return cross_validate(recipe, Dataset.of(clips + copies, labels * 2), ff.Runner(), 3, repeats=2)


def test_copies_and_augmentation_do_not_leak_across_folds(shuffled):
    assert shuffled.metrics.accuracy < 0.55


def test_figures_agree_with_scikit_learn_and_scipy(shuffled):
    truth, predicted = zip(*((x.label, x.prediction) for x in shuffled.predictions()), strict=True)
    assert np.array_equal(shuffled.metrics.confusion, metrics.confusion_matrix(truth, predicted))
    assert shuffled.metrics.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    wilson = binomtest(round(shuffled.metrics.accuracy * 72), 72).proportion_ci(method="wilson")
    assert shuffled.metrics.interval == pytest.approx(wilson, abs=0.01)


def test_a_group_stays_in_one_fold_and_each_clip_is_scored_once(library):
    _, paths, labels = library
    groups = {path: index // 3 for index, path in enumerate(paths)}
    result = cross_validate(RECIPE, Dataset.of(paths, labels, groups.values()), ff.Runner(), 3)
    assert sorted(clip for fold in result.folds for clip in fold.held.clips) == sorted(paths)
    assert sum(len({groups[clip] for clip in fold.held.clips}) for fold in result.folds) == 6
    assert result.metrics.accuracy == 1


def test_a_fixed_split_gives_what_training_and_predicting_give():
    clips, labels = sounds.clips(3, 0)
    long, long_labels = sounds.clips(1, 1, 5.0)
    result = split_at(9, clips + long, labels + long_labels)
    expected = ff.AudioClassifier(settings=TINY).fit(clips, labels).predict_proba(long)
    np.testing.assert_allclose(result.folds[0].probabilities, expected, atol=1e-5)


def test_copies_across_a_given_split_get_a_warning(library):
    _, paths, labels = library
    with pytest.warns(ff.AudioWarning, match="3 test clips are identical"):
        split_at(len(paths), paths + paths[:3], labels + labels[:3])


def test_a_model_is_not_scored_on_its_training_audio(model, library):
    _, paths, labels = library
    clips, new_labels = sounds.clips(2, 5)
    result = score_model(
        model.model_, Dataset.of([*paths, *clips], labels + new_labels), ff.Runner()
    )
    assert (result.left_out, result.n_clips, result.metrics.accuracy) == (len(paths), 6, 1)


@pytest.mark.parametrize(
    ("groups", "n_folds", "message"),
    [
        (None, 5, "4 clips, fewer than"),
        ("aabbaabb", 3, "2 groups"),
        ("aaaabcde", 2, "of one group"),
    ],
)
def test_too_little_data_is_found_before_any_file_is_read(groups, n_folds, message):
    data = Dataset.of([f"{i}.wav" for i in range(8)], "xxxxyyyy", groups)
    with pytest.raises(ff.DataError, match=message):
        cross_validate(RECIPE, data, ff.Runner(), n_folds)
