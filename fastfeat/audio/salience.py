"""How much each segment of a clip counts, in training and in prediction alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.segments import Segment

FAINT_DB = 40  # a segment this far below the loudest one is only background
_HELD_SAMPLES = 2**24  # a longer clip is read again for the segments that were chosen

Weights = NDArray[np.float64]


def weighted_mean(values: Iterable[tuple[Segment, NDArray[Any]]]) -> Weights | None:
    """Return the mean of a value for each segment, in bounded memory; None if there are none."""
    # What counts is known only at the end, so keep a sum for each kind of segment.
    sums: dict[int, Any] = {}
    lengths: Counter[int] = Counter()
    for segment, value in values:
        sums[segment.level] = sums.get(segment.level, 0) + len(segment.samples) * value
        lengths[segment.level] += len(segment.samples)
    if not sums:
        return None
    weights = _weights(np.array(list(sums)), np.array(list(lengths.values())))
    return weights @ [sums[level] / length for level, length in lengths.items()]


def chosen(read: Callable[[], Iterable[Segment]], limit: int) -> list[tuple[Segment, float]]:
    """Return at most `limit` segments, spread over all that counts, and their weights."""
    held, facts, total = [], [], 0
    for segment in read():
        facts.append((segment.level, len(segment.samples)))
        total += len(segment.samples)
        if total <= _HELD_SAMPLES:
            held.append(segment)
    if not facts:
        return []
    weights = _weights(*np.transpose(facts))
    if np.count_nonzero(weights) > limit:
        picks = np.searchsorted(weights.cumsum(), (np.arange(limit) + 0.5) / limit)
        weights = np.bincount(picks, minlength=len(weights)) / limit
    segments = held if len(held) == len(facts) else read()
    return [pair for pair in zip(segments, weights.tolist(), strict=False) if pair[1]]


def _weights(levels: NDArray[Any], lengths: NDArray[Any]) -> Weights:
    weights = lengths * (levels >= levels.max() - FAINT_DB)
    return weights / weights.sum()
