"""Bringing data of any type, offset and scale into float32 without losing what it holds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]


def safe_gain(peak: float) -> float:
    """Return a power of two that keeps the squares of values up to `peak` within float32."""
    if peak == 0 or 2.0**-20 < peak < 2.0**50:
        return 1.0
    return math.ldexp(1.0, min(20 - math.frexp(peak)[1], 1000))


def finite_peak(values: NDArray[Any], name: str) -> float:
    """Return the largest magnitude in an array that holds no NaN or infinity."""
    peak = max(abs(float(values.min())), abs(float(values.max())))
    if not math.isfinite(peak):
        raise ValueError(f"{name} contains NaN or infinity; replace or remove those values")
    return peak


def to_float32(values: NDArray[Any], origin: ArrayLike, gain: ArrayLike) -> Floats:
    """Return `(values - origin) * gain` in C order, rounding only at the end."""
    out = np.empty(values.shape, np.float32)
    if np.all(np.equal(gain, 1)):
        return np.subtract(values, origin, out=out)
    scaled = np.multiply(values, gain, dtype=np.result_type(values, np.float64))
    return np.subtract(scaled, np.multiply(origin, gain, dtype=np.float64), out=out)
