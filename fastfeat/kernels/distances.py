"""Distances between rows of points and centres, in chunks on threads.

The kernels work in a float32 *frame* that suits most rows. They measure again in float64 whatever
the frame cannot resolve, so the choice of frame decides the speed and never the answer.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.dispatch import kernels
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

Labels = NDArray[np.int32]

# Below, a row does not fill a vector. Above, bytes are too coarse to be of use.
BYTE_SIZES = range(16, 1025)
_CHUNK_PRODUCTS = 2**26
_CHUNK_VALUES = 2**17
# Rounding to the frame errs by at most 2^-12 of a distance that is this share of a row's length.
_ROUNDING = 2.0**-12


def search_form(n_centers: int, size: int) -> str:
    """Choose how to find the nearest centre: screening in int8 pays only on enough work."""
    pays = size in BYTE_SIZES and n_centers >= max(64, size // 4)
    return "int8" if pays else "float32"


def chunks(points: NDArray[Any], n_centers: int) -> list[slice]:
    """Split points into tasks that stay in cache and end soon."""
    n_points, size = points.shape
    step = max(96, min(_CHUNK_PRODUCTS // (n_centers * size), _CHUNK_VALUES // size) // 96 * 96)
    return [slice(start, start + step) for start in range(0, n_points, step)]


def spaced(rows: NDArray[Any], count: int) -> Doubles:
    """Return about `count` evenly spaced rows."""
    return rows[:: max(1, len(rows) // count)].astype(np.float64)


class Frame:
    """Float32 coordinates that suit the ordinary ones among some rows, and clip far values.

    `peak` bounds the points that will enter. With `exact`, float32 data is not centred.
    """

    def __init__(self, rows: NDArray[Any], peak: float, dtype: Any, exact: bool = False) -> None:
        some = spaced(rows, 256)
        sizes = np.abs(some).max(axis=1)
        self.low = low_magnitude(sizes)
        self.gain = safe_gain(self.low, most=2.0**30)
        self.origin, rounding = np.zeros((), dtype), 0.0
        if not (exact and dtype == np.float32):
            ordinary = some[(sizes / 256 <= self.low) & (sizes >= self.low / 256)]
            self.origin = (ordinary / len(ordinary)).sum(axis=0).astype(dtype)
            rounding = _ROUNDING
        # From much farther than the rows reach, they all look equally near in float32.
        high = float(np.sort(sizes)[len(sizes) * 9 // 10]) * self.gain
        reach = min(high * 2**14 or LARGEST, LARGEST / 4)
        self._clip = peak * self.gain > LARGEST / 2
        origin = np.zeros(rows.shape[1]) + self.origin.astype(np.float64)
        self._fields = origin, self.gain, LARGEST, rounding, reach

    def enter(self, rows: NDArray[Any], out: Floats | None = None) -> Floats:
        return to_float32(rows, self.origin, self.gain, self._clip, out)

    def leave(self, rows: NDArray[Any]) -> Doubles:
        return rows.astype(np.float64) / self.gain + self.origin

    def pack(self, module: Any, centers: NDArray[Any], form: str, likely: bool = False) -> Any:
        """Return centres as the kernels take them."""
        rows = np.require(centers, np.float64, ("C", "A"))
        return module.Centers(rows, form, likely, *self._fields)


def find_nearest(
    points: NDArray[Any], centers: NDArray[Any], n_threads: int
) -> tuple[Labels, Doubles]:
    """Return each point's nearest centre and its distance."""
    module, form = kernels(), search_form(*centers.shape)
    frame = _frame_of_centers(points, centers, exact=form == "float32")
    packed = frame.pack(module, centers, form)
    labels, distances = np.empty(len(points), np.int32), np.empty(len(points))

    def search(part: slice) -> None:
        data = as_floats(points[part])
        rows = module.Packed(frame.enter(data), form)
        module.nearest(data, rows, packed, labels[part], distances[part])

    run_in_threads(search, chunks(points, len(centers)), n_threads)
    return labels, distances


def all_distances(
    points: NDArray[Any], centers: NDArray[Any], n_threads: int, dtype: Any, triangle: bool = False
) -> NDArray[Any]:
    """Return the (points, centres) distances, or their triangle codes."""
    module, frame = kernels(), _frame_of_centers(points, centers, exact=True)
    packed = frame.pack(module, centers, "float32")
    out = np.empty((len(points), len(centers)), dtype)

    def fill(part: slice) -> None:
        data = as_floats(points[part])
        rows = module.Packed(frame.enter(data), "float32")
        module.all_distances(data, rows, packed, out[part], triangle)

    run_in_threads(fill, chunks(points, len(centers)), n_threads)
    return out


