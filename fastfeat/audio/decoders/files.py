"""Audio files as blocks of (frames, channels): by libsndfile where it is sound, else by FFmpeg."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import soundfile

from fastfeat.audio.decoders.sources import BLOCK_SAMPLES, Block, Source, Undecodable, block_frames

if TYPE_CHECKING:
    from fastfeat.audio.decoders.ffmpeg import FFmpegFile

_UNKNOWN_LENGTH = 2**63 - 1
_OGG_PAGE_FRAMES = 2**18
_TAG_BYTES = 2**14  # a smaller unread tail is padding or text

# libsndfile mends a header that disagrees with its file, and says so only in its log.
_CUT_OFF = re.compile(
    r"(?:data|SSND|Data Size|Riff size|riff) *: (?P<claimed>\d+) \(should be (?P<found>\d+)\)"
    r"|lacks an end-of-stream bit\.\nOgg ?: Junk after the last page"
)
_STRAY_BYTES = re.compile("Exiting parser|Have 0 marker|Resynching")
_STREAMED_SIZES = (range(2**31 - 2**17, 2**31 + 1), range(2**32 - 2**17, 2**32))


def open_file(path: str) -> Source:
    """Choose the decoder for a file. Raises OSError or Undecodable."""
    try:
        status = os.stat(path)  # noqa: PTH116 (Path would turn "" into ".")
    except ValueError as error:
        raise Undecodable(f"not a possible file name ({error})") from error
    if stat.S_ISDIR(status.st_mode):
        raise Undecodable("is a folder, not an audio file")
    if not stat.S_ISREG(status.st_mode):
        raise Undecodable("is a pipe or a device; save the audio to a file first")
    if not status.st_size:
        raise Undecodable("the file is empty")
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        # libsndfile misreads many MP3s, and complains on stderr as soon as it opens them.
        if not file.read(3).startswith((b"ID3", b"\xff")):
            file.seek(0)
            with suppress(soundfile.LibsndfileError):
                sound = _ForwardSoundFile(os.dup(file.fileno()))
                if 0 < sound.frames < _UNKNOWN_LENGTH and "MPEG" not in sound.subtype:
                    return _LibsndfileSource(path, sound)
                sound.close()
    return _open_with_ffmpeg(path).probe()


def _open_with_ffmpeg(path: str, *, ignore_length: bool = False) -> FFmpegFile:
    from fastfeat.audio.decoders.ffmpeg import FFmpegFile  # PyAV takes as long to load as NumPy

    return FFmpegFile(path, ignore_length=ignore_length)


class _ForwardSoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Keep soundfile from seeking after each read, which is slow in FLAC and wrong in Ogg."""
        return False


class _LibsndfileSource(Source):
    """Reads with libsndfile, and lets FFmpeg go on from wherever that stops early."""

    def __init__(self, path: str, sound: _ForwardSoundFile) -> None:
        self._path = path
        self._sound = sound
        self._used = False
        self._rest: Source | None = None
        self.rate = sound.samplerate
        self.channels = sound.channels
        self.frames = self.promised_frames = sound.frames

    def close(self) -> None:
        self._sound.close()

    @cached_property
    def _log(self) -> str:
        return self._sound.extra_info

    def is_cut_off(self) -> bool:
        if self._rest is not None and self._rest.is_cut_off():
            return True
        match = _CUT_OFF.search(self._log)
        if match is None or match["claimed"] is None:
            return match is not None
        claimed = int(match["claimed"])
        streamed = any(claimed in sizes for sizes in _STREAMED_SIZES)
        return claimed > int(match["found"]) + 1 and not streamed

    def read(self, first: int, count: int | None) -> Iterator[Block]:
        ignore_length = False
        if first or not self._ffmpeg_is_faster():
            with suppress(soundfile.LibsndfileError):
                for block in self._read_directly(first, count):
                    first += len(block)
                    yield block
                if not self._more_follows():
                    return
                ignore_length = True
        rest = self._rest = _open_with_ffmpeg(self._path, ignore_length=ignore_length)
        with suppress(Undecodable):  # what has been read still stands
            yield from rest.decode(first, count, self.rate, self.channels)

    def _ffmpeg_is_faster(self) -> bool:
        # Mono Vorbis and short clips do not repay a second opening; FFmpeg's Opus is 48 kHz only.
        codec = self._sound.subtype
        suits = (codec == "VORBIS" and self.channels > 1) or (
            codec == "OPUS" and self.rate == 48_000
        )
        return suits and self._sound.frames * self.channels > BLOCK_SAMPLES

    def _read_directly(self, first: int, count: int | None) -> Iterator[Block]:
        sound = self._sound
        # A seek into the last page of an Ogg file lands on the wrong frame.
        last_safe = sound.frames - (_OGG_PAGE_FRAMES if sound.format == "OGG" else 1)
        position = max(0, min(first, last_safe))
        if position or self._used:
            sound.seek(position)
        self._used = True
        # NumPy turns 16-bit integers into floats several times faster than libsndfile.
        dtype = {"PCM_16": np.int16, "DOUBLE": np.float64}.get(sound.subtype, np.float32)
        size = min(block_frames(self.channels, count), sound.frames)
        while position < sound.frames:
            block = sound.read(out=np.empty((size, self.channels), dtype))
            if not len(block):
                return
            if position + len(block) > first:
                yield block[max(0, first - position) :]
            position += len(block)

    def _more_follows(self) -> bool:
        """Tell whether the header understates the length, as after a recorder has crashed."""
        descriptor = self._sound.name
        unread = os.fstat(descriptor).st_size - os.lseek(descriptor, 0, os.SEEK_CUR)
        if unread < _TAG_BYTES:
            return False
        if self._sound.format in ("FLAC", "OGG"):
            return True
        tagged = os.read(descriptor, 4).lstrip(b"\0").startswith((b"ID3", b"APE"))
        return not tagged and _STRAY_BYTES.search(self._log) is not None
