"""Sounds that are nothing in particular, for a detector to learn to pass over."""

from __future__ import annotations

import numpy as np
import scipy

from fastfeat.audio.band import BASE_RATE, Band
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.degrading import noise_spectrum
from fastfeat.kernels.scaling import Doubles


def random_noise(length: int, band: Band, rng: np.random.Generator) -> Samples:
    """Return noise of any colour, which may hum or swell."""
    top = max(2, round(length * band.fmax / band.rate))
    return scipy.fft.irfft(noise_spectrum(length, top, rng), length)


def random_sound(length: int, band: Band, rng: np.random.Generator) -> Samples:
    """Return a whistle, a buzz or a band of noise, which may waver or pulse."""

    def wander(spread: float) -> Doubles:
        knots = rng.normal(0, spread, 2 + int(length / BASE_RATE * 2 ** rng.uniform(-1, 4)))
        return np.interp(np.arange(length), np.linspace(0, length, len(knots)), knots)

    top = band.fmax / band.rate
    if rng.random() < 2 / 3:
        pitch = top * 2 ** (rng.uniform(-6.5, -0.2) + wander(rng.choice([0, 0.05, 0.3]))).clip(
            -9, 0
        )
        phase = (2 * np.pi * (pitch.cumsum() % 1)).astype(np.float32)
        overtones = np.arange(1, 1 + min(int(top / pitch.max()), rng.choice([1, 5, 16])))
        levels = rng.uniform(0.1, 1, len(overtones)) * overtones ** -rng.uniform(0, 1.5)
        sound = levels @ np.sin(np.outer(overtones.astype(np.float32), phase))
    else:
        octaves = np.log2(np.arange(1, length // 2 + 2) / (length * top))
        shape = np.exp(-0.5 * ((octaves - rng.uniform(-6, 0)) / rng.uniform(0.2, 2)) ** 2)
        sound = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * shape, length)
    if rng.random() < 0.5:
        period = BASE_RATE * 2 ** rng.uniform(-4, 0)
        sound *= np.exp(-(np.arange(length) / period % 1) * rng.uniform(1, 12))
    return (sound * 10 ** wander(rng.uniform(0, 0.5))).astype(np.float32)
