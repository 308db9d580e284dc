"""The fused front end: from samples to sums of Fourier bins, and from those to views."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.dispatch import kernels
from fastfeat.kernels.scaling import Floats

SHORTEST_FFT = 32
DECIMATION = 4
PASSBAND = 0.415  # what decimation leaves untouched, in cycles a decimated sample
DECIMATED_ORIGIN = 24  # samples kept before time 0, into which the filters smear the start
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
    shifts: int = 0,
) -> None:
    """Fill (bands, frames) in C order, or without a bank (bins, frames) in Fortran order.

    Column t is the frame that starts at `first + t * hop`, with silence beyond the samples. The
    window's size is a power of two, from SHORTEST_FFT.

    Only AMPLITUDES allows fractions of a sample, and `shifts`: the size over the hop, if that is a
    power of two from 4. One frame then gives half as many columns, by circular shifts of up to a
    quarter of its size. That is right for filters that lie within the middle half of a flat window.
    """
    each = max(1, shifts // 2)
    tables = _tables(2 * shifts) if shifts else None
    constants = window / 2, *_tables(len(window)), bank and tuple(bank), summed, tables
    step = max(16 * each, _CALL_SAMPLES // len(window))
    for start in range(0, out.shape[1], step):
        at, part = first + (start + each // 2) * hop, out[:, start : start + step]
        kernels().spectrogram(samples, at, each * hop, *constants, part)


def write_bands(spectra: Floats, bank: Bank, out: Floats) -> None:
    """Fill (bands, frames), whose rows are contiguous, from (frames, bins) in C order."""
    kernels().sum_bands(spectra, tuple(bank), out)


def decimated(samples: Floats, origin: int) -> Floats:
    """Return samples at a lower rate, with the one at `origin` moved to DECIMATED_ORIGIN."""
    first = origin - DECIMATION * DECIMATED_ORIGIN
    for taps in _half_band(5), _half_band(14):  # the first has far more room to fall in
        out = np.empty((len(samples) - first) // 2 + len(taps), np.float32)
        kernels().halve(samples, first, taps, out)
        samples, first = out, 0
    return samples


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


@cache
def _half_band(count: int) -> Floats:
    """Return the taps at distances 1, 3, 5... of a filter whose stop band is about 70 dB down."""
    taps = np.sinc(np.arange(count) + 0.5) * np.kaiser(4 * count - 1, 6.9)[2 * count :: 2]
    return (taps / (4 * taps.sum())).astype(np.float32)
