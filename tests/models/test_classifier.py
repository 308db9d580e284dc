import pickle

import numpy as np
import pytest
import soundfile as sf
import soxr
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import fastfeat as ff
from fastfeat.errors import SettingError
from tests import sounds
from tests.sounds import KINDS, RATE, SMALL, TINY

pytestmark = pytest.mark.filterwarnings("error")
SILENCE = (np.zeros(RATE), RATE)


@pytest.mark.parametrize("preset", SMALL)
def test_every_preset_learns_embeds_and_reloads(preset, tmp_path):
    model = ff.AudioClassifier(preset, settings=SMALL[preset]).fit(*sounds.clips(8, 0, 2.5))
    clips, labels = sounds.clips(4, 1, 2.5)
    probabilities = model.predict_proba(clips)
    assert model.score(clips, labels) >= 0.9
    assert np.array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(clips))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)

    model.save(tmp_path / "model.ffm")
    loaded = ff.load(tmp_path / "model.ffm")
    assert np.array_equal(loaded.predict_proba(clips), probabilities)
    assert np.array_equal(loaded.encoder_.transform(clips), model.encoder_.transform(clips))
    with pytest.warns(ff.AudioWarning, match="far shorter"):
        assert np.isfinite(loaded.predict_proba([(clips[0][0][:1200], RATE)])).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"front_end": "stft", "learner": "random", "activation": "hard", "classifier": "svm"},
        {"front_end": "mfcc", "patch_shape": (13, 1), "grid": (1, 1), "pooling": "max"},
        {"front_end": "chroma", "stride": 2, "window_seconds": 0.4, "vote": True},
        {"key_shifts": [-1, 1], "tempos": 1.1, "classifier": "tree"},
    ],
)
def test_each_part_can_be_overridden(settings):
    model = ff.AudioClassifier(settings={**TINY, **settings}).fit(*sounds.clips(6, 0))
    assert model.score(*sounds.clips(4, 1)) >= 0.8


def test_thread_count_and_pickling_change_nothing(model, library):
    _, paths, labels = library
    alone = pickle.loads(pickle.dumps(model)).set_params(n_jobs=1)
    assert np.array_equal(alone.predict_proba(paths), model.predict_proba(paths))
    retrained = clone(alone).fit(paths, labels)
    np.testing.assert_allclose(
        retrained.predict_proba(paths), model.predict_proba(paths), atol=1e-3
    )


def test_integer_labels_come_back_as_integers(tmp_path):
    clips, names = sounds.clips(3, 0)
    labels = [10 * KINDS.index(name) - 5 for name in names]
    ff.AudioClassifier(settings=TINY).fit(clips, labels).save(tmp_path / "model.ffm")
    assert ff.load(tmp_path / "model.ffm").predict(clips).tolist() == labels


def test_gaps_tails_and_faint_noise_do_not_move_the_result(model):
    rng = np.random.default_rng(3)
    clip = sounds.sound("hum", rng, 3)
    dither = 1e-4 * rng.standard_normal(7 * RATE).astype(np.float32)
    gap = np.concatenate([clip[:RATE], np.zeros(2 * RATE), clip[RATE:]])
    variants = [clip, 1e-3 * clip + 0.2, gap, np.r_[dither, clip], np.r_[clip, dither]]
    plain, *others = model.predict_proba([(samples, RATE) for samples in variants])
    assert np.abs(others - plain).max() < 0.05


def test_a_bad_clip_raises_or_keeps_its_row(model, library):
    good = library[1][0]
    with pytest.raises(ff.AudioError, match="clip 1: no sound"):
        model.predict([good, SILENCE])
    with pytest.raises(ff.AudioError, match=r"at least 0\.05 s"):
        model.predict([(np.arange(200.0), RATE)])
    lenient = pickle.loads(pickle.dumps(model)).set_params(on_error="skip")
    with pytest.warns(ff.AudioWarning, match="skipped"):
        assert lenient.predict([SILENCE, good, "missing.wav"]).tolist() == [None, "chirp", None]
        assert np.isnan(lenient.encoder_.transform([SILENCE, good])[:, 0]).tolist() == [True, False]


def test_bad_training_clips_are_named_once_and_labels_stay_aligned():
    clips, labels = sounds.clips(4, 0)
    with pytest.warns(ff.AudioWarning) as caught:
        model = ff.AudioClassifier(settings=TINY, on_error="skip")
        model.fit(["missing.wav", SILENCE, *clips], ["hum", "chirp", *labels])
    assert len(caught) == len(model.skipped_) == 2
    assert model.model_.head.counts.tolist() == [4, 4, 4]
    assert model.score(*sounds.clips(3, 1)) == 1


@pytest.mark.parametrize(
    ("clips", "labels", "message"),
    [
        (["a.wav", "b.wav"], ["x", "x"], "at least two classes"),
        (["a.wav", "b.wav"], ["x"], "2 clips but 1 labels"),
        (["a.wav", "b.wav"], ["x", 1], "all strings or all integers"),
        ("a.wav", ["x"], "a list of clips"),
        ([np.ones(9), np.ones(9)], [0, 1], r"\(samples, rate\)"),
    ],
)
def test_a_hopeless_training_set_is_refused_before_any_file_is_read(clips, labels, message):
    with pytest.raises(ff.DataError, match=message):
        ff.AudioClassifier().fit(clips, labels)


