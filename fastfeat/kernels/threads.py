"""Python threads for work that releases the GIL."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _allowed_cores() -> int:
    from joblib import cpu_count  # knows affinity and container quotas

    return cpu_count()


def thread_count(n_jobs: int | None = None) -> int:
    """Resolve `n_jobs`. None: what affinity, quota and OMP_NUM_THREADS allow; -1: every core."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(_allowed_cores(), int(limit) if limit.isdecimal() and int(limit) else 2**31)
    if n_jobs == 0:
        raise ValueError("n_jobs cannot be 0; use None for all the allowed cores")
    return n_jobs if n_jobs > 0 else max(1, _allowed_cores() + 1 + n_jobs)


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Yield results in order, running only a few items ahead so that memory stays bounded."""
    if n_threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(n_threads)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Return the idle threads of a process: a forked child has none of its parent's."""
    return ThreadPoolExecutor(1024, "fastfeat")


def run_in_threads(
    function: Callable[[Item], object], items: Sequence[Item], n_threads: int
) -> None:
    """Call `function` on every item, starting them in order.

    For short tasks: the caller works too, and its helpers outlive the call.
    """
    waiting = deque(items)

    def work() -> None:
        try:
            while True:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                function(item)
        finally:
            waiting.clear()  # an error or Ctrl-C stops the other threads too

    helpers = [_helpers(os.getpid()).submit(work) for _ in range(min(n_threads, len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


class _OneBlasThread:
    """Keeps NumPy's BLAS on the calling thread while any thread is inside the block.

    Its own threads ignore `n_jobs`, and spin for seconds on a busy machine. The limit is
    process-wide, so the first thread in sets it and the last one out lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = threading.Lock(), 0, ExitStack()
        self._libraries = cache(ThreadpoolController)

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(self._libraries().limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


one_blas_thread = _OneBlasThread()
