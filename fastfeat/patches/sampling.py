"""Drawing the patches that a dictionary is learned from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from fastfeat import checks
from fastfeat.kernels.scaling import finite_peak
from fastfeat.patches.samples import ChannelAxis, Stack, as_stacks, check_channels


def patch_view(stack: Stack, patch_shape: tuple[int, int]) -> NDArray[Any]:
    """View every patch: (samples, rows, columns, height, width, channels)."""
    return np.moveaxis(sliding_window_view(stack, patch_shape, axis=(1, 2)), 3, 5)


def sample_patches(
    samples: Iterable[ArrayLike],
    patch_shape: tuple[int, int],
    n_patches: int,
    rng: np.random.Generator | int | None = None,
    *,
    channel_axis: ChannelAxis = "auto",
) -> NDArray[Any]:
    """Draw raw patches evenly from all positions, without repeats: (n, patch size).

    If there are at most `n_patches` positions, each is returned once. The result is float32,
    or float64 for samples of a type that float32 cannot hold.
    """
    patch_shape = checks.pair("patch_shape", patch_shape)
    stacks = as_stacks(samples, patch_shape, channel_axis)
    return draw_patches(stacks, patch_shape, n_patches, rng)


def draw_patches(
    stacks: list[Stack],
    patch_shape: tuple[int, int],
    n_patches: int,
    rng: np.random.Generator | int | None,
) -> NDArray[Any]:
    """Do the work of `sample_patches` on checked samples."""
    check_channels(stacks, stacks[0].shape[3])
    views = [patch_view(stack, patch_shape) for stack in stacks]
    edges = np.cumsum([0] + [view[..., 0, 0, 0].size for view in views])
    count = min(checks.whole("n_patches", n_patches), edges[-1])
    chosen = np.sort(checks.generator(rng).choice(edges[-1], count, replace=False, shuffle=False))
    cuts = np.searchsorted(chosen, edges)
    exact = all(np.can_cast(stack.dtype, np.float32) for stack in stacks)
    patches = np.empty((count, *views[0].shape[3:]), np.float32 if exact else np.float64)
    for i, view in enumerate(views):
        finite_peak(stacks[i], "a sample")
        part = slice(cuts[i], cuts[i + 1])
        patches[part] = view[np.unravel_index(chosen[part] - edges[i], view.shape[:3])]
    return patches.reshape(count, -1)
