"""Decoding with FFmpeg, through PyAV.

FFmpeg sees only an open file and may use only the containers listed here, so neither a
file's name nor its content can lead it to a URL or to another file.
"""

from __future__ import annotations

import io
import os
import sys
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer

from fastfeat.audio.decoders.mpeg import Run, find_runs
from fastfeat.audio.decoders.ogg import ogg_state
from fastfeat.audio.decoders.packets import JITTER_SECONDS, PacketDecoder, timestamp
from fastfeat.audio.decoders.sources import (
    Block,
    Source,
    Undecodable,
    between,
    block_frames,
    file_version,
)

_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dts,eac3,flac,flv,iff,loas,matroska,mov,mp3,mpc,mpc8,"
    "mpeg,mpegts,nistsphere,ogg,rm,shn,tak,tta,w64,wav,wv"
)
_SEEKS_BY_TIME = ("flac", "matroska", "mov", "wav", "wv")
_BARE = ("aac", "mp3")  # packets with no container, and so with no timestamps
_SKIPS_QUIETLY = ("asf", "flac", "flv", "matroska", "mpeg", "mpegts")  # over damage, with no error
# Matroska rounds times to a millisecond, but these codecs' packets are multiples of so many frames.
_PACKET_STEPS = {"aac": 1024, "opus": 120, "vorbis": 64}
_RUN_IN_SECONDS = 0.5  # lossy packets lean on those before them
_MP3_PADDING = 4 * 1152  # the most frames that an encoder adds
_GATHER_FRAMES = 8192  # holding a whole block as tiny frames makes malloc the main cost
# PyAV 18, the last for Python 3.11, fails on tags that are not UTF-8; 19 has dropped the option.
_ANY_TAGS: Any = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_NOT_AUDIO = "not audio in a known format, or its header is damaged"

# Blocks would hide a jump in the timestamps, so every sample after one is made infinite or NaN.
_MARK_JUMPS = (
    f",asetpts='if(gt(abs(T-STARTT-N/SR),{JITTER_SECONDS}),nan,PTS)'"
    ",volume=eval=frame:volume='1/not(isnan(t))'"
)

# A block's timestamp and the block, or a gap's seconds and None.
Pieces = Iterator[tuple[float, Block | None]]


@dataclass(frozen=True)
class _Header:
    container: str
    rate: int
    channels: int
    frames: int | None
    is_promise: bool  # the length is stated, not guessed
    origin: float  # the timestamp of the first frame
    first_offset: int
    step: int  # a timestamp stands for the nearest multiple of this many frames


@dataclass(frozen=True)
class _Entry:
    """Where decoding begins: at the start, at a timestamp, or at a byte offset."""

    timestamp: float = 0.0
    offset: int = 0
    stop_offset: int | None = None
    clock_offset: float | None = None  # turns timestamps into seconds from the first frame


