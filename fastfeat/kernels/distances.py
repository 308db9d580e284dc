"""Distances between rows of points and centres, in chunks on threads."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.dispatch import kernels
from fastfeat.kernels.pool import run_in_threads
from fastfeat.kernels.scaling import Floats, finite_peak, safe_gain, to_float32

Labels = NDArray[np.int32]

# Below, a row does not fill a vector. Above, bytes are too coarse to be of use.
BYTE_SIZES = range(16, 1025)
_CHUNK_PRODUCTS = 2**26
_CHUNK_VALUES = 2**17


def search_form(n_centers: int, size: int) -> str:
    """Choose how to find the nearest centre: screening in int8 pays only on enough work."""
    pays = size in BYTE_SIZES and n_centers >= max(64, size // 4)
    return "int8" if pays else "float32"


def chunks(points: NDArray[Any], n_centers: int) -> list[slice]:
    """Split points into tasks that stay in cache and end soon."""
    n_points, size = points.shape
    step = max(96, min(_CHUNK_PRODUCTS // (n_centers * size), _CHUNK_VALUES // size) // 96 * 96)
    return [slice(start, start + step) for start in range(0, n_points, step)]


class Frame:
    """Float32 coordinates centred on some rows, and scaled if squares would not fit.

    Data that float32 already holds needs no centring if only `differences` are taken.
    """

    def __init__(
        self, points: NDArray[Any], middle: NDArray[Any], differences: bool = False
    ) -> None:
        self.gain = safe_gain(max(finite_peak(points, "X"), finite_peak(middle, "centroids")))
        dtype = np.result_type(points, middle, np.float32)
        self.origin = np.zeros((), dtype)
        if dtype != np.float32 or not differences:
            some = middle[:: max(1, len(middle) // 256)].astype(np.float64)
            self.origin = (some / len(some)).sum(axis=0).astype(dtype)

    def enter(self, rows: NDArray[Any]) -> Floats:
        return to_float32(rows, self.origin, self.gain)

    def leave(self, rows: Floats) -> NDArray[np.float64]:
        return rows.astype(np.float64) / self.gain + self.origin


def find_nearest(
    points: NDArray[Any], centers: NDArray[Any], n_threads: int
) -> tuple[Labels, NDArray[np.float64]]:
    """Return each point's nearest centre and its distance."""
    module, form = kernels(), search_form(*centers.shape)
    frame = Frame(points, centers, differences=form == "float32")
    packed = module.Packed(frame.enter(centers), form, "candidates")
    labels, squares = np.empty(len(points), np.int32), np.empty(len(points), np.float32)

    def search(part: slice) -> None:
        rows = module.Packed(frame.enter(points[part]), form)
        module.nearest(rows, packed, labels[part], squares[part])

    run_in_threads(search, chunks(points, len(centers)), n_threads)
    return labels, np.sqrt(squares, dtype=np.float64) / frame.gain


def all_distances(
    points: NDArray[Any], centers: NDArray[Any], n_threads: int, dtype: Any, triangle: bool = False
) -> NDArray[Any]:
    """Return the (points, centres) distances, or their triangle codes."""
    module, frame = kernels(), Frame(points, centers, differences=True)
    packed = module.Packed(frame.enter(centers), "float32", "atoms")
    out = np.empty((len(points), len(centers)), dtype)
    direct = out.dtype == np.float32 and frame.gain == 1

    def fill(part: slice) -> None:
        block = out[part] if direct else np.empty(out[part].shape, np.float32)
        rows = module.Packed(frame.enter(points[part]), "float32")
        module.all_distances(rows, packed, block, triangle)
        if not direct:
            np.multiply(block, np.float64(1 / frame.gain), out=out[part])

    run_in_threads(fill, chunks(points, len(centers)), n_threads)
    return out


class Points:
    """Float32 rows, packed once to be compared with one set of centres after another."""

    def __init__(self, rows: Floats, n_centers: int, form: str, n_threads: int) -> None:
        self._module, self._form, self._n_threads = kernels(), form, n_threads
        self._count = len(rows)
        self._parts = chunks(rows, n_centers)
        self._packed: dict[int, Any] = {}

        def pack(part: slice) -> None:
            self._packed[part.start] = self._module.Packed(rows[part], form)

        run_in_threads(pack, self._parts, n_threads)

    def nearest(self, centers: Floats) -> tuple[Labels, Floats]:
        """Return each point's nearest centre and its squared distance."""
        packed = self._module.Packed(centers, self._form, "candidates")
        labels, squares = np.empty(self._count, np.int32), np.empty(self._count, np.float32)

        def search(part: slice) -> None:
            self._module.nearest(self._packed[part.start], packed, labels[part], squares[part])

        run_in_threads(search, self._parts, self._n_threads)
        return labels, squares

    def capped_squares(self, centers: Floats, caps: Floats) -> Floats:
        """Return (centres, points) squared distances, each capped. Needs the float32 form."""
        packed = self._module.Packed(centers, "float32")
        out = np.empty((len(centers), self._count), np.float32)

        def fill(part: slice) -> None:
            block = out[:, part]
            self._module.all_distances(packed, self._packed[part.start], block, False)
            np.minimum(np.square(block, out=block), caps[part], out=block)

        run_in_threads(fill, self._parts, self._n_threads)
        return out


class ClusterTotals:
    """Each cluster's weighted sum, weight and count, updated only for points that move."""

    def __init__(self, rows: Floats, weights: NDArray[np.float64], n_clusters: int) -> None:
        self._rows, self._weights = rows, weights
        self._held = np.full(len(rows), -1, np.int32)
        self.sums = np.zeros((n_clusters, rows.shape[1]))
        self.masses = np.zeros(n_clusters)
        self.counts = np.zeros(n_clusters, np.intp)

    def assign(self, labels: Labels) -> int:
        """Put every point in the cluster that `labels` names; return how many moved."""
        return kernels().move_points(
            self._rows, self._weights, labels, self._held, self.sums, self.masses, self.counts
        )
