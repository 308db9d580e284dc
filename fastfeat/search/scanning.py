"""Look at the disk: which clips are named, which of them are the same, and which have gone."""

# A Path for each of a million files would be slow.
# ruff: noqa: PTH112, PTH117, PTH120
from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from functools import cache
from numbers import Real
from os.path import dirname, isabs, isdir, islink, ismount, normcase, realpath, split
from typing import Any

from fastfeat.audio.reading import MAX_SECONDS, Clip, Excerpt
from fastfeat.data.dataset import as_clips
from fastfeat.data.folders import find_audio
from fastfeat.search.catalog import UNKNOWN, Form, Source, absolute


class Scan:
    """The clips of one run, each once, with folders replaced by the audio within them."""

    def __init__(self, given: Iterable[Any], first_number: int = 0) -> None:
        self._real, self._is_mount, self._upwards = cache(realpath), cache(ismount), cache(_upwards)
        self.clips: dict[Hashable, tuple[Source, Clip]] = {}
        self._named: set[str] = set()
        listed = as_clips(given)
        self.next_number = first_number + len(listed)
        for number, named in enumerate(listed, first_number):
            found: Iterable[Clip] = [named]
            if isinstance(named, str | os.PathLike) and isdir(named):
                self._named.add(realpath(named))
                found = find_audio(named)
            for clip in found:
                source = self._source(clip, number)
                self.clips.setdefault(self.key(source), (source, clip))
        # The folders that hold audio. Any other may be a drive that is not mounted.
        folders = {dirname(x.path) for x, _ in self.clips.values() if x.size != UNKNOWN}
        self._alive = {self._real(one) for folder in folders for one in self._upwards(folder)}

    def key(self, source: Source) -> Hashable:
        """Return what a clip shares with itself when it is reached through a linked folder."""
        folder, name = split(source.path)
        return folder and self._real(folder), normcase(name), source.start, source.end

    def named_above(self, path: str) -> set[str]:
        """Return the named folders that a path lies within."""
        return self._named.intersection(map(self._real, self._upwards(dirname(path))))

    def has_gone(self, source: Source) -> bool:
        """Tell whether a file has left a named folder that is still there, on a drive that is."""
        if not self.named_above(source.path) & self._alive or not _is_missing(source.path):
            return False
        above = self._upwards(dirname(source.path))
        drives = filter(self.named_above, [*above[source.drive :][:1], *filter(islink, above)])
        return self._alive.issuperset(map(self._real, drives))

    def _source(self, clip: Clip, number: int) -> Source:
        if isinstance(clip, tuple):
            return Source(str(number))
        part = clip if isinstance(clip, Excerpt) else Excerpt(clip)
        times = part.start or 0, MAX_SECONDS if part.end is None else part.end
        # The reader will say what is wrong with a time that is no number.
        start, end = (min(float(x), MAX_SECONDS) if isinstance(x, Real) else -1 for x in times)
        path, form = absolute(part.path), Form.ABSOLUTE if isabs(part.path) else Form.RELATIVE
        above = self._upwards(dirname(path))
        drive = next((level for level, x in enumerate(above) if self._is_mount(x)), len(above))
        return Source(path, start, end, form, drive=drive).now()


def _upwards(folder: str) -> list[str]:
    """Return a folder and those above it. Samples are in none."""
    parent = dirname(folder)
    return [folder, *(_upwards(parent) if parent != folder else [])] if folder else []


def _is_missing(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:  # a folder that cannot be entered may still hold it
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
