"""The encoder's steps as plain functions. Distances are Euclidean, not squared."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfeat import checks
from fastfeat.kernels.distances import Labels, all_distances, find_nearest
from fastfeat.kernels.scaling import Floats, finite_peak
from fastfeat.parallel.threads import thread_count
from fastfeat.patches.samples import ChannelAxis, as_stack
from fastfeat.patches.sampling import patch_view


def nearest_centroid(
    X: ArrayLike, centroids: ArrayLike, *, n_jobs: int | None = None
) -> tuple[Labels, Floats]:
    """Return the index of each row's nearest centroid, the first on a tie, and its distance.

    >>> indices, distances = nearest_centroid([[0, 1], [6, 8]], [[0, 0], [3, 4]])
    >>> indices.tolist(), distances.tolist()
    ([0, 1], [1.0, 5.0])
    """
    labels, distances = find_nearest(*_matrices(X, centroids), thread_count(n_jobs))
    with np.errstate(over="ignore"):  # a distance beyond float32 is infinite
        return labels, distances.astype(np.float32)


def triangle(X: ArrayLike, centroids: ArrayLike, *, n_jobs: int | None = None) -> Floats:
    """Return max(0, mean distance - distance) for each row and centroid.

    >>> triangle([[0, 0]], [[0, 1], [3, 4]]).tolist()
    [[2.0, 0.0]]
    """
    n_threads = thread_count(n_jobs)
    return all_distances(*_matrices(X, centroids), n_threads, np.float32, triangle=True)


def extract_patches(
    sample: ArrayLike,
    patch_shape: tuple[int, int],
    stride: int | tuple[int, int] = 1,
    *,
    channel_axis: ChannelAxis = "auto",
) -> Floats:
    """Return (positions, patch size): positions row by row, values by row, column, channel.

    >>> extract_patches([[1, 2, 3], [4, 5, 6]], (2, 2)).tolist()
    [[1.0, 2.0, 4.0, 5.0], [2.0, 3.0, 5.0, 6.0]]
    """
    patch_shape, (down, across) = checks.pair("patch_shape", patch_shape), checks.steps(stride)
    stack = as_stack(np.asarray(sample)[None], patch_shape, channel_axis)
    finite_peak(stack, "the sample")
    view = patch_view(np.ascontiguousarray(stack, np.float32), patch_shape)[0, ::down, ::across]
    return view.copy().reshape(view.shape[0] * view.shape[1], -1)


def _matrices(X: ArrayLike, centroids: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    points, centers = np.asarray(X), np.asarray(centroids)
    for name, array in (("X", points), ("centroids", centers)):
        if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must be a 2-D array of real numbers with at least one row and column, "
                f"not {array.dtype} of shape {array.shape}"
            )
    if points.shape[1] != centers.shape[1]:
        raise ValueError(f"X has {points.shape[1]} columns, but centroids has {centers.shape[1]}")
    return points, centers
