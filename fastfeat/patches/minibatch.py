"""Mini-batch k-means: each centre is a running mean of the rows that it has been given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.distances import Labels, Points, find_nearest, pull_centers
from fastfeat.kernels.scaling import Doubles
from fastfeat.patches.lloyd import Lloyd
from fastfeat.patches.seeding import draw, relative_squares


@dataclass
class RunningMeans:
    """What is kept from one batch to the next, besides the centres."""

    masses: Doubles
    rng: np.random.Generator
    n_steps: int = 0
    unchecked: int = 0  # rows since the last look for starved centres

    def step(
        self,
        centers: Doubles,
        batch: NDArray[Any],
        weights: Doubles,
        problem: Lloyd,
        reassignment_ratio: float,
    ) -> Doubles:
        """Move the centres by one batch, and return its distances from them before the move."""
        points = Points(batch, problem.frame, len(centers), problem.n_threads)
        labels, distances = points.nearest(centers, likely=True)
        pull_centers(batch, weights, labels, centers, self.masses)
        self.n_steps += 1
        self.unchecked += len(batch)
        if self.unchecked >= 10 * len(centers):  # by then a sound centre has had some rows
            self.unchecked = 0
            starved = self.masses < min(reassignment_ratio, 1) * self.masses.max()
            if starved.any():
                spare, odds = self._spare(centers, starved, distances, weights, problem.n_threads)
                self._split(centers, spare, batch, labels, odds * ~starved[labels])
        return distances

    def forget(self) -> None:
        """Weigh step t as t^3: early batches were shared out among worse centres."""
        self.masses *= self.n_steps / (self.n_steps + 3)

    def _spare(
        self,
        centers: Doubles,
        starved: NDArray[np.bool_],
        distances: Doubles,
        weights: Doubles,
        n_threads: int,
    ) -> tuple[NDArray[np.intp], Doubles]:
        """Return the starved centres that would be little missed, and each row's inertia.

        A small cluster far from the others keeps its centre.
        """
        gaps = find_nearest(centers[starved], centers[~starved], n_threads)[1]
        squares = relative_squares(np.concatenate([gaps, distances]))
        losses, inertias = (
            self.masses[starved] * squares[: len(gaps)],
            weights * squares[len(gaps) :],
        )
        of_a_cluster = inertias.sum() / weights.sum() * self.masses.mean()
        return np.flatnonzero(starved)[losses < of_a_cluster / 5], inertias

    def _split(
        self,
        centers: Doubles,
        spare: NDArray[np.intp],
        batch: NDArray[Any],
        labels: Labels,
        odds: Doubles,
    ) -> None:
        """Put spare centres beside those of rows drawn by `odds`, to share their clusters.

        On the row itself, in many dimensions, a centre would be nearest to no other.
        """
        if len(spare) and odds.any():
            rows = np.unique(draw(odds, min(len(spare), -(-len(batch) // 2)), self.rng))
            spare, shared = spare[: len(rows)], labels[rows]
            centers[spare] = 0.98 * centers[shared] + 0.02 * batch[rows]
            self.masses /= 1 + np.bincount(shared, minlength=len(centers))
            self.masses[spare] = self.masses[shared]


def shuffled_batches(
    weights: Doubles, size: int, rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Yield batches of indices without end. A pass holds each row in proportion to its weight."""
    is_even = weights.min() == weights.max()
    while True:
        order = rng.permutation(len(weights) if is_even else draw(weights, len(weights), rng))
        for start in range(0, len(order) - size + 1, size):
            yield order[start : start + size]


class Progress:
    """A moving average, over about half a pass, of the mean squared distance in the frame."""

    def __init__(self, gain: float, share_of_pass: float) -> None:
        self._gain, self._rate = gain, min(2 * share_of_pass, 1)
        # Ten steps clear this margin if their batches are over a per cent below the average.
        self._margin = 0.12 * min(self._rate, 0.1)
        self.average = self._record = np.inf
        self.idle_steps = 0  # since the average last fell by enough to matter

    def add(self, distances: Doubles, afresh: bool) -> None:
        # Capped, since one far row would hide all progress.
        rank = len(distances) * 9 // 10
        cap = min(30 * float(np.partition(distances, rank)[rank]) or np.inf, 1e100 / self._gain)
        capped = np.minimum(distances, cap) * self._gain
        mean = float(np.einsum("i,i->", capped, capped)) / len(capped)
        self.average = mean if afresh else self.average + self._rate * (mean - self.average)
        self.idle_steps += 1
        if afresh or self.average < self._record * (1 - self._margin):
            self._record, self.idle_steps = self.average, 0