def test_too_few_patches_are_found_before_learning():
    with pytest.raises(ff.DataError, match="lower n_atoms"):
        ff.AudioClassifier(settings={"n_atoms": 5000}).fit(*sounds.clips(1, 0, 0.06))


@pytest.mark.parametrize("per_class", [1, 3])
def test_few_clips_give_modest_probabilities(per_class):
    model = ff.AudioClassifier(settings=TINY).fit(*sounds.clips(per_class, 0))
    confidence = model.predict_proba(sounds.clips(3, 1)[0]).max(axis=1)
    assert 0.5 < confidence.min() <= confidence.max() < {1: 0.75, 3: 0.9}[per_class]


def test_one_class_stored_at_8_khz_does_not_attract_other_narrow_clips():
    def narrow(clip):
        return soxr.resample(clip[0], RATE, 8000), 8000

    clips, labels = sounds.clips(6, 0)
    stored = [narrow(c) if label == "hum" else c for c, label in zip(clips, labels, strict=True)]
    model = ff.AudioClassifier(settings=TINY).fit(stored, labels)
    assert model.model_.encoder.band.fmax < 4000
    clips, labels = sounds.clips(4, 1)
    assert model.score([narrow(clip) for clip in clips], labels) == 1


def test_a_far_narrower_clip_is_classified_with_a_warning(model):
    clip = sounds.sound("hum", np.random.default_rng(0), rate=8000)
    with pytest.warns(ff.AudioWarning, match="far narrower"):
        assert len(model.predict([(clip, 8000)])) == 1


def test_a_timeline_finds_ultrasonic_calls_in_a_long_recording(tmp_path):
    rate, rng = 96_000, np.random.default_rng(0)
    time = np.arange(rate // 2) / rate

    def call(kind):
        hertz = {"bat": 30_000, "bird": 3000, "wind": 0}[kind] * rng.uniform(0.9, 1.1)
        wave = np.sin(2 * np.pi * hertz * time * (1 + 0.2 * time)) * np.hanning(len(time))
        return 0.3 * wave + 0.003 * rng.standard_normal(len(time))

    labels = ["bat", "bird", "wind"] * 6
    model = ff.AudioClassifier(settings=TINY).fit([(call(kind), rate) for kind in labels], labels)
    truth = rng.choice(["bat", "bird", "wind"], 40, p=[0.15, 0.15, 0.7])
    sf.write(tmp_path / "night.flac", np.concatenate([call(kind) for kind in truth]), rate)
    (timeline,) = model.timelines([tmp_path / "night.flac"])
    np.testing.assert_allclose(timeline.starts, np.arange(40) / 2, atol=1e-3)
    assert np.array_equal(model.classes_[timeline.probabilities.argmax(axis=1)], truth)


def test_excerpts_of_a_single_file_train_a_model(tmp_path):
    clips, labels = sounds.clips(4, 0)
    sf.write(tmp_path / "all.wav", np.concatenate([samples for samples, _ in clips]), RATE)
    excerpts = [ff.Excerpt(tmp_path / "all.wav", start, start + 1) for start in range(12)]
    assert ff.AudioClassifier(settings=TINY).fit(excerpts, labels).score(*sounds.clips(3, 1)) == 1


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_linear_scikit_learn_classifier_can_be_saved(n_classes, tmp_path):
    clips, labels = sounds.clips(4, 0)
    labels = [min(KINDS.index(label), n_classes - 1) for label in labels]
    model = ff.AudioClassifier(settings={**TINY, "classifier": LogisticRegression()})
    model.fit(clips, labels).save(tmp_path / "model.ffm")
    assert ff.load(tmp_path / "model.ffm").predict(clips).tolist() == labels


@pytest.mark.parametrize("classifier", [KNeighborsClassifier(3), SVC(kernel="linear")])
def test_any_other_classifier_works_but_says_that_it_cannot_be_saved(classifier, tmp_path):
    model = ff.AudioClassifier(settings={**TINY, "classifier": classifier}).fit(*sounds.clips(5, 0))
    assert model.score(*sounds.clips(3, 1)) == 1
    with pytest.raises(ff.ModelFileError, match="no array form"):
        model.save(tmp_path / "model.ffm")
    assert not list(tmp_path.iterdir())


def test_a_shared_encoder_survives_cloning_and_keeps_its_settings(library, tmp_path):
    _, paths, labels = library
    ff.AudioEncoder("wuelfing-small", settings=SMALL["wuelfing-small"]).fit(paths).save(
        tmp_path / "e"
    )
    encoder = ff.load(tmp_path / "e")
    model = ff.AudioClassifier(encoder=encoder, settings={"C": 1.0})
    assert cross_val_score(model, paths, labels, cv=2).min() == 1
    assert np.array_equal(
        model.fit(paths, labels).encoder_.transform(paths), encoder.transform(paths)
    )
    with pytest.raises(SettingError, match="already been fitted"):
        model.set_params(settings={"n_atoms": 99}).fit(paths, labels)


@pytest.mark.parametrize("preset", ["li", "cnn"])
def test_an_encoder_refuses_presets_that_need_labels(preset):
    with pytest.raises(SettingError, match="from labels"):
        ff.AudioEncoder(preset).fit(["a.wav"])
