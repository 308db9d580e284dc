"""Standardised training samples, and the random crops that an epoch takes from them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastfeat.cnn.network import Array

# Training samples are held as int16, in steps of 1/1024 of a standard deviation.
UNIT = 2.0**-10
_LIMIT = np.iinfo(np.int16).max * UNIT

CROP = np.dtype(
    [
        ("start", np.int64),  # among all the frames
        ("stride", np.float64),  # frames read for each frame given to the network
        ("shift", np.int64),  # in bins
        ("label", np.int64),
        ("weight", np.float64),
        ("seed", np.int64),  # of its dropout
    ]
)


def bin_statistics(samples: Sequence[Array]) -> tuple[Array, Array]:
    """Return each bin's mean and standard deviation (1 where it is constant) over all frames."""
    origin = samples[0][:, :1].astype(float)  # sums of squares cancel badly far from zero
    sums, squares = np.zeros((2, len(origin)))
    n_frames = sum(sample.shape[1] for sample in samples)
    with np.errstate(invalid="ignore", over="ignore"):
        for sample in samples:
            centred = sample - origin
            sums += centred.sum(axis=1)
            squares += np.einsum("bt,bt->b", centred, centred)
    require_finite(squares)
    std = np.sqrt(np.maximum(squares / n_frames - (sums / n_frames) ** 2, 0))
    return origin[:, 0] + sums / n_frames, np.where(std > 1e-30, std, 1.0)


def require_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise ValueError("X contains NaN or infinity; replace them with finite values")


def standardize(samples: Array, mean: Array, scale: Array) -> Array:
    """Turn (..., bins, frames) into standardised float32 (..., frames, bins)."""
    dtype = np.result_type(samples, np.float32)
    frames = np.subtract(samples.swapaxes(-1, -2), mean.astype(dtype), order="C")
    frames *= (1 / scale).astype(dtype)
    return frames.clip(-_LIMIT, _LIMIT, out=frames).astype(np.float32, copy=False)


def tiled(sample: Array, n_frames: int) -> Array:
    """Repeat a sample that is shorter than `n_frames` up to that length."""
    length = sample.shape[1]
    return sample if length >= n_frames else sample[:, np.arange(n_frames) % length]


class Crops:
    """Every training frame, once, and the means to draw an epoch's crops from them."""

    def __init__(
        self,
        samples: Sequence[Array],
        labels: Array,
        weights: Array,
        mean: Array,
        scale: Array,
        n_frames: int,
    ) -> None:
        lengths = np.array([max(sample.shape[1], n_frames) for sample in samples])
        starts = np.cumsum(lengths) - lengths
        self.frames = np.empty((lengths.sum(), len(mean)), np.int16)
        for sample, start, length in zip(samples, starts, lengths, strict=True):
            frames = standardize(tiled(sample, n_frames), mean, scale)
            self.frames[start : start + length] = np.rint(frames / UNIT)

        counts = lengths // n_frames
        self.n_frames = n_frames
        self._lengths = lengths.repeat(counts)
        self._crops = np.zeros(counts.sum(), CROP)
        self._crops["start"] = starts.repeat(counts)
        self._crops["label"] = labels.repeat(counts)
        # A sample's crops share its weight, and the average crop weighs 1.
        self._crops["weight"] = (weights / weights.sum() * counts.sum() / counts).repeat(counts)

    def __len__(self) -> int:
        return len(self._crops)

    def draw(self, rng: np.random.Generator, band_shift: int, time_stretch: float) -> Array:
        """Return one epoch's crops, shuffled."""
        n, steps = len(self), max(self.n_frames - 1, 1)
        order = rng.permutation(n)
        crops, room = self._crops.take(order), self._lengths[order] - 1
        crops["stride"] = np.minimum((1 + time_stretch) ** rng.uniform(-1, 1, n), room / steps)
        reach = np.minimum(np.ceil(crops["stride"] * (self.n_frames - 1)), room)
        crops["start"] += (rng.random(n) * (room - reach + 1)).astype(np.int64)
        crops["shift"] = rng.integers(-band_shift, band_shift + 1, n)
        crops["seed"] = rng.integers(2**62, size=n)
        return crops
