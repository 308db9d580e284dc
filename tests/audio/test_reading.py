"""What happens to decoded samples: their checks, level, mono mix and rate."""

import numpy as np
import pytest
import soundfile as sf
import soxr
from hypothesis import example, given
from hypothesis import strategies as st

from fastfeat import AudioError, AudioWarning, read_audio
from fastfeat.audio.decoders.sources import BLOCK_SAMPLES
from fastfeat.audio.reading import Excerpt, clip_name, open_audio

pytestmark = pytest.mark.filterwarnings("error")

RATE = 22_050
RATES = st.sampled_from([100, 250, 1000, 8000, 11_025, 22_050, 44_100, 44_101, 48_000, 192_000])
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (3 * BLOCK_SAMPLES, 2))


def tone(hz, length, rate=RATE):
    return np.sin(2 * np.pi * hz * np.arange(length) / rate)


def mono(samples, rate=RATE, sample_rate=None):
    return read_audio((samples, rate), sample_rate)[0]


@given(RATES, RATES, st.floats(0.6, 3))
def test_resampling_in_blocks_equals_resampling_the_whole(rate, new_rate, seconds):
    samples = NOISE[: round(seconds * rate), 0].astype(np.float32)
    samples[[0, -1]] = 0  # so that holding the ends is padding with silence
    result = mono(samples, rate, new_rate)
    expected = soxr.resample(np.pad(samples, rate), rate, new_rate)[new_rate:]
    assert abs(len(result) - len(samples) * new_rate / rate) <= 0.5
    np.testing.assert_allclose(result, expected[: len(result)], atol=2e-5)


@given(RATES, RATES, st.integers(1, 5000), st.floats(-1, 1, width=16))
def test_a_constant_level_stays_exactly_constant(rate, new_rate, length, level):
    assert set(mono(np.full(length, level), rate, new_rate)) == {level}


def test_an_offset_makes_no_click_at_the_ends():
    quiet = 1e-3 * tone(440, 44_100, 44_100)
    shifted = mono(quiet + 0.5, 44_100, RATE)
    np.testing.assert_allclose(shifted - 0.5, mono(quiet, 44_100, RATE), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "rate", "new_rate"),
    [((400,), 100, 768_000), ((20_000, 64), 8000, 48_000), ((10**6,), 768_000, 100)],
)
def test_blocks_are_bounded_whatever_the_rates_and_channels(shape, rate, new_rate):
    with open_audio((np.resize(NOISE, shape), rate)) as stream:
        lengths = [len(block) for block in stream.blocks(new_rate)]
    assert sum(lengths) == round(shape[0] * new_rate / rate)
    assert 0 < min(lengths) <= max(lengths) <= BLOCK_SAMPLES


def test_ordinary_stereo_is_the_plain_mean():
    np.testing.assert_allclose(mono(NOISE), NOISE.mean(axis=1), atol=1e-7)


@pytest.mark.parametrize(
    "gains", [(1, 0), (0, 1), (1, -1), (0.9, -1), (1, -1, 1, -1), (1, 0, 0, 0, -0.5, -0.5)]
)
@pytest.mark.parametrize("offset", [0, 0.4])
def test_silent_and_opposed_channels_do_not_cancel_the_sound(gains, offset):
    sound = 0.01 * NOISE[:, 0]
    mixed = mono(np.outer(sound, gains) + offset)
    expected = np.abs(gains).mean() * (sound - sound.mean())
    np.testing.assert_allclose(mixed - mixed.mean(dtype=np.float64), expected, atol=1e-6)


def test_the_mix_does_not_jump_when_a_channel_changes_sides():
    left = tone(50, 2 * BLOCK_SAMPLES)
    right = left * np.linspace(1, -1, len(left))
    mixed = mono(np.column_stack([left, right]))
    assert np.abs(np.diff(mixed)).max() < 1.1 * np.abs(np.diff(left)).max()
    assert np.abs(mixed[-500:]).max() > 0.95


def test_offsets_of_opposite_sign_in_silence_stay_constant():
    assert len(set(mono(np.tile([0.15, -0.1], (2 * BLOCK_SAMPLES, 1))))) == 1


@pytest.mark.parametrize("scale", [1e-300, 1e-42, 1e-20, 1e20, 6e38, 1e300])
def test_extreme_levels_neither_overflow_nor_vanish(scale, tmp_path):
    sf.write(tmp_path / "clip.wav", NOISE * scale, 44_100, "DOUBLE")
    expected = mono(NOISE, 44_100, RATE)
    for clip in (tmp_path / "clip.wav", (NOISE * scale, 44_100)):
        samples, _ = read_audio(clip)
        assert 1e-25 < np.mean(samples**2) < 1e25
        np.testing.assert_allclose(samples / samples.std(), expected / expected.std(), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-200, 1e-13, 1e200])
def test_an_extreme_stretch_leaves_the_sound_after_it_alone(scale):
    samples = NOISE[:, 0].copy()
    samples[:BLOCK_SAMPLES] *= scale
    np.testing.assert_allclose(mono(samples)[BLOCK_SAMPLES:], samples[BLOCK_SAMPLES:], atol=1e-7)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">i2", "u2", "i4", "i8", "f2", ">f4", "g"])
def test_any_real_type_is_scaled_as_a_file_of_it_would_be(dtype):
    dtype = np.dtype(dtype)
    values = np.array([-1, -0.5, 0, 0.25])
    scale = 1 if dtype.kind == "f" else 2.0 ** (8 * dtype.itemsize - 1)
    stored = ((values + (dtype.kind == "u")) * scale).astype(dtype)
    np.testing.assert_array_equal(mono(stored), values)


