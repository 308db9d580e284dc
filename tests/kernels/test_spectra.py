"""The fused front end of every kernel set, against NumPy and SciPy in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter1d

from fastfeat.kernels import spectra
from fastfeat.kernels.spectra import Bank, Scale, Summed, View

pytestmark = pytest.mark.usefixtures("every_set")


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_near(result, expected, tolerance=2e-6):
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def fourier(samples, starts, window):
    """Return (bins, frames). A start between samples turns the phases of the nearer frame to 0."""
    size, whole = len(window), np.trunc(starts).astype(int)
    places = whole + np.arange(size)[:, None]
    frames = np.append(samples, 0.0)[np.where((places >= 0) & (places < len(samples)), places, -1)]
    turns = np.exp(2j * np.pi * np.outer(np.fft.rfftfreq(size), starts - whole))
    return np.fft.rfft(frames * window[:, None], axis=0) * turns


def random_bank(n_bins):
    """Return a bank with empty, short and full bands, and the same as a matrix."""
    edges = np.sort(np.random.default_rng(n_bins).integers(0, n_bins + 1, (20, 2)))
    edges = [*edges, (0, n_bins), (n_bins, n_bins)]
    matrix = np.zeros((len(edges), n_bins))
    for row, (first, stop) in zip(matrix, edges, strict=True):
        row[first:stop] = np.abs(noise(stop - first))
    bands = [row[first:stop] for row, (first, stop) in zip(matrix, edges, strict=True)]
    return Bank.of([first for first, _ in edges], bands), matrix


FRAMINGS = {
    "size": st.sampled_from([2**bits for bits in range(5, 14)]),
    "length": st.integers(0, 9000),
    "hop": st.integers(1, 700),
    "count": st.integers(1, 40),
}


@given(**FRAMINGS)
def test_magnitudes_agree_at_every_size(size, length, hop, count):
    samples, window = noise(length), noise(size)
    out = np.empty((count, size // 2 + 1), np.float32).T
    spectra.write_spectrogram(samples, -size // 2, hop, window, None, Summed.MAGNITUDES, out)
    assert_near(out, np.abs(fourier(samples, hop * np.arange(count) - size // 2, window)))


@pytest.mark.parametrize("summed", Summed)
@given(**FRAMINGS)
def test_bands_agree_however_the_frames_are_cut(monkeypatch, summed, size, length, hop, count):
    monkeypatch.setattr(spectra, "_CALL_SAMPLES", 2**12)
    samples, window, (bank, matrix) = noise(length), noise(size), random_bank(size // 2 + 1)
    hop = hop / 4 if summed == Summed.AMPLITUDES else hop
    out = np.empty((len(matrix), count), np.float32)
    spectra.write_spectrogram(samples, -size // 2, hop, window, bank, summed, out)
    bins = fourier(samples, hop * np.arange(count) - size // 2, window)
    expected = {
        Summed.MAGNITUDES: matrix @ np.abs(bins),
        Summed.POWERS: matrix @ np.abs(bins) ** 2,
        Summed.ROOT_POWERS: np.sqrt(matrix @ np.abs(bins) ** 2),
        Summed.AMPLITUDES: np.abs(matrix @ bins),
    }
    assert_near(out, expected[summed], 1e-3 if summed == Summed.AMPLITUDES else 1e-5)  # they cancel


@given(shifts=st.sampled_from([4, 8, 32, 128, 1024]), count=st.integers(1, 1500))
def test_shifting_one_frame_gives_its_neighbours_for_short_filters(monkeypatch, shifts, count):
    monkeypatch.setattr(spectra, "_CALL_SAMPLES", 2**12)
    size, bins = 128, np.arange(65)
    # A bump in frequency is a bump in time, which the signs move to the middle of the frame.
    bands = [np.exp(-(((bins - centre) / 6) ** 2)) * (-1.0) ** bins for centre in (25, 37)]
    samples, window, hop = noise(3000), np.ones(size, np.float32), size / shifts
    out = np.empty((2, count), np.float32)
    bank = Bank.of([0, 0], bands)
    spectra.write_spectrogram(samples, -64, hop, window, bank, Summed.AMPLITUDES, out, shifts)
    assert_near(out, np.abs(bands @ fourier(samples, hop * np.arange(count) - 64, window)), 1e-5)


@given(count=st.integers(1, 40), n_bins=st.integers(1, 70))
def test_bands_of_given_spectra_are_a_matrix_product(count, n_bins):
    values, (bank, matrix) = noise(count, n_bins), random_bank(n_bins)
    out = np.empty((len(matrix), count), np.float32)
    spectra.write_bands(values, bank, out)
    assert_near(out, matrix @ values.T)


@given(cycles=st.floats(0, spectra.PASSBAND), length=st.integers(400, 500))
def test_decimation_keeps_a_tone_in_time_and_removes_its_alias(cycles, length):
    time = np.arange(length) / spectra.DECIMATION
    mixed = np.cos(2 * np.pi * cycles * time) + np.cos(2 * np.pi * (1 - cycles) * time)
    result = spectra.decimated(mixed.astype(np.float32), 0)
    expected = np.cos(2 * np.pi * cycles * (np.arange(len(result)) - spectra.DECIMATED_ORIGIN))
    np.testing.assert_allclose(result[42:-36], expected[42:-36], atol=2e-3)
    assert abs(result[[0, -1]]).max() < 1e-3


def viewed(values, view):
    def rms():
        return max(np.sqrt(np.mean(values**2)), 1e-10)

    rows, columns = steps = np.minimum(view.shrink, values.shape)
    height, width = values.shape // steps
    values = values[: height * rows, : width * columns].astype(np.float64)
    values = values.reshape(height, rows, width, columns).mean(axis=(1, 3))
    if view.gain_frames:
        values = values / (uniform_filter1d(values, view.gain_frames) + 0.01 * rms()) ** 0.9
    if view.scale != Scale.AS_IT_IS:
        values = values * view.gain / rms()
    return np.log1p(values) if view.scale == Scale.LOGARITHM else values


VIEWS = st.builds(
    View,
    shrink=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    gain_frames=st.just(0) | st.integers(2, 50) | st.just(10_000),
    scale=st.sampled_from(Scale),
    gain=st.sampled_from([1, 100, 1e6]),
)


@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 60)),
    level=st.sampled_from([1e-6, 1, 1e6]),
    views=st.lists(VIEWS, min_size=1, max_size=3),
)
def test_views_agree_and_silence_stays_zero(shape, level, views):
    values = level * np.exp(3 * noise(*shape))
    for result, view in zip(spectra.scaled_views(values, views), views, strict=True):
        assert_near(result, viewed(values, view), 1e-5)
    assert not any(result.any() for result in spectra.scaled_views(0 * values, views))
