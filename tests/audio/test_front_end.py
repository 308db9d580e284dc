import numpy as np
import pytest

from fastfeat.audio.augmentation import Augmentation
from fastfeat.audio.band import Band
from fastfeat.audio.front_end import TRANSFORMS, FrontEnd, view_spectrograms
from fastfeat.audio.segments import Segment

BAND = Band(22_050, 9000.0)
TIME = np.arange(2 * BAND.rate) / BAND.rate


def tone(hertz):
    return np.sin(2 * np.pi * hertz * TIME).astype(np.float32)


def test_a_key_shift_keeps_the_tempo_and_a_tempo_change_keeps_the_key():
    view = FrontEnd("cqt")
    original = Segment(0, 2, 0, tone(440))
    copies = [
        x.segment for x in Augmentation(0, (2,), (1.25,)).versions([(original, 1)], 0, BAND, 0)
    ]
    plain, higher, faster = (view_spectrograms(x.samples, BAND, [view], x.tempo)[0] for x in copies)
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


def test_over_median_keeps_only_what_stands_out_in_each_band():
    samples = tone(440) + tone(3000) * (TIME > 1.5) + tone(3000) / 100
    views = [FrontEnd(floor_db=None), FrontEnd(over_median=1.5)]
    linear, outstanding = view_spectrograms(samples.astype(np.float32), BAND, views)
    steady, late = linear[:, 10].argmax(), (linear[:, -10] - linear[:, 10]).argmax()
    assert not outstanding[steady].any()
    assert outstanding[late, 5:60].max() == 0
    assert outstanding[late, -10] == pytest.approx(np.log(101 - 0.5), abs=0.05)
