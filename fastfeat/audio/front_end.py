"""From a segment's samples to the spectrograms that its views read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from fastfeat import checks
from fastfeat.audio import spectrograms
from fastfeat.audio.band import BASE_RATE, Band
from fastfeat.audio.constant_q import C1_HZ
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.frames import Frames
from fastfeat.audio.reading import MAX_RATE
from fastfeat.checks import setting

Spectrogram = NDArray[np.float32]

_TELEPHONE_RATE = 8000  # from here to the base rate, the CQT starts at C1


def _stft(samples: Samples, band: Band, n_fft: int, hop_length: int) -> Spectrogram:
    top = max(1, int(band.fmax * n_fft / band.rate))
    # Bin 0 is the mean, which has been removed.
    return spectrograms.stft(samples, band.rate, n_fft=n_fft, hop_length=hop_length)[1 : top + 1]


def _mel_power(
    samples: Samples, band: Band, n_fft: int, hop_length: int, n_mels: int, fmin: float | None
) -> Spectrogram:
    bank = spectrograms.mel_bank(band.rate, n_fft, n_mels, fmin or 0, band.fmax)
    return spectrograms.filtered(Frames(samples, n_fft, hop_length, None), bank, 2)


def _mel(samples: Samples, band: Band, **options: Any) -> Spectrogram:
    return np.sqrt(_mel_power(samples, band, **options))


def _cqt(
    samples: Samples, band: Band, fmin: float | None, n_bins: int, **options: Any
) -> Spectrogram:
    fmin = fmin or C1_HZ * max(min(1, band.rate / _TELEPHONE_RATE), band.rate / BASE_RATE)
    in_band = int(np.log2(band.fmax / fmin) * options["bins_per_octave"])
    if in_band < 1:
        raise ValueError(f"fmin={fmin:g} leaves no bins; lower it")
    return spectrograms.cqt(samples, band.rate, fmin=fmin, n_bins=min(n_bins, in_band), **options)


def _mfcc(samples: Samples, band: Band, n_mfcc: int, **options: Any) -> Spectrogram:
    return spectrograms.mfcc_from_mel(_mel_power(samples, band, **options), n_mfcc)


def _chroma(samples: Samples, band: Band, n_fft: int, hop_length: int) -> Spectrogram:
    power = np.square(spectrograms.stft(samples, band.rate, n_fft=n_fft, hop_length=hop_length))
    power[int(band.fmax * n_fft / band.rate) + 1 :] = 0
    return spectrograms.chroma_from_stft(power, band.rate)


class Transform(NamedTuple):
    """A function, the settings that it takes, and whether it gives magnitudes to be logged."""

    function: Callable[..., Spectrogram]
    options: tuple[str, ...]
    gives_magnitudes: bool


_FRAMES = ("n_fft", "hop_length")
TRANSFORMS = {
    "stft": Transform(_stft, _FRAMES, True),
    "mel": Transform(_mel, (*_FRAMES, "n_mels", "fmin"), True),
    "cqt": Transform(_cqt, ("hop_length", "n_bins", "bins_per_octave", "fmin"), True),
    "mfcc": Transform(_mfcc, (*_FRAMES, "n_mels", "fmin", "n_mfcc"), False),
    "chroma": Transform(_chroma, _FRAMES, False),
}


@dataclass(frozen=True)
class FrontEnd:
    """The settings of one spectrogram, which docs/presets.md explains."""

    front_end: str = setting("mel", checks.choice, TRANSFORMS)
    n_fft: int = setting(1024, checks.whole, 16, 32_768)
    hop_length: int = setting(512, checks.whole, 1, 32_768)
    n_mels: int = setting(128, checks.whole, 1, 1024)
    n_mfcc: int = setting(13, checks.whole, 1, 1024)
    n_bins: int = setting(192, checks.whole, 1, 2048)
    bins_per_octave: int = setting(24, checks.whole, 1, 256)
    fmin: float | None = setting(None, checks.number, 0, MAX_RATE / 2)
    shrink: tuple[int, int] = setting((1, 1), checks.several, [2], checks.whole, 1, 64)
    gain_frames: int | None = setting(None, checks.whole, 2, 10_000)
    floor_db: float | None = setting(40.0, checks.number, 0, 120, optional=True)

    def in_use(self) -> dict[str, Any]:
        """Return the settings that this transform has."""
        transform = TRANSFORMS[self.front_end]
        logging = ("gain_frames", "floor_db") if transform.gives_magnitudes else ()
        return {n: getattr(self, n) for n in ("front_end", *transform.options, "shrink", *logging)}

    def frame_rate(self, band: Band) -> float:
        """Return the columns a second."""
        return band.rate / (self.hop_length * self.shrink[1])

    def empty_bands(self, band: Band) -> int:
        """Return the number of mel bands that are too narrow to hold any frequency of the FFT."""
        if "n_mels" not in TRANSFORMS[self.front_end].options:
            return 0
        bank = spectrograms.mel_bank(band.rate, self.n_fft, self.n_mels, self.fmin or 0, band.fmax)
        return spectrograms.count_empty(bank)


def view_spectrograms(
    samples: Samples, band: Band, front_ends: Sequence[FrontEnd], tempo: float = 1
) -> list[Spectrogram]:
    """Return a spectrogram for each front end, as if played `tempo` times as fast in one key."""
    transformed: dict[object, Spectrogram] = {}
    results = []
    for front_end in front_ends:
        transform = TRANSFORMS[front_end.front_end]
        options = {name: getattr(front_end, name) for name in transform.options}
        options["hop_length"] = max(1, round(front_end.hop_length * tempo))
        key = (front_end.front_end, *options.values())
        if key not in transformed:
            transformed[key] = transform.function(samples, band, **options)
        spectrogram = _shrink(transformed[key], *front_end.shrink)
        if transform.gives_magnitudes:
            if front_end.gain_frames:
                spectrogram = _level_bands(spectrogram, front_end.gain_frames)
            spectrogram = _compress(spectrogram, front_end.floor_db)
        results.append(np.ascontiguousarray(spectrogram))
    return results


def _shrink(spectrogram: Spectrogram, rows: int, columns: int) -> Spectrogram:
    for step in (rows, columns):  # each turn averages along axis 0, then transposes
        step = min(step, len(spectrogram))
        if step > 1:
            end = len(spectrogram) // step * step
            parts = [spectrogram[first:end:step] for first in range(step)]
            spectrogram = reduce(np.add, parts) / np.float32(step)
        spectrogram = spectrogram.T
    return spectrogram


def _rms(magnitudes: Spectrogram) -> float:
    return max(float(np.sqrt(np.square(magnitudes).mean())), 1e-10)


def _level_bands(magnitudes: Spectrogram, frames: int) -> Spectrogram:
    # The gain control of per-channel energy normalisation: what is steady in a band fades.
    steady = uniform_filter1d(magnitudes, frames, axis=1)
    steady += 0.01 * _rms(magnitudes)
    return magnitudes / steady**0.9


def _compress(magnitudes: Spectrogram, floor_db: float | None) -> Spectrogram:
    # Silence maps to 0 either way, so padding with zeros is padding with silence.
    rms = _rms(magnitudes)
    if floor_db is None:
        return magnitudes / rms
    relative = magnitudes * (10 ** (floor_db / 20) / rms)
    relative += 1
    return np.log(relative, out=relative)
