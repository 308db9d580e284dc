"""Bringing data of any type, offset and scale into float32 without losing what it holds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

LARGEST = 2.0**50  # squares of values up to this, and their sums, fit in float32


def safe_gain(peak: float, most: float = LARGEST) -> float:
    """Return a power of two that keeps the squares of values up to `peak` within float32."""
    if peak == 0 or 2.0**-20 < peak < most:
        return 1.0
    return math.ldexp(1.0, min(20 - math.frexp(peak)[1], 1000))


def finite_peak(values: NDArray[Any], name: str) -> float:
    """Return the largest magnitude in an array that holds no NaN or infinity."""
    peak = max(abs(float(values.min())), abs(float(values.max())))
    if not math.isfinite(peak):
        raise ValueError(f"{name} contains NaN or infinity; replace or remove those values")
    return peak


def low_magnitude(magnitudes: NDArray[Any]) -> float:
    """Return the lowest decile of those above zero: a scale that far values do not set."""
    above = np.sort(magnitudes[magnitudes > 0])
    return float(above[len(above) // 10]) if len(above) else 0.0


def to_float32(
    values: NDArray[Any],
    origin: ArrayLike,
    gain: float | Doubles,
    clip: bool = False,
    out: Floats | None = None,
) -> Floats:
    """Return `(values - origin) * gain` in C order, rounding only at the end.

    With `clip`, results stop at `LARGEST`.
    """
    out = np.empty(values.shape, np.float32) if out is None else out
    if clip:
        with np.errstate(over="ignore"):
            return to_float32(values, origin, gain, out=out).clip(-LARGEST, LARGEST, out=out)
    if gain == 1 if isinstance(gain, float) else (gain == 1).all():
        return np.subtract(values, origin, out=out)
    scaled = np.multiply(values, gain, dtype=np.result_type(values, np.float64))
    return np.subtract(scaled, np.multiply(origin, gain, dtype=np.float64), out=out)
