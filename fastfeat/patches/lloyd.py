"""Lloyd's iteration and its starting points, on float32 rows near the origin."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.distances import ClusterTotals, Labels, Points, search_form
from fastfeat.kernels.scaling import Floats


class Clustering(NamedTuple):
    centers: Floats
    n_iter: int


class Lloyd:
    """One k-means problem, to be solved from any number of starts.

    An iteration that moves the centres by at most `tol` times the mean variance of a feature, in
    summed squares, is the last.
    """

    def __init__(
        self,
        rows: Floats,
        n_clusters: int,
        *,
        max_iter: int,
        n_threads: int,
        tol: float = 1e-4,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        self.rows, self.n_clusters = rows, n_clusters
        self.max_iter, self.n_threads, self.tol = max_iter, n_threads, tol
        self.weights = np.ones(len(rows)) if weights is None else weights
        self.points = Points(rows, n_clusters, search_form(n_clusters, rows.shape[1]), n_threads)
        some = rows[:: max(1, len(rows) // 2048)]  # enough for a tolerance
        self._variance = float(some.var(axis=0, dtype=np.float64).mean())

    def run(self, centers: Floats, spherical: bool = False) -> Clustering:
        """Iterate until no point moves. Spherical centres keep unit length."""
        totals = ClusterTotals(self.rows, self.weights, self.n_clusters)
        centers = _unit_rows(centers) if spherical else centers
        for n_iter in range(1, self.max_iter + 1):
            labels, squares = self.points.nearest(centers)
            if not totals.assign(labels):
                return Clustering(centers, n_iter)
            if not totals.counts.all():
                self._reseed(totals, labels, squares)
            previous, centers = centers, centers.copy()
            filled = (totals.counts > 0) & (totals.masses > 0)
            np.divide(totals.sums, totals.masses[:, None], out=centers, where=filled[:, None])
            centers = _unit_rows(centers) if spherical else centers
            if np.square(centers - previous, dtype=np.float64).sum() <= self.tol * self._variance:
                break
        return Clustering(centers, n_iter)

    def _reseed(self, totals: ClusterTotals, labels: Labels, squares: Floats) -> None:
        """Give each empty cluster one of the points farthest from their centres."""
        empty = np.flatnonzero(totals.counts == 0)
        squares = np.where(self.weights > 0, squares, 0)
        farthest = np.argpartition(squares, -len(empty))[-len(empty) :]
        farthest = farthest[squares[farthest] > 1e-12 * self._variance]
        labels[farthest] = empty[: len(farthest)]
        totals.assign(labels)

    def random_start(self, rng: np.random.Generator) -> Floats:
        """Draw distinct rows, in proportion to their weights."""
        keys = rng.exponential(size=len(self.rows)) / np.maximum(self.weights, 1e-300)
        return self.rows[np.sort(np.argpartition(keys, self.n_clusters - 1)[: self.n_clusters])]

    def bootstrap_start(self, rng: np.random.Generator, leading: Floats) -> Floats:
        """Cluster the rows' `leading` principal components, and return centres in that space."""
        problem = Lloyd(
            np.ascontiguousarray(leading),
            self.n_clusters,
            max_iter=self.max_iter,
            n_threads=self.n_threads,
            tol=self.tol,
            weights=self.weights,
        )
        return problem.run(problem.random_start(rng)).centers

    def plus_plus_start(self, rng: np.random.Generator) -> Floats:
        """Greedy k-means++: draw a few rows by squared distance, and keep the best, each time."""
        n_trials = 2 + int(math.log(self.n_clusters))
        points = Points(self.rows, n_trials, "float32", self.n_threads)
        weights = (self.weights / self.weights.sum()).astype(np.float32)
        squares = np.full(len(self.rows), np.inf, np.float32)
        chosen: list[int] = []
        for _ in range(self.n_clusters):
            odds = np.cumsum(weights * squares if chosen else weights, dtype=np.float64)
            draws = rng.random(n_trials if chosen else 1) * odds[-1]
            trials = np.searchsorted(odds[:-1], draws, side="right")
            outcomes = points.capped_squares(self.rows[trials], squares)
            best = np.einsum("ij,j->i", outcomes, weights).argmin()
            squares = outcomes[best]
            chosen.append(trials[best])
        return self.rows[chosen]


def _unit_rows(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-18))
