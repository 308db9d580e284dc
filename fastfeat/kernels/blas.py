"""Limit BLAS, whose threads ignore `n_jobs` and spin while ours are busy.

Some libraries have one limit for the process, and others one for each thread. Either way a limit
is the lowest that its holders ask for, and the user's own when there is no holder.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy  # noqa: F401  # loads its BLAS before we look for it
from threadpoolctl import LibController, ThreadpoolController


class _Library:
    """A loaded BLAS."""

    def __init__(self, controller: LibController) -> None:
        self._get, self._set = controller.get_num_threads, controller.set_num_threads
        self._changed: dict[int | None, tuple[int, int]] = {}  # thread: the user's limit, and ours
        if controller.internal_api != "openblas":
            self._is_shared = self._reaches_other_threads()
        elif controller.threading_layer == "openmp" and hasattr(
            library := controller.dynlib, "omp_set_num_threads"
        ):
            self._get, self._set = library.omp_get_max_threads, library.omp_set_num_threads
            self._is_shared = False
        else:
            # Not through threadpoolctl, which from 3.8 obeys only the first thread to set a limit.
            names = (name.replace("_get_", "_set_") for name in controller.check_symbols)
            self._set = next(filter(None, (getattr(controller.dynlib, n, None) for n in names)))
            self._is_shared = True

    def update(self) -> None:
        """Set the limit that applies to the calling thread."""
        scope = None if self._is_shared else threading.get_ident()
        counts = [count for thread, count in _holders.values() if scope in (None, thread)]
        current = self._get()
        users, ours = self._changed.get(scope, (current, current))
        if current != ours:  # the user has set another meanwhile
            users = current
        wanted = min(counts, default=users)
        if wanted != current:
            self._changed[scope] = users, wanted  # first, in case of Ctrl-C
            self._set(wanted)
        self._changed[scope] = users, self._get()  # the library may have capped it
        if not counts:
            del self._changed[scope]

    def _reaches_other_threads(self) -> bool:
        """Try a limit: for MKL the answer depends on the version of threadpoolctl."""
        before = self._get()
        thread = threading.Thread(target=self._set, args=[2 if before == 1 else 1])
        thread.start()
        thread.join()
        if is_shared := self._get() != before:
            self._set(before)
        return is_shared


_lock = threading.RLock()
_holders: dict[object, tuple[int, int]] = {}  # the thread and the count of each
_libraries: dict[str, _Library] = {}


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Give BLAS `count` threads, or fewer while another holder of the same limit asks for fewer."""
    holder = object()
    try:
        with _lock:
            _find_libraries("scipy.linalg.cython_blas" in sys.modules)
            _holders[holder] = threading.get_ident(), count
            _update()
        yield
    finally:
        with _lock:
            _holders.pop(holder, None)
            _update()


@cache
def _find_libraries(has_scipy: bool) -> None:
    """Search once more when SciPy has brought its own BLAS: a search takes milliseconds."""
    for controller in ThreadpoolController().select(user_api="blas").lib_controllers:
        if controller.filepath not in _libraries:
            _libraries[controller.filepath] = _Library(controller)


def _update() -> None:
    for library in _libraries.values():
        library.update()


def _forget_other_threads() -> None:
    global _lock, _holders
    _lock = threading.RLock()
    _holders = {key: held for key, held in _holders.items() if held[0] == threading.get_ident()}
    _update()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
