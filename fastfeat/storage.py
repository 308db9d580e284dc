"""Model files: a zip of named arrays and one versioned JSON document, never a pickle.

A *state* is a tree of dicts and lists whose leaves are JSON values or numeric arrays.
Estimators turn themselves into one with `to_state` and check one in `from_state`.
"""

from __future__ import annotations

import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastfeat.errors import ModelFileError
from fastfeat.migrations import FORMAT_VERSION, migrate

State = dict[str, Any]
StrPath = str | os.PathLike[str]

_AUDIO_KINDS = ("AudioClassifier", "AudioDetector", "AudioEncoder", "AudioIndex", "AudioTagger")
KINDS = (*_AUDIO_KINDS, "PatchEncoder", "PatternCNN")
MAX_BYTES = 2**31
MAX_DOCUMENT_BYTES = 2**24
_DOCUMENT = "model.json"
_ARRAY_KEY = "$array"


class Saveable:
    """An estimator that `fastfeat.load` can read back."""

    def to_state(self) -> State:
        """Return every setting and fitted value."""
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild the estimator; raise ValueError, TypeError or KeyError if `state` is unsound."""
        raise NotImplementedError

    def save(self, path: StrPath) -> None:
        """Write a model file. An existing file is replaced only by a complete new one."""
        kinds = (base.__name__ for base in type(self).__mro__)  # a subclass is saved as its base
        write_model(path, next(filter(KINDS.__contains__, kinds)), self.to_state())


def load(path: StrPath) -> Any:
    """Return the estimator in a model file. A file that is not sound raises `ModelFileError`."""
    kind, state = read_model(path)
    with blaming(path):
        if kind not in KINDS:
            raise ValueError(f"it holds an unknown kind of model, {kind!r:.40}")
        where = [path] if kind == "AudioIndex" else []  # its audio may have moved with it
        return resolve_name(f"fastfeat:{kind}").from_state(state, *where)


def saved_settings(params: Mapping[str, Any]) -> State:
    """Return an estimator's parameters as JSON, less those that belong to one machine or run."""
    saved = {
        name: np.asarray(value).tolist() if isinstance(value, tuple | np.ndarray) else value
        for name, value in params.items()
        if name != "n_jobs"
    }
    is_seed = isinstance(saved["random_state"], Integral)
    return saved if is_seed else {**saved, "random_state": None}


def with_tuples(saved: Mapping[str, Any]) -> State:
    """Return saved settings as parameters: JSON has made lists of their tuples."""
    return {name: tuple(x) if isinstance(x, list) else x for name, x in saved.items()}


def checked_array(
    state: Mapping[str, Any], name: str, shape: tuple[int | None, ...], dtype: DTypeLike
) -> NDArray[Any]:
    """Return `state[name]` if it is a finite array of that type and shape (None: any length)."""
    array = state[name]
    if not isinstance(array, np.ndarray) or array.dtype != dtype:
        raise ValueError(f"{name} is not an array of {np.dtype(dtype)}")
    if array.ndim != len(shape) or any(
        wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} has the shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array


@contextmanager
def replacing(path: StrPath) -> Iterator[IO[bytes]]:
    """Yield a file beside `path` that takes its place once it is whole and on disk."""
    target = Path(os.path.realpath(path))  # keep a symlink, replace what it points to
    if target.exists() and not target.is_file():  # renaming would destroy a device or a pipe
        with target.open("wb") as file:
            yield file
        return
    draft = target.with_name(f".fastfeat-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_model(path: StrPath, kind: str, state: State) -> None:
    """Write the state of an estimator of class `kind`."""
    arrays: dict[str, NDArray[Any]] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise ModelFileError(f"{path}: cannot save {value!r}, which has no array form")
        name = f"{len(arrays)}.npy"
        arrays[name] = value
        return {_ARRAY_KEY: name}

    document = {"format": "fastfeat", "version": FORMAT_VERSION, "kind": kind, "state": state}
    text = json.dumps(document, default=set_aside, indent=1)
    size = len(text) + sum(array.nbytes + 1024 for array in arrays.values())
    if size > MAX_BYTES or len(text) > MAX_DOCUMENT_BYTES:
        raise ModelFileError(f"{path}: the model is over the size limit of a model file")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)  # undated, so equal models match
        for name, array in arrays.items():
            with archive.open(name, "w") as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_model(path: StrPath) -> tuple[str, State]:
    """Return the class name and the state in a model file."""
    with Path(path).open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            document_bytes = archive.getinfo(_DOCUMENT).file_size
        except Exception as error:
            raise ModelFileError(f"{path}: not a fastfeat model file, or one cut short") from error
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES or document_bytes > MAX_DOCUMENT_BYTES:
            raise ModelFileError(f"{path}: over the limit of 2 GB of arrays and 16 MB of settings")
        with blaming(path):
            text = archive.read(_DOCUMENT)
            header = json.loads(text)
            if header.get("format") != "fastfeat":
                raise ModelFileError(f"{path}: not a fastfeat model file")
            if header["version"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path}: saved in format {header['version']}, but this fastfeat reads up to "
                    f"{FORMAT_VERSION}; upgrade fastfeat"
                )
            # Each member is handed out once, so the size limit above bounds the memory too.
            unread = {member.filename: member for member in archive.infolist()}

            def fetch(node: State) -> object:
                name = node.get(_ARRAY_KEY)
                return _read_array(archive, unread.pop(name)) if isinstance(name, str) else node

            kind, state = header["kind"], json.loads(text, object_hook=fetch)["state"]
            return kind, migrate(kind, state, header["version"])


@contextmanager
def blaming(path: StrPath) -> Iterator[None]:
    """Report whatever goes wrong while making sense of a model file as damage to that file."""
    try:
        yield
    except (ModelFileError, ImportError):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ModelFileError(f"{path}: damaged model file ({' '.join(cause.split())})") from error


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        # NumPy allocates what the header claims, before it reads.
        if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(f"{member.filename} does not hold the array that it declares")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
