"""Decoding with FFmpeg, through PyAV.

FFmpeg sees only a file descriptor and may use only the containers listed here, so neither a
file's name nor its content can lead it to a URL or to another file.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from fastfeat.audio.decoders.sources import Block, Source, Undecodable, block_frames, file_version

_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dts,eac3,flac,flv,iff,loas,matroska,mov,mp3,mpc,mpc8,"
    "mpeg,mpegts,nistsphere,ogg,rm,shn,tak,tta,w64,wav,wv"
)
_SEEKS_BY_TIME = ("flac", "matroska", "mov", "wav", "wv")
_SEEKS_BY_INDEX = ("aac", "mp3")  # bare runs of packets, which FFmpeg would scan for every seek
_RUN_IN_SECONDS = 1.0  # lossy packets lean on those before them
_INDEX_STRIDE = 16
_GATHER_FRAMES = 8192  # holding a whole block as tiny frames makes malloc the main cost
# PyAV 18, the last for Python 3.11, fails on tags that are not UTF-8; 19 has dropped the option.
_ANY_TAGS: Any = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_NOT_AUDIO = "not audio in a known format, or its header is damaged"

Packets = Iterator["av.Packet[av.AudioStream]"]
TimedBlocks = Iterator[tuple[float, Block]]


@dataclass(frozen=True)
class _Header:
    container: str
    rate: int
    channels: int
    frames: int | None
    is_promise: bool  # the length is stated, not guessed
    origin: float  # the timestamp of the first frame


@dataclass(frozen=True)
class _Entry:
    """Where decoding begins: at the start, at a timestamp, or at a byte offset in the options."""

    options: dict[str, object] = field(default_factory=dict)
    timestamp: float = 0.0
    clock_offset: float | None = None  # turns timestamps into seconds from the first frame


class FFmpegFile(Source):
    """A file that FFmpeg decodes. Each pass opens it anew, so nothing is held in between."""

    def __init__(self, path: str, *, ignore_length: bool = False) -> None:
        self._path = path
        self._options: dict[str, object] = {"ignore_length": 1} if ignore_length else {}
        self._broke_off = False

    def probe(self) -> FFmpegFile:
        """Fill in the rate, channels and length."""
        header = _header(self._path, self._version)
        self.rate, self.channels, self.frames = header.rate, header.channels, header.frames
        self.promised_frames = header.frames if header.is_promise else None
        return self

    def is_cut_off(self) -> bool:
        return self._broke_off

    def read(self, first: int, count: int | None) -> Iterator[Block]:
        return self.decode(first, count, self.rate, self.channels)

    def decode(self, first: int, count: int | None, rate: int, channels: int) -> Iterator[Block]:
        """Yield (frames, channels) from frame `first`, at that rate even if the file's changes."""
        size = block_frames(channels, count and count + (2 * rate if first else 0))
        # Each route takes over at the frame where the one before it failed.
        for route, seek in (self._in_bulk, True), (self._by_packet, True), (self._by_packet, False):
            with suppress(av.FFmpegError):
                entry = self._entry(first / rate - _RUN_IN_SECONDS) if seek else _Entry()
                position = 0 if entry.clock_offset is None else None
                for timestamp, block in route(entry, rate, channels, size):
                    if position is None:
                        position = round((timestamp + (entry.clock_offset or 0)) * rate)
                        if position > first:
                            break
                    position += len(block)
                    if position > first:
                        yield block[first - position :]
                        first = position
                else:
                    return

    def _in_bulk(self, entry: _Entry, rate: int, channels: int, size: int) -> TimedBlocks:
        # A filter graph decodes a whole block in one call without the GIL. A Python loop over
        # packets takes the GIL so often that two threads are slower than one.
        with Path(self._path).open("rb", buffering=0) as file:
            options = _input_options(file.fileno(), self._options | entry.options)
            escaped = r"\:".join(f"{name}={value}" for name, value in options.items())
            graph = (
                rf"amovie=filename='fd\:':format_opts='{escaped}':dec_threads=1"
                f":seek_point={entry.timestamp:f},asetnsamples=n={min(size, _GATHER_FRAMES)}:p=0"
                f",aformat=sample_fmts=flt:sample_rates={rate},asetnsamples=n={size}:p=0"
            )
            with av.open(graph, format="lavfi", container_options={"probesize": "32"}) as decoder:
                stream = decoder.streams.audio[0]
                if stream.codec_context.channels != channels:
                    raise av.InvalidDataError(0, "the channels have changed")
                for packet in decoder.demux(stream):
                    if packet.size:
                        samples = np.frombuffer(memoryview(packet), np.float32)
                        yield _seconds(packet), samples.reshape(-1, channels)
            # The graph takes any fault in the container for its end. FFmpeg shares our offset.
            if file.tell() < 0.9 * os.fstat(file.fileno()).st_size:
                raise av.InvalidDataError(0, "much of the file is unread")

    def _by_packet(self, entry: _Entry, rate: int, channels: int, size: int) -> TimedBlocks:
        """Pass over damaged packets, and follow changes of format, as in joined files."""
        with _opened(self._path, self._options | entry.options) as (container, stream):
            if entry.timestamp:
                container.seek(round(entry.timestamp * av.time_base) + (container.start_time or 0))
            frames = _sound_frames(self._until_broken(container.demux(stream)))
            for _, run in groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate)):
                converter = av.AudioResampler("flt", f"{channels}c", rate, size)
                for frame in chain(run, [None]):
                    for block in converter.resample(frame):
                        yield _seconds(block), block.to_ndarray().reshape(-1, channels)

    def _until_broken(self, packets: Packets) -> Packets:
        try:
            yield from packets
        except av.FFmpegError:
            self._broke_off = True

    @cached_property
    def _version(self) -> Hashable:
        return file_version(self._path)

    def _entry(self, seconds: float) -> _Entry:
        """Find a way in at or before `seconds`."""
        if seconds <= 0:
            return _Entry()
        header = _header(self._path, self._version)
        if header.container in _SEEKS_BY_TIME:
            return _Entry(timestamp=seconds, clock_offset=-header.origin)
        if header.container in _SEEKS_BY_INDEX:
            timestamps, offsets = _packet_index(self._path, self._version)
            at = int(np.searchsorted(timestamps, seconds + header.origin, "right")) - 1
            if at > 0:
                options: dict[str, object] = {"skip_initial_bytes": int(offsets[at])}
                return _Entry(options, clock_offset=timestamps[at] - header.origin)
        return _Entry()


