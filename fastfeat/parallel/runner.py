"""Run one task for each input: on local cores or a cluster, through the cache, past bad files."""

from __future__ import annotations

import re
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

from fastfeat import checks
from fastfeat.errors import AudioError, AudioWarning
from fastfeat.kernels.blas import blas_threads
from fastfeat.parallel.cache import DiskCache, digest
from fastfeat.parallel.threads import map_in_threads, thread_count
from fastfeat.parallel.workers import CAN_START, Workers
from fastfeat.storage import State, StrPath

Progress = Callable[[str, int, int], None]
Result = TypeVar("Result")

CLIPS_PER_PROCESS = 12  # threads are done with fewer before a process has started
_MOST_ALIKE = 10  # warnings of one kind, after which they are counted
_MOST_PROCESSES = 32  # each takes about 100 MB


@dataclass
class Input:
    """What a task works on. The runner says how it may work, and passes on what it notes."""

    name: str
    n_threads: int = 1
    stop: threading.Event | None = None
    damage: str | None = None  # why only a part could be read
    notes: list[str] = field(default_factory=list)

    def check(self) -> None:
        """Raise if nobody waits for the result any longer."""
        if self.stop and self.stop.is_set():
            raise CancelledError

    def content_key(self) -> str | None:
        """Return a hash of the contents, or None if there are none to read."""
        return None

    def portable(self) -> Self:
        """Return the input as a process with another working directory can find it."""
        return self


class Cached(NamedTuple, Generic[Result]):
    """A task's type of result, a dataclass, and all that it depends on besides the input."""

    kind: type[Result]
    key: Callable[[], Any]


class _Outcome(NamedTuple):
    result: Any
    damage: str | None
    notes: list[str]


@dataclass(frozen=True)
class _Attempt:
    """A task that goes through the disk cache, and returns an input's error as its result."""

    task: Callable[[Any], Any]
    cache: tuple[DiskCache, type, str] | None
    n_threads: int = 1
    stop: threading.Event | None = None

    def __call__(self, given: Input) -> _Outcome:
        item = replace(given, n_threads=self.n_threads, stop=self.stop, notes=[])

        def compute() -> State:
            return {"result": vars(self.task(item)), "remarks": [item.damage, item.notes]}

        try:
            with blas_threads(1):
                if not (self.cache and (content := item.content_key())):
                    return _Outcome(self.task(item), item.damage, item.notes)
                disk, kind, key = self.cache
                state = disk.get([key, content], compute)
                return _Outcome(kind(**state["result"]), *state["remarks"])
        except AudioError as error:  # a new one, since the frames of this one hold the audio
            return _Outcome(AudioError(item.name, error.reason), None, [])


class Runner:
    """How one job runs: its cores, its cache, its progress, and what a bad clip does to it.

    `on_error` is "raise", "skip", or "strict", which also refuses a clip that is partly damaged.
    """

    def __init__(
        self,
        n_jobs: int | None = None,
        on_error: str = "raise",
        cache: StrPath | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.on_error = checks.choice("on_error", on_error, ("raise", "skip", "strict"))
        self.n_threads = thread_count(n_jobs)
        self.disk = None if cache is None else DiskCache(Path(cache).absolute())
        if self.disk:
            self.disk.directory.mkdir(parents=True, exist_ok=True)
        self.progress = progress or (lambda title, done, total: None)
        self.skipped: dict[str, AudioError] = {}
        self._warned: set[str] = set()
        self._kinds: Counter[str] = Counter()
        self._unsaid: dict[str, list[str]] = {}
        self._workers = Workers()

    def release(self) -> None:
        """End the helper processes, which frees their memory."""
        self._workers.close()

    def warn(self, message: str, kind: str | None = None) -> None:
        """Warn once, however many passes meet the same clip. Of one kind, only the first few."""
        if message not in self._warned:
            self._warned.add(message)
            self._kinds[kind := re.sub(r"\d+", "N", kind or message)] += 1
            if self._kinds[kind] <= _MOST_ALIKE:
                warnings.warn(message, AudioWarning, stacklevel=2)
            else:
                self._unsaid.setdefault(kind, []).append(message)

    def attempt(
        self,
        title: str,
        task: Callable[[Any], Result],
        inputs: Sequence[Input],
        cached: Cached[Result] | None = None,
    ) -> Generator[Result | AudioError]:
        """Yield each input's result or error, in order, and warn of what the task noted."""
        cache = (self.disk, cached.kind, digest(cached.key())) if self.disk and cached else None
        stop = threading.Event()
        self.progress(title, 0, len(inputs))
        try:
            with closing(self._map(_Attempt(task, cache), inputs, stop)) as outcomes:
                for done, (result, damage, notes) in enumerate(outcomes, 1):
                    name = inputs[done - 1].name
                    self.progress(title, done, len(inputs))
                    if damage and self.on_error == "strict":
                        yield AudioError(name, damage.partition(";")[0])
                        continue
                    for note in filter(None, [damage, *notes]):
                        self.warn(f"{name}: {note}", note)
                    yield result
            while self._unsaid:
                first, *others = self._unsaid.popitem()[1]
                more = f" (and the same for {len(others):,} more)" if others else ""
                warnings.warn(first + more, AudioWarning, stacklevel=2)
        finally:
            stop.set()

    def each(
        self,
        title: str,
        task: Callable[[Any], Result],
        inputs: Sequence[Input],
        cached: Cached[Result] | None = None,
    ) -> Iterator[tuple[int, Result]]:
        """Yield the index and result of each good input; raise for a bad one, or name it."""
        with closing(self.attempt(title, task, inputs, cached)) as results:
            for index, result in enumerate(results):
                if not isinstance(result, AudioError):
                    yield index, result
                elif self.on_error != "skip":
                    raise result
                else:
                    self.warn(
                        f"skipped {self.skipped.setdefault(result.clip, result)}", result.reason
                    )

    def _map(
        self, attempt: _Attempt, inputs: Sequence[Input], stop: threading.Event
    ) -> Generator[_Outcome]:
        if client := _dask_client():
            from fastfeat.parallel.cluster import map_on_cluster  # Dask is an extra

            portable: Iterable[Input] = (item.portable() for item in inputs)
            return map_on_cluster(attempt, portable, client)
        n_processes = min(self.n_threads, _MOST_PROCESSES)
        if CAN_START and 1 < n_processes <= len(inputs) // CLIPS_PER_PROCESS:
            return self._workers.map(attempt, replace(attempt, stop=stop), inputs, n_processes)
        n_threads = max(1, min(self.n_threads, len(inputs)))
        spare = self.n_threads // n_threads  # these go to a clip's segments
        return map_in_threads(replace(attempt, n_threads=spare, stop=stop), inputs, n_threads)


def _dask_client() -> Any:
    """Return the client that joblib is set to use, if any."""
    if not sys.modules.get("joblib"):  # whoever chose a cluster has imported it
        return None
    from joblib.parallel import get_active_backend

    return getattr(get_active_backend()[0], "client", None)
