"""Clips as float32 mono samples, whole or in blocks whose size does not depend on the length."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from fastfeat.audio.conditioning import as_floats, as_mono, resampled
from fastfeat.audio.decoders.files import open_file
from fastfeat.audio.decoders.sources import (
    MAX_CHANNELS,
    ArraySource,
    Block,
    Samples,
    Source,
    Undecodable,
)
from fastfeat.errors import AudioError, AudioWarning

MIN_RATE = 100
MAX_RATE = 768_000
MAX_SECONDS = 1e9
_SLACK_SECONDS = 0.25  # lossy codecs pad the length that they state, and people round theirs


@dataclass(frozen=True)
class Excerpt:
    """The part of a file from `start` to `end`, in seconds. None is the file's own start or end."""

    path: str | os.PathLike[str]
    start: float | None = None
    end: float | None = None


Clip = str | os.PathLike[str] | Excerpt | tuple[ArrayLike, int]


def clip_name(clip: Clip) -> str:
    """Return what messages call a clip."""
    if isinstance(clip, Excerpt):
        if clip.start is None and clip.end is None:
            return clip_name(clip.path)
        end = "end" if clip.end is None else f"{_time_text(clip.end)} s"
        return f"{clip_name(clip.path)} [{_time_text(clip.start or 0)} s to {end}]"
    if isinstance(clip, str | bytes | os.PathLike):
        return os.fsdecode(clip)
    return "<samples>"


def _time_text(seconds: object) -> str:
    return f"{float(seconds):.10g}" if isinstance(seconds, Real) else repr(seconds)


class AudioStream:
    """An open clip. `rate` is its own; `seconds` is what its header claims, and only a hint."""

    def __init__(self, name: str, source: Source, start: float, end: float | None) -> None:
        if not MIN_RATE <= source.rate <= MAX_RATE:
            raise Undecodable(f"a rate of {source.rate:,} Hz is outside 100 Hz to 768 kHz")
        if source.channels > MAX_CHANNELS:
            raise Undecodable(f"{source.channels:,} channels are over the limit of {MAX_CHANNELS}")
        self._name = name
        self._source = source
        self._first = round(start * source.rate)
        self._stop = None if end is None else max(self._first + 1, round(end * source.rate))
        self._reading: Generator[Block] | None = None
        self.problem: str | None = None  # set by reading to the end, if some audio is missing
        self.rate = source.rate
        ends = [frames for frames in (source.frames, self._stop) if frames is not None]
        self.seconds = max(0, min(ends) - self._first) / self.rate if ends else None

    def blocks(self, sample_rate: int | None = None) -> Iterator[Samples]:
        """Yield the clip from its start as float32 mono, at `sample_rate` or else its own rate.

        Calling this again abandons the blocks that the last call has yet to yield.
        """
        rate = self.rate if sample_rate is None else sample_rate
        if not isinstance(rate, int | float | Real) or not MIN_RATE <= rate <= MAX_RATE or rate % 1:
            raise ValueError(
                f"sample_rate must be None or a whole number from {MIN_RATE:,} to {MAX_RATE:,}, "
                f"not {rate!r}"
            )
        self._stop_reading()
        self._reading = self._decoded()
        mono = as_mono(as_floats(self._reading), self.rate)
        with_rate = mono if rate == self.rate else resampled(mono, self.rate, int(rate))
        return self._with_named_errors(with_rate)

    def _with_named_errors(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        with _blaming(self._name):
            yield from blocks

    def _stop_reading(self) -> None:
        if self._reading is not None:
            self._reading.close()

    def _decoded(self) -> Generator[Block]:
        source, position, stop = self._source, self._first, self._stop
        for block in source.read(position, None if stop is None else stop - position):
            if stop is not None and position + len(block) >= stop:
                yield block[: stop - position]
                return
            position += len(block)
            yield block
        if position == self._first:
            raise Undecodable("starts after the audio ends" if position else "holds no audio")
        slack = _SLACK_SECONDS * self.rate
        if position + slack < (source.promised_frames or 0) or source.is_cut_off():
            problem = "the file is cut off or damaged"
        elif position + slack < (stop or 0):
            problem = "the audio ends before the excerpt does"
        else:
            return
        seconds = (position - self._first) / self.rate
        self.problem = f"{problem}; using the {seconds:.2f} s that could be read"


@contextmanager
def open_audio(clip: Clip) -> Iterator[AudioStream]:
    """Open a path, an `Excerpt` or a (samples, rate) pair. Raises `AudioError` if unusable."""
    name = clip_name(clip)
    with _blaming(name):
        start, end = _checked_span(clip) if isinstance(clip, Excerpt) else (0.0, None)
        source = _open_source(clip.path if isinstance(clip, Excerpt) else clip)
    try:
        with _blaming(name):
            stream = AudioStream(name, source, start, end)
        try:
            yield stream
        finally:
            stream._stop_reading()
    finally:
        source.close()


def read_audio(path: Clip, sample_rate: int | None = 22_050) -> tuple[Samples, int]:
    """Return a whole clip as float32 mono samples, and their rate.

    `sample_rate=None` keeps the clip's own rate. A clip that cannot be read raises `AudioError`;
    a file that is cut off gives what decodes, with an `AudioWarning`.
    """
    with open_audio(path) as stream:
        samples = np.concatenate(list(stream.blocks(sample_rate)))
        if stream.problem:
            warnings.warn(f"{clip_name(path)}: {stream.problem}", AudioWarning, stacklevel=2)
        return samples, stream.rate if sample_rate is None else int(sample_rate)


def _open_source(clip: object) -> Source:
    if isinstance(clip, str | bytes | os.PathLike):
        return open_file(os.fsdecode(clip))
    if isinstance(clip, tuple | list) and len(clip) == 2:
        return ArraySource((clip[0], clip[1]))
    raise Undecodable(f"a clip is a path or a (samples, rate) pair, not {type(clip).__name__}")


def _checked_span(excerpt: Excerpt) -> tuple[float, float | None]:
    start = 0.0 if excerpt.start is None else excerpt.start
    end = None if excerpt.end == math.inf else excerpt.end
    for time in (start,) if end is None else (start, end):
        if not isinstance(time, int | float | Real) or not 0 <= time <= MAX_SECONDS:
            raise Undecodable("start and end must be seconds from the start of the file")
    if end is not None and end <= start:
        raise Undecodable("the end must come after the start")
    return float(start), None if end is None else float(end)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Undecodable as error:
        raise AudioError(name, str(error)) from error
    except OSError as error:
        raise AudioError(name, (error.strerror or str(error)).lower()) from error
