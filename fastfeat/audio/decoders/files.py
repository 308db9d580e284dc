"""Audio files as blocks of (frames, channels): by libsndfile where it is sound, else by FFmpeg."""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import soundfile

from fastfeat.audio.decoders.ogg import ogg_state
from fastfeat.audio.decoders.sources import (
    BLOCK_SAMPLES,
    TAG,
    Block,
    Source,
    Undecodable,
    block_frames,
    file_version,
)
from fastfeat.errors import MissingPackageError, naming_packages

if TYPE_CHECKING:
    from fastfeat.audio.decoders.ffmpeg import FFmpegFile

_UNKNOWN_LENGTH = 2**63 - 1
_OGG_PAGE_FRAMES = 2**18
_WAV_FORMATS = ("WAV", "WAVEX", "RF64")
_WAV_HEADER_BYTES = 44
_TAG_BYTES = 2**14  # a smaller unread tail is padding or text

# libsndfile mends a header that disagrees with its file, and says so only in its log.
_CUT_OFF = re.compile(
    r"(?:data|SSND|Data Size|Riff size|riff) *: (?P<claimed>\d+) \(should be (?P<found>\d+)\)"
)
_STRAY_BYTES = re.compile("Exiting parser|Have 0 marker")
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
                sound = _ForwardSoundFile(file.fileno())
                if 0 < sound.frames < _UNKNOWN_LENGTH and "MPEG" not in sound.subtype:
                    return _LibsndfileSource(path, sound)
                sound.close()
    return _open_with_ffmpeg(path).probe()


def _open_with_ffmpeg(path: str, **options: bool) -> FFmpegFile:
    try:
        with naming_packages():
            from fastfeat.audio.decoders.ffmpeg import FFmpegFile  # as slow to load as NumPy
    except MissingPackageError as error:  # the fault of this file alone, so a job can go on
        raise Undecodable(f"not a whole WAV, FLAC or Ogg file, and {error}") from None
    return FFmpegFile(path, **options)


@cache
def _has_ffmpeg() -> bool:
    return find_spec("av") is not None


class _ForwardSoundFile(soundfile.SoundFile):
    """Reads from its own copy of a descriptor."""

    def __init__(self, descriptor: int) -> None:
        # On Windows libsndfile would close only the handle beneath, and descriptors would run out.
        # Elsewhere it must be the one to close it: older versions do so whenever opening fails.
        copy = os.dup(descriptor)
        self._copies_to_close = [copy] if sys.platform == "win32" else []
        try:
            super().__init__(copy, closefd=not self._copies_to_close)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        super().close()
        while self._copies_to_close:
            os.close(self._copies_to_close.pop())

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

    def gaps(self) -> list[range]:
        return self._rest.gaps() if self._rest else []

    def is_cut_off(self) -> bool:
        if self._rest is not None and self._rest.is_cut_off():
            return True
        if self._ogg_state == "cut off":
            return True
        match = _CUT_OFF.search(self._sound.extra_info)
        if match is None:
            return False
        claimed = int(match["claimed"])
        # Some writers count the header among the samples.
        is_whole = claimed <= int(match["found"]) + _WAV_HEADER_BYTES or (
            claimed + 8 - os.fstat(self._sound.name).st_size in (0, 8)
        )
        return not is_whole and not any(claimed in sizes for sizes in _STREAMED_SIZES)

    def read(self, first: int, count: int | None) -> Iterator[Block]:
        is_suspect, ignore_length = self._ogg_state == "damaged", False
        self._rest = None
        if not is_suspect and (first or not self._ffmpeg_is_faster()):
            try:
                for block in self._read_directly(first, count):
                    first += len(block)
                    yield block
                if not self._more_follows():
                    return
                ignore_length = self._sound.format in _WAV_FORMATS  # only they have the option
            except soundfile.LibsndfileError:
                is_suspect = True
        rest = _open_with_ffmpeg(self._path, ignore_length=ignore_length, is_suspect=is_suspect)
        self._rest = rest
        with suppress(Undecodable):  # what has been read still stands
            yield from rest.decode(first, count, self.rate, self.channels)

    @cached_property
    def _ogg_state(self) -> str | None:
        is_ogg = self._sound.format == "OGG"
        return ogg_state(self._path, file_version(self._path)) if is_ogg else None

    def _ffmpeg_is_faster(self) -> bool:
        # Mono Vorbis and short clips do not repay a second opening; FFmpeg's Opus is 48 kHz only.
        codec = self._sound.subtype
        suits = (codec == "VORBIS" and self.channels > 1) or (
            codec == "OPUS" and self.rate == 48_000
        )
        return suits and self._sound.frames * self.channels > BLOCK_SAMPLES and _has_ffmpeg()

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
        tagged = TAG.search(os.read(descriptor, 16))
        return not tagged and _STRAY_BYTES.search(self._sound.extra_info) is not None
