"""Short-time Fourier magnitudes, a cache-sized run of frames at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from fastfeat.audio.arguments import checked_count, checked_samples

Floats = NDArray[np.float32]

_RUN_SAMPLES = 2**17


class Frames:
    """Hann-windowed frames, centred on multiples of the hop, with silence beyond the ends."""

    def __init__(
        self, samples: ArrayLike, n_fft: int, hop_length: int | None, win_length: int | None
    ) -> None:
        self.n_fft = checked_count("n_fft", n_fft, least=2)
        win_length = self.n_fft if win_length is None else win_length
        self._win_length = checked_count("win_length", win_length, least=2, most=self.n_fft)
        hop_length = max(1, self._win_length // 4) if hop_length is None else hop_length
        self._hop = checked_count("hop_length", hop_length)
        self._signal = checked_samples(samples)
        self.count = 1 + len(self._signal) // self._hop

    def magnitudes(self) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of frame numbers, each with a scratch array of (bins, frames)."""
        padded = np.zeros(len(self._signal) + self.n_fft, np.float32)
        padded[self.n_fft // 2 :][: len(self._signal)] = self._signal
        frames = as_strided(padded, (self.count, self.n_fft), (4 * self._hop, 4), writeable=False)
        window = _hann(self._win_length, self.n_fft)
        step = max(4, _RUN_SAMPLES // self.n_fft - 4)
        for start in range(0, self.count, step):
            run = slice(start, start + step)
            yield run, np.abs(fft.rfft((frames[run] * window).T, axis=0))


@lru_cache(maxsize=16)
def _hann(win_length: int, n_fft: int) -> Floats:
    window = np.zeros(n_fft, np.float32)
    window[(n_fft - win_length) // 2 :][:win_length] = np.hanning(win_length + 1)[:-1]
    return window
