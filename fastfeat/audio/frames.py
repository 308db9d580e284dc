"""The short-time Fourier transform: in the fused kernel where it can be, and else in SciPy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from fastfeat import checks
from fastfeat.kernels.scaling import Floats, safe_gain
from fastfeat.kernels.spectra import SHORTEST_FFT, Bank, Summed, write_bands, write_spectrogram

MAX_LENGTH = 2**20  # of a frame or a hop, in samples
_LONGEST_FUSED = 2**13  # beyond it, a vector of frames leaves the cache
_LOUDEST = 2.0**30  # of samples whose Fourier powers fit float32
_RUN_SAMPLES = 2**16


def checked_samples(samples: ArrayLike) -> tuple[Floats, float]:
    """Return mono samples as contiguous float32, and the gain that their squares need."""
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"samples must be a 1-D array of real numbers, not {array.dtype} of shape "
            f"{array.shape}; read_audio((samples, rate)) mixes channels to mono"
        )
    with np.errstate(over="ignore"):
        floats = np.require(array, np.float32, ["C", "A"])
    peak = max(float(floats.max(initial=0)), -float(floats.min(initial=0)))
    if not peak < np.inf:
        raise ValueError("samples must be finite, and within the range of float32")
    return floats, safe_gain(peak, _LOUDEST)


@dataclass(frozen=True)
class Frames:
    """Hann-windowed frames, centred on multiples of the hop, with silence beyond the ends."""

    signal: Floats
    n_fft: int
    hop: int
    win_length: int
    is_extreme: bool = False  # too loud or too faint to square

    @classmethod
    def checked(
        cls, samples: ArrayLike, n_fft: int, hop_length: int | None, win_length: int | None
    ) -> Frames:
        """Return the frames that a caller's arguments describe."""
        n_fft = checks.whole("n_fft", n_fft, least=2, most=MAX_LENGTH)
        win_length = n_fft if win_length is None else win_length
        win_length = checks.whole("win_length", win_length, least=2, most=n_fft)
        hop_length = max(1, win_length // 4) if hop_length is None else hop_length
        hop = checks.whole("hop_length", hop_length, most=MAX_LENGTH)
        signal, gain = checked_samples(samples)
        return cls(signal, n_fft, hop, win_length, gain != 1)

    def magnitudes(self) -> Floats:
        """Return (bins, frames) in Fortran order."""
        out = np.empty((self._count, 1 + self.n_fft // 2), np.float32).T
        if self._is_fused:
            return self._fused(None, Summed.MAGNITUDES, out)
        for run, spectra in self._spectra():
            np.abs(spectra, out=out.T[run])
        return out

    def bands(self, bank: Bank, power: float = 2, root: bool = False) -> Floats:
        """Return (bands, frames): weighted sums of magnitudes to the `power`, or their roots."""
        out = np.empty((len(bank.firsts), self._count), np.float32)
        if self._is_fused and (power, root) in _SUMMED:
            return self._fused(bank, _SUMMED[power, root], out)
        for run, spectra in self._spectra():
            write_bands(np.power(np.abs(spectra), power, dtype=np.float32), bank, out[:, run])
        return np.sqrt(out, out=out) if root else out

    @property
    def _count(self) -> int:
        return 1 + len(self.signal) // self.hop

    @property
    def _is_fused(self) -> bool:
        is_covered = self.n_fft.bit_count() == 1 and SHORTEST_FFT <= self.n_fft <= _LONGEST_FUSED
        return is_covered and not self.is_extreme

    def _fused(self, bank: Bank | None, summed: Summed, out: Floats) -> Floats:
        (window,) = _hann(self.win_length, self.n_fft, 1)
        write_spectrogram(self.signal, -self.n_fft // 2, self.hop, window, bank, summed, out)
        return out

    def _spectra(self) -> Iterator[tuple[slice, Floats]]:
        """Yield cache-sized runs of frame numbers, each with its (frames, bins)."""
        from scipy.fft import rfft  # slow to import, and the presets do without it

        # The FFT takes four frames at once; a count near a power of two would collide in the cache.
        step = _RUN_SAMPLES // self.n_fft // 8 * 8 + 4
        windows = _hann(self.win_length, self.n_fft, step)
        scratch = np.empty_like(windows[: self._count])
        for start in range(0, self._count, step):
            count = min(step, self._count - start)
            first = start * self.hop - self.n_fft // 2
            length = (count - 1) * self.hop + self.n_fft
            span = self.signal[max(0, first) : first + length]
            if len(span) < length:  # only the runs at the two ends are copied
                inside, span = span, np.zeros(length, np.float32)
                span[max(0, -first) :][: len(inside)] = inside
            frames = np.ndarray((count, self.n_fft), np.float32, span, strides=(4 * self.hop, 4))
            # A copy and one flat product beat a product that broadcasts over overlapping rows.
            windowed = scratch[:count]
            windowed[:] = frames
            windowed *= windows[:count]
            yield slice(start, start + count), rfft(windowed)


_SUMMED: dict[tuple[float, bool], Summed] = {
    (1, False): Summed.MAGNITUDES,
    (2, False): Summed.POWERS,
    (2, True): Summed.ROOT_POWERS,
}


@lru_cache(maxsize=8)
def _hann(win_length: int, n_fft: int, copies: int) -> Floats:
    windows = np.zeros((copies, n_fft), np.float32)
    windows[:, (n_fft - win_length) // 2 :][:, :win_length] = np.hanning(win_length + 1)[:-1]
    return windows
