"""From each label's score in each window to events, as soon as each has ended.

Each score is first averaged with its two neighbours. An event is a peak from which the score falls
to half on both sides, and it lasts between those two points. No threshold takes part, so a lower
one can only add events.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastfeat.kernels.scaling import Floats

LOWEST_PEAK = 0.08  # of the score that training aims at
_EDGE = 0.5
_LONGEST = 2**15  # windows, after which an event is cut, so that a stream's memory is bounded


class Peak(NamedTuple):
    """An event whose times are in hops, with the middle of the first window at a half."""

    start: float
    end: float
    label: int
    height: float


class PeakFinder:
    """Takes the scores of one stream in order."""

    def __init__(self, n_labels: int) -> None:
        self._count = -1  # the first average is of the window before the stream
        self._recent = np.zeros((2, n_labels), np.float32)
        self._runs: list[list[float]] = [[0.0] for _ in range(n_labels)]  # since the last trough
        self._heights = [0.0] * n_labels  # of the event under way, if there is one

    def push(self, scores: Floats) -> list[Peak]:
        """Take (windows, labels), and return the peaks that have ended, in that order."""
        joined, found = np.concatenate([self._recent, scores]), []
        scores, self._recent = (joined[:-2] + 2 * joined[1:-1] + joined[2:]) / 4, joined[-2:]
        is_quiet = scores.max(axis=0) <= _EDGE * LOWEST_PEAK
        for label, (run, last) in enumerate(zip(self._runs, scores[-1].tolist(), strict=True)):
            if is_quiet[label] and not self._heights[label]:
                run[:] = [last]
            else:
                found += self._follow(label, scores[:, label].tolist())
        self._count += len(scores)
        return [peak for _, peak in sorted(found, key=lambda pair: pair[0])]

    def close(self) -> list[Peak]:
        """End the events that are under way."""
        return self.push(np.zeros((3, len(self._runs)), np.float32))

    def _follow(self, label: int, scores: list[float]) -> list[tuple[int, Peak]]:
        run, height, found = self._runs[label], self._heights[label], []
        for index, score in enumerate(scores, self._count):
            run.append(score)
            if height and (score < _EDGE * height or len(run) > _LONGEST):
                found.append((index, _peak(run, index, label, height)))
                run[:], height = [score if score < _EDGE * height else 0.0], 0.0
            elif height or (score > LOWEST_PEAK and _EDGE * score > run[0]):
                height = max(height, score)
            elif score <= max(run[0], _EDGE * LOWEST_PEAK) or len(run) > _LONGEST:
                run[:] = [score]
        self._heights[label] = height
        return found


def _peak(run: list[float], last: int, label: int, height: float) -> Peak:
    """Return the peak in a run of scores that ends at the window `last`."""
    edge = _EDGE * height
    rise = next(index for index, score in enumerate(run) if score >= edge)

    def outwards(inside: float, outside: float) -> float:
        # In whole steps, which rounding errors in the scores hardly ever change.
        return round(4 * (inside - edge) / (inside - outside)) / 4 if outside < edge else 0.5

    start = last - (len(run) - 1 - rise) - outwards(run[rise], run[rise - 1])
    return Peak(start + 0.5, last - 0.5 + outwards(run[-2], run[-1]), label, height)
