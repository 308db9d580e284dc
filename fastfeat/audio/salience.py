"""How much each segment of a clip counts, in training and in prediction alike.

A segment counts by its sounding length, with two exceptions. One that is far below most of the
clip does not count. And where most of a clip is steady, the events in it get a fixed share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.segments import Segment

FAINT_DB = 40
EVENT_SHARE = 0.5  # in training, so that the head finds out which of the two tells the label
_INAUDIBLE_DB = 70
_EVENT_DB = 6  # above a clip's steady level
_HELD_SAMPLES = 2**24  # a longer clip is read again for the segments that were chosen

Weights = NDArray[np.float64]


def weighted_mean(
    values: Iterable[tuple[Segment, NDArray[Any]]], share: float | None
) -> Weights | None:
    """Return the mean of a value for each segment, in bounded memory; None if there are none."""
    remaining = iter(values)
    if len(first := list(islice(remaining, 2))) < 2:
        return first[0][1] if first else None
    # What counts is known only at the end, so keep sums for each kind of segment.
    sums: dict[tuple[int, bool], tuple[int, int, Any]] = {}
    for segment, value in chain(first, remaining):
        kind, length = (segment.level, segment.is_steady), len(segment.samples)
        count, lengths, total = sums.get(kind, (0, 0, 0))
        sums[kind] = count + 1, lengths + length, total + length * value
    weights = _weights([(*kind, *own[:2]) for kind, own in sums.items()], share)[0]
    return weights @ [total / lengths for _, lengths, total in sums.values()]


def chosen(
    read: Callable[[], Iterable[Segment]], limit: int
) -> tuple[list[tuple[Segment, float]], bool]:
    """Return at most `limit` segments, spread over all that counts, with their weights.

    Also tell whether the clip is one of short events in a steady background.
    """
    held, facts, total = [], [], 0
    for segment in read():
        facts.append((segment.level, segment.is_steady, 1, len(segment.samples)))
        total += len(segment.samples)
        if total <= _HELD_SAMPLES:
            held.append(segment)
    if not facts:
        return [], False
    weights, has_events = _weights(facts, EVENT_SHARE)
    if np.count_nonzero(weights) > limit:
        picks = np.searchsorted(weights.cumsum(), (np.arange(limit) + 0.5) / limit)
        weights = np.bincount(picks, minlength=len(weights)) / limit
    segments = held if len(held) == len(facts) else read()
    return [pair for pair in zip(segments, weights.tolist(), strict=False) if pair[1]], has_events


def event_share(steady: Weights, has_events: NDArray[np.bool_], labels: NDArray[np.intp]) -> float:
    """Return the share that events get in prediction, from what the training clips were like."""
    sizes = np.bincount(labels)
    if (np.bincount(labels, has_events) >= 0.25 * sizes).any():
        return EVENT_SHARE
    # The more that steady sound was itself the thing to learn, the less may a bang outvote it.
    return 0.75 * (1 - float(np.mean(np.bincount(labels, steady) / sizes))) ** 2


def _weights(facts: list[tuple[int, bool, int, int]], share: float | None) -> tuple[Weights, bool]:
    """Weigh kinds of segment by their level, steadiness, count and sounding length."""
    levels, steady, counts, lengths = map(np.array, zip(*facts, strict=True))

    def reached(share: float, by: NDArray[Any]) -> float:
        return -float(np.quantile(-levels, share, weights=by, method="inverted_cdf"))

    # A model with no `share` cannot tell a steady class from a faint background.
    under_steady = reached(0 if share is None else 0.25, counts) - FAINT_DB
    under_steady = max(under_steady, levels.max() - _INAUDIBLE_DB)
    weights = lengths * (levels >= np.where(steady, under_steady, reached(0.5, counts) - FAINT_DB))
    weights, counts = weights / weights.sum(), counts * (weights > 0)
    if not share or counts[steady].sum() < max(3, counts.sum() / 2):
        return weights, False
    is_loud = levels >= reached(0.5, counts * steady) + _EVENT_DB
    is_event = is_loud if is_loud.any() else ~steady
    if not 0 < (own := weights[is_event].sum()) < share:
        return weights, False
    return weights * np.where(is_event, share / own, (1 - share) / (1 - own)), True
