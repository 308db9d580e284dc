"""Equal-sized samples, checked once and handed to the kernel a part at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.pool import run_in_threads
from fastfeat.kernels.scaling import (
    LARGEST,
    Doubles,
    Floats,
    finite_peak,
    low_magnitude,
    safe_gain,
    to_float32,
)

_BATCH_VALUES = 2**19  # checking reads them twice, so they should stay in cache


class Batch:
    """Finite samples of any real type: (samples, height, width, channels)."""

    def __init__(self, values: NDArray[Any], floor: float) -> None:
        self.values, self._floor = values, floor
        self._origins: Doubles | None = None
        self._clip = False
        self._gains = np.ones(len(values))
        if len(values) == 1:  # the common call, kept short
            lows = None
            self._gains[0] = gain = safe_gain(finite_peak(values, "a sample"))
            scaled = gain != 1
        else:
            lows, highs = self._ranges()
            peaks = np.maximum(np.abs(lows), np.abs(highs))
            finite_peak(peaks, "a sample")
            self._gains[:] = [safe_gain(peak) for peak in peaks.tolist()]
            scaled = bool((self._gains != 1).any())
        exact = np.can_cast(values.dtype, np.float32)
        if scaled and exact:
            self._origins = np.zeros(len(values))
        elif not exact:  # an offset would use up the digits of float32
            self._origins = np.clip(0, *(self._ranges() if lows is None else (lows, highs)))
        for index in np.flatnonzero(self._gains < 1).tolist() if scaled else ():
            self._spare_from_far_values(index)

    def _spare_from_far_values(self, index: int) -> None:
        """Scale for the rest of a sample and clip its far values, if float32 cannot hold both.

        A patch with a far value is all but that value, whose size normalising takes away.
        """
        sample = self.values[index]
        some = sample.flat[:: sample.size // 4096 | 1].astype(np.float64)
        level = max(low_magnitude(np.abs(some)), math.sqrt(self._floor))
        if level and level * self._gains[index] < 2.0**20 / LARGEST:
            self._clip, self._gains[index] = True, safe_gain(level, most=0) / 2**30
            near = some[np.abs(some) <= level * LARGEST]
            if self._origins is not None and len(near):
                self._origins[index] = np.clip(0, near.min(), near.max())

    def _ranges(self) -> tuple[Doubles, Doubles]:
        axes = (1, 2, 3)
        return self.values.min(axes).astype(np.float64), self.values.max(axes).astype(np.float64)

    def part(self, samples: slice, columns: slice) -> tuple[Floats, Floats]:
        """Return some columns of some samples in float32, and each one's variance floor."""
        values, floor = self.values[samples, :, columns], self._floor
        if self._origins is None:
            return np.require(values, np.float32, "A"), np.full(
                len(values), bounded_floor(floor), "f4"
            )
        gains = self._gains[samples]
        floors = np.array(
            [bounded_floor(floor * gain * gain) for gain in gains.tolist()], np.float32
        )
        each = (slice(None), None, None, None)
        return to_float32(values, self._origins[samples][each], gains[each], self._clip), floors


def checked_batches(stacks: list[NDArray[Any]], floor: float, n_threads: int) -> list[Batch]:
    """Split stacks of samples into batches, and check those on threads."""
    parts = []
    for stack in stacks:
        step = max(1, _BATCH_VALUES // stack[0].size)
        parts += [stack[start : start + step] for start in range(0, len(stack), step)]
    batches: dict[int, Batch] = {}

    def check(index: int) -> None:
        batches[index] = Batch(parts[index], floor)

    run_in_threads(check, range(len(parts)), n_threads)
    return [batches[index] for index in range(len(parts))]


def bounded_floor(floor: float) -> float:
    """Return a variance floor that float32 can hold and divide by."""
    return min(max(floor, 1e-36), 1e38)
