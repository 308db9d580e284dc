import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import librosa
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastfeat import chroma, cqt, mel, mfcc, stft
from fastfeat.audio.spectrograms import chroma_from_stft, mfcc_from_mel
from fastfeat.cli.music import compose

pytestmark = pytest.mark.filterwarnings(
    "ignore:n_fft=", "ignore:Empty filters", "ignore:.*mel bands are empty"
)

RATE = 22_050
MUSIC = compose("rock", 8, np.random.default_rng(0))
TRANSFORMS = [stft, mel, mfcc, chroma, cqt]
PAPER = {"n_bins": 512, "bins_per_octave": 64}


def assert_near(result, expected, tolerance=1e-5):
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, atol=tolerance * np.abs(expected).max())


@st.composite
def framings(draw):
    n_fft = draw(st.sampled_from([64, 400, 1022, 2048]))
    win_length = draw(st.none() | st.integers(n_fft // 2, n_fft))
    return {"n_fft": n_fft, "hop_length": draw(st.integers(50, 3000)), "win_length": win_length}


CLIPS = st.integers(1, 40_000).map(lambda length: MUSIC[-length:])
RATES = st.sampled_from([8000, 22_050, 96_000])


def test_the_defaults_are_librosas():
    assert_near(stft(MUSIC, RATE), np.abs(librosa.stft(MUSIC)))
    assert_near(mel(MUSIC, RATE), librosa.feature.melspectrogram(y=MUSIC))
    assert_near(mfcc(MUSIC, RATE), librosa.feature.mfcc(y=MUSIC))
    assert_near(chroma(MUSIC, RATE), librosa.feature.chroma_stft(y=MUSIC, tuning=0))


@given(CLIPS, framings())
def test_stft_matches_librosa(clip, framing):
    assert_near(stft(clip, RATE, **framing), np.abs(librosa.stft(clip, **framing)))


@given(
    CLIPS,
    RATES,
    framings(),
    st.fixed_dictionaries(
        {
            "n_mels": st.integers(1, 160),
            "fmin": st.sampled_from([0, 30, 1500]),
            "fmax": st.sampled_from([None, 3999.5, 12_000]),
            "power": st.sampled_from([1, 1.5, 2]),
        }
    ),
)
def test_mel_matches_librosa(clip, rate, framing, bands):
    expected = librosa.feature.melspectrogram(y=clip, sr=rate, **framing, **bands)
    assert_near(mel(clip, rate, **framing, **bands), expected)


@given(CLIPS, RATES, framings(), st.integers(1, 40))
def test_mfcc_matches_librosa(clip, rate, framing, n_mfcc):
    options = {"n_mfcc": n_mfcc, "n_mels": 40, **framing}
    assert_near(mfcc(clip, rate, **options), librosa.feature.mfcc(y=clip, sr=rate, **options), 1e-4)


@given(CLIPS, RATES, framings(), st.sampled_from([12, 24, 17]), st.floats(-0.5, 0.5))
def test_chroma_matches_librosa(clip, rate, framing, n_chroma, tuning):
    options = {"n_chroma": n_chroma, "tuning": tuning, **framing}
    expected = librosa.feature.chroma_stft(y=clip, sr=rate, **options)
    assert_near(chroma(clip, rate, **options), expected, 1e-4)


@pytest.mark.parametrize("transform", [mel, mfcc])
@pytest.mark.parametrize("options", [{"n_fft": 256}, {"n_fft": 2048, "fmax": 16_000}])
def test_empty_mel_bands_are_counted_in_a_warning(transform, options):
    empty = np.count_nonzero(~librosa.filters.mel(sr=RATE, **options).any(axis=1))
    with pytest.warns(UserWarning, match=f"{empty} of the 128 mel .* lower n_mels") as caught:
        transform(MUSIC, RATE, **options)
    assert caught[0].filename == __file__


def test_the_last_steps_alone_finish_the_same_transforms():
    assert_near(mfcc_from_mel(mel(MUSIC, RATE), 13), mfcc(MUSIC, RATE, n_mfcc=13))
    assert_near(chroma_from_stft(stft(MUSIC, RATE) ** 2, RATE), chroma(MUSIC, RATE))
    with pytest.raises(ValueError, match="not decibels"):
        mfcc_from_mel(np.log(mel(MUSIC, RATE)), 13)


@pytest.mark.parametrize("options", [{}, PAPER, {"n_bins": 190, "bins_per_octave": 24}])
def test_cqt_follows_librosa_on_music(options):
    result, expected = cqt(MUSIC, RATE, **options), np.abs(librosa.cqt(MUSIC, **options))
    assert np.corrcoef(result.ravel(), expected.ravel())[0, 1] > 0.999
    assert np.linalg.norm(result - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("k", [0, 122, 123, 314, 315, 511])
def test_a_tone_peaks_in_its_own_cqt_bin_at_librosas_height(k):
    frequencies = librosa.cqt_frequencies(fmin=librosa.note_to_hz("C1"), **PAPER)
    lengths, _ = librosa.filters.wavelet_lengths(freqs=frequencies, sr=RATE)
    tone = np.sin(2 * np.pi * frequencies[k] * np.arange(10 * RATE) / RATE)
    steady = cqt(tone, RATE, **PAPER)[:, 80:-80]
    assert set(steady.argmax(axis=0)) == {k}
    np.testing.assert_allclose(steady[k], np.sqrt(lengths[k]) / 2, rtol=5e-3)


@given(
    length=st.integers(1, 300) | st.integers(1, 60_000),
    hop=st.sampled_from([7, 64, 441, 512, 541, 1024, 5000, 70_001]),
    bins_per_octave=st.sampled_from([12, 24, 64]),
    rate=st.sampled_from([22_050, 44_100, 192_000]),
    data=st.data(),
)
def test_cqt_is_the_product_with_windowed_sinusoids(length, hop, bins_per_octave, rate, data):
    noise = np.random.default_rng(length).standard_normal(length)
    n_bins = 8 * bins_per_octave
    options = {"hop_length": hop, "n_bins": n_bins, "bins_per_octave": bins_per_octave}
    result = cqt(noise, rate, fmin=40, **options)
    ratio = 2 ** (2 / bins_per_octave)
    for frame in (0, length // hop, data.draw(st.integers(0, length // hop))):
        for k in range(data.draw(st.integers(0, 9)), n_bins, n_bins // 8):
            cycles = 40 * 2 ** (k / bins_per_octave) / rate
            width = (ratio + 1) / (ratio - 1) / cycles
            time = np.arange(length) - frame * hop
            window = np.cos(np.pi * np.clip(time / width, -0.5, 0.5)) ** 2
            expected = abs(noise * window @ np.exp(2j * np.pi * cycles * time)) * 2 / width**0.5
            assert abs(result[k, frame] - expected) < 0.03 * min(1, 2 * (length / width) ** 0.5)


@pytest.mark.parametrize("length", [70_000, 100_000, 131_000])
def test_the_end_of_a_clip_does_not_wrap_round_to_its_start(length):
    samples = np.zeros(length)
    samples[-2000:] = MUSIC[-2000:]
    result = cqt(samples, RATE, **PAPER)
    assert result[:, :20].max() < 1e-4 * result.max()


@pytest.mark.parametrize("transform", TRANSFORMS)
@given(length=st.integers(0, 5000), hop=st.integers(16, 6000))
def test_there_is_a_frame_at_every_hop(transform, length, hop):
    options = {} if transform is cqt else {"n_fft": 255}
    result = transform(MUSIC[:length], RATE, hop_length=hop, **options)
    assert result.shape[1] == 1 + length // hop
    assert np.isfinite(result).all()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_type_and_layout_of_the_samples_do_not_matter(transform):
    strided = np.repeat(MUSIC.astype(">f8"), 2)[::2]
    strided.flags.writeable = False
    np.testing.assert_array_equal(transform(strided, RATE), transform(MUSIC, RATE))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_threads_compute_what_one_thread_does(transform):
    clips = [MUSIC[:length] for length in range(1000, 100_000, 9000)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda clip: transform(clip, RATE), clips))
    for clip, result in zip(clips, results, strict=True):
        np.testing.assert_array_equal(result, transform(clip, RATE))


@pytest.mark.parametrize("transform", [stft, cqt])
@pytest.mark.parametrize("scale", [2.0**90, 2.0**-90])
def test_magnitudes_hold_where_their_squares_would_not(transform, scale):
    assert_near(transform(MUSIC * np.float32(scale), RATE) / scale, transform(MUSIC, RATE))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_memory_is_the_input_and_the_output_and_little_more(transform):
    samples = np.tile(MUSIC, 15)
    tracemalloc.start()
    result = transform(samples, RATE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 2 * samples.nbytes


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("samples", "rate", "options", "cause"),
    [
        (np.zeros((9, 2)), RATE, {}, "1-D"),
        ("song.wav", RATE, {}, "1-D"),
        ([0, np.nan], RATE, {}, "finite"),
        ([1e200], RATE, {}, "finite"),
        (MUSIC, 0, {}, "rate must be"),
        (MUSIC, None, {}, "rate must be"),
        (MUSIC, RATE, {"hop_length": 0}, "hop_length must be"),
        (MUSIC, RATE, {"hop_length": 220.5}, "hop_length must be"),
    ],
)
def test_every_transform_names_a_bad_argument(transform, samples, rate, options, cause):
    with pytest.raises(ValueError, match=cause):
        transform(samples, rate, **options)


@pytest.mark.parametrize(
    ("transform", "options", "cause"),
    [
        (stft, {"win_length": 4096}, "win_length must be"),
        (mel, {"fmin": 500, "fmax": 100}, "must be below fmax"),
        (mel, {"power": 0}, "power must be"),
        (mfcc, {"n_mfcc": 129}, "n_mfcc must be"),
        (chroma, {"tuning": None}, "tuning must be"),
        (cqt, {"n_bins": 512}, "101 bins fit"),
        (cqt, {"fmin": 0.001}, "raise fmin"),
    ],
)
def test_settings_that_cannot_work_are_named(transform, options, cause):
    with pytest.raises(ValueError, match=cause):
        transform(MUSIC, RATE, **options)
