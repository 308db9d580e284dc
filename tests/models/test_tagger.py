import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import MultiLabelBinarizer

import fastfeat as ff
from tests.sounds import KINDS, SMALL, TINY, clips, mixtures

pytestmark = pytest.mark.filterwarnings("error")
BINARIZER = MultiLabelBinarizer().fit([KINDS])


@pytest.fixture(scope="module")
def tagger():
    return ff.AudioTagger(settings=TINY).fit(*mixtures(48, 0))


def test_each_tag_is_found_alone_together_and_not_at_all(tagger, tmp_path):
    clips, tags = mixtures(24, 1)
    assert [] in tags
    assert np.mean(tagger.predict(clips) == BINARIZER.transform(tags)) > 0.95
    tagger.save(tmp_path / "tags.ffm")
    loaded, probabilities = ff.load(tmp_path / "tags.ffm"), tagger.predict_proba(clips)
    assert isinstance(loaded, ff.AudioTagger)
    assert np.array_equal(loaded.predict_proba(clips), probabilities)
    assert np.array_equal(loaded.predict(clips), probabilities >= tagger.thresholds_)


def test_the_score_is_scikit_learns_mean_average_precision(tagger):
    clips, tags = mixtures(24, 1)
    truth = np.random.default_rng(0).permutation(BINARIZER.transform(tags))
    assert tagger.score(clips, truth) == pytest.approx(
        average_precision_score(truth, tagger.predict_proba(clips))
    )


def test_a_matrix_gives_the_model_of_the_lists_and_keeps_an_empty_column(tagger):
    clips, tags = mixtures(48, 0)
    frame = pd.DataFrame(BINARIZER.transform(tags), columns=KINDS)
    for y, classes in (frame, KINDS), (np.c_[frame, np.zeros(48, int)], range(4)):
        model = ff.AudioTagger(settings=TINY).fit(clips, y)
        assert model.classes_.tolist() == list(classes)
        assert np.array_equal(model.predict(clips[:8])[:, :3], tagger.predict(clips[:8]))
    assert not model.predict(clips[:8])[:, 3].any()


def test_it_works_in_cross_validation_and_in_a_search():
    clips, tags = mixtures(24, 0)
    model = ff.AudioTagger(settings={**TINY, "copies": 0})
    matrix = BINARIZER.transform(tags)
    assert cross_val_score(model, clips, matrix, cv=2, scoring="average_precision").min() > 0.8
    search = GridSearchCV(model, {"settings__n_atoms": [4, 8]}, cv=2, refit=False)
    assert search.fit(clips, tags).best_score_ > 0.8


def test_a_preset_with_a_vote_tags_too():
    model = ff.AudioTagger("wuelfing-small", settings={**TINY, "window_seconds": 0.5})
    assert model.fit(*mixtures(32, 0)).score(*mixtures(16, 1)) > 0.9


@pytest.mark.parametrize(
    ("preset", "tags", "message"),
    [
        ("default", ["jazz", "rock"], "a list of tags"),
        ("default", [[], []], "0 tags"),
        ("default", [["a"], [2]], "all strings or all integers"),
        ("cnn", [["a"], []], "a preset of patches"),
    ],
)
def test_what_cannot_be_tagged_is_refused_before_any_file_is_read(preset, tags, message):
    with pytest.raises(ff.FastfeatError, match=message):
        ff.AudioTagger(preset, settings=SMALL[preset]).fit(["a.wav", "b.wav"], tags)


@pytest.mark.parametrize("has_groups", [False, True])
def test_a_folder_or_group_for_each_tag_does_not_spoil_the_thresholds(library, has_groups):
    _, paths, labels = library
    tagger = ff.AudioTagger(settings=TINY)
    tagger.fit(paths, [[label] for label in labels], labels if has_groups else None)
    unseen, kinds = clips(2, 1)
    assert np.array_equal(tagger.predict(unseen), BINARIZER.transform([[kind] for kind in kinds]))