def test_a_list_of_small_integers_is_not_lost():
    samples = mono([0, 100, -200])
    np.testing.assert_array_equal(samples / samples[1], [0, 1, -2])
    assert samples[1] ** 2 > 1e-25


def test_blocks_never_share_memory_with_the_callers_array():
    samples = NOISE[:100, 0].astype(np.float32)
    with open_audio((samples, RATE)) as stream:
        assert not np.shares_memory(next(stream.blocks(None)), samples)


@pytest.mark.parametrize(
    ("clip", "cause"),
    [
        ((RATE, NOISE), "swap it"),
        ((NOISE.T, RATE), "channels first"),
        ((np.zeros((100, 65)), RATE), "over the limit of 64"),
        ((np.zeros((4, 4, 4)), RATE), r"\(frames, channels\)"),
        ((np.zeros(0), RATE), "holds no audio"),
        ((np.zeros(9, complex), RATE), "real numbers"),
        (([[1, 2], [3]], RATE), "differ in length"),
        ((np.array([0, np.nan]), RATE), "NaN or infinite"),
        ((NOISE, 99), "outside 100 Hz to 768 kHz"),
        ((NOISE, 44.1), "whole number"),
        ((NOISE, np.nan), "whole number"),
        ((NOISE, None), "whole number"),
        (NOISE, r"a \(samples, rate\) pair, not ndarray"),
        (Excerpt("a.wav", 2, 1), "end must come after"),
        (Excerpt("a.wav", -1), "must be seconds"),
        (Excerpt("a.wav", "1:30"), "must be seconds"),
    ],
)
def test_an_unusable_clip_is_refused_with_the_cause(clip, cause):
    with pytest.raises(AudioError, match=cause):
        read_audio(clip)


@pytest.mark.parametrize("sample_rate", [0, 22.05, 10**7, "22050"])
def test_an_unusable_target_rate_is_not_blamed_on_the_clip(sample_rate):
    with pytest.raises(ValueError, match=r"^sample_rate must be"):
        read_audio((NOISE, RATE), sample_rate)


def test_an_excerpt_that_overruns_its_file_gives_what_there_is(tmp_path):
    sf.write(tmp_path / "clip.wav", NOISE[:RATE], RATE)
    assert len(read_audio(Excerpt(tmp_path / "clip.wav", 0, 1.01))[0]) == RATE
    with pytest.warns(AudioWarning, match="ends before the excerpt"):
        assert len(read_audio(Excerpt(tmp_path / "clip.wav", 0.5, 9))[0]) == RATE // 2


@pytest.fixture(scope="module")
def restless(tmp_path_factory):
    """A stereo file whose channels agree, cancel briefly, cancel for long, and half cancel."""
    left, other = np.random.default_rng(1).uniform(-0.3, 0.3, (2, 40 * 65_536))
    gains = [1, 1, 1, -1, -1, -0.5, -0.5, 1, -0.5, 0, -1, -1, *[-0.5] * 28]
    gain = np.repeat(gains, 65_536)
    gain[70_000:80_000] = -1
    right = np.where(gain, gain * left + np.sqrt(1 - gain**2) * other, 0)
    path = tmp_path_factory.mktemp("restless") / "clip.wav"
    sf.write(path, np.column_stack([left, right]), 44_100)
    return path, {rate: read_audio(path, rate)[0] for rate in (44_100, 16_000)}


@given(st.floats(0, 58), st.floats(0.06, 1), st.sampled_from([44_100, 16_000]))
@example(1.6, 0.2, 44_100)  # within the brief stretch
@example(4.46, 0.1, 44_100)  # within a fade
@example(9.5, 0.5, 44_100)  # half cancelling, after cancelling
@example(50, 0.5, 44_100)  # and long after
def test_an_excerpt_is_mixed_and_resampled_as_the_whole_is(restless, start, seconds, rate):
    path, whole = restless
    part, _ = read_audio(Excerpt(path, start, start + seconds), rate)
    expected = whole[rate][round(start * rate) : round((start + seconds) * rate)]
    np.testing.assert_allclose(part, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("start", "end", "first"),
    [
        (0.5, 0.51, 3840),
        (0.5, 0.5, 3800),
        (0, 0.01, 0),
        (0.99, 1, 7600),
        (0.98, None, 7600),
        (0.99, 1.1, 7600),
    ],
)
def test_an_excerpt_under_50_ms_is_widened_within_its_file(start, end, first, tmp_path):
    sf.write(tmp_path / "clip.wav", NOISE[:8000, 0], 8000, "FLOAT")
    with open_audio(Excerpt(tmp_path / "clip.wav", start, end)) as stream:
        assert stream.seconds == 0.05
        part = np.concatenate(list(stream.blocks()))
    np.testing.assert_allclose(part, NOISE[first : first + 400, 0], atol=1e-7)


def test_an_excerpt_is_not_widened_into_a_file_that_it_misses(tmp_path):
    sf.write(tmp_path / "clip.wav", NOISE[:100], 8000)
    assert len(read_audio(Excerpt(tmp_path / "clip.wav", 0.005, 0.006), None)[0]) == 100
    with pytest.raises(AudioError, match="starts after the audio ends"):
        read_audio(Excerpt(tmp_path / "clip.wav", 0.02, 0.021))


def test_a_clip_is_named_by_its_path_and_times():
    clips = ["a.wav", Excerpt("a.wav"), Excerpt("a.wav", 1.5), Excerpt("a.wav", None, 3600.25)]
    names = ["a.wav", "a.wav", "a.wav [1.5 s to end]", "a.wav [0 s to 3600.25 s]"]
    assert [clip_name(clip) for clip in clips] == names
