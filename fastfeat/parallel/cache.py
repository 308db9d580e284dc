"""Keep finished work on disk, so that a job can resume."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastfeat import __version__
from fastfeat.errors import ModelFileError
from fastfeat.migrations import FORMAT_VERSION
from fastfeat.storage import State, read_model, write_model


def digest(*parts: Any) -> str:
    """Return a hash of JSON values and arrays."""

    def summarise(value: Any) -> Any:
        array = np.ascontiguousarray(value)
        return [array.dtype.str, np.shape(value), hashlib.sha256(array.data).hexdigest()]

    return hashlib.sha256(json.dumps(parts, default=summarise, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class DiskCache:
    """States in a folder, each named by a hash of everything that it was computed from."""

    directory: Path

    def get(self, key: list[Any], compute: Callable[[], State]) -> State:
        """Return the state kept under `key`, computing it if it is missing or damaged."""
        path = self.directory / f"{digest(__version__, FORMAT_VERSION, key)}.cache"
        with suppress(OSError, ModelFileError):
            return read_model(path)[1]
        state = compute()
        write_model(path, "cache", state)
        return state
