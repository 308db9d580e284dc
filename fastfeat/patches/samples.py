"""What counts as a sample: (height, width) or (height, width, channels), of any real type."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Stack = NDArray[Any]  # (samples, height, width, channels)

_SMALL_SAMPLE = 4096


def as_stack(values: NDArray[Any], patch_shape: tuple[int, int]) -> Stack:
    """Check equal-sized samples along the first axis, and give them a channel axis."""
    if values.ndim not in (3, 4):
        raise ValueError(
            f"a sample must be (height, width) or (height, width, channels), not {values.shape[1:]}"
        )
    if values.dtype == object:
        values = values.astype(np.float64)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"a sample must hold real numbers, not {values.dtype}")
    if values.shape[1] < patch_shape[0] or values.shape[2] < patch_shape[1]:
        raise ValueError(
            f"a sample of shape {values.shape[1:]} is smaller than patch_shape={patch_shape}; "
            "pad it or use a smaller patch"
        )
    if not values.size:
        raise ValueError(f"samples of shape {values.shape} are empty; at least one is needed")
    return values if values.ndim == 4 else values[..., None]


def as_stacks(samples: Iterable[ArrayLike], patch_shape: tuple[int, int]) -> list[Stack]:
    """Check a stacked array or a list of samples. Only small samples are copied, to join them."""
    if isinstance(samples, np.ndarray) and samples.ndim > 1:
        return [as_stack(samples, patch_shape)]
    stacks = []
    for _, equals in groupby(map(np.asarray, samples), lambda array: (array.shape, array.dtype)):
        run = list(equals)
        if len(run) > 1 and run[0].size <= _SMALL_SAMPLE:
            stacks.append(as_stack(np.array(run), patch_shape))
        else:
            stacks += [as_stack(sample[None], patch_shape) for sample in run]
    if not stacks:
        raise ValueError("there are no samples; at least one is needed")
    return stacks


def check_channels(stacks: Iterable[Stack], expected: int) -> None:
    """Refuse samples with another number of channels."""
    for stack in stacks:
        if stack.shape[3] != expected:
            raise ValueError(
                f"a sample has {stack.shape[3]} channel(s) where {expected} are expected; "
                "samples are (height, width, channels)"
            )
