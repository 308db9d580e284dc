"""Find the stretches of a library that are most like a query.

A stretch is as many consecutive segments as the query has, within one clip and not across a long
silence. Each of the query's vectors is matched with its nearest in the stretch, in any order, and
the similarity is the weighted mean of those cosines.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastfeat.data.dataset import Indices
from fastfeat.kernels.scaling import Floats
from fastfeat.search.vectors import CODE_SCALE, Codes, Query, Times

_WIDENED_ROWS, _BLOCK_ROWS = 2048, 16_384  # each stays in the cache
_APART = np.float32(4)  # more than any two cosines differ


@dataclass(frozen=True, eq=False)
class Segments:
    """The segments of all clips, end to end, and how many each clip has."""

    counts: Indices
    times: Times
    codes: Codes

    @cached_property
    def firsts(self) -> Indices:
        """Where each clip's segments begin."""
        return np.cumsum(self.counts) - self.counts

    def of_clip(self, clip: int) -> slice:
        """Return the place of a clip's segments."""
        return slice(self.firsts[clip], self.firsts[clip] + self.counts[clip])

    def best(self, query: Query, top: int) -> Iterator[tuple[int, float, float, float]]:
        """Yield the clip, start, end and similarity of the best stretches, one for each clip."""
        length = min(query.n_segments, int(self.counts.max()))
        runs = np.cumsum(self._gaps > query.longest_gap, dtype=np.intp)
        similarities = np.empty(len(runs), np.float32)  # of the stretch from each segment on
        size = max(_BLOCK_ROWS, 8 * length)
        for first in range(0, len(runs), size):
            block = slice(first, first + size + length - 1)
            nearest = _running_maxima(self._cosines(query, block), runs[block], length)
            similarities[first : first + size] = (query.weights @ nearest)[:size]
        by_clip = np.maximum.reduceat(similarities, self.firsts)
        least = np.partition(by_clip, -min(top, len(by_clip)))[-min(top, len(by_clip))]
        clips = np.flatnonzero(by_clip >= least)
        for clip in clips[np.argsort(-by_clip[clips], kind="stable")][:top].tolist():
            own = self.of_clip(clip)
            firsts = np.flatnonzero(similarities[own] >= by_clip[clip] - 1e-6)
            stops = np.searchsorted(runs[own], runs[own][firsts], "right").clip(0, firsts + length)
            # Of stretches that hold the same matches, take the one that is most alike throughout.
            totals = np.cumsum([0, *(1 + query.weights @ self._cosines(query, own))])
            best = np.argmax(totals[stops] - totals[firsts])
            start, end = self.times[own][firsts[best], 0], self.times[own][stops[best] - 1, 1]
            yield clip, float(start), float(end), float(by_clip[clip].clip(-1, 1))

    @cached_property
    def _gaps(self) -> Times:
        """The silence before each segment; infinite before the first of a clip."""
        gaps = self.times[:, 0] - np.roll(self.times[:, 1], 1)
        gaps[self.firsts] = np.inf
        return gaps

    def _cosines(self, query: Query, rows: slice) -> Floats:
        """Return (the query's vectors, segments)."""
        codes, vectors = self.codes[rows], np.ascontiguousarray(query.vectors.T / CODE_SCALE)
        cosines = np.empty((len(codes), vectors.shape[1]), np.float32)
        for first in range(0, len(codes), _WIDENED_ROWS):
            part = slice(first, first + _WIDENED_ROWS)
            np.matmul(codes[part].astype(np.float32), vectors, out=cosines[part])
        return np.ascontiguousarray(cosines.T)


def _running_maxima(cosines: Floats, runs: Indices, length: int) -> Floats:
    """Replace each column by the maximum of `length` from there on, as far as its run goes."""
    covered = 1
    while covered < length:  # the maxima of two windows give that of one up to twice as long
        step = min(covered, length - covered)
        later = cosines[:, step:] - _APART * (runs[step:] != runs[:-step])
        np.maximum(cosines[:, :-step], later, out=cosines[:, :-step])
        covered += step
    return cosines
