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

from fastfeat import checks
from fastfeat.audio.conditioning import as_floats, mono_span, resampled_span
from fastfeat.audio.decoders.files import open_file
from fastfeat.audio.decoders.sources import (
    MAX_CHANNELS,
    ArraySource,
    Block,
    Samples,
    Source,
    Undecodable,
    between,
)
from fastfeat.errors import AudioError, AudioWarning

MIN_RATE = 100
MAX_RATE = 768_000
MIN_SECONDS = 0.05  # a shorter excerpt is widened to this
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


def part_of(clip: Clip, start: float, end: float) -> Clip:
    """Return the part of any clip between two of its own times."""
    if isinstance(clip, tuple):
        return np.asarray(clip[0])[round(start * clip[1]) : round(end * clip[1])], clip[1]
    whole = clip if isinstance(clip, Excerpt) else Excerpt(clip)
    return Excerpt(whole.path, (whole.start or 0) + start, (whole.start or 0) + end)


def checked_rate(name: str, rate: object) -> int:
    """Return a rate that the caller chose, which may be a whole float."""
    if isinstance(rate, float | np.floating) and rate.is_integer():
        rate = int(rate)
    return checks.whole(name, rate, MIN_RATE, MAX_RATE)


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
        self._start, self._end = start, end
        self._reading: Generator[Block] | None = None
        self._source_end: int | None = None  # known once reading has reached it
        self.problem: str | None = None  # set by reading to the end, if some audio is missing
        self.rate = source.rate
        self._widen()
        first, stop = self._span(self.rate)
        ends = [frames for frames in (source.frames, stop) if frames is not None]
        self.seconds = max(0, min(ends) - first) / self.rate if ends else None

    def blocks(self, sample_rate: int | None = None) -> Iterator[Samples]:
        """Yield the clip from its start as float32 mono, at `sample_rate` or else its own rate.

        Calling this again abandons the blocks that the last call has yet to yield.
        """
        rate = self.rate if sample_rate is None else sample_rate
        return self._blocks(checked_rate("sample_rate", rate))

    def _blocks(self, rate: int) -> Iterator[Samples]:
        first, stop = self._span(rate)
        if rate == self.rate:
            blocks = self._mono(first, stop)
        else:
            blocks = resampled_span(self._mono, first, stop, self.rate, rate)
        with blaming(self._name):
            head = next(blocks, None)
            if head is None:
                raise Undecodable("starts after the audio ends" if first else "holds no audio")
            yield head
            yield from blocks
        self.problem = self._problem()

    def _span(self, rate: int) -> tuple[int, int | None]:
        first = round(self._start * rate)
        return first, None if self._end is None else max(first + 1, round(self._end * rate))

    def _widen(self) -> None:
        """Widen a short excerpt about its middle, as far as the file allows."""
        first, stop = self._span(self.rate)
        least = math.ceil(MIN_SECONDS * self.rate)
        is_short = stop is not None and stop - first < least
        ends_soon = first + least + _SLACK_SECONDS * self.rate > (self._source.frames or math.inf)
        if not (is_short or (first and ends_soon)):
            return
        # The header's length may be wrong, so count the frames that are there.
        end = first + sum(map(len, self._decoded(first, first + least)))
        if end > first and (is_short or end < first + least):
            centred = (first + (stop or end) - least) // 2
            first = max(0, min(centred, end - least))
            self._start, self._end = first / self.rate, (first + least) / self.rate

    def _mono(self, first: int, stop: int | None) -> Iterator[Samples]:
        def floats(first: int, stop: int | None) -> Iterator[Samples]:
            return as_floats(self._decoded(first, stop))

        return mono_span(floats, first, stop, self.rate, self._source.channels)

    def _decoded(self, first: int, stop: int | None) -> Iterator[Block]:
        def read(position: int) -> Generator[Block]:
            for block in self._source.read(first, count):
                position += len(block)
                yield block
            self._source_end = position

        count = stop and stop - first
        self._stop_reading()
        self._reading = read(first)
        return between(self._reading, 0, count)

    def _stop_reading(self) -> None:
        if self._reading is not None:
            self._reading.close()

    def _problem(self) -> str | None:
        source, end, slack = self._source, self._source_end, _SLACK_SECONDS * self.rate
        first, stop = self._span(self.rate)
        problems = []
        gaps = [
            range(max(first, gap.start), min(stop or gap.stop, gap.stop)) for gap in source.gaps()
        ]
        if gaps := [gap for gap in gaps if gap]:
            lost, at = sum(map(len, gaps)) / self.rate, gaps[0].start / self.rate
            problems.append(
                f"the file is damaged at {at:.2f} s; silence stands in for {lost:.2f} s"
            )
        if end is not None and end < (stop or math.inf):
            used = f"using the {(end - first) / self.rate:.2f} s that could be read"
            if end + slack < (source.promised_frames or 0) or source.is_cut_off():
                problems.append(f"the file is cut off or damaged; {used}")
            elif end + slack < (stop or 0):
                problems.append(f"the audio ends before the excerpt does; {used}")
        return "; ".join(problems) or None


@contextmanager
def open_audio(clip: Clip) -> Iterator[AudioStream]:
    """Open a path, an `Excerpt` or a (samples, rate) pair. Raises `AudioError` if unusable."""
    name = clip_name(clip)
    with blaming(name):
        start, end = _checked_span(clip) if isinstance(clip, Excerpt) else (0.0, None)
        source = _open_source(clip.path if isinstance(clip, Excerpt) else clip)
    try:
        with blaming(name):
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
    a file that is damaged or cut off gives what decodes, with an `AudioWarning`.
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
    if end is not None and end < start:
        raise Undecodable("the end must come after the start")
    return float(start), None if end is None else float(end)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn a decoder's or the system's error into an `AudioError` that names the clip."""
    try:
        yield
    except Undecodable as error:
        raise AudioError(name, str(error)) from error
    except OSError as error:
        # Windows has other words for the same causes.
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise AudioError(name, reason.lower()) from error
