"""Decoding packet by packet, to find where a damaged file has lost sound, and how much.

A jump in the timestamps counts as a gap only where bytes were lost too, and only if those bytes
could have held it. Any other jump is closed up, so a false timestamp cannot make endless silence.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer

JITTER_SECONDS = 0.05  # the timestamps of a whole file wander by less
_ROUNDING_SECONDS = 0.002
_BLAST = 10.0
_UNTIMED = ("ac3", "amr", "dts", "eac3", "loas")  # FFmpeg merely counts their packets
_FRAMING_BYTES = 300  # the most that an Ogg page or a Matroska cluster puts between packets
_SPARSEST_BYTES_A_SECOND = 50  # about what silence takes in Vorbis and FLAC


def timestamp(item: Any) -> float:
    """Return that of a packet or a frame, in seconds."""
    return float((item.pts or 0) * (item.time_base or 0))


def _is_blast(frame: av.AudioFrame) -> bool:
    """Tell whether a frame is far over full scale, as noise that passes for a packet can be."""
    return frame.format.name == "fltp" and not np.abs(frame.to_ndarray()).max() < _BLAST


class PacketDecoder:
    """Yields a stream's frames, and between them the seconds that damage has taken."""

    def __init__(
        self, container: InputContainer, stream: av.AudioStream, stop_offset: int | None = None
    ) -> None:
        self._container = container
        self._stream = stream
        self._stop_offset = stop_offset
        self._seconds, self._bytes = 0.0, 0  # of all that has been decoded
        self.broke_off = False

    def __iter__(self) -> Iterator[av.AudioFrame | float]:
        name = self._container.format.name
        clock = None  # the timestamp that the next frame should have
        skipped = failed = 0  # bytes that no gap has answered for
        # After a loss, Ogg counts on from the old time for up to a page.
        page, held = None, []
        for packet, unread in self._packets():
            skipped += unread
            if unread and name == "ogg":
                page = packet.pos
            try:
                frames = packet.decode()
            except av.FFmpegError:
                frames = None
            if frames is None or (failed and any(map(_is_blast, frames))):
                failed += packet.size
                continue
            self._bytes += packet.size
            for frame in frames:
                now = (clock or 0.0) if frame.pts is None else timestamp(frame)
                jump = 0 if clock is None else now - clock
                clock = now + frame.samples / frame.rate
                self._seconds += frame.samples / frame.rate
                if (failed and jump > _ROUNDING_SECONDS) or (skipped and jump > JITTER_SECONDS):
                    yield self._gap(jump, skipped + failed)
                    page = None
                held.append(frame)
                if page is None or packet.pos != page:
                    yield from held
                    skipped, failed, held = 0, 0, []
        yield from held
        # Other containers may end in a tag, which fails as a packet would.
        self.broke_off |= failed > 0 and name.startswith("mov")

    def _gap(self, jump: float, lost_bytes: int) -> float:
        longest = lost_bytes / _SPARSEST_BYTES_A_SECOND
        if jump <= longest and self._container.format.name not in _UNTIMED:
            return jump
        return min(longest, lost_bytes * self._seconds / self._bytes)

    def _packets(self) -> Iterator[tuple[av.Packet[av.AudioStream], int]]:
        """Yield each packet, with the bytes before it that no stream accounts for."""
        accounted = unread = 0
        for packet in self._demuxed():
            if packet.pos is not None:
                if self._stop_offset is not None and packet.pos >= self._stop_offset:
                    return
                unread += packet.pos - accounted if packet.pos - accounted > _FRAMING_BYTES else 0
                accounted = max(accounted, packet.pos)
            accounted += packet.size
            if packet.stream is self._stream:
                yield packet, unread
                unread = 0

    def _demuxed(self) -> Iterator[Any]:
        # FFmpeg looks only so far for the next packet before it gives up, but can be asked again.
        for _ in range(2 + (self._container.size or 0) // 2**15):
            try:
                for packet in self._container.demux():
                    self.broke_off &= not packet.size
                    yield packet
                return
            except (av.InvalidDataError, BlockingIOError):
                self.broke_off = self._container.format.name != "ogg"  # there it may be a tag
            except av.FFmpegError:
                self.broke_off = True
                return