class FFmpegFile(Source):
    """A file that FFmpeg decodes. Each pass opens it anew, so nothing is held in between."""

    def __init__(self, path: str, *, ignore_length: bool = False, is_suspect: bool = False) -> None:
        self._path = path
        self._options = {"ignore_length": 1} if ignore_length else {}
        self._is_suspect = is_suspect
        self._container, self._step = "", 1
        self._broke_off = False
        self._gaps: list[range] = []

    def probe(self) -> FFmpegFile:
        """Fill in the rate, channels and length."""
        header = self._header
        self.rate, self.channels, self.frames = header.rate, header.channels, header.frames
        self.promised_frames = header.frames if header.is_promise else None
        self._container, self._step = header.container, header.step
        if header.container == "ogg":
            self._is_suspect = ogg_state(self._path, self._version) == "damaged"
        return self

    def gaps(self) -> list[range]:
        return self._gaps

    def is_cut_off(self) -> bool:
        return self._broke_off

    def read(self, first: int, count: int | None) -> Iterator[Block]:
        self._gaps = []
        if self._container not in _BARE:
            yield from self.decode(first, count, self.rate, self.channels)
            return
        header = self._header
        runs = find_runs(self._path, self._version, header.first_offset, header.container == "aac")
        for run in runs:
            start = round((run.start - header.origin) * self.rate)
            if first < start:
                if run.follows_damage:
                    self._gaps.append(range(first, start))
                yield from _silence(start - first, self.channels)
                first = start
            stop = None if run.stop is None else round((run.stop - header.origin) * self.rate)
            if run.is_padded and stop and 0 <= stop - (header.frames or 0) <= _MP3_PADDING:
                stop = header.frames
            if stop is None or first < stop:
                blocks = self.decode(first, count, self.rate, self.channels, run)
                for block in between(blocks, 0, stop and stop - first):
                    first += len(block)
                    yield block

    def decode(
        self, first: int, count: int | None, rate: int, channels: int, run: Run | None = None
    ) -> Iterator[Block]:
        """Yield (frames, channels) from frame `first`, at that rate even if the file's changes."""
        size = block_frames(channels, count and count // 4)
        routes = [(self._in_bulk, True), (self._by_packet, True), (self._by_packet, False)]
        # On Windows, FFmpeg has a C runtime of its own, which does not know our descriptors.
        if self._is_suspect or sys.platform == "win32":
            del routes[0]
        for route, seeks in routes:  # each takes over at the frame where the last one failed
            with suppress(av.FFmpegError):
                entry = self._entry(first / rate - _RUN_IN_SECONDS if seeks else 0, run)
                pieces = route(entry, rate, channels, size)
                for block in self._placed(pieces, entry, first, rate, channels):
                    first += len(block)
                    yield block
                return

    def _placed(
        self, pieces: Pieces, entry: _Entry, first: int, rate: int, channels: int
    ) -> Iterator[Block]:
        """Yield what lies from frame `first` on, with silence in the gaps."""

        def frames(seconds: float) -> int:
            return round(seconds * rate / self._step) * self._step

        position = 0 if entry.clock_offset is None else None
        for time, block in pieces:
            if position is None:
                position = frames(time + (entry.clock_offset or 0))
                if position > first:
                    break
            if block is None:
                gap = range(max(first, position), position + frames(time))
                self._gaps.append(gap)
                yield from _silence(len(gap), channels)
                position = gap.stop
            else:
                if position + len(block) > first:
                    yield block[max(0, first - position) :]
                position += len(block)
        else:
            if position is not None:
                return
        raise av.InvalidDataError(0, "the seek went too far")

    def _in_bulk(self, entry: _Entry, rate: int, channels: int, size: int) -> Pieces:
        """Decode up to the first fault, and raise there."""
        # A filter graph decodes a whole block in one call without the GIL. A Python loop over
        # packets takes the GIL so often that two threads are slower than one.
        with Path(self._path).open("rb", buffering=0) as file:
            options = self._input_options(entry) | {"fd": file.fileno(), "protocol_whitelist": "fd"}
            escaped = r"\:".join(f"{name}={value}" for name, value in options.items())
            marks = _MARK_JUMPS if self._container in _SKIPS_QUIETLY else ""
            graph = (
                rf"amovie=filename='fd\:':format_opts='{escaped}':dec_threads=1"
                f":seek_point={entry.timestamp:f}{marks}"
                f",asetnsamples=n={min(size, _GATHER_FRAMES)}:p=0"
                f",aformat=sample_fmts=flt:sample_rates={rate},asetnsamples=n={size}:p=0"
            )
            with av.open(graph, format="lavfi", container_options={"probesize": "32"}) as decoder:
                stream = decoder.streams.audio[0]
                if stream.codec_context.channels != channels:
                    raise av.InvalidDataError(0, "the channels have changed")
                for packet in decoder.demux(stream):
                    if packet.size:
                        samples = np.frombuffer(memoryview(packet), np.float32)
                        if not np.isfinite(samples[-1]):
                            raise av.InvalidDataError(0, "the timestamps jump")
                        yield timestamp(packet), samples.reshape(-1, channels)
            # The graph takes any fault in the container for its end. FFmpeg shares our offset.
            if file.tell() < 0.9 * os.fstat(file.fileno()).st_size:
                raise av.InvalidDataError(0, "much of the file is unread")

    def _by_packet(self, entry: _Entry, rate: int, channels: int, size: int) -> Pieces:
        """Go on past damage, and follow changes of format, as in joined files."""
        with _opened(self._path, self._input_options(entry)) as (container, stream):
            if self._is_suspect:
                stream.codec_context.options = {"err_detect": "crccheck+explode"}
            if entry.timestamp:
                container.seek(round(entry.timestamp * av.time_base) + (container.start_time or 0))
            decoder = PacketDecoder(container, stream, entry.stop_offset)
            for form, items in groupby(cast("Iterable[Any]", decoder), _form):
                if form is None:
                    yield sum(items), None
                    continue
                converter = av.AudioResampler("flt", f"{channels}c", rate, size)
                for frame in chain(items, [None]):
                    for block in converter.resample(frame):
                        yield timestamp(block), block.to_ndarray().reshape(-1, channels)
            self._broke_off = decoder.broke_off

    def _input_options(self, entry: _Entry) -> dict[str, object]:
        return {
            "format_whitelist": _CONTAINERS,
            "skip_initial_bytes": entry.offset,
            **self._options,
        }

    @cached_property
    def _version(self) -> Hashable:
        return file_version(self._path)

    @property
    def _header(self) -> _Header:
        return _header(self._path, self._version)

    def _entry(self, seconds: float, run: Run | None) -> _Entry:
        """Find a way in at or before `seconds`, or else at the start of the run."""
        if run is not None:
            origin = self._header.origin
            at = max(0, bisect_right(run.times, seconds + origin - run.start) - 1)
            if not (at or run.start):
                return _Entry(stop_offset=run.stop_offset)
            return _Entry(0, run.offsets[at], run.stop_offset, run.start + run.times[at] - origin)
        if seconds > 0 and self._header.container in _SEEKS_BY_TIME:
            return _Entry(timestamp=seconds, clock_offset=-self._header.origin)
        return _Entry()


def _form(item: av.AudioFrame | float) -> Hashable:
    return None if isinstance(item, float) else (item.format.name, item.layout.name, item.rate)


def _silence(frames: int, channels: int) -> Iterator[Block]:
    size = block_frames(channels)
    for start in range(0, frames, size):
        yield np.zeros((min(size, frames - start), channels), np.float32)


class _NamelessFile(io.FileIO):
    """A file whose name FFmpeg cannot take as a hint."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.name = ""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:
            return -1  # damage leads FFmpeg to impossible offsets, and it copes with a refusal


@contextmanager
def _opened(
    path: str, options: dict[str, object]
) -> Iterator[tuple[InputContainer, av.AudioStream]]:
    safe = {name: str(value) for name, value in options.items()}
    safe |= {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    with (
        _NamelessFile(path) as file,
        av.open(file, "r", container_options=safe, **_ANY_TAGS) as container,
    ):
        stream = container.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise Undecodable("holds no audio")
        if stream.codec_context is None:
            raise Undecodable(_NOT_AUDIO)
        stream.codec_context.thread_count = 1
        yield container, stream


@lru_cache(maxsize=256)
def _header(path: str, version: Hashable) -> _Header:
    try:
        with _opened(path, {}) as (container, stream):
            return _read_header(container, stream)
    except av.FFmpegError as error:
        raise Undecodable(_NOT_AUDIO) from error


def _read_header(container: InputContainer, stream: av.AudioStream) -> _Header:
    packets = container.demux(stream)
    first = next(packets)
    frame = next(_sound_frames(chain([first], packets)), None)
    if frame is None:
        raise Undecodable("holds no audio")
    name = container.format.name.partition(",")[0]
    if stream.duration and stream.time_base:
        seconds = float(stream.duration * stream.time_base)
        is_promise = name in ("flac", "mov", "wv")
    else:
        seconds = (container.duration or 0) / av.time_base
        is_promise = name == "matroska" and len(container.streams) == 1
    if name == "mp3":  # FFmpeg guesses a missing length from the size, so a guess never exceeds it
        size = (container.size or 0) - (first.pos or 0)
        is_promise = seconds * (stream.codec_context.bit_rate or 0) / 8 > 1.01 * size
    frames = round(seconds * frame.rate) if seconds > 0 else None
    channels, origin = frame.layout.nb_channels, timestamp(frame)
    step = _PACKET_STEPS.get(stream.codec_context.codec.canonical_name, 1)
    step = step if name == "matroska" else 1
    return _Header(name, frame.rate, channels, frames, is_promise, origin, first.pos or 0, step)


def _sound_frames(packets: Iterator[av.Packet[av.AudioStream]]) -> Iterator[av.AudioFrame]:
    for packet in packets:
        with suppress(av.FFmpegError):
            yield from packet.decode()
