"""Share many small tasks between this process and some helpers.

Threads take turns at Python's share of a task, and on short clips two are slower than one.
The helpers are plain subprocesses: multiprocessing's would run the user's script again, cannot be
started from its own pools, and would each print a traceback on Ctrl-C.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from fastfeat.parallel.threads import map_in_threads

Function = Callable[[Any], Any]

# In a frozen or embedded Python, the executable is somebody's application.
CAN_START = Path(sys.executable or "").name.lower().startswith("python")
_PATIENCE_SECONDS = 0.05  # a job that ends sooner starts no helper
_CHUNK_SECONDS = 0.2
_LONGEST_CHUNK = 64
_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
    # Or glibc gives each clip's memory back to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}


class _Worker:
    """A helper process. It starts with its first call, and runs until `close`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None
        self._function: Function | None = None
        self._is_closed = False

    def call(self, function: Function, items: list[Any]) -> list[Any]:
        with self._lock:
            process = self._process or self._start()
            is_known, self._function = function is self._function, function
            request = pickle.dumps((None if is_known else function, items), pickle.HIGHEST_PROTOCOL)
            process.stdin.write(request)
            process.stdin.flush()
            return pickle.load(process.stdout)

    def close(self) -> None:
        self._is_closed = True
        if self._process:
            self._process.kill()
        with self._lock:  # a call under way has now failed, or has only just started the process
            if self._process:
                with suppress(OSError), self._process:
                    self._process.kill()

    def _start(self) -> Any:
        if self._is_closed:
            raise EOFError
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=2**19,  # each refill waits for the GIL
            env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        return self._process


class Workers:
    """Helper processes, kept from one job to the next."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []
        weakref.finalize(self, _close, self._workers)

    def close(self) -> None:
        """End the helpers. A later job starts new ones."""
        _close(self._workers)

    def map(
        self, function: Function, here: Function, items: Iterable[Any], n_processes: int
    ) -> Generator[Any]:
        """Yield results in order. `here` is `function` as this process runs it.

        Work begins here at once, and each helper joins in when it has loaded the function.
        """
        self._workers += [_Worker() for _ in range(n_processes - 1 - len(self._workers))]
        idle: SimpleQueue[_Worker | None] = SimpleQueue()
        idle.put(None)  # this process
        failures: list[Exception] = []
        size = 1

        def enlist(worker: _Worker) -> None:
            try:
                worker.call(function, [])
                idle.put(worker)
            except Exception as error:
                failures.append(error)

        def run(chunk: list[Any]) -> list[Any]:
            nonlocal size
            worker, started = idle.get(), time.perf_counter()
            try:
                results = worker.call(function, chunk) if worker else list(map(here, chunk))
            except Exception as error:
                if not worker:
                    idle.put(None)
                    raise
                failures.append(error)
                return run(chunk)  # if the fault is the task's, it is raised here in the end
            idle.put(worker)
            fitting = int(_CHUNK_SECONDS * len(chunk) / (time.perf_counter() - started + 1e-6))
            size = max(1, min(fitting, 2 * len(chunk), _LONGEST_CHUNK))
            return results

        remaining = iter(items)
        chunks = iter(lambda: list(islice(remaining, size)), [])
        timers = [
            threading.Timer(_PATIENCE_SECONDS, enlist, [worker])
            for worker in self._workers[: n_processes - 1]
        ]
        try:
            for timer in timers:
                timer.daemon = True
                timer.start()
            with closing(map_in_threads(run, chunks, n_processes)) as finished:
                for results in finished:
                    yield from results
        except BaseException:
            self.close()  # nobody waits for what they are doing
            raise
        finally:
            for timer in timers:
                timer.cancel()
        if failures:
            self.close()
            message = f"a helper process failed ({failures[0]!r}), so the work took longer"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _close(workers: list[_Worker]) -> None:
    while workers:
        workers.pop().close()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the answers
    function: Any = None
    while True:  # until the parent has gone, and reading fails
        new, items = pickle.load(sys.stdin.buffer)
        function = new or function
        answers.write(pickle.dumps(list(map(function, items)), pickle.HIGHEST_PROTOCOL))
        answers.flush()


if __name__ == "__main__":
    _serve()
