"""Checks of estimator settings. Each returns the value in its plain form."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from fastfeat.errors import SettingError
from fastfeat.kernels.threads import thread_count


def whole(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    """Check a whole number in a closed range."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_whole and least <= value <= most):
        raise SettingError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


def number(name: str, value: Any, least: float = 0, most: float = 1e30) -> float:
    """Check a number in a closed range."""
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise SettingError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Check one of some names."""
    if not isinstance(value, str) or value not in options:
        raise SettingError(f"{name} must be one of {', '.join(options)}, not {value!r}")
    return value


def lengths(name: str, value: Any, counts: Collection[int] = (2,)) -> tuple[int, ...]:
    """Check a shape."""
    if not isinstance(value, tuple | list | np.ndarray) or len(value) not in counts:
        wanted = " or ".join(map(str, counts))
        raise SettingError(f"{name} must be {wanted} whole numbers, not {value!r}")
    return tuple(whole(f"each length of {name}", length) for length in value)


def pair(name: str, value: Any) -> tuple[int, int]:
    """Check (rows, columns)."""
    rows, columns = lengths(name, value)
    return rows, columns


def steps(stride: Any) -> tuple[int, int]:
    """Check a stride: one number, or (rows, columns)."""
    return pair("stride", (stride, stride) if np.isscalar(stride) else stride)


def threads(n_jobs: Any) -> int:
    """Check `n_jobs`, and return the number of threads."""
    if n_jobs is not None and not isinstance(n_jobs, Integral):
        raise SettingError(f"n_jobs must be a whole number or None, not {n_jobs!r}")
    return thread_count(None if n_jobs is None else int(n_jobs))


def seed(random_state: Any) -> Any:
    """Check `random_state`, without drawing from it."""
    is_seed = isinstance(random_state, Integral) and int(random_state) >= 0
    if not is_seed and not isinstance(random_state, Generator | RandomState | None):
        raise SettingError(
            f"random_state must be None, a whole number from 0 or a generator, not {random_state!r}"
        )
    return random_state


def generator(random_state: Any) -> Generator:
    """As in scikit-learn, None draws on NumPy's global state."""
    source = seed(random_state)
    if source is None or isinstance(source, RandomState):
        source = (source or np.random).randint(2**31)
    return np.random.default_rng(source)
