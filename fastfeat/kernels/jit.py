"""The one way that fastfeat compiles a loop with Numba."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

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
    return loop


def jit_inner(function: Function) -> Function:
    """Compile a loop that only other loops call, which takes less time. Python must not call it."""
    return numba.njit(**_INNER_OPTIONS)(_stamped(function))


def jit_inline(function: Function) -> Function:
    """Paste a function into its callers. Each level of calls optimises all beneath it again."""
    return numba.njit(inline="always", **_INNER_OPTIONS)(_stamped(function))


def _stamped(function: Any) -> Any:
    # Numba's cache, keyed by name, misses changes to the other files that a loop calls into.
    # So the name carries a checksum of its module and of the names of the loops in sight.
    loops: Iterable[Any] = filter(is_jitted, function.__globals__.values())
    callees = [loop.__qualname__ for loop in loops]
    source = inspect.getsource(inspect.getmodule(function) or function)
    function.__qualname__ += f"_{zlib.crc32(' '.join([source, *callees]).encode()):08x}"
    return function
