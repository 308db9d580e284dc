"""Python threads for work that releases the GIL."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from fastfeat import checks
from fastfeat.errors import SettingError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CGROUP = Path("/sys/fs/cgroup")


@cache
def _allowed_cores() -> int:
    """Return the cores of this process's affinity, or fewer under a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        with suppress(OSError, ValueError):  # no quota is "max" in one, and -1 in the other
            quota, period = map(int, " ".join((_CGROUP / x).read_text() for x in names).split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def thread_count(n_jobs: int | None = None) -> int:
    """Resolve `n_jobs`. None: what affinity, quota and OMP_NUM_THREADS allow; -1: every core."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(_allowed_cores(), int(limit) if limit.isdecimal() and int(limit) else 2**31)
    if not checks.whole("n_jobs", n_jobs, least=-(2**31)):
        raise SettingError("n_jobs cannot be 0; use None for all the allowed cores")
    return int(n_jobs if n_jobs > 0 else max(1, _allowed_cores() + 1 + n_jobs))


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Generator[Result]:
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
