"""From a segment's sound to the sample that an encoder or a network reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from fastfeat.audio import spectrograms
from fastfeat.audio.band import BASE_RATE, Band
from fastfeat.audio.constant_q import C1_HZ
from fastfeat.audio.decoders.sources import Samples

Spectrogram = NDArray[np.float32]
View = Mapping[str, Any]


def _stft(samples: Samples, band: Band, n_fft: int, hop_length: int) -> Spectrogram:
    top = max(1, int(band.fmax * n_fft / band.rate))
    # Bin 0 is the mean, which has been removed.
    return spectrograms.stft(samples, band.rate, n_fft=n_fft, hop_length=hop_length)[1 : top + 1]


def _mel(samples: Samples, band: Band, **options: Any) -> Spectrogram:
    return np.sqrt(spectrograms.mel(samples, band.rate, fmax=band.fmax, **options))


def _cqt(
    samples: Samples, band: Band, fmin: float | None, n_bins: int, **options: Any
) -> Spectrogram:
    fmin = fmin or C1_HZ * max(1, band.rate / BASE_RATE)
    in_band = int(np.log2(band.fmax / fmin) * options["bins_per_octave"])
    if in_band < 1:
        raise ValueError(f"fmin={fmin:g} leaves no bins; lower it")
    return spectrograms.cqt(samples, band.rate, fmin=fmin, n_bins=min(n_bins, in_band), **options)


def _mfcc(samples: Samples, band: Band, n_mfcc: int, **options: Any) -> Spectrogram:
    power = spectrograms.mel(samples, band.rate, fmax=band.fmax, **options)
    return spectrograms.mfcc_from_mel(power, n_mfcc)


def _chroma(samples: Samples, band: Band, n_fft: int, hop_length: int) -> Spectrogram:
    power = np.square(spectrograms.stft(samples, band.rate, n_fft=n_fft, hop_length=hop_length))
    power[int(band.fmax * n_fft / band.rate) + 1 :] = 0
    return spectrograms.chroma_from_stft(power, band.rate)


class FrontEnd(NamedTuple):
    """A transform, its own settings, and whether it gives magnitudes, which are then logged."""

    transform: Callable[..., Spectrogram]
    defaults: dict[str, Any]
    gives_magnitudes: bool


_FRAMES = {"n_fft": 1024, "hop_length": 512}
_MELS = {**_FRAMES, "n_mels": 128, "fmin": 0.0}
_OCTAVES = {"hop_length": 512, "n_bins": 192, "bins_per_octave": 24, "fmin": None}
FRONT_ENDS = {
    "stft": FrontEnd(_stft, _FRAMES, True),
    "mel": FrontEnd(_mel, _MELS, True),
    "cqt": FrontEnd(_cqt, _OCTAVES, True),
    "mfcc": FrontEnd(_mfcc, {**_MELS, "n_mfcc": 13}, False),
    "chroma": FrontEnd(_chroma, _FRAMES, False),
}


def front_end_defaults(name: str) -> dict[str, Any]:
    """Return the settings that a view with this front end has."""
    front_end = FRONT_ENDS[name]
    logging = {"gain_frames": None, "floor_db": 40.0} if front_end.gives_magnitudes else {}
    return {"front_end": name, **front_end.defaults, "shrink": [1, 1], **logging}


def frame_rate(view: View, band: Band) -> float:
    """Return the columns a second of a view's spectrograms."""
    return band.rate / (view["hop_length"] * view["shrink"][1])


def view_spectrograms(
    samples: Samples, band: Band, views: Sequence[View], key_shift: float = 0, tempo: float = 1
) -> list[Spectrogram]:
    """Return a spectrogram for each view, `key_shift` semitones up and `tempo` times as fast."""
    pitch = 2 ** (key_shift / 12)
    if key_shift:
        samples = soxr.resample(samples, band.rate * pitch, band.rate)
    transformed: dict[object, Spectrogram] = {}
    results = []
    for view in views:
        front_end = FRONT_ENDS[view["front_end"]]
        options = {name: view[name] for name in front_end.defaults}
        # Resampling changed the tempo along with the key. The hop alone sets it right.
        options["hop_length"] = max(1, round(options["hop_length"] * tempo / pitch))
        key = (view["front_end"], *options.values())
        if key not in transformed:
            transformed[key] = front_end.transform(samples, band, **options)
        spectrogram = _shrink(transformed[key], *view["shrink"])
        if front_end.gives_magnitudes:
            if view["gain_frames"]:
                spectrogram = _level_bands(spectrogram, view["gain_frames"])
            spectrogram = _compress(spectrogram, view["floor_db"])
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