def _input_options(descriptor: int, extra: dict[str, object]) -> dict[str, str]:
    options = {"fd": descriptor, "protocol_whitelist": "fd", "format_whitelist": _CONTAINERS}
    return {name: str(value) for name, value in (options | extra).items()}


@contextmanager
def _opened(path: str, extra: dict[str, object]) -> Iterator[tuple[InputContainer, av.AudioStream]]:
    with Path(path).open("rb", buffering=0) as file:
        options = _input_options(file.fileno(), extra)
        with av.open("fd:", container_options=options, **_ANY_TAGS) as container:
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
    return _Header(name, frame.rate, frame.layout.nb_channels, frames, is_promise, _seconds(frame))


def _sound_frames(packets: Packets) -> Iterator[av.AudioFrame]:
    for packet in packets:
        with suppress(av.FFmpegError):
            yield from packet.decode()


def _seconds(item: Any) -> float:
    """Return the timestamp of a packet or a frame."""
    return float((item.pts or 0) * (item.time_base or 0))


@lru_cache(maxsize=256)
def _packet_index(path: str, version: Hashable) -> NDArray[np.float64]:
    """Return timestamps and byte offsets of evenly spaced packets."""
    with _opened(path, {}) as (container, stream):
        packets = islice(container.demux(stream), 0, None, _INDEX_STRIDE)
        entries = [(_seconds(packet), packet.pos) for packet in packets if packet.pos is not None]
    return np.array(entries, np.float64).reshape(-1, 2).T
