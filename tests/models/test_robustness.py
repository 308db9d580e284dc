"""Noise, rooms and sounds that the model has never heard."""

import zipfile

import numpy as np
import pytest
import soundfile as sf
from scipy.signal import butter, sosfilt

import fastfeat as ff
from fastfeat.audio.band import Band
from fastfeat.audio.degrading import degraded
from fastfeat.audio.segments import Segment
from tests import sounds
from tests.sounds import RATE, TINY

TIME = np.arange(RATE) / RATE


def fit(clips, labels, noise=None, **settings):
    return ff.AudioClassifier(settings=TINY | settings, noise=noise).fit(clips, labels)


def truth_share(model, clips, labels):
    return model.predict_proba(clips)[np.arange(len(labels)), model.classes_.searchsorted(labels)]


def test_a_model_of_clean_clips_holds_up_in_loud_noise():
    rng, (clips, labels) = np.random.default_rng(5), sounds.clips(6, 1)
    colour = butter(1, 800, fs=RATE, output="sos")
    noises = (sosfilt(colour, rng.standard_normal(RATE)) for _ in clips)
    noisy = [
        (x + 1.5 * n * x.std() / n.std(), RATE) for (x, _), n in zip(clips, noises, strict=True)
    ]
    robust, plain = (fit(*sounds.clips(10, 0), **more) for more in ({}, {"copies": 0}))
    assert robust.score(noisy, labels) == 1
    assert plain.score(noisy, labels) < 0.8


def test_some_copies_lose_their_bass():
    hiss = Segment(0, 1, 0, np.random.default_rng(0).standard_normal(RATE, np.float32))
    copies = (
        degraded(hiss, Band(RATE, 7200), np.random.default_rng(seed), 60, room=0).samples
        for seed in range(40)
    )
    levels = [np.abs(np.fft.rfft(copy)) for copy in copies]
    kept = np.array([level[10:30].mean() / level[1000:2000].mean() for level in levels])
    assert 5 < np.count_nonzero(kept < 0.2) < 25  # an equaliser alone leaves a quarter


def test_a_set_in_which_pitch_is_the_label_keeps_its_accuracy():
    def notes(count, seed):
        rng, labels = np.random.default_rng(seed), list(range(4)) * count
        pitches = (880 * 2 ** ((note + rng.uniform(-0.1, 0.1)) / 12) for note in labels)
        return [
            (np.sin(2 * np.pi * f * TIME) + rng.normal(0, 1, RATE), RATE) for f in pitches
        ], labels

    tuned, forced = (fit(*notes(10, 0), **more) for more in ({}, {"copy_weight": 10}))
    test = notes(10, 1)
    assert tuned.score(*test) >= fit(*notes(10, 0), copies=0).score(*test) - 1 / 40
    assert truth_share(tuned, *test).mean() > truth_share(forced, *test).mean() + 0.05


def test_the_users_own_noise_is_trained_with_but_not_kept(tmp_path):
    # The site's noise sounds like one of the classes.
    rng = np.random.default_rng(0)
    sf.write(
        tmp_path / "secret-place.wav",
        np.concatenate([sounds.sound("hum", rng) for _ in range(9)]),
        RATE,
    )
    clips, labels = sounds.clips(6, 1)
    hums = (sounds.sound("hum", rng) for _ in clips)
    mixed = [(x + n * x.std() / n.std(), RATE) for (x, _), n in zip(clips, hums, strict=True)]
    aware, unaware = (fit(*sounds.clips(10, 0), noise, copy_weight=1) for noise in (tmp_path, None))
    assert aware.score(mixed, labels) == 1
    assert unaware.score(mixed, labels) < 0.8
    for name, model in ("aware", aware), ("unaware", unaware):
        model.save(tmp_path / name)
    assert b"secret" not in zipfile.ZipFile(tmp_path / "aware").read("model.json")
    assert abs((tmp_path / "aware").stat().st_size - (tmp_path / "unaware").stat().st_size) < 1000


def test_noise_that_cannot_be_used_is_refused(tmp_path):
    with pytest.raises(ff.DataError, match="no audio files"):
        fit(*sounds.clips(2, 0), tmp_path)
    with pytest.raises(ff.SettingError, match="set copies"):
        fit(*sounds.clips(2, 0), sounds.clips(1, 0)[0], copies=0)


def test_strange_sounds_are_unfamiliar_and_get_flat_probabilities():
    rng, labels = np.random.default_rng(0), ["chirp", "hum"] * 15
    model = fit([(sounds.sound(kind, rng), RATE) for kind in labels], labels)
    known = [(sounds.sound(kind, rng), RATE) for kind in labels[:10]]
    strange = [(x, RATE) for x in (np.sin(9000 * TIME), sounds.sound("clicks", rng))]
    assert (
        model.familiarity(known).min() > model.min_familiarity_ > model.familiarity(strange).max()
    )
    assert model.predict_proba(known).max(axis=1).min() > 0.85
    assert model.predict_proba(strange).max() < 0.7
    assert set(model.predict(strange)) <= {"chirp", "hum"}
    (timeline,) = model.timelines([(np.concatenate([known[0][0], strange[0][0]]), RATE)])
    assert timeline.familiarity[0] > model.min_familiarity_ > timeline.familiarity[1]