def as_floats(rows: NDArray[Any]) -> NDArray[Any]:
    """Return rows as the kernels read them: in C order, and in float32 if that holds them."""
    return np.require(
        rows, np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64, ("C", "A")
    )


def _frame_of_centers(points: NDArray[Any], centers: NDArray[Any], exact: bool) -> Frame:
    peak, _ = finite_peak(points, "X"), finite_peak(centers, "centroids")
    return Frame(centers, peak, np.result_type(points, centers, np.float32), exact)


class Points:
    """Rows, packed once to be compared with one set of centres after another."""

    def __init__(self, data: NDArray[Any], frame: Frame, n_centers: int, n_threads: int) -> None:
        form = search_form(n_centers, data.shape[1])
        self._module, self._form, self._n_threads = kernels(), form, n_threads
        self._data, self._frame = data, frame
        self._parts = chunks(data, n_centers)
        self._packed: dict[int, Any] = {}
        rows = np.empty(data.shape, np.float32)  # in one piece, which takes far fewer page faults

        def pack(part: slice) -> None:
            entered = frame.enter(data[part], out=rows[part])
            self._packed[part.start] = self._module.Packed(entered, form)

        run_in_threads(pack, self._parts, n_threads)

    def nearest(self, centers: NDArray[Any], likely: bool = False) -> tuple[Labels, Doubles]:
        """Return each point's nearest centre and its distance.

        `likely` is faster, but a rare rounding error can hide a centre that is barely nearer.
        """
        packed = self._frame.pack(self._module, centers, self._form, likely)
        labels, distances = np.empty(len(self._data), np.int32), np.empty(len(self._data))

        def search(part: slice) -> None:
            rows = self._data[part], self._packed[part.start]
            self._module.nearest(*rows, packed, labels[part], distances[part])

        run_in_threads(search, self._parts, self._n_threads)
        return labels, distances


def closer_pairs(
    data: NDArray[Any], centers: NDArray[Any], limits: Doubles, frame: Frame, n_threads: int
) -> tuple[Labels, Floats]:
    """Return the (point, centre) pairs within each point's limit, and (distance / limit)^2."""
    module, form = kernels(), search_form(*centers.shape)
    packed = frame.pack(module, centers, form, likely=True)
    caps = np.square(np.minimum(limits, 1e19 / frame.gain) * frame.gain).astype(np.float32)
    parts = chunks(data, len(centers) * max(1, 64 // data.shape[1]))  # room for all their pairs
    found: dict[int, tuple[Labels, Floats]] = {}

    def search(part: slice) -> None:
        rows, most = frame.enter(data[part]), len(caps[part]) * len(centers)
        pairs, shares = np.empty((most, 2), np.int32), np.empty(most, np.float32)
        count = module.closer_pairs(module.Packed(rows, form), packed, caps[part], pairs, shares)
        pairs[:count, 0] += part.start
        found[part.start] = pairs[:count].copy(), shares[:count].copy()

    run_in_threads(search, parts, n_threads)
    pairs, shares = zip(*(found[part.start] for part in parts), strict=True)
    return np.concatenate(pairs), np.concatenate(shares)


def pull_centers(
    data: NDArray[Any], weights: Doubles, labels: Labels, centers: Doubles, masses: Doubles
) -> None:
    """Take each point into the running mean `centers[label]`, whose weight is `masses[label]`."""
    kernels().pull_centers(data, weights, labels, centers, masses)


class ClusterTotals:
    """Each cluster's weighted mean, weight and count, updated only for points that move.

    A far value takes the other digits of a sum with it when it leaves, so with `afresh` every
    assignment adds up all the points again.
    """

    def __init__(
        self, data: NDArray[Any], weights: Doubles, n_clusters: int, afresh: bool = False
    ) -> None:
        self._module, self._data, self._afresh = kernels(), data, afresh
        self._weights = weights / 2.0 ** math.frexp(weights.sum())[1]  # so no sum overflows
        self._held = np.full(len(data), -1, np.int32)
        self.counts = np.zeros(n_clusters, np.intp)
        anchors, sums = np.zeros((2, n_clusters, data.shape[1]))
        self._totals = anchors, sums, np.zeros(n_clusters), self.counts

    def assign(self, labels: Labels) -> bool:
        """Put every point in the cluster that `labels` names; tell whether any moved."""
        if self._afresh and not np.array_equal(labels, self._held):
            self._held[:], self.counts[:] = -1, 0
        moves = self._data, self._weights, labels, self._held
        return self._module.move_points(*moves, *self._totals) > 0

    def move(self, centers: Doubles, gain: float) -> float:
        """Move centres that have points to their means; return the sum of (shift * gain)^2."""
        return self._module.move_centers(centers, *self._totals, gain)
