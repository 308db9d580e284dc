"""The fused front end: from samples to sums of Fourier bins, and from those to views."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.dispatch import kernels
from fastfeat.kernels.scaling import Floats

SHORTEST_FFT = 32
DECIMATION = 4
PASSBAND = 0.415  # what decimation leaves untouched, in cycles a decimated sample
_TAPS = 112
DECIMATION_LEAD = _TAPS // 2 // DECIMATION  # decimated samples before the first one's time
_CALL_SAMPLES = 2**25  # of frames: some milliseconds, so that Ctrl-C is felt

# glibc hands free memory back to the system beyond twice the largest block that it has seen freed.
# Without this one, every clip faults its megabytes in again, which is a tenth of its time.
np.empty(2**23, np.uint8)


class Summed(IntEnum):
    """What a band adds up."""

    MAGNITUDES = 0
    POWERS = 1
    ROOT_POWERS = 2  # powers, and then the root of the sum
    AMPLITUDES = 3  # complex, and then the magnitude of the sum


class Scale(IntEnum):
    """The last step of a view."""

    AS_IT_IS = 0
    RELATIVE = 1  # to the root mean square
    LOGARITHM = 2  # log(1 + gain * relative)


class Bank(NamedTuple):
    """Band i weighs the bins from `firsts[i]` on with `weights[offsets[i] : offsets[i + 1]]`."""

    firsts: NDArray[np.int32]
    offsets: NDArray[np.int32]
    weights: Floats

    @classmethod
    def of(cls, firsts: Sequence[int], bands: Sequence[NDArray[np.floating]]) -> Bank:
        """Join the weights of each band, none of which may pass the last bin."""
        offsets = np.cumsum([0, *map(len, bands)], dtype=np.int32)
        return cls(np.array(firsts, np.int32), offsets, np.concatenate(bands, dtype=np.float32))

    def count_empty(self) -> int:
        """Return the number of bands with no bin."""
        return int(np.count_nonzero(self.offsets[1:] == self.offsets[:-1]))


class View(NamedTuple):
    """Blocks to average, the frames of the gain control or 0, and the scale."""

    shrink: tuple[int, int]
    gain_frames: int = 0
    scale: Scale = Scale.AS_IT_IS
    gain: float = 1.0


def write_spectrogram(
    samples: Floats,
    first: float,
    hop: float,
    window: Floats,
    bank: Bank | None,
    summed: Summed,
    out: Floats,
) -> None:
    """Fill (bands, frames) in C order, or without a bank (bins, frames) in Fortran order.

    Frame t starts at `first + t * hop`, with silence beyond the samples. Only AMPLITUDES allows
    fractions there. The window's size is a power of two, from SHORTEST_FFT.
    """
    constants = window / 2, *_tables(len(window)), bank and tuple(bank), summed
    step = max(16, _CALL_SAMPLES // len(window))
    for start in range(0, out.shape[1], step):
        part = out[:, start : start + step]
        kernels().spectrogram(samples, first + start * hop, hop, *constants, part)


def write_bands(spectra: Floats, bank: Bank, out: Floats) -> None:
    """Fill (bands, frames), whose rows are contiguous, from (frames, bins) in C order."""
    kernels().sum_bands(spectra, tuple(bank), out)


def decimated(samples: Floats) -> Floats:
    """Return the samples at a lower rate, and what the filter smears beyond both ends."""
    out = np.empty((len(samples) + _TAPS) // DECIMATION + 1, np.float32)
    kernels().decimate(samples, _lowpass(), out)
    return out


def scaled_views(spectrogram: Floats, views: Iterable[View]) -> list[Floats]:
    """Return each view of a spectrogram. A block is cut to the spectrogram's own size."""
    height, width = spectrogram.shape
    jobs, outs = [], []
    for shrink, *scaling in views:
        rows, columns = min(shrink[0], height), min(shrink[1], width)
        outs.append(np.empty((height // rows, width // columns), np.float32))
        jobs.append((rows, columns, *scaling, outs[-1]))
    kernels().scale_views(np.ascontiguousarray(spectrogram), jobs)
    return outs


@lru_cache(maxsize=16)
def _tables(size: int) -> tuple[Floats, NDArray[np.int32]]:
    """Return the twiddles, and the bit-reversed numbers below half the size."""
    twiddles = np.exp(-2j * np.pi / size * np.arange(size)).astype(np.complex64)
    places = np.arange(size // 2, dtype=np.int32).reshape([2] * (size.bit_length() - 2))
    return twiddles.view(np.float32), places.T.ravel()


@lru_cache(maxsize=1)
def _lowpass() -> Floats:
    """Return a filter that keeps what would alias into the passband 70 dB down."""
    taps = np.sinc(np.arange(1 - _TAPS // 2, _TAPS // 2) / DECIMATION) * np.kaiser(_TAPS - 1, 7.2)
    return np.concatenate([[0], taps / taps.sum()], dtype=np.float32)
