import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import fastfeat as ff
from fastfeat.evaluation.protocols import cross_validate, score_model, train_and_test
from fastfeat.model.corpus import Corpus
from tests import sounds
from tests.sounds import TINY

RECIPE = ff.AudioClassifier(settings=TINY)


@pytest.fixture(scope="module")
def shuffled():
    """An evaluation on labels that have nothing to do with the audio, each clip given twice."""
    clips, labels = sounds.clips(12, 0, 0.3)
    labels = np.random.default_rng(0).permutation(labels).tolist()
    copies = [(samples.copy(), rate) for samples, rate in clips]
    recipe = ff.AudioClassifier(settings={**TINY, "key_shifts": [0.1], "alpha": 1e-3})
    return cross_validate(recipe, Corpus.labelled(clips + copies, labels * 2), 3, repeats=2)


def test_copies_and_augmentation_do_not_leak_across_folds(shuffled):
    assert shuffled.accuracy < 0.55


def test_figures_agree_with_scikit_learn_and_scipy(shuffled):
    truth, predicted = shuffled.labels, shuffled.probabilities.argmax(axis=1)
    assert np.array_equal(shuffled.confusion, metrics.confusion_matrix(truth, predicted))
    assert shuffled.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    wilson = binomtest(round(shuffled.accuracy * 72), 72).proportion_ci(method="wilson")
    assert shuffled.interval == pytest.approx(wilson, abs=0.01)


def test_a_group_stays_in_one_fold_and_each_clip_is_scored_once(library):
    _, paths, labels = library
    groups = {path: index // 3 for index, path in enumerate(paths)}
    result = cross_validate(RECIPE, Corpus.labelled(paths, labels, groups.values()), 3)
    assert sorted(clip for fold in result.folds for clip in fold.clips) == sorted(paths)
    assert sum(len({groups[clip] for clip in fold.clips}) for fold in result.folds) == 6
    assert result.accuracy == 1


def test_a_fixed_split_gives_what_training_and_predicting_give():
    clips, labels = sounds.clips(3, 0)
    long, long_labels = sounds.clips(1, 1, 5.0)
    recipe = ff.AudioClassifier(settings={**TINY, "max_training_seconds": 2})
    result = train_and_test(recipe, Corpus.labelled(clips + long, labels + long_labels), 9)
    expected = recipe.fit(clips, labels).predict_proba(long)
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-5)


def test_copies_across_a_given_split_get_a_warning(library):
    _, paths, labels = library
    with pytest.warns(ff.AudioWarning, match="3 test clips are identical"):
        train_and_test(RECIPE, Corpus.labelled(paths + paths[:3], labels + labels[:3]), len(paths))


def test_a_model_is_not_scored_on_its_training_audio(model, library):
    _, paths, labels = library
    clips, new_labels = sounds.clips(2, 5)
    result = score_model(model.trained_, [*paths, *clips], labels + new_labels, model.runner())
    assert (result.left_out, result.n_clips, result.accuracy) == (len(paths), 6, 1)


@pytest.mark.parametrize(
    ("groups", "n_folds", "message"),
    [
        (None, 5, "4 clips, fewer than"),
        ("aabbaabb", 3, "2 groups"),
        ("aaaabcde", 2, "of one group"),
    ],
)
def test_too_little_data_is_found_before_any_file_is_read(groups, n_folds, message):
    corpus = Corpus.labelled([f"{i}.wav" for i in range(8)], "xxxxyyyy", groups)
    with pytest.raises(ff.DataError, match=message):
        cross_validate(RECIPE, corpus, n_folds)
