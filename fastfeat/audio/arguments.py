"""Checks of the arguments that the transforms share."""

from __future__ import annotations

import math
from functools import partial
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfeat.patches.settings import whole

checked_count = partial(whole, most=2**20)


def checked_samples(samples: ArrayLike) -> NDArray[np.float32]:
    """Return mono samples as contiguous float32."""
    array = np.asarray(samples)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"samples must be a 1-D array of real numbers, not {array.dtype} of shape "
            f"{array.shape}; read_audio((samples, rate)) mixes channels to mono"
        )
    with np.errstate(over="ignore"):
        floats = np.ascontiguousarray(array, np.float32)
    if not np.isfinite(floats).all():
        raise ValueError("samples must be finite, and within the range of float32")
    return floats


def checked_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    """Return a finite number above zero."""
    if not isinstance(value, Real) or not (0 < float(value) < math.inf or (or_zero and value == 0)):
        raise ValueError(f"{name} must be a number above 0, not {value!r}")
    return float(value)
