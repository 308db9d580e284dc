"""Windowed frames for the short-time Fourier transform, a cache-sized run at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from fastfeat import checks
from fastfeat.kernels.scaling import Floats

MAX_LENGTH = 2**20  # of a frame or a hop, in samples
_RUN_SAMPLES = 2**16


def checked_samples(samples: ArrayLike) -> Floats:
    """Return mono samples as contiguous float32."""
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"samples must be a 1-D array of real numbers, not {array.dtype} of shape "
            f"{array.shape}; read_audio((samples, rate)) mixes channels to mono"
        )
    with np.errstate(over="ignore"):
        floats = np.ascontiguousarray(array, np.float32)
    if not np.isfinite(floats).all():
        raise ValueError("samples must be finite, and within the range of float32")
    return floats


class Frames:
    """Hann-windowed frames, centred on multiples of the hop, with silence beyond the ends."""

    def __init__(
        self, samples: ArrayLike, n_fft: int, hop_length: int | None, win_length: int | None
    ) -> None:
        self.n_fft = checks.whole("n_fft", n_fft, least=2, most=MAX_LENGTH)
        win_length = self.n_fft if win_length is None else win_length
        self._win_length = checks.whole("win_length", win_length, least=2, most=self.n_fft)
        hop_length = max(1, self._win_length // 4) if hop_length is None else hop_length
        self._hop = checks.whole("hop_length", hop_length, most=MAX_LENGTH)
        self._signal = checked_samples(samples)
        self.count = 1 + len(self._signal) // self._hop

    def runs(self) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of frame numbers, each with its (frames, n_fft) in one reused array."""
        windows = _hann_windows(self._win_length, self.n_fft)
        scratch = np.empty_like(windows[: self.count])
        for start in range(0, self.count, len(scratch)):
            run = slice(start, start + len(scratch))
            windowed = scratch[: self.count - start]
            # A copy and one flat product beat a product that broadcasts over overlapping rows.
            windowed[:] = self._unwindowed(start, len(windowed))
            windowed *= windows[: len(windowed)]
            yield run, windowed

    def _unwindowed(self, start: int, count: int) -> Floats:
        first = start * self._hop - self.n_fft // 2
        length = (count - 1) * self._hop + self.n_fft
        span = self._signal[max(0, first) : first + length]
        if len(span) < length:  # only the runs at the two ends are copied
            inside, span = span, np.zeros(length, np.float32)
            span[max(0, -first) :][: len(inside)] = inside
        return np.ndarray((count, self.n_fft), np.float32, span, strides=(4 * self._hop, 4))


@lru_cache(maxsize=8)
def _hann_windows(win_length: int, n_fft: int) -> Floats:
    # The FFT takes four frames at once; a count near a power of two would collide in the cache.
    windows = np.zeros((_RUN_SAMPLES // n_fft // 8 * 8 + 4, n_fft), np.float32)
    windows[:, (n_fft - win_length) // 2 :][:, :win_length] = np.hanning(win_length + 1)[:-1]
    return windows
