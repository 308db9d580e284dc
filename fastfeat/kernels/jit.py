"""The one way that fastfeat compiles a loop with Numba, and runs a long one on threads."""

from __future__ import annotations

import inspect
import threading
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

from fastfeat.errors import naming_packages

with naming_packages():
    import numba
    from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
# Without Numba's runtime a loop cannot allocate, and slices cost no atomic reference counts.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}


def jit(function: Function) -> Function:
    """Compile a loop that Python calls. It releases the GIL, and is cached on disk if possible."""
    loop = numba.njit(**_OPTIONS)(_stamped(function))
    with suppress(RuntimeError):  # no folder is writable: compile in each process
        loop.enable_caching()

    @wraps(loop, updated=())
    def call(*arguments: Any) -> Any:
        with suppress(OSError):  # a full disk: saving failed, but the loop is now compiled
            return loop(*arguments)
        return loop(*arguments)

    return cast(Function, call)


def jit_inner(function: Function) -> Function:
    """Compile a loop that only other loops call, which takes less time. Python must not call it."""
    return numba.njit(**_INNER_OPTIONS)(_stamped(function))


def jit_inline(function: Function) -> Function:
    """Paste a function into its callers. Each level of calls optimises all beneath it again."""
    return numba.njit(inline="always", **_INNER_OPTIONS)(_stamped(function))


def run_stoppably(work: Callable[[int], Any], n_threads: int, stop: Callable[[], Any]) -> list[Any]:
    """Return `work(0)`, `work(1)`... from a thread each, while this one waits and feels Ctrl-C.

    `stop` must make the work end soon. No thread outlives the call.
    """
    name = f"fastfeat-loop-{threading.get_ident()}-"
    pool = ThreadPoolExecutor(n_threads, name)
    try:
        futures = [pool.submit(work, thread) for thread in range(n_threads)]
        while wait(futures, timeout=0.1).not_done:  # on Windows, an endless wait ignores Ctrl-C
            pass
        return [future.result() for future in futures]
    finally:
        stop()
        pool.shutdown()
        # The pool never hears of a thread whose start was interrupted, and it may never run.
        for _ in range(1000):
            if not any(thread.name.startswith(name) for thread in threading.enumerate()):
                break
            time.sleep(0.005)


def _stamped(function: Any) -> Any:
    # Numba's cache, keyed by name, misses changes to the other files that a loop calls into.
    # So the name carries a checksum of its module and of the names of the loops in sight.
    loops: Iterable[Any] = filter(is_jitted, function.__globals__.values())
    callees = [loop.__qualname__ for loop in loops]
    source = inspect.getsource(inspect.getmodule(function) or function)
    function.__qualname__ += f"_{zlib.crc32(' '.join([source, *callees]).encode()):08x}"
    return function
