"""Run one task for each clip: on threads or a cluster, through the cache, past bad files."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from joblib.parallel import get_active_backend

from fastfeat.audio.listener import Effort
from fastfeat.audio.reading import Clip, Excerpt, clip_name
from fastfeat.errors import AudioError, AudioWarning, SettingError
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.threads import map_in_threads, thread_count
from fastfeat.models.cache import DiskCache, MemoryCache, content_key
from fastfeat.storage import State, StrPath

Progress = Callable[[str, int, int], None]
Task = Callable[[Clip, Effort], State]

TRAINING_MEMORY = 300 * 2**20


def clip_identity(clip: Clip) -> Hashable:
    """Return what tells a clip from the others for as long as it exists."""
    return id(clip) if isinstance(clip, tuple) else clip_name(clip)


@dataclass
class _Attempt:
    """A task that goes through the disk cache and returns a clip's error instead of raising it."""

    task: Task
    disk: DiskCache | None
    key: str | None
    effort: Effort

    def __call__(self, clip: Clip) -> State | AudioError:
        compute = partial(self.task, clip, self.effort)
        try:
            if self.disk and self.key and (content := content_key(clip)):
                return self.disk.get([self.key, content], compute)
            return compute()
        except AudioError as error:
            return error.with_traceback(None)  # its frames hold the decoded audio


class Runner:
    """The threads, caches, progress and error policy of one job."""

    def __init__(
        self,
        n_jobs: int | None = None,
        on_error: str = "raise",
        cache: StrPath | None = None,
        progress: Progress | None = None,
        memory: int = TRAINING_MEMORY,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise SettingError(f"on_error cannot be {on_error!r}; it must be 'raise' or 'skip'")
        self.n_threads = thread_count(n_jobs)
        self.on_error = on_error
        self.disk = None if cache is None else DiskCache(cache)
        self.memory = MemoryCache(memory)
        self.progress = progress or _no_progress
        self.skipped: dict[Hashable, AudioError] = {}

    def attempt(
        self, title: str, task: Task, clips: Sequence[Clip], key: Callable[[], str] | None = None
    ) -> Iterator[State | AudioError]:
        """Yield each clip's result or error, in order, and warn of the result's "notes".

        `key` returns a hash of all that the result depends on besides the clip. Without it
        nothing is kept on disk.
        """
        client = getattr(get_active_backend()[0], "client", None)  # joblib's Dask backend has one
        # Spare threads go to the segments of a recording.
        inner_threads = 1 if client else max(1, self.n_threads // max(1, len(clips)))
        stop = None if client else threading.Event()
        disk_key = key() if key and self.disk else None
        attempt = _Attempt(task, self.disk, disk_key, Effort(inner_threads, stop))
        if client:
            from fastfeat.models.cluster import map_on_cluster  # Dask is an extra

            results: Any = map_on_cluster(attempt, map(_absolute, clips), client)
        else:
            results = map_in_threads(attempt, clips, max(1, min(self.n_threads, len(clips))))
        self.progress(title, 0, len(clips))
        try:
            with blas_threads(1), closing(results):
                for index, (clip, result) in enumerate(zip(clips, results, strict=True)):
                    name = f"clip {index}" if isinstance(clip, tuple) else clip_name(clip)
                    if isinstance(result, AudioError):
                        result = AudioError(name, result.reason)
                    else:
                        for note in result.get("notes", ()):
                            warnings.warn(f"{name}: {note}", AudioWarning, stacklevel=2)
                    self.progress(title, index + 1, len(clips))
                    yield result
        finally:
            if stop:
                stop.set()

    def each(
        self, title: str, task: Task, clips: Sequence[Clip], key: Callable[[], str] | None = None
    ) -> Iterator[tuple[int, State]]:
        """Yield the index and result of each good clip; raise for a bad one, or name it once."""
        with closing(self.attempt(title, task, clips, key)) as results:  # type: ignore[type-var]
            for index, result in enumerate(results):
                if not isinstance(result, AudioError):
                    yield index, result
                elif self.on_error == "raise":
                    raise result
                elif self.skipped.setdefault(clip_identity(clips[index]), result) is result:
                    warnings.warn(f"skipped {result}", AudioWarning, stacklevel=2)


def _no_progress(title: str, done: int, total: int) -> None:
    pass


def _absolute(clip: Clip) -> Clip:
    # A worker has its own working directory.
    if isinstance(clip, Excerpt):
        return replace(clip, path=Path(clip.path).absolute())
    return Path(clip).absolute() if isinstance(clip, str | os.PathLike) else clip
