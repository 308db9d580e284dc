"""Choose the sample rate and the highest frequency that a model listens to.

If one class were stored at a lower rate than the rest, its missing top would give it away,
so the band is what every class can hold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastfeat.audio.reading import Clip, open_audio
from fastfeat.audio.segments import equal_spans, find_sound
from fastfeat.audio.spectrograms import stft

BASE_RATE = 22_050
USABLE_SHARE = 0.45  # of a rate; resamplers and codecs roll off above it
_PROBE_SECONDS = 5
_PROBE_FFT = 512


@dataclass(frozen=True)
class Band:
    """Audio is resampled to `rate`, and nothing above `fmax` Hz is used."""

    rate: int
    fmax: float


def energy_frequencies(clip: Clip) -> tuple[float, float]:
    """Return the frequencies below which half, and 95%, of a clip's first sound lies."""
    with open_audio(clip) as stream:
        rate = stream.rate
        for span in equal_spans(stream.blocks(None), _PROBE_SECONDS * rate):
            if sound := find_sound(span, rate):
                magnitudes = stft(sound.samples, rate, n_fft=_PROBE_FFT, hop_length=_PROBE_FFT)
                energy = np.square(magnitudes).sum(axis=1).cumsum()
                half, most = np.searchsorted(energy, energy[-1] * np.array([0.5, 0.95]))
                return float(half * rate / _PROBE_FFT), float(most * rate / _PROBE_FFT)
    return 0.0, 0.0


def shared_rate(rates_by_class: Sequence[Sequence[int]]) -> int:
    """Return the rate that over nine tenths of every class's files reach."""
    return min(sorted(rates)[(len(rates) - 1) // 10] for rates in rates_by_class)


def needed_rate(energy_by_class: Sequence[Sequence[tuple[float, float]]], limit: int) -> int:
    """Return the base rate, raised up to `limit` where most of a class's energy lies beyond it."""
    rate = BASE_RATE
    for frequencies in filter(None, energy_by_class):
        half, most = np.median(frequencies, axis=0)
        while half > USABLE_SHARE * BASE_RATE and most > USABLE_SHARE * rate:
            rate *= 2
    return max(BASE_RATE, min(rate, limit))
