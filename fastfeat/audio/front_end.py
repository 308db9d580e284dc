"""From a segment's samples to the spectrograms that its views read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat import checks
from fastfeat.audio import spectrograms
from fastfeat.audio.band import BASE_RATE, Band
from fastfeat.audio.constant_q import C1_HZ, constant_q
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.frames import Frames
from fastfeat.audio.reading import MAX_RATE
from fastfeat.checks import setting
from fastfeat.kernels.spectra import Scale, View, scaled_views

Spectrogram = NDArray[np.float32]

_TELEPHONE_RATE = 8000  # from here to the base rate, the CQT starts at C1


def _stft(samples: Samples, band: Band, n_fft: int, hop_length: int) -> Spectrogram:
    top = max(1, int(band.fmax * n_fft / band.rate))
    # Bin 0 is the mean, which has been removed.
    return Frames(samples, n_fft, hop_length, n_fft).magnitudes()[1 : top + 1]


def _mel(
    samples: Samples,
    band: Band,
    n_fft: int,
    hop_length: int,
    n_mels: int,
    fmin: float | None,
    root: bool = True,
) -> Spectrogram:
    bank = spectrograms.mel_bank(band.rate, n_fft, n_mels, fmin or 0, band.fmax)
    return Frames(samples, n_fft, hop_length, n_fft).bands(bank, root=root)


def _cqt(
    samples: Samples,
    band: Band,
    hop_length: int,
    n_bins: int,
    bins_per_octave: int,
    fmin: float | None,
) -> Spectrogram:
    fmin = fmin or C1_HZ * max(min(1, band.rate / _TELEPHONE_RATE), band.rate / BASE_RATE)
    in_band = int(math.log2(band.fmax / fmin) * bins_per_octave)
    if in_band < 1:
        raise ValueError(f"fmin={fmin:g} leaves no bins; lower it")
    return constant_q(samples, band.rate, hop_length, fmin, min(n_bins, in_band), bins_per_octave)


def _mfcc(samples: Samples, band: Band, n_mfcc: int, **options: Any) -> Spectrogram:
    return spectrograms.mfcc_from_mel(_mel(samples, band, root=False, **options), n_mfcc)


def _chroma(samples: Samples, band: Band, n_fft: int, hop_length: int) -> Spectrogram:
    power = np.square(Frames(samples, n_fft, hop_length, n_fft).magnitudes())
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
    over_median: float | None = setting(None, checks.number, 0, 100)

    def in_use(self) -> dict[str, Any]:
        """Return the settings that this transform has."""
        transform = TRANSFORMS[self.front_end]
        logging = ("gain_frames", "floor_db", "over_median") if transform.gives_magnitudes else ()
        return {n: getattr(self, n) for n in ("front_end", *transform.options, "shrink", *logging)}

    def frame_rate(self, band: Band) -> float:
        """Return the columns a second."""
        return band.rate / (self.hop_length * self.shrink[1])

    def empty_bands(self, band: Band) -> int:
        """Return the number of mel bands that are too narrow to hold any frequency of the FFT."""
        if "n_mels" not in TRANSFORMS[self.front_end].options:
            return 0
        bank = spectrograms.mel_bank(band.rate, self.n_fft, self.n_mels, self.fmin or 0, band.fmax)
        return bank.count_empty()


def view_spectrograms(
    samples: Samples, band: Band, front_ends: Sequence[FrontEnd], tempo: float = 1
) -> list[Spectrogram]:
    """Return a spectrogram for each front end, as if played `tempo` times as fast in one key."""
    samples = np.ascontiguousarray(samples, np.float32)
    results: dict[int, Spectrogram] = {}
    for (name, options), views in shared_transforms(tuple(front_ends), tempo).items():
        spectrogram = TRANSFORMS[name].function(samples, band, **dict(options))
        results.update(zip(views, scaled_views(spectrogram, views.values()), strict=True))
    return [_outstanding(results[index], one) for index, one in enumerate(front_ends)]


def _outstanding(spectrogram: Spectrogram, front_end: FrontEnd) -> Spectrogram:
    """Keep only what stands out above each band's median, if the view asks for that."""
    if front_end.over_median is None or not TRANSFORMS[front_end.front_end].gives_magnitudes:
        return spectrogram
    middle = spectrogram.shape[1] // 2
    ratios = spectrogram / (np.partition(spectrogram, middle)[:, middle, None] + np.float32(1e-4))
    return np.log1p((ratios - np.float32(front_end.over_median)).clip(0))


@lru_cache(maxsize=64)
def shared_transforms(
    front_ends: tuple[FrontEnd, ...], tempo: float
) -> dict[tuple[str, tuple[tuple[str, Any], ...]], dict[int, View]]:
    """Return each distinct transform and its options, with the numbered views that read it."""
    shared: dict[Any, dict[int, View]] = {}
    for index, front_end in enumerate(front_ends):
        name = front_end.front_end
        options = {option: getattr(front_end, option) for option in TRANSFORMS[name].options}
        options["hop_length"] = max(1, round(front_end.hop_length * tempo))
        shared.setdefault((name, tuple(options.items())), {})[index] = _view(front_end)
    return shared


def _view(front_end: FrontEnd) -> View:
    if not TRANSFORMS[front_end.front_end].gives_magnitudes:
        return View(front_end.shrink)
    # Silence maps to 0 either way, so padding with zeros is padding with silence.
    floor_db = front_end.floor_db if front_end.over_median is None else None
    scale = Scale.RELATIVE if floor_db is None else Scale.LOGARITHM
    gain = 10 ** ((floor_db or 0) / 20)
    return View(front_end.shrink, front_end.gain_frames or 0, scale, gain)
