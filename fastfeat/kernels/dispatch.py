"""Choosing the kernel set: the fastest that the CPU can run, or the one FASTFEAT_ISA names."""

from __future__ import annotations

import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_ssize_t, c_void_p
from functools import cache
from importlib import import_module
from types import ModuleType

from fastfeat.errors import SettingError
from fastfeat.kernels import _baseline

Matmul = Callable[..., None]
_ROWS = c_void_p, c_void_p, c_ssize_t  # data, index, stride
_MATMUL = CFUNCTYPE(None, *_ROWS, c_ssize_t, *_ROWS, *_ROWS, c_ssize_t, c_ssize_t, c_ssize_t)


@cache
def runnable_sets() -> tuple[str, ...]:
    """Name the kernel sets that this CPU can run, fastest first."""
    return _baseline.runnable()


def has_spare_adders() -> bool:
    """Tell whether this CPU gains from trading multiplications for additions."""
    return _baseline.spare_adders()


def kernel_set() -> str:
    """Name the kernel set in use."""
    runnable = runnable_sets()
    name = os.environ.get("FASTFEAT_ISA", "").strip().lower() or runnable[0]
    if name not in runnable:
        raise SettingError(
            f"FASTFEAT_ISA={name}: not a kernel set that this CPU can run; "
            f"unset it or choose from {', '.join(runnable)}"
        )
    return name


def kernels() -> ModuleType:
    """Return the compiled module in use. Objects of one module do not work with another."""
    return _load(kernel_set())


def matmul_pointer() -> Matmul:
    """Return csrc/matmul.pxi's product. Pass it to a loop: Numba caches no global pointer."""
    return _MATMUL(kernels().matmul_address())


@cache
def _load(name: str) -> ModuleType:
    return import_module(f"fastfeat.kernels._{name}")
