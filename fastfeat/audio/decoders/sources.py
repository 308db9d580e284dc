"""What a decoder hands to the rest of the package, and the same for samples held in memory."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Block = NDArray[Any]
Samples = NDArray[np.float32]

BLOCK_SAMPLES = 2**17  # over all channels: it fits the cache, and makes Python's share negligible
MAX_CHANNELS = 64


class Undecodable(Exception):
    """The reason why a clip cannot be read; the reader adds the clip's name."""


class Source:
    """Audio at its own rate, with all its channels."""

    rate: int
    channels: int
    frames: int | None  # may be an estimate
    promised_frames: int | None = None  # stated by a header, so that a shortfall means damage

    def read(self, first: int, count: int | None) -> Iterator[Block]:
        """Yield (frames, channels) from frame `first` to the end; about `count` will be taken."""
        raise NotImplementedError

    def is_cut_off(self) -> bool:
        """Tell whether the file is known to end early, whatever `promised_frames` says."""
        return False

    def close(self) -> None:
        """Release the file, if one is held open."""


def file_version(path: str | os.PathLike[str]) -> Hashable:
    """Return something for a cache key, so that a changed file is read afresh."""
    status = Path(path).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def block_frames(channels: int, count: int | None = None) -> int:
    """Return how many frames to decode at once, when about `count` are wanted in all."""
    most = BLOCK_SAMPLES // channels
    return most if count is None else min(most, max(count, 4096))


class ArraySource(Source):
    """A (samples, rate) pair."""

    def __init__(self, pair: tuple[Any, Any]) -> None:
        samples, rate = pair
        if isinstance(samples, Real) and not isinstance(rate, Real):
            raise Undecodable("the pair is (rate, samples); swap it to (samples, rate)")
        if not isinstance(rate, Real) or rate % 1:
            raise Undecodable(f"the rate must be a whole number of hertz, not {rate!r:.40}")
        try:
            samples = np.asarray(samples)
        except ValueError as error:
            raise Undecodable("the channels differ in length") from error
        if samples.dtype.kind not in "biuf":
            raise Undecodable(f"the samples must be real numbers, not {samples.dtype}")
        if samples.ndim not in (1, 2):
            raise Undecodable(f"the shape {samples.shape} is not (frames,) or (frames, channels)")
        if not samples.size:
            raise Undecodable("holds no audio")
        if samples.ndim == 2 and len(samples) <= MAX_CHANNELS < samples.shape[1]:
            raise Undecodable(
                f"the shape {samples.shape} has the channels first; pass samples.T, "
                "which is (frames, channels)"
            )
        self._samples = samples[:, None] if samples.ndim == 1 else samples
        self.rate = int(float(rate))
        self.frames, self.channels = self._samples.shape

    def read(self, first: int, count: int | None) -> Iterator[Block]:
        size = block_frames(self.channels)
        for start in range(first, len(self._samples), size):
            yield self._samples[start : start + size]
