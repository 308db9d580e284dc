"""Lloyd's iteration and its simpler starting points."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.distances import (
    ClusterTotals,
    Frame,
    Labels,
    Points,
    as_floats,
    spaced,
)
from fastfeat.kernels.scaling import Doubles, finite_peak, low_magnitude


class Clustering(NamedTuple):
    centers: NDArray[Any]
    n_iter: int


class Lloyd:
    """One k-means problem, to be solved from any number of starts.

    An iteration that moves the centres by at most `tol` times the mean variance of a feature, in
    summed squares, is the last. Far rows do not count towards that variance.
    """

    def __init__(
        self,
        rows: NDArray[Any],
        n_clusters: int,
        *,
        max_iter: int,
        n_threads: int,
        tol: float = 1e-4,
        weights: Doubles | None = None,
    ) -> None:
        self.rows, self.n_clusters = as_floats(rows), n_clusters
        self.max_iter, self.n_threads, self.tol = max_iter, n_threads, tol
        self.weights = np.ones(len(rows)) if weights is None else weights
        peak = finite_peak(self.rows, "X")
        self.frame = Frame(self.rows, peak, self.rows.dtype)
        self._has_far_values = peak > 2**24 * self.frame.low

    def on(self, rows: NDArray[Any], weights: Doubles) -> Lloyd:
        """Return the same problem for other rows."""
        return Lloyd(
            rows,
            self.n_clusters,
            max_iter=self.max_iter,
            n_threads=self.n_threads,
            tol=self.tol,
            weights=weights,
        )

    def has_settled(self, shift: float) -> bool:
        """Tell whether a move of the centres, in summed squares in the frame, is the last."""
        return shift <= self.tol * self._variance

    @cached_property
    def _variance(self) -> float:
        return float(self.ordinary(256).var(axis=0).mean())

    @cached_property
    def points(self) -> Points:
        """All the rows, packed."""
        return Points(self.rows, self.frame, self.n_clusters, self.n_threads)

    def ordinary(self, count: int) -> Doubles:
        """Return about `count` rows in the frame, less those that are far from the rest."""
        some = self.frame.enter(spaced(self.rows, count)).astype(np.float64)
        squares = np.einsum("ij,ij->i", some, some)
        return some[squares <= 1e4 * low_magnitude(squares)]

    def run(self, centers: NDArray[Any], spherical: bool = False) -> Clustering:
        """Iterate until no point moves. Spherical centres keep unit length."""
        totals = ClusterTotals(self.rows, self.weights, self.n_clusters, self._has_far_values)
        centers = np.array(centers, np.float64, order="C")
        centers = _unit_rows(centers) if spherical else centers
        for n_iter in range(1, self.max_iter + 1):
            labels, distances = self.points.nearest(centers, likely=True)
            if not totals.assign(labels):
                return Clustering(centers, n_iter)
            if not totals.counts.all():
                self._reseed(totals, labels, distances)
            shift = totals.move(centers, self.frame.gain)
            centers = _unit_rows(centers) if spherical else centers
            if self.has_settled(shift):
                break
        return Clustering(centers, n_iter)

    def _reseed(self, totals: ClusterTotals, labels: Labels, distances: Doubles) -> None:
        """Give each empty cluster one of the points farthest from their centres."""
        empty = np.flatnonzero(totals.counts == 0)
        distances = np.where(self.weights > 0, distances, 0)
        farthest = np.argpartition(distances, -len(empty))[-len(empty) :]
        least = 1e-6 * math.sqrt(self._variance) / self.frame.gain
        farthest = farthest[distances[farthest] > least]
        labels[farthest] = empty[: len(farthest)]
        totals.assign(labels)

    def random_start(self, rng: np.random.Generator) -> NDArray[Any]:
        """Draw distinct rows, in proportion to their weights."""
        keys = rng.exponential(size=len(self.rows)) / np.maximum(self.weights, 1e-300)
        return self.rows[np.sort(np.argpartition(keys, self.n_clusters - 1)[: self.n_clusters])]

    def bootstrap_start(self, rng: np.random.Generator, leading: NDArray[Any]) -> Doubles:
        """Cluster the rows' `leading` principal components, and return centres in that space."""
        problem = self.on(leading, self.weights)
        return problem.run(problem.random_start(rng)).centers


def _unit_rows(rows: Doubles) -> Doubles:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-18)
