import itertools

import numpy as np
import pytest
import soundfile as sf
import soxr

from fastfeat.audio.reading import MIN_RATE
from fastfeat.data import copies
from fastfeat.data.copies import SIGNATURE_SIZE, correlation, likely_pairs, signature
from tests import sounds
from tests.sounds import RATE


def melody(seed, seconds=2):
    rng = np.random.default_rng(seed)
    return np.concatenate([sounds.sound("chirp", rng, 0.25) for _ in range(4 * seconds)])


def noise(seed, length):
    return np.random.default_rng(seed).standard_normal(length)


def found(clips):
    pairs = likely_pairs(np.array([signature(clip) for clip in clips]))
    return [(first, second) for first, second in pairs if correlation(clips[first], clips[second])]


def encoded(samples, path):
    sf.write(path, samples, RATE, compression_level=0.9)
    return path


ALTERATIONS = {
    "mp3": lambda samples, folder: encoded(samples, folder / "copy.mp3"),
    "ogg": lambda samples, folder: encoded(samples, folder / "copy.ogg"),
    "resampled": lambda samples, _: (soxr.resample(samples, RATE, 8000), 8000),
    "quieter, with an offset": lambda samples, _: (samples / 1000 + 0.01, RATE),
    "noisy": lambda samples, _: (samples + 0.01 * noise(0, len(samples)), RATE),
    "start trimmed": lambda samples, _: (samples[7001:], RATE),
    "end trimmed": lambda samples, _: (samples[:-9001], RATE),
    "after silence": lambda samples, _: (np.pad(samples, (RATE, 0)), RATE),
}


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_an_altered_copy_is_found_among_similar_clips(alteration, tmp_path):
    clips = [(melody(seed), RATE) for seed in range(6)]
    assert found([*clips, ALTERATIONS[alteration](melody(2), tmp_path)]) == [(2, 6)]


def test_a_copy_may_lose_a_frame_in_the_middle():
    samples = noise(0, 8 * RATE)
    assert correlation((samples, RATE), (np.delete(samples, np.s_[90_000:90_576]), RATE))


@pytest.mark.parametrize("speed", [0.98, 1.002, 1.03])
def test_a_copy_may_play_at_another_speed(speed):
    samples = melody(0, 10)
    assert correlation((samples, RATE), (soxr.resample(samples[9000:], speed, 1), RATE)) > 0.6


def test_a_shared_rhythm_does_not_make_a_copy():
    beats = np.repeat(np.random.default_rng(0).random(100) ** 4, RATE // 10)
    assert not correlation(*((beats * noise(seed, len(beats)), RATE) for seed in (1, 2)))
    assert not correlation((melody(0, 10), RATE), (melody(1, 10), RATE))


def test_a_piece_is_found_far_into_a_long_clip():
    samples = noise(0, 200 * RATE)
    assert correlation((samples, RATE), (samples[150 * RATE : 160 * RATE], RATE)) > 0.95


def test_a_lag_of_half_a_sample_does_not_hide_a_copy():
    fine = soxr.resample(noise(0, 16_000), 16_000, 32_000)
    assert correlation((fine[::2], 16_000), (fine[1::2], 16_000))


def test_clips_that_share_only_a_short_stretch_are_not_copies():
    samples = noise(0, 11 * RATE)
    assert not correlation((samples[: 6 * RATE], RATE), (samples[5 * RATE :], RATE))


def test_distinct_sounds_of_one_kind_are_not_copies():
    assert found(sounds.clips(20, seed=0)[0]) == []


@pytest.mark.parametrize(
    ("hiss", "envelope"), [(0, np.ones), (0.003, np.ones), (0.1, np.ones), (0.01, np.hanning)]
)
def test_tones_that_share_a_pitch_are_not_copies(hiss, envelope):
    turns = 2 * np.pi * 440 * np.arange(RATE) / RATE
    waves = [envelope(RATE) * np.sin(turns + seed) + hiss * noise(seed, RATE) for seed in range(4)]
    tones = [(wave, RATE) for wave in waves]
    assert not any(itertools.starmap(correlation, itertools.combinations(tones, 2)))


@pytest.mark.parametrize(("rate", "seconds"), [(MIN_RATE, 20), (8000, 0.05), (384_000, 0.05)])
def test_copies_are_found_at_any_rate_and_length(rate, seconds):
    first, second = noise(0, int(rate * seconds)), noise(1, int(rate * seconds))
    assert found([(first, rate), (second, rate), (first[3:] / 2, rate)]) == [(0, 2)]


@pytest.mark.parametrize("length", [1, 5, RATE])
@pytest.mark.parametrize("level", [0.0, 0.3])
def test_silence_is_a_copy_of_nothing(length, level):
    silence = (np.full(length, level), RATE)
    assert np.array_equal(signature(silence), np.zeros(SIGNATURE_SIZE))
    assert not correlation(silence, silence)
    assert not correlation(silence, (melody(0), RATE))


def test_a_signature_depends_on_the_first_half_minute_alone():
    samples = noise(0, 40 * 8000)
    assert np.array_equal(signature((samples, 8000)), signature((samples[: 30 * 8000], 8000)))


def test_many_copies_of_one_clip_cost_one_pair_each():
    assert len(likely_pairs(np.tile(signature((melody(0), RATE)), (600, 1)))) == 599


@pytest.mark.parametrize("all_pairs_up_to", [0, 2000])
def test_close_signatures_are_paired_however_many_there_are(all_pairs_up_to, monkeypatch):
    monkeypatch.setattr(copies, "_ALL_PAIRS_UP_TO", all_pairs_up_to)
    rows = np.random.default_rng(0).standard_normal((2000, SIGNATURE_SIZE), np.float32)
    rows[-50:] += rows[:50]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert likely_pairs(rows) == [(row, 1950 + row) for row in range(50)]
    assert likely_pairs(rows[:0]) == []
