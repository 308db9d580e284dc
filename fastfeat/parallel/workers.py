"""Share many small tasks between this process and some helpers.

Threads take turns at Python's share of a task, and on short clips two are slower than one.
The helpers are plain subprocesses: multiprocessing's would run the user's script again, and loky's
start more slowly, cannot be started from a multiprocessing pool, and outlive a killed parent.
"""

from __future__ import annotations

import os
import pickle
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
from subprocess import PIPE, Popen
from tempfile import TemporaryFile
from typing import Any

from fastfeat.parallel.threads import map_in_threads

Function = Callable[[Any], Any]

# In a frozen or embedded Python, the executable is somebody's application.
CAN_START = Path(sys.executable or "").name.lower().startswith("python")
_PATIENCE_SECONDS = 0.05  # a job that ends sooner starts no helper
_CHUNK_SECONDS = 0.2
_LONGEST_CHUNK = 64  # about two chunks a process wait for the consumer
_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "PYTHONFAULTHANDLER": "1",  # a crash in compiled code leaves a traceback too
    # Or glibc gives each clip's memory back to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}


class _Worker:
    """A helper process. It starts with its first call, and runs until it fails or is closed."""

    def __init__(self) -> None:
        self.is_closed = False
        self._lock = threading.Lock()
        self._process: Any = None
        self._function: Function | None = None

    def call(self, function: Function, items: list[Any]) -> list[Any]:
        with self._lock:
            if self.is_closed:
                raise ChildProcessError("it was closed")
            request = pickle.dumps((None if function is self._function else function, items), -1)
            if not self._process:
                # Not our own stderr, where Ctrl-C would leave a traceback for each helper.
                self._log = TemporaryFile()  # noqa: SIM115
                path = os.pathsep.join(map(str, sys.path))
                self._process = Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=self._log,
                    pipesize=2**19,  # each refill waits for the GIL
                    env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": path},
                )
            process, self._function = self._process, function
            try:
                process.stdin.write(request)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                process.communicate()  # it may still be writing its traceback
                self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 8000))
                ending = self._log.read().decode(errors="replace")
                raise ChildProcessError(f"exit status {process.returncode}\n{ending}") from None

    def close(self) -> None:
        self.is_closed = True
        if self._process:
            self._process.kill()
        with self._lock:  # a call under way has now failed, or has only just started the process
            if self._process:
                with suppress(OSError), self._log, self._process:
                    self._process.kill()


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
        What a helper fails at is done here, so a fault of the task itself is raised as it is.
        """
        self._workers[:] = [worker for worker in self._workers if not worker.is_closed]
        self._workers += [_Worker() for _ in range(n_processes - 1 - len(self._workers))]
        idle: SimpleQueue[_Worker | None] = SimpleQueue()
        idle.put(None)  # this process
        failures: list[str] = []
        size = 1

        def work(worker: _Worker | None, chunk: list[Any]) -> list[Any] | None:
            try:
                return worker.call(function, chunk) if worker else list(map(here, chunk))
            except Exception as error:
                if not worker:
                    raise
                if not worker.is_closed:
                    failures.append(f"a helper process failed, so the work takes longer: {error}")
                    worker.close()
                return None
            finally:
                if not (worker and worker.is_closed):
                    idle.put(worker)

        def run(chunk: list[Any]) -> list[Any]:
            nonlocal size
            worker, started = idle.get(), time.perf_counter()
            if (results := work(worker, chunk)) is None:
                return run(chunk)
            fitting = int(_CHUNK_SECONDS * len(chunk) / (time.perf_counter() - started + 1e-6))
            size = max(1, min(fitting, 2 * len(chunk), _LONGEST_CHUNK))
            return results

        remaining = iter(items)
        chunks = iter(lambda: list(islice(remaining, size)), [])
        helpers = self._workers[: n_processes - 1]
        timers = [threading.Timer(_PATIENCE_SECONDS, work, [worker, []]) for worker in helpers]
        try:
            for timer in timers:
                timer.daemon = True
                timer.start()
            with closing(map_in_threads(run, chunks, n_processes)) as finished:
                for results in finished:
                    while failures:
                        warnings.warn(failures.pop(), RuntimeWarning, stacklevel=2)
                    yield from results
        except BaseException:
            self.close()  # nobody waits for what they are doing
            raise
        finally:
            for timer in timers:
                timer.cancel()


def _close(workers: list[_Worker]) -> None:
    while workers:
        workers.pop().close()


if __name__ == "__main__":
    task: Any = None
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a library prints must stay out of the answers
        while True:  # until the parent has gone, and reading fails
            new_task, chunk = pickle.load(sys.stdin.buffer)
            task = new_task or task
            answers.write(pickle.dumps(list(map(task, chunk)), -1))
            answers.flush()
