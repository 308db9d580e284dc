"""Where a library's clips came from, and how to find them again.

Paths are held absolute, so the working directory does not matter. A file also records the folder
that it was saved in, so that audio that has moved along with it can be followed.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.reading import MAX_SECONDS, Clip, Excerpt
from fastfeat.storage import State, StrPath, checked_array

UNKNOWN = -1  # the size of a file that cannot be found, or must be read again
_WITNESSES = 50  # files of a folder that are looked for in its new place


class Form(IntEnum):
    """How a clip was given, and so how a hit names it."""

    ABSOLUTE = 0
    RELATIVE = 1
    SAMPLES = 2  # its "path" is its number among the clips


class Source(NamedTuple):
    """One clip. Its size and date say whether it has changed; an inode would not survive a move."""

    path: str
    start: float = 0.0
    end: float = MAX_SECONDS
    form: int = Form.SAMPLES
    size: int = UNKNOWN
    modified: int = 0
    drive: int = 0  # the number of folders between the file and the mount point above it

    @property
    def name(self) -> str | int:
        """A path that works from the working directory, relative if it was given so."""
        if self.form == Form.SAMPLES:
            return int(self.path)
        is_relative = self.form == Form.RELATIVE
        return self.path.removeprefix(f"{Path.cwd()}{os.sep}") if is_relative else self.path

    @property
    def clip(self) -> Clip:
        """The file, or the part of it, to read."""
        is_whole = (self.start, self.end) == (0, MAX_SECONDS)
        return str(self.name) if is_whole else Excerpt(str(self.name), self.start, self.end)

    def now(self) -> Source:
        """Return it with the size and the date that its file has at present."""
        try:
            status = None if self.form == Form.SAMPLES else os.stat(self.path)  # noqa: PTH116
        except (OSError, ValueError):
            status = None
        size, modified = (status.st_size, status.st_mtime_ns % 2**63) if status else (UNKNOWN, 0)
        return self._replace(size=size, modified=modified)


@dataclass(frozen=True, eq=False)
class Catalog:
    """Sources as columns, so that a million of them load in a moment."""

    paths: list[str]
    spans: NDArray[np.float64]
    facts: NDArray[np.int64]  # the other fields

    @classmethod
    def of(cls, sources: Iterable[Source]) -> Catalog:
        paths, starts, ends, *facts = zip(*sources, strict=True)
        return cls(list(paths), np.array([starts, ends], float).T, np.array(facts, np.int64).T)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Source:
        return Source(self.paths[index], *self.spans[index].tolist(), *self.facts[index].tolist())

    def __iter__(self) -> Iterator[Source]:
        return map(self.__getitem__, range(len(self)))

    def moved(self, old_home: str, new_home: str) -> Catalog:
        """Return the catalog of a library that has gone from one folder to another.

        Each file or folder beside it, or beside a folder above it, is followed if it is found in
        the same relative place. The rest has stayed behind.
        """
        paths = list(self.paths)
        left = {i: path.replace(os.sep, "/") for i, path in enumerate(paths)}
        for old, new in zip(_upwards(old_home), _upwards(new_home), strict=False):
            if old == new:
                break
            neighbours = defaultdict(list)
            for index in [i for i, path in left.items() if path.startswith(old)]:
                rest = left.pop(index)[len(old) :]
                neighbours[rest.partition("/")[0]].append((index, _native(new + rest)))
            for own in neighbours.values():
                some = ((self[i], path) for i, path in own[:: 1 + len(own) // _WITNESSES])
                if any(x._replace(path=path).now().size == x.size != UNKNOWN for x, path in some):
                    for index, path in own:
                        paths[index] = path
        return replace(self, paths=paths)

    def to_state(self) -> State:
        text = "\0".join(self.paths).replace(os.sep, "/").encode(errors="surrogatepass")
        return {**vars(self), "paths": np.frombuffer(text, np.uint8)}

    @classmethod
    def from_state(cls, state: State) -> Catalog:
        text = checked_array(state, "paths", (None,), np.uint8).tobytes()
        paths = _native(text.decode(errors="surrogatepass")).split("\0")
        spans = checked_array(state, "spans", (len(paths), 2), np.float64)
        facts = checked_array(state, "facts", (len(paths), 4), np.int64)
        numbers = (paths[index] for index in np.flatnonzero(facts[:, 0] == Form.SAMPLES))
        is_sound = all(paths) and spans.min() >= 0 and facts[:, 3].min() >= 0
        if not (is_sound and all(x.isdecimal() and len(x) < 19 for x in numbers)):
            raise ValueError("its list of files is not sound")
        return cls(paths, spans, facts)


def absolute(path: StrPath) -> str:
    """Return the path from the root. Links stay, unless `..` makes them matter."""
    text = os.fspath(path)
    goes_up = ".." in text and ".." in Path(text).parts
    return os.path.realpath(text) if goes_up else os.path.abspath(text)  # noqa: PTH100


def home_of(library: StrPath) -> str:
    """Return the folder of a library's file, as that file records it."""
    return Path(absolute(library)).parent.as_posix()


def _upwards(folder: str) -> Iterator[str]:
    """Yield a folder and those above it, each ending in a slash."""
    parts = folder.rstrip("/").split("/")
    return ("/".join([*parts[:depth], ""]) for depth in range(len(parts), 0, -1))


def _native(paths: str) -> str:
    return paths.replace("/", os.sep)
