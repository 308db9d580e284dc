"""Spectrograms of mono samples, with librosa's argument names, defaults and scales.

Each is a float32 array of (bins, frames). Frame t is centred on sample `t * hop_length`, there is
silence beyond both ends, and so there are `1 + len(samples) // hop_length` frames.
"""

from __future__ import annotations

import math
import warnings
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from fastfeat import checks
from fastfeat.audio.constant_q import cqt
from fastfeat.audio.frames import Frames
from fastfeat.kernels.scaling import Floats
from fastfeat.kernels.spectra import Bank

__all__ = ["chroma", "chroma_from_stft", "cqt", "mel", "mfcc", "mfcc_from_mel", "stft"]

MAX_BANDS = 2**12
_FLOOR_POWER = 1e-10
_RANGE_DB = 80
# Slaney's mel scale: linear up to 1 kHz, which is 15 mels, then 27 mels to a factor of 6.4.
_KNEE_HZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27


def stft(
    samples: ArrayLike,
    rate: float,
    *,
    n_fft: int = 2048,
    hop_length: int | None = None,
    win_length: int | None = None,
) -> Floats:
    """Return Fourier magnitudes of shape (1 + n_fft // 2, frames).

    The Hann window is `win_length` long (default: `n_fft`); the hop defaults to a quarter of it.
    """
    checks.positive("rate", rate)
    return Frames.checked(samples, n_fft, hop_length, win_length).magnitudes()


def mel(
    samples: ArrayLike,
    rate: float,
    *,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    n_mels: int = 128,
    fmin: float = 0.0,
    fmax: float | None = None,
    power: float = 2.0,
) -> Floats:
    """Return (n_mels, frames): Fourier magnitudes to the `power`, summed in bands of equal area.

    The bands are evenly spaced in mels from `fmin` to `fmax` Hz (default: half the rate).
    """
    frames = Frames.checked(samples, n_fft, hop_length, win_length)
    bank = _full_mel_bank(rate, frames.n_fft, n_mels, fmin, fmax)
    return frames.bands(bank, checks.positive("power", power))


def mfcc(
    samples: ArrayLike,
    rate: float,
    *,
    n_mfcc: int = 20,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    n_mels: int = 128,
    fmin: float = 0.0,
    fmax: float | None = None,
) -> Floats:
    """Return mel-frequency cepstral coefficients of shape (n_mfcc, frames)."""
    frames = Frames.checked(samples, n_fft, hop_length, win_length)
    bank = _full_mel_bank(rate, frames.n_fft, n_mels, fmin, fmax)
    return mfcc_from_mel(frames.bands(bank), n_mfcc)


def mfcc_from_mel(mel_power: ArrayLike, n_mfcc: int = 20) -> Floats:
    """Return the orthonormal DCT of mel powers in decibels, floored 80 dB below their peak."""
    powers = _checked_powers("mel_power", mel_power, least_bins=1)
    n_mfcc = checks.whole("n_mfcc", n_mfcc, most=len(powers))
    floor = max(_FLOOR_POWER, float(powers.max(initial=0)) * 10 ** (-_RANGE_DB / 10))
    floored = np.maximum(powers, floor)
    return _cepstral_basis(n_mfcc, len(powers)) @ np.log(floored, out=floored)


def chroma(
    samples: ArrayLike,
    rate: float,
    *,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    n_chroma: int = 12,
    tuning: float = 0.0,
) -> Floats:
    """Return (n_chroma, frames): the power in each pitch class from C, each frame peaking at 1.

    `tuning` is the distance from A = 440 Hz in fractions of a class. It is never estimated.
    """
    frames = Frames.checked(samples, n_fft, hop_length, win_length)
    weights = _pitch_bank(rate, frames.n_fft, n_chroma, tuning)
    return _peaking_at_one(frames.bands(Bank.of([0] * len(weights), list(weights))))


def chroma_from_stft(
    power: ArrayLike, rate: float, *, n_chroma: int = 12, tuning: float = 0.0
) -> Floats:
    """Return what `chroma` does, from the squared result of `stft` with an even `n_fft`."""
    powers = _checked_powers("power", power, least_bins=2)
    return _peaking_at_one(_pitch_bank(rate, 2 * (len(powers) - 1), n_chroma, tuning) @ powers)


