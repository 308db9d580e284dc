"""Keep finished work: on disk so that a job can resume, in memory so that it decodes once."""

from __future__ import annotations

import hashlib
import json
import os
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from fastfeat import __version__
from fastfeat.audio.reading import Clip, Excerpt
from fastfeat.errors import ModelFileError
from fastfeat.storage import State, StrPath, read_model, write_model


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Value = TypeVar("Value", bound=Sized)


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
        stat = Path(clip).stat()
        version = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        return _file_digest(os.fspath(clip), version) if Path(clip).is_file() else None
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


class MemoryCache:
    """The first values to arrive, up to a budget.

    Jobs pass over their clips in turn, so evicting old values would leave nothing to reuse.
    """

    def __init__(self, budget: int = 0) -> None:
        self._room = budget
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryCache, ()  # a cluster's workers get none of it

    def clear(self) -> None:
        """Free the values, and keep no more."""
        self._room, self._values = 0, {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value kept under `key`, or compute it."""
        if key in self._values:
            return self._values[key]
        value = compute()
        with self._lock:
            if value.nbytes <= self._room:
                self._room -= value.nbytes
                self._values[key] = value
        return value
