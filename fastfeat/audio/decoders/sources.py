"""What a decoder hands to the rest of the package, and the same for samples held in memory."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Block = NDArray[Any]
Samples = NDArray[np.float32]

BLOCK_SAMPLES = 2**17  # over all channels: it fits the cache, and makes Python's share negligible
MAX_CHANNELS = 64
TAG = re.compile(rb"ID3[\x02-\x04]\0|APETAGEX|LYRICSBEGIN")  # neither sound nor damage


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

    def gaps(self) -> list[range]:
        """Return the frames of the latest `read` that are silence in place of damage."""
        return []

    def is_cut_off(self) -> bool:
        """Tell whether the file is known to end early, whatever `promised_frames` says."""
        return False

    def close(self) -> None:
        """Release the file, if one is held open."""


def file_version(path: str | os.PathLike[str]) -> Hashable:
    """Return something for a cache key, so that a changed file is read afresh.

    A program can keep a file's size and date, but not its change time. Where there is none, the
    result equals no other.
    """
    status = Path(path).stat()
    changed = _windows_change_time(path) if sys.platform == "win32" else status.st_ctime_ns
    return (status.st_ino, status.st_size, status.st_mtime_ns, changed) if changed else object()


def _windows_change_time(path: str | os.PathLike[str]) -> int:
    """Return what NTFS records, or 0. Python's `st_ctime` is the creation time there."""
    basic_info = (ctypes.c_int64 * 5)()  # created, accessed, written, changed, attributes
    if sys.platform == "win32":
        with suppress(ImportError, OSError), Path(path).open("rb", buffering=0) as file:
            import msvcrt

            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            query = ctypes.windll.kernel32.GetFileInformationByHandleEx
            query(handle, 0, basic_info, ctypes.sizeof(basic_info))
    return basic_info[3]


def block_frames(channels: int, count: int | None = None) -> int:
    """Return how many frames to decode at once, when about `count` are wanted in all."""
    most = BLOCK_SAMPLES // channels
    return most if count is None else min(most, max(count, 4096))


def between(blocks: Iterable[Block], first: int, stop: int | None) -> Iterator[Block]:
    """Keep `[first:stop]` of the blocks' rows, and take no more blocks than that needs."""
    position = 0
    for block in blocks:
        if position + len(block) > first:
            yield block[max(0, first - position) : None if stop is None else stop - position]
        position += len(block)
        if stop is not None and position >= stop:
            return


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