def mel_bank(rate: float, n_fft: int, n_mels: int, fmin: float, fmax: float | None) -> Bank:
    """Return the weights of `mel`: (n_mels, 1 + n_fft // 2)."""
    rate = checks.positive("rate", rate)
    fmin = checks.number("fmin", fmin)
    fmax = rate / 2 if fmax is None else checks.positive("fmax", fmax)
    if fmin >= min(fmax, rate / 2):
        raise ValueError(f"fmin={fmin:g} must be below fmax={fmax:g} and below half the rate")
    return _mel_bank(rate, n_fft, checks.whole("n_mels", n_mels, most=MAX_BANDS), fmin, fmax)


def _full_mel_bank(rate: float, n_fft: int, n_mels: int, fmin: float, fmax: float | None) -> Bank:
    bank = mel_bank(rate, n_fft, n_mels, fmin, fmax)
    if empty := bank.count_empty():
        warnings.warn(
            f"{empty} of the {n_mels} mel bands are empty, since they hold no frequency of an FFT "
            f"of {n_fft}; lower n_mels, raise n_fft, or keep fmax within half the rate",
            stacklevel=3,
        )
    return bank


def _checked_powers(name: str, powers: ArrayLike, least_bins: int) -> Floats:
    array = np.asarray(powers)
    if array.ndim != 2 or len(array) < least_bins or array.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must be a real array of (bins, frames), "
            f"not {array.dtype} of shape {array.shape}"
        )
    if not 0 <= array.min(initial=0) <= array.max(initial=0) <= np.finfo(np.float32).max:
        raise ValueError(f"{name} must be finite and not negative: powers, not decibels")
    return array.astype(np.float32, copy=False)


def _peaking_at_one(classes: Floats) -> Floats:
    peaks = classes.max(axis=0)
    return np.divide(classes, peaks, out=classes, where=peaks >= np.finfo(np.float32).tiny)


@lru_cache(maxsize=32)
def _mel_bank(rate: float, n_fft: int, n_mels: int, fmin: float, fmax: float) -> Bank:
    low, high = (
        _KNEE_MELS * min(hz / _KNEE_HZ, 1) + math.log(max(hz / _KNEE_HZ, 1)) / _LOG_STEP
        for hz in (fmin, fmax)
    )
    mels = np.linspace(low, high, n_mels + 2)
    above = np.exp(_LOG_STEP * (mels - _KNEE_MELS))
    corners = _KNEE_HZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)
    firsts, stops = hertz.searchsorted(corners[:-2], "right"), hertz.searchsorted(corners[2:])
    triangles = [
        np.interp(hertz[first:stop], feet, [0, 2 / (feet[2] - feet[0]), 0])
        for first, stop, feet in zip(firsts, stops, sliding_window_view(corners, 3), strict=True)
    ]
    return Bank.of(firsts.tolist(), triangles)


@lru_cache(maxsize=16)
def _cepstral_basis(n_mfcc: int, n_mels: int) -> Floats:
    """Return the first rows of the DCT-II, scaled to take natural logarithms for decibels."""
    basis = np.cos(np.pi / n_mels * np.outer(np.arange(n_mfcc), np.arange(n_mels) + 0.5))
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    return (basis * (10 / math.log(10))).astype(np.float32)


@lru_cache(maxsize=16)
def _pitch_bank(rate: float, n_fft: int, n_chroma: int, tuning: float) -> Floats:
    """Return Ellis's chroma filters: a bump for each class, strongest around the fifth octave."""
    rate = checks.positive("rate", rate)
    n_chroma = checks.whole("n_chroma", n_chroma, most=MAX_BANDS)
    if not isinstance(tuning, int | float | np.floating) or not abs(tuning) <= n_chroma:
        raise ValueError(f"tuning must be in fractions of a pitch class, not {tuning!r}")
    pitches: NDArray[np.float64] = np.empty(n_fft // 2 + 2)  # in classes above A0
    pitches[1:] = n_chroma * np.log2(np.arange(1, len(pitches)) * rate / n_fft / 27.5) - tuning
    pitches[0] = pitches[1] - 1.5 * n_chroma  # 0 Hz has no pitch, so it is spread widely
    pitches, widths = pitches[:-1], np.maximum(np.diff(pitches), 1)
    half = round(n_chroma / 2)
    distances = (pitches - np.arange(n_chroma)[:, None] + half) % n_chroma - half
    bumps = np.exp(-2 * (distances / widths) ** 2)
    bumps *= np.exp(-((pitches / n_chroma - 5) ** 2) / 8) / np.linalg.norm(bumps, axis=0)
    return np.roll(bumps, -3 * (n_chroma // 12), axis=0).astype(np.float32)
