"""What counts as a sample: (height, width) or (height, width, channels), of any real type."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfeat import checks

Stack = NDArray[Any]  # (samples, height, width, channels)
ChannelAxis = int | str | None

_SMALL_SAMPLE = 4096
_CHANNELS_FIRST = "for samples of (channels, height, width), set channel_axis=0"


def check_channel_axis(channel_axis: Any) -> None:
    """Check "auto", None or an axis of one sample."""
    if channel_axis is not None and not (isinstance(channel_axis, str) and channel_axis == "auto"):
        checks.whole('channel_axis, unless "auto" or None,', channel_axis, -3, 2)


def as_stack(
    values: NDArray[Any], patch_shape: tuple[int, int], channel_axis: ChannelAxis = "auto"
) -> Stack:
    """Check equal-sized samples along the first axis, and put their channels last."""
    if values.ndim not in (3, 4):
        raise ValueError(
            f"a sample must be (height, width) or (height, width, channels), not {values.shape[1:]}"
        )
    if values.dtype == object:
        values = values.astype(np.float64)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"a sample must hold real numbers, not {values.dtype}")
    stack = _channels_last(values, patch_shape, channel_axis)
    if stack.shape[1] < patch_shape[0] or stack.shape[2] < patch_shape[1]:
        hint = f"; {_CHANNELS_FIRST}" if values.ndim == 4 and channel_axis not in (0, -3) else ""
        raise ValueError(
            f"a sample of shape {values.shape[1:]} is smaller than patch_shape={patch_shape}; "
            f"pad it or use a smaller patch{hint}"
        )
    if not values.size:
        raise ValueError(f"samples of shape {values.shape} are empty; at least one is needed")
    return stack


def _channels_last(
    values: NDArray[Any], patch_shape: tuple[int, int], channel_axis: ChannelAxis
) -> Stack:
    check_channel_axis(channel_axis)
    shape = values.shape[1:]
    if len(shape) == 2 and channel_axis in ("auto", None, -1, 2):
        return values[..., None]
    if len(shape) == 2 or channel_axis is None:
        raise ValueError(
            f"a sample of shape {shape} does not fit channel_axis={channel_axis}, which must be "
            "None for (height, width), -1 for channels last, or 0 for channels first"
        )
    # 1 is refused too, as it is easily meant as an axis of the batch.
    if channel_axis in ("auto", 1) and _looks_channels_first(shape, patch_shape):
        meant = -1 if channel_axis == "auto" else -2
        raise ValueError(
            f"a sample of shape {shape} would have {shape[meant]} channels; {_CHANNELS_FIRST} "
            f"(it counts the axes of one sample), or else confirm with channel_axis={meant}"
        )
    return values if isinstance(channel_axis, str) else np.moveaxis(values, channel_axis % 3 + 1, 3)


def _looks_channels_first(shape: tuple[int, ...], patch_shape: tuple[int, int]) -> bool:
    first, middle, last = shape
    is_signal = first == patch_shape[0] == 1  # (1, length, channels)
    return (
        last > 4
        and first < min(middle, last)
        and (middle == last or (first <= 4 and not is_signal))
    )


def as_stacks(
    samples: Iterable[ArrayLike], patch_shape: tuple[int, int], channel_axis: ChannelAxis = "auto"
) -> list[Stack]:
    """Check a stacked array or a list of samples. Only small samples are copied, to join them."""
    if isinstance(samples, np.ndarray) and samples.ndim > 1:
        return [as_stack(samples, patch_shape, channel_axis)]
    stacks = []
    for _, equals in groupby(map(np.asarray, samples), lambda array: (array.shape, array.dtype)):
        run = list(equals)
        if len(run) > 1 and run[0].size <= _SMALL_SAMPLE:
            stacks.append(as_stack(np.array(run), patch_shape, channel_axis))
        else:
            stacks += [as_stack(sample[None], patch_shape, channel_axis) for sample in run]
    if not stacks:
        raise ValueError("there are no samples; at least one is needed")
    return stacks


def check_channels(stacks: Iterable[Stack], expected: int) -> None:
    """Refuse samples with another number of channels."""
    for stack in stacks:
        if stack.shape[3] != expected:
            raise ValueError(
                f"a sample has {stack.shape[3]} channel(s) where {expected} are expected; "
                "check that channel_axis names the axis of a sample that holds them"
            )
