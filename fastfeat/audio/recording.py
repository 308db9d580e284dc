"""A clip as the input of a task: one pass over its samples, and what that pass finds out."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from fastfeat.audio.conditioning import resampled
from fastfeat.audio.decoders.sources import Samples, file_version
from fastfeat.audio.reading import MIN_SECONDS, Clip, Excerpt, open_audio
from fastfeat.audio.segments import equal_spans, find_sound
from fastfeat.errors import AudioError
from fastfeat.parallel.cache import digest
from fastfeat.parallel.runner import Input


@dataclass(kw_only=True)
class Recording(Input):
    """`own_rate`, `seconds` and `fingerprint` are known once `blocks` has run to its end."""

    clip: Clip
    own_rate: int = 0
    seconds: float = 0.0
    fingerprint: int = 0  # a hash of the samples, which a renamed or retagged copy shares

    def header(self) -> tuple[int, float]:
        """Return the clip's rate, and the length in seconds that it claims."""
        with open_audio(self.clip) as stream:
            return stream.rate, stream.seconds or sum(map(len, stream.blocks())) / stream.rate

    def blocks(self, rate: int | None = None, identify: bool = False) -> Iterator[Samples]:
        """Yield the clip at `rate`, or at its own. `identify` asks for the fingerprint."""
        with open_audio(self.clip) as stream:
            self.own_rate = stream.rate
            own = self._measured(stream.blocks(), identify)
            yield from resampled(own, stream.rate, rate) if rate and rate != stream.rate else own
            self.damage = stream.problem

    def has_sound(self) -> bool:
        """Read the whole clip, for its fingerprint too, and tell whether any of it has sound."""
        found = False
        for span in equal_spans(self.blocks(identify=True), 2**16):
            found = found or find_sound(span, self.own_rate) is not None
        return found

    def silence_error(self) -> AudioError:
        """Return the error for a recording in which no segment has any sound."""
        return AudioError(self.name, "no sound: it is silent, or at a constant level")

    def content_key(self) -> str | None:
        clip = self.clip
        try:
            if isinstance(clip, tuple):
                return digest(*clip)
            part = clip if isinstance(clip, Excerpt) else Excerpt(clip)
            if Path(part.path).is_file():
                whole = _file_digest(os.fspath(part.path), file_version(part.path))
                return digest(whole, part.start, part.end)
        except (OSError, TypeError, ValueError):
            pass  # the reader will say what is wrong with it
        return None

    def portable(self) -> Self:
        clip = self.clip
        if isinstance(clip, Excerpt):
            return replace(self, clip=replace(clip, path=Path(clip.path).absolute()))
        return self if isinstance(clip, tuple) else replace(self, clip=Path(clip).absolute())

    def _measured(self, blocks: Iterable[Samples], identify: bool) -> Iterator[Samples]:
        count, checksum = 0, hashlib.sha256()
        for block in blocks:
            self.check()
            if identify:
                checksum.update(np.ascontiguousarray(block).data)
            count += len(block)
            yield block
        self.seconds = count / self.own_rate
        self.fingerprint = int(checksum.hexdigest()[:15], 16) if identify else 0  # fits an int64
        if count < int(MIN_SECONDS * self.own_rate):
            reason = f"{self.seconds:.2g} s is too short to classify"
            raise AudioError(self.name, f"{reason}; at least {MIN_SECONDS} s is needed")


@lru_cache(maxsize=65_536)  # many excerpts, and many passes, share one file
def _file_digest(path: str, version: Hashable) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
