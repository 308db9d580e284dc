"""Keep finished work: on disk so that a job can resume, in memory so that it decodes once."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fastfeat import __version__
from fastfeat.audio.decoders.sources import file_version
from fastfeat.audio.reading import Clip, Excerpt
from fastfeat.errors import ModelFileError
from fastfeat.storage import State, StrPath, read_model, write_model

Value = TypeVar("Value")


def digest(*parts: Any) -> str:
    """Return a hash of JSON values and arrays."""

    def summarise(value: Any) -> Any:
        array = np.ascontiguousarray(value)
        return [array.dtype.str, np.shape(value), hashlib.sha256(array.data).hexdigest()]

    return hashlib.sha256(json.dumps(parts, default=summarise, sort_keys=True).encode()).hexdigest()


def content_key(clip: Clip) -> str | None:
    """Return a hash of a clip's bytes, whatever its name or date; None if it has none to read."""
    try:
        if isinstance(clip, tuple):
            return digest(*clip)
        if isinstance(clip, Excerpt):
            whole = content_key(clip.path)
            return whole and digest(whole, clip.start, clip.end)
        return _file_digest(os.fspath(clip), file_version(clip)) if Path(clip).is_file() else None
    except (OSError, TypeError, ValueError):
        return None  # the reader will say what is wrong with it


@lru_cache(maxsize=65_536)  # many excerpts, and many passes, share one file
def _file_digest(path: str, version: Hashable) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class DiskCache:
    """States in a folder, each named by a hash of everything that it was computed from."""

    def __init__(self, directory: StrPath) -> None:
        self.directory = Path(directory).absolute()
        self.directory.mkdir(parents=True, exist_ok=True)

    def get(self, key: list[Any], compute: Callable[[], State]) -> State:
        """Return the state kept under `key`, computing it if it is missing or damaged."""
        path = self.directory / f"{digest(__version__, key)}.cache"
        with suppress(OSError, ModelFileError):
            return read_model(path)[1]
        state = compute()
        write_model(path, "cache", state)
        return state


@dataclass
class Memo:
    """What is kept in memory of one clip, and what its task adds. It travels with the clip."""

    known: dict[Hashable, Any] = field(default_factory=dict)
    has_room: bool = False
    new: dict[Hashable, Any] = field(default_factory=dict)

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value kept under `key`, or compute it."""
        value = self.known.get(key) or compute()
        if self.has_room and key not in self.known:
            self.new[key] = value
        return value


class MemoryCache:
    """The first values to arrive, up to a budget.

    Jobs pass over their clips in turn, so evicting old values would leave nothing to reuse.
    """

    def __init__(self, budget: int = 0) -> None:
        self._room = budget
        self._values: dict[Hashable, dict[Hashable, Any]] = {}

    def memo(self, clip: Hashable) -> Memo:
        """Return what a clip's task may use."""
        return Memo(self._values.get(clip, {}), self._room > 0)

    def keep(self, clip: Hashable, new: dict[Hashable, Any]) -> None:
        """Take over what a task has added to its memo."""
        if new and self._room > 0:
            self._room -= sum(value.nbytes for value in new.values())
            self._values[clip] = self._values.get(clip, {}) | new
