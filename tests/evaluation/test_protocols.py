import warnings
from dataclasses import replace

import numpy as np
import pytest
import soundfile as sf
import soxr
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import fastfeat as ff
from fastfeat.data.dataset import Dataset
from fastfeat.evaluation.protocols import cross_validate, score_model, score_splits
from fastfeat.model.training import Recipe
from fastfeat.parallel.cache import digest
from tests import sounds
from tests.sounds import TINY

RECIPE = Recipe.of("default", TINY)
PLAIN = Recipe.of("default", {**TINY, "copies": 0})


def split_at(count, clips, labels, groups=None, recipe=RECIPE):
    sides = np.split(np.arange(len(clips)), [count])
    return score_splits(recipe, Dataset.of(clips, labels, groups), ff.Runner(), [sides])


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
    precision = metrics.precision_score(truth, predicted, average=None)
    assert list(shuffled.metrics.precision.values()) == pytest.approx(precision)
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
    np.testing.assert_allclose(result.folds[0].answer.probabilities, expected, atol=1e-5)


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


def test_nothing_that_is_fitted_sees_the_held_out_clips():
    clips, labels = sounds.clips(3, 0)
    others = sounds.clips(1, 1, 2.0)[0], [(x[::2], sounds.RATE // 2) for x, _ in clips[:3]]
    with warnings.catch_warnings(action="ignore"):
        models = [split_at(9, clips + held, labels + labels[:3]).model for held in others]
    assert digest(models[0].to_state()) == digest(models[1].to_state())


def sliced(folder, name):
    """Four slices of each of 16 recordings, whose labels are random."""
    rng, paths = np.random.default_rng(0), []
    labels = np.repeat(rng.permutation(list("ab") * 8), 4).tolist()
    for song in range(16):
        samples = sounds.coloured_noise(rng, 2)
        for part, piece in enumerate(np.split(samples, 4)):
            paths.append(
                folder / name.format(song=song, part=part, n=len(paths), x=labels[4 * song])
            )
            sf.write(paths[-1], piece, sounds.RATE)
    return Dataset.of(paths, labels)


def test_pieces_of_one_recording_stay_together_unless_groups_are_ignored(tmp_path):
    data = sliced(tmp_path, "song{song}_{part}.wav")
    honest, leaky = (cross_validate(PLAIN, data, ff.Runner(), 4, 1, x) for x in (False, True))
    assert honest.metrics.accuracy < 0.75 < leaky.metrics.accuracy
    assert "64 clips together in 16 groups, as numbered pieces" in honest.notes[0]
    assert not leaky.notes


def test_names_that_number_a_class_are_not_pieces(tmp_path):
    assert not cross_validate(PLAIN, sliced(tmp_path, "{x}_{n:03}.wav"), ff.Runner(), 2).notes


def test_near_identical_audio_stays_in_one_fold():
    clips, labels = sounds.clips(4, 0)
    altered = [(soxr.resample(x[900:] / 3, rate, 32_000), 32_000) for x, rate in clips]
    result = cross_validate(PLAIN, Dataset.of(clips + altered, labels * 2), ff.Runner(), 2)
    assert "near-identical" in result.notes[0]
    for fold in result.folds:
        clicks = [row % 12 for row in fold.held.rows if labels[row % 12] == "clicks"]
        assert len(clicks) == 2 * len(set(clicks))


def test_a_given_split_that_shares_groups_says_so(library):
    _, paths, labels = library
    with pytest.warns(ff.AudioWarning, match="3 test clips share a group"):
        assert split_at(12, paths, labels, [*range(15), 0, 1, 2], PLAIN).notes


def test_tags_are_spread_over_folds_and_their_figures_agree_with_scikit_learn():
    clips, tags = sounds.mixtures(36, 0, 0.3)
    tags = [tags[i] + ["rare"] * (i in (0, 2, 4)) for i in np.random.default_rng(0).permutation(36)]
    data = replace(Dataset.of(clips, tags, np.arange(36) // 2), task="tags")
    result = cross_validate(replace(PLAIN, seed=1), data, ff.Runner(), 3)
    assert [sum("rare" in x for x in fold.held.labels) for fold in result.folds] == [1, 1, 1]
    assert sum(len(set(fold.held.groups)) for fold in result.folds) == 18
    binarizer, rows = MultiLabelBinarizer(), result.predictions()
    truth = binarizer.fit_transform([row.label for row in rows])
    found = np.concatenate([fold.answer.probabilities for fold in result.folds])
    given = binarizer.transform([row.prediction for row in rows])
    assert result.metrics.score == pytest.approx(metrics.average_precision_score(truth, found))
    assert result.metrics.auc == pytest.approx(metrics.roc_auc_score(truth, found, average="micro"))
    assert result.metrics.f1 == pytest.approx(metrics.f1_score(truth, given, average="micro"))
