"""The band follows the sound, and bandwidth never decides a label."""

import numpy as np
import pytest
import soxr
from scipy.signal import butter, sosfilt

import fastfeat as ff
from tests import sounds
from tests.sounds import RATE, TINY


def fit(clips, labels, **settings):
    return ff.AudioClassifier(settings=TINY | settings).fit(clips, labels)


def calls(pitches, count, rate, seed):
    """Short, faint sweeps over a loud rumble, which has little treble."""
    rng, time, clips = np.random.default_rng(seed), np.arange(rate // 200) / rate, []
    for pitch in pitches * count:
        samples = sosfilt(butter(6, 1500, fs=rate, output="sos"), rng.standard_normal(rate // 2))
        samples /= samples.std()
        for start in range(rng.integers(rate // 20), len(samples) - len(time), rate // 10):
            phase = 2 * np.pi * pitch * rng.uniform(0.97, 1.03) * (1.1 * time - 10 * time**2)
            samples[start : start + len(time)] += np.hanning(len(time)) * np.sin(phase)
        clips.append((samples, rate))
    return clips, list(pitches * count)


@pytest.mark.parametrize(
    ("pitches", "rate"), [((25_000, 55_000), 192_000), ((12_000, 15_000, 19_000), 48_000)]
)
def test_high_calls_are_heard_over_a_louder_rumble(pitches, rate):
    model = fit(*calls(pitches, 5, rate, 0))
    assert model.model_.encoder.band.fmax > 1.1 * max(pitches)
    assert model.score(*calls(pitches, 10, rate, 1)) == 1


def test_an_odd_file_at_a_low_rate_is_outvoted_and_named():
    clips, labels = calls((25_000, 55_000), 4, 192_000, 0)
    clips[2] = soxr.resample(clips[2][0], 192_000, 22_050), 22_050
    with pytest.warns(ff.AudioWarning, match="clip 2: it holds nothing above 11,025 Hz"):
        model = fit(clips, labels)
    assert model.score(*calls((25_000, 55_000), 10, 192_000, 1)) == 1


@pytest.mark.filterwarnings("ignore:.*holds nothing above")
def test_a_class_stored_at_a_low_rate_does_not_silence_the_others():
    clips, labels = calls((25_000, 55_000), 4, 192_000, 0)
    hums = [(sounds.sound("hum", np.random.default_rng(i), 0.5), RATE) for i in range(4)]
    model = fit(clips + hums, labels + [0] * 4)
    assert model.score(*calls((25_000, 55_000), 10, 192_000, 1)) == 1


def test_broadband_sound_at_a_high_rate_keeps_the_base_rate():
    rng, labels = np.random.default_rng(0), list(sounds.KINDS) * 3
    tilt = butter(1, 3000, fs=48_000, output="sos")
    clips = [(sosfilt(tilt, sounds.sound(kind, rng, 1, 48_000)), 48_000) for kind in labels]
    assert fit(clips, labels).model_.encoder.band.rate == RATE


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rate", "seconds"), [(100, 30), (250, 8), (1000, 10)])
def test_tones_of_a_few_hertz_are_told_apart(rate, seconds):
    def tones(count, seed):
        rng, time, labels = np.random.default_rng(seed), np.arange(rate * seconds) / rate, [8, 12]
        waves = (np.sin(2 * np.pi * hertz * time + rng.uniform(0, 7)) for hertz in labels * count)
        return [(x + rng.normal(0, 1, len(x)), rate) for x in waves], labels * count

    assert fit(*tones(6, 0)).score(*tones(10, 1)) == 1


def test_one_narrow_file_does_not_narrow_the_band():
    clips, labels = sounds.clips(4, 0)
    clips[0] = soxr.resample(clips[0][0], RATE, 8000), 8000
    with pytest.warns(ff.AudioWarning, match="clip 0: it holds nothing above 4,000 Hz"):
        assert fit(clips, labels).model_.encoder.band.fmax > 9000


def hissing(count, seed):
    """Two classes that differ only a little, in noise that fills the band."""
    rng, labels = np.random.default_rng(seed), ["chirp", "hum"] * count
    waves = (sounds.sound(kind, rng) + rng.normal(0, 0.6, RATE) for kind in labels)
    return [(wave, RATE) for wave in waves], labels


def dulled(clip, through):
    return soxr.resample(soxr.resample(clip[0], RATE, through), through, RATE), RATE


@pytest.mark.parametrize("through", [8000, 16_000])
def test_a_class_that_was_once_resampled_does_not_draw_in_dull_clips(through):
    clips, labels = hissing(8, 0)
    clips[::2] = [dulled(clip, through) for clip in clips[::2]]
    model = fit(clips, labels, copies=0)
    assert 0.4 * through < model.model_.encoder.band.fmax < 0.5 * through
    clips, labels = hissing(10, 1)
    assert model.score(clips, labels) >= 0.9
    assert model.score([dulled(clip, through) for clip in clips], labels) >= 0.9


def test_treble_lost_at_prediction_hardly_moves_the_probabilities():
    model, (clips, _) = fit(*hissing(20, 0)), hissing(10, 1)
    narrow = [(soxr.resample(samples, RATE, 14_000), 14_000) for samples, _ in clips]
    assert np.abs(model.predict_proba(narrow) - model.predict_proba(clips)).mean() < 0.1


def test_empty_mel_bands_are_pointed_out():
    with pytest.warns(ff.AudioWarning, match="mel bands are empty; lower n_mels"):
        fit(*sounds.clips(2, 0), n_fft=128)
