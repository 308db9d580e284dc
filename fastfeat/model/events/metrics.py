"""Score detections against the true events of whole recordings."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastfeat.audio.reading import Clip
from fastfeat.data.dataset import Dataset
from fastfeat.data.events import Event
from fastfeat.errors import DataError
from fastfeat.model.events.detecting import Detector
from fastfeat.model.events.targets import events_of
from fastfeat.parallel.runner import Runner

TOLERANCE_SECONDS = 1.0
_LEAST_PROBABILITY = 0.01
_CURVE_POINTS = 50


class Scanned(NamedTuple):
    """A recording's true events, all that a detector found in it, and that one's thresholds."""

    clip: Clip
    truth: list[Event]
    found: list[Event]
    seconds: float
    thresholds: dict[Any, float]

    def given(self) -> list[Event]:
        """Return the detections that reach their thresholds."""
        return [x for x in self.found if x.probability >= self.thresholds[x.label]]


class CurvePoint(NamedTuple):
    """What a label would score with this threshold."""

    probability: float
    precision: float
    recall: float
    false_alarms_per_hour: float


@dataclass(frozen=True)
class EventFigures:
    """How well one label was found."""

    precision: float
    recall: float
    f1: float
    average_precision: float | None  # None if no recording has the label
    false_alarms_per_hour: float
    segment_f1: float
    count: int
    threshold: float | None  # the mean of the folds'; None if no model knows the label
    curve: list[CurvePoint]


@dataclass(frozen=True)
class EventMetrics:
    """The figures of an evaluation. All but the average precision use the model's thresholds."""

    precision: float
    recall: float
    f1: float
    average_precision: float  # the mean over the labels that any recording has
    false_alarms_per_hour: float
    segment_f1: float  # of whole seconds, in each of which a label is present or not
    hours: float
    labels: dict[str, EventFigures]

    @property
    def score(self) -> float:
        """The one figure to compare by."""
        return self.average_precision

    @classmethod
    def of(cls, recordings: Sequence[Scanned]) -> EventMetrics:
        hours = sum(one.seconds for one in recordings) / 3600
        verdicts = defaultdict(list)  # of each label: probability, is a hit, is given
        tallies: dict[Any, Any] = defaultdict(lambda: np.zeros(6))  # as `_shares` takes them
        for one in recordings:
            for event, target in matches(one.truth, one.found, TOLERANCE_SECONDS):
                is_given = event.probability >= one.thresholds[event.label]
                verdicts[event.label].append((event.probability, target is not None))
                tallies[event.label][:2] += is_given and target is not None, is_given
            for event in one.truth:
                tallies[event.label][2] += 1
            real, given = _seconds_of(one.truth), _seconds_of(one.given())
            for column, seconds in enumerate([real & given, given, real], 3):
                for label, _ in seconds:
                    tallies[label][column] += 1
        heads = {id(one.thresholds): one.thresholds for one in recordings}.values()
        labels = {}
        for label in sorted(tallies, key=str):
            count, own = int(tallies[label][2]), [x[label] for x in heads if label in x]
            average, curve = _curve(verdicts[label], count, hours)
            precision, recall, f1, *rest = _shares(tallies[label], hours)
            threshold = float(np.mean(own)) if own else None
            figures: Any = precision, recall, f1, average, *rest, count, threshold, curve
            labels[str(label)] = EventFigures(*figures)
        averages = [x.average_precision for x in labels.values() if x.average_precision is not None]
        precision, recall, f1, alarms, segments = _shares(sum(tallies.values(), np.zeros(6)), hours)
        return cls(
            precision, recall, f1, float(np.mean(averages or 0)), alarms, segments, hours, labels
        )


def scan_labelled(detector: Detector, data: Dataset, runner: Runner) -> list[Scanned]:
    """Scan the clips that can be read, with a low threshold, and put their true events beside."""
    head = detector.head
    thresholds = dict(zip(head.classes.tolist(), head.thresholds.tolist(), strict=True))
    least = min(_LEAST_PROBABILITY, *thresholds.values())
    scanned = [
        Scanned(data.clips[row], _within(data.labels[row], seconds), events, seconds, thresholds)
        for row, (events, seconds) in replace(detector, min_probability=least)
        .each(data, runner)
        .items()
    ]
    if not scanned:
        raise DataError("none of the clips can be used")
    return scanned


def _within(label: Any, seconds: float) -> list[Event]:
    events = events_of(label, seconds)
    return [replace(x, end=min(x.end, seconds)) for x in events if x.start < seconds]


def matches(
    truth: Sequence[Event], found: Sequence[Event], tolerance: float
) -> Iterator[tuple[Event, Event | None]]:
    """Yield detections, the surest first, each with the event that it finds or None.

    A detection finds one event of its label, which it touches, and within `tolerance` of which
    half of it lies. A further detection of an event that has been found is passed over, as one
    annotation often covers several calls.
    """
    by_label = defaultdict(list)
    for event in sorted(truth, key=lambda event: event.start):
        by_label[event.label].append(event)
    starts = {label: [x.start for x in own] for label, own in by_label.items()}
    reached = {label: [*accumulate((x.end for x in own), max)] for label, own in by_label.items()}
    taken: set[tuple[Any, int]] = set()
    for one in sorted(found, key=lambda event: -event.probability):
        own = by_label[one.label]
        first = bisect_left(reached.get(one.label, []), one.start)
        near = [
            (one.label, index)
            for index in range(first, bisect_right(starts.get(one.label, []), one.end))
            if own[index].end >= one.start
            and min(one.end, own[index].end + tolerance)
            - max(one.start, own[index].start - tolerance)
            >= (one.end - one.start) / 2
        ]
        if free := [key for key in near if key not in taken]:
            taken.add(free[0])
            yield one, own[free[0][1]]
        elif not near:
            yield one, None


def _seconds_of(events: Sequence[Event]) -> set[tuple[Any, int]]:
    return {
        (event.label, second)
        for event in events
        for second in range(int(event.start), max(math.ceil(event.end), int(event.start) + 1))
    }


def _shares(tally: Any, hours: float) -> tuple[float, float, float, float, float]:
    """Return precision, recall, F1, false alarms an hour and the seconds' F1."""
    hits, given, real, right_seconds, *seconds = tally.tolist()
    scores = hits / max(given, 1), hits / max(real, 1), 2 * hits / max(given + real, 1)
    return *scores, (given - hits) / hours, 2 * right_seconds / max(sum(seconds), 1)


def _curve(
    verdicts: list[tuple[float, bool]], count: int, hours: float
) -> tuple[float | None, list[CurvePoint]]:
    """Return the average precision, and the figures at some thresholds."""
    if not verdicts:
        return 0.0 if count else None, []
    levels, places = np.unique([-probability for probability, _ in verdicts], return_inverse=True)
    gained = np.bincount(places, [is_hit for _, is_hit in verdicts])
    hits, given = gained.cumsum(), np.bincount(places).cumsum()
    points = np.column_stack([-levels, hits / given, hits / max(count, 1), (given - hits) / hours])
    shown = np.unique(levels.searchsorted(-np.linspace(0, 1, _CURVE_POINTS + 1), "right") - 1)
    average = float(gained @ points[:, 1]) / count if count else None
    return average, [CurvePoint(*point) for point in points[shown[shown >= 0]].tolist()]
