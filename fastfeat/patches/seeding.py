"""Greedy k-means++, with many centres chosen at a time.

K-means++ draws a few rows in proportion to their squared distance from the centres so far, and
keeps the one that lowers the *potential*, the weighted sum of those squares, the most. That reads
all the data once for each centre. Here a round draws the candidates for many centres, judges them
on a sample, and only then reads all the data.
"""

from __future__ import annotations

import heapq
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.distances import Labels, closer_pairs
from fastfeat.kernels.scaling import Doubles, Floats
from fastfeat.patches.lloyd import Lloyd

_JUDGES_PER_CENTER = 16
_FEWEST_JUDGES = 1024
_MOST_CANDIDATES = 8192


def plus_plus_start(problem: Lloyd, rng: np.random.Generator) -> NDArray[Any]:
    """Return rows that are spread over the data."""
    rows, weights, n_clusters = problem.rows, problem.weights, problem.n_clusters
    chosen = newest = draw(weights, 1, rng)
    distances = np.where(weights > 0, np.inf, 0)
    while missing := n_clusters - len(chosen):
        np.minimum(distances, problem.points.nearest(rows[newest], likely=True)[1], out=distances)
        if not distances.any():  # there are no more distinct rows
            return rows[np.resize(chosen, n_clusters)]
        # The last rounds are short, to find small clusters that a large round passed over.
        count = min(max(len(chosen), 8), -(-missing * 2 // 3))
        newest = _next_centers(problem, distances, len(chosen), count, rng)
        chosen = np.concatenate([chosen, newest])
    return rows[chosen]


def draw(odds: Doubles, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Draw indices in order, one from each of `count` equal shares of the odds."""
    totals = np.cumsum(odds)
    marks = (np.arange(count) + rng.random(count)) * (totals[-1] / count)
    return np.searchsorted(totals[:-1], marks, side="right")


def relative_squares(distances: Doubles) -> Doubles:
    """Return squares as shares of the largest, which could overflow."""
    finite = np.minimum(distances, np.finfo(float).max)
    return np.square(finite / (finite.max() or 1))


def _next_centers(
    problem: Lloyd, distances: Doubles, n_chosen: int, count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return from one to `count` rows that lower the potential."""
    n_trials = 2 + int(math.log(problem.n_clusters))
    count = min(count, _MOST_CANDIDATES // n_trials)
    potentials = problem.weights * relative_squares(distances)
    # A row that is drawn with probability p stands for 1 / p of its like.
    least = potentials.sum() / max(_FEWEST_JUDGES, _JUDGES_PER_CENTER * (n_chosen + count))
    judges = np.flatnonzero(potentials >= least * (1 - rng.random(len(potentials))))
    values = np.maximum(potentials[judges], least)
    candidates = judges[np.unique(draw(values, max(n_trials * count, 32), rng))]
    rows = problem.rows
    pairs, shares = closer_pairs(
        rows[judges], rows[candidates], distances[judges], problem.frame, problem.n_threads
    )
    return candidates[_greediest(pairs, shares, values, len(candidates), count)]


def _greediest(
    pairs: Labels, shares: Floats, values: Doubles, n_candidates: int, count: int
) -> list[int]:
    """Choose the candidate that lowers the judges' `values` the most, again and again.

    For each (judge, candidate) pair, a share says how much of the value would be left. Gains only
    fall, so one needs working out again only when it comes to the top.
    """
    order = np.argsort(pairs[:, 1].astype(np.uint16), kind="stable")  # a radix sort
    judge, candidate = pairs.T.take(order, axis=1).astype(np.intp)
    offers = values[judge] * shares[order]
    edges = np.searchsorted(candidate, np.arange(n_candidates + 1)).tolist()
    gains = np.bincount(candidate, values[judge] - offers, n_candidates)
    queue = [(-gain, index) for index, gain in enumerate(gains.tolist())]
    heapq.heapify(queue)
    chosen: list[int] = []
    budget = 0.75 * values.sum()  # beyond it, the candidates no longer lie where the potential does
    while queue and len(chosen) < count and budget > 0:
        index = heapq.heappop(queue)[1]
        row = slice(edges[index], edges[index + 1])
        before = values[judge[row]]
        after = np.minimum(before, offers[row])
        gain = float((before - after).sum())
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, index))
        elif gain > 0 or not chosen:
            values[judge[row]] = after
            chosen.append(index)
            budget -= gain
    return chosen
