import numpy as np
import pytest

from fastfeat import checks
from fastfeat.audio.augmentation import Augmentation
from fastfeat.audio.band import Band, needed_rate, shared_rate
from fastfeat.audio.front_end import TRANSFORMS, FrontEnd, view_spectrograms
from fastfeat.audio.segments import Segment

BAND = Band(22_050, 9000.0)
TIME = np.arange(2 * BAND.rate) / BAND.rate


def tone(hertz):
    return np.sin(2 * np.pi * hertz * TIME).astype(np.float32)


def test_a_key_shift_keeps_the_tempo_and_a_tempo_change_keeps_the_key():
    view = FrontEnd("cqt")
    original = Segment(0, 2, 0, tone(440))
    copies = [copy for _, copy in Augmentation((2,), (1.25,)).copies([original], 0)]
    plain, higher, faster = (
        view_spectrograms(x.samples, BAND, [view], x.tempo)[0] for x in [original, *copies]
    )
    peak = plain.mean(axis=1).argmax()
    assert higher.mean(axis=1).argmax() == peak + 2 * view.bins_per_octave // 12
    assert higher.shape[1] == pytest.approx(plain.shape[1], abs=1)
    assert faster.mean(axis=1).argmax() == peak
    assert faster.shape[1] == pytest.approx(plain.shape[1] / 1.25, abs=1)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_no_front_end_hears_above_the_band(name):
    noise = np.random.default_rng(0).standard_normal(len(TIME), np.float32)
    whistle = tone(7000) * np.hanning(len(TIME)).astype(np.float32)
    band, view = Band(22_050, 3600.0), FrontEnd(name)
    (plain,), (mixed,) = (view_spectrograms(x, band, [view]) for x in (noise, noise + whistle))
    np.testing.assert_allclose(mixed, plain, atol=0.02)


def test_shrinking_averages_blocks():
    view = FrontEnd(floor_db=None)
    full, small = view_spectrograms(tone(440), BAND, [view, FrontEnd(floor_db=None, shrink=(2, 4))])
    expected = full[:, :84].reshape(64, 2, 21, 4).mean(axis=(1, 3))
    np.testing.assert_allclose(
        small, expected / np.sqrt(np.mean(expected**2)), rtol=1e-4, atol=1e-6
    )


def test_a_tenth_of_one_class_sets_the_shared_rate():
    assert shared_rate([[44_100] * 20, [8000] * 2 + [44_100] * 18]) == 8000
    assert shared_rate([[44_100] * 20, [8000] + [44_100] * 19]) == 44_100


def test_the_rate_rises_only_for_a_class_that_lies_beyond_the_base_band():
    music, bats = [(800, 12_000)] * 3, [(25_000, 30_000)] * 3
    assert needed_rate([music, music], 96_000) == 22_050
    assert needed_rate([music, bats], 96_000) == 88_200
    assert needed_rate([music, bats], 64_000) == 64_000


@pytest.mark.filterwarnings("error")
def test_a_front_end_counts_its_empty_mel_bands_and_does_not_warn_for_each_clip():
    band, coarse = Band(22_050, 9000), FrontEnd(n_fft=128)
    noise = np.random.default_rng(0).standard_normal(9000, np.float32)
    (spectrogram,) = view_spectrograms(noise, band, [coarse])
    assert coarse.empty_bands(band) == np.count_nonzero(~spectrogram.any(axis=1)) > 0
    assert FrontEnd().empty_bands(band) == FrontEnd("stft", n_fft=128).empty_bands(band) == 0


@pytest.mark.parametrize(("rate", "hop"), [(275, 1), (1000, 40), (8000, 512)])
def test_the_cqt_follows_a_low_rate_down(rate, hop):
    front_end = checks.built(FrontEnd, {"front_end": "cqt", "hop_length": hop})
    tone = np.sin(2 * np.pi * 32.703 * 8 / 8000 * np.arange(20_000, dtype=np.float32))
    (spectrogram,) = view_spectrograms(tone, Band(rate, rate * 45 / 275), [front_end])
    assert spectrogram.mean(axis=1).argmax() == 3 * front_end.bins_per_octave
