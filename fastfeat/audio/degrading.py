"""Make a segment sound as it might away from the studio. Everything here is synthesised.

All of it happens between one Fourier transform and its inverse. Lengths are in samples and
frequencies are shares of the band, so that it suits any rate.
"""

from __future__ import annotations

import zlib
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import scipy  # its parts load at first use, which predicting does without
from numpy.typing import NDArray

from fastfeat.audio.band import BASE_RATE, Band
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.segments import Segment

Spectrum = NDArray[Any]

CONDITIONS = {"noise": (5, 0), "room": (50, 1)}  # how far below the noise is, and if it is indoors
_OCTAVES = 8  # below the top of the band, over which colours vary
_TABLE = 2**19


def under(condition: str, segment: Segment, band: Band) -> Segment:
    """Return a segment as evaluation hears it under one of the `CONDITIONS`."""
    rng = np.random.default_rng(zlib.crc32(segment.samples[:1000].tobytes()))
    noise_db, room = CONDITIONS[condition]
    return degraded(segment, band, rng, noise_db, room=room, colour=0)


def degraded(
    segment: Segment,
    band: Band,
    rng: np.random.Generator,
    noise_db: float,
    octaves: float = 0.0,
    site: Samples | None = None,
    room: float = 0.5,
    colour: float = 0.5,
) -> Segment:
    """Return the segment `octaves` higher and as much faster, with noise `noise_db` below it.

    `room` is the chance of a room, and `colour` that of an equaliser; lost treble and lost bass
    are somewhat rarer. Half of the noise is taken from `site`, if that is given.
    """
    # Noise also fills the gaps that were dropped.
    length = max(len(segment.samples), round((segment.end - segment.start) * band.rate))
    samples = np.zeros(scipy.fft.next_fast_len(length, real=True), np.float32)
    samples[rng.integers(length - len(segment.samples) + 1) :][: len(segment.samples)] = (
        segment.samples
    )
    size = scipy.fft.next_fast_len(round(len(samples) / 2**octaves), real=True)
    spectrum = np.zeros(size // 2 + 1, np.complex64)
    top = max(2, round(size * band.fmax / band.rate))
    own = scipy.fft.rfft(samples)[:top]
    spectrum[: len(own)] = own
    if rng.random() < room:
        spectrum *= scipy.fft.rfft(_room(rng), size)
    if rng.random() < colour:
        spectrum[:top] *= _curve(rng.uniform(-6, 6, _OCTAVES), top)
    if site is None or rng.random() < 0.5:
        noise = noise_spectrum(size, top, rng)
    else:
        noise = _part(site, size, rng)
    loudness = np.linalg.norm(spectrum) / (np.linalg.norm(noise[:top]) + 1e-30)
    cut = round(top * 2 ** rng.uniform(-1.6, -0.1))
    # The band was raised, or the clip lies above the cut, only where the treble is the point.
    can_lose = band.rate <= BASE_RATE and _energy(spectrum[cut:]) < _energy(spectrum[:cut])
    spectrum[:top] += noise[:top] * np.float32(loudness * 10 ** (-noise_db / 20))
    if rng.random() < 0.6 * colour and can_lose:
        spectrum[cut:] = 0
    if rng.random() < 0.8 * colour and band.rate <= BASE_RATE:
        spectrum[:top] *= _small_microphone(top, rng)
    spectrum[0] = 0
    copy = scipy.fft.irfft(spectrum, size)[: max(2, length * size // len(samples))]
    return replace(segment, samples=copy / (copy.std() or np.float32(1)))


def _room(rng: np.random.Generator) -> Samples:
    """Return the direct sound, then noise that dies away."""
    length = round(BASE_RATE * rng.uniform(0.1, 0.9))
    response = _white(length, rng) * np.logspace(0, -3, length, dtype=np.float32)
    response[0] = np.linalg.norm(response) * 10 ** (rng.uniform(-6, 9) / 20)
    return response


def _small_microphone(top: int, rng: np.random.Generator) -> Samples:
    """Return gains that fall by 6 or 12 dB an octave below some low frequency."""
    bins, corner = np.arange(top, dtype=np.float32), top * 2 ** rng.uniform(-6.5, -3.5)
    return np.power(bins / np.hypot(bins, corner), rng.integers(1, 3), dtype=np.float32)


def noise_spectrum(size: int, top: int, rng: np.random.Generator) -> Spectrum:
    """Return noise of a random colour, which may hum, and may swell or flutter."""
    colour = np.cumsum(rng.normal(rng.uniform(-6, 1), 3, _OCTAVES))
    spectrum = _white(2 * top, rng).view(np.complex64) * _curve(colour, top)
    if rng.random() < 0.3:
        step = max(1, round(top * 2 ** rng.uniform(-_OCTAVES, -5)))
        spectrum[::step] *= np.sqrt(step * rng.uniform(0.1, 2))
    if rng.random() < 0.5:
        swells = 10 ** (rng.normal(0, rng.uniform(0.1, 0.4), 2 + size // 2 ** rng.integers(9, 15)))
        envelope = np.interp(np.arange(0, size, 64), np.linspace(0, size, len(swells)), swells)
        return scipy.fft.rfft(
            scipy.fft.irfft(spectrum, size) * envelope.astype(np.float32).repeat(64)[:size]
        )
    return spectrum


def _part(site: Samples, size: int, rng: np.random.Generator) -> Spectrum:
    return scipy.fft.rfft(site.take(rng.integers(len(site)) + np.arange(size), mode="wrap"))


def _curve(decibels: NDArray[np.float64], length: int) -> Samples:
    """Return gains for `length` bins, through decibels that are an octave apart."""
    knots = length * 2.0 ** np.arange(1 - len(decibels), 1)
    gains = 10 ** (np.interp(np.arange(0, length, 8), knots, decibels) / 20)
    return gains.astype(np.float32).repeat(8)[:length]


def _energy(spectrum: Spectrum) -> float:
    return float(np.vdot(spectrum, spectrum).real)


def _white(length: int, rng: np.random.Generator) -> Samples:
    # A slice of a table, since drawing the numbers would take as long as all the rest.
    if length > _TABLE // 2:
        return rng.standard_normal(length, np.float32)
    return _table()[rng.integers(_TABLE - length) :][:length]


@cache
def _table() -> Samples:
    return np.random.default_rng(0).standard_normal(_TABLE, np.float32)
