"""Run one task for each clip: on local cores or a cluster, through the cache, past bad files."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fastfeat.audio.listener import Effort
from fastfeat.audio.reading import Clip, Excerpt, clip_name
from fastfeat.errors import AudioError, AudioWarning, SettingError
from fastfeat.kernels.blas import blas_threads
from fastfeat.parallel.cache import DiskCache, Memo, MemoryCache, content_key
from fastfeat.parallel.threads import map_in_threads, thread_count
from fastfeat.parallel.workers import CAN_START, Workers
from fastfeat.storage import State, StrPath

Progress = Callable[[str, int, int], None]
Task = Callable[..., State]  # of a clip, an Effort and perhaps a Memo

TRAINING_MEMORY = 300 * 2**20
CLIPS_PER_PROCESS = 12  # threads are done with fewer before a process has started
_MOST_PROCESSES = 32  # each takes about 100 MB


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

    def __call__(self, item: tuple[Clip, Memo | None]) -> tuple[State | AudioError, Any]:
        clip, memo = item
        compute = partial(self.task, clip, self.effort, *([memo] if memo else []))
        try:
            content = self.key and content_key(clip)
            result = (
                self.disk.get([self.key, content], compute) if self.disk and content else compute()
            )
        except AudioError as error:
            return error.with_traceback(None), {}  # its frames hold the decoded audio
        return result, memo.new if memo else {}


class Runner:
    """The cores, caches, progress and error policy of one job."""

    def __init__(
        self,
        n_jobs: int | None = None,
        on_error: str = "raise",
        cache: StrPath | None = None,
        progress: Progress | None = None,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise SettingError(f"on_error cannot be {on_error!r}; it must be 'raise' or 'skip'")
        self.n_threads = thread_count(n_jobs)
        self.on_error = on_error
        self.disk = None if cache is None else DiskCache(cache)
        self.memory = MemoryCache(TRAINING_MEMORY)
        self.progress = progress or _no_progress
        self.skipped: dict[Hashable, AudioError] = {}
        self._workers = Workers()

    def release(self) -> None:
        """Free the memory of the kept spectrograms and of the helper processes."""
        self.memory = MemoryCache()
        self._workers.close()

    def attempt(
        self,
        title: str,
        task: Task,
        clips: Sequence[Clip],
        key: Callable[[], str] | None = None,
        remembers: bool = False,
    ) -> Generator[State | AudioError]:
        """Yield each clip's result or error, in order, and warn of the result's "notes".

        `key` returns a hash of all that the result depends on besides the clip. Without it
        nothing is kept on disk. A task that `remembers` is also given the clip's `Memo`.
        """
        attempt = _Attempt(task, self.disk, key() if key and self.disk else None, Effort())
        stop = threading.Event()
        results = self._map(attempt, clips, remembers, stop)
        self.progress(title, 0, len(clips))
        try:
            with blas_threads(1), closing(results):
                for index, (result, new) in enumerate(results):
                    clip = clips[index]
                    self.memory.keep(clip_identity(clip), new)
                    name = f"clip {index}" if isinstance(clip, tuple) else clip_name(clip)
                    if isinstance(result, AudioError):
                        result = AudioError(name, result.reason)
                    else:
                        for note in result.get("notes", ()):
                            warnings.warn(f"{name}: {note}", AudioWarning, stacklevel=2)
                    self.progress(title, index + 1, len(clips))
                    yield result
        finally:
            stop.set()

    def each(
        self,
        title: str,
        task: Task,
        clips: Sequence[Clip],
        key: Callable[[], str] | None = None,
        remembers: bool = False,
    ) -> Iterator[tuple[int, State]]:
        """Yield the index and result of each good clip; raise for a bad one, or name it once."""
        with closing(self.attempt(title, task, clips, key, remembers)) as results:
            for index, result in enumerate(results):
                if not isinstance(result, AudioError):
                    yield index, result
                elif self.on_error == "raise":
                    raise result
                elif self.skipped.setdefault(clip_identity(clips[index]), result) is result:
                    warnings.warn(f"skipped {result}", AudioWarning, stacklevel=2)

    def _map(
        self, attempt: _Attempt, clips: Sequence[Clip], remembers: bool, stop: threading.Event
    ) -> Generator[Any]:
        if client := _dask_client():
            from fastfeat.parallel.cluster import map_on_cluster  # Dask is an extra

            far = ((_absolute(clip), Memo() if remembers else None) for clip in clips)
            return map_on_cluster(attempt, far, client)
        items = (
            (clip, self.memory.memo(clip_identity(clip)) if remembers else None) for clip in clips
        )
        n_processes = min(self.n_threads, _MOST_PROCESSES)
        if CAN_START and 1 < n_processes <= len(clips) // CLIPS_PER_PROCESS:
            here = replace(attempt, effort=Effort(1, stop))
            return self._workers.map(attempt, here, items, n_processes)
        n_threads = max(1, min(self.n_threads, len(clips)))
        effort = Effort(self.n_threads // n_threads, stop)  # spare threads go to a clip's segments
        return map_in_threads(replace(attempt, effort=effort), items, n_threads)


def _dask_client() -> Any:
    from joblib.parallel import get_active_backend  # a helper process has no use for joblib

    return getattr(get_active_backend()[0], "client", None)


def _no_progress(title: str, done: int, total: int) -> None:
    pass


def _absolute(clip: Clip) -> Clip:
    # A worker has its own working directory.
    if isinstance(clip, Excerpt):
        return replace(clip, path=Path(clip.path).absolute())
    return Path(clip).absolute() if isinstance(clip, str | os.PathLike) else clip
