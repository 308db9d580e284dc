"""What a detector is trained on: examples, background, and recordings with their events."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from numpy.typing import NDArray

from fastfeat.data.dataset import Indices
from fastfeat.data.events import BACKGROUND, Event
from fastfeat.data.folds import Split
from fastfeat.errors import DataError
from fastfeat.model.tags import TagTargets

_HOW = 'each clip needs a label, or a list of events as in [ff.Event(1.0, 1.4, "wren")]'


@dataclass(frozen=True)
class EventTargets:
    """The sorted labels, and which of them each clip has."""

    tags: TagTargets

    @classmethod
    def of(cls, labels: Sequence[Any]) -> EventTargets:
        """Check each clip's label, or its list of events."""
        names = [[event.label for event in events_of(label)] for label in labels]
        if not any(names):
            raise DataError("there is no event to learn, only background; add examples of one")
        return cls(TagTargets.of(names))

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self.tags.classes

    def take(self, clips: Any) -> EventTargets:
        """Return the targets of some clips."""
        return EventTargets(self.tags.take(clips))

    def folds(self, units: Indices, n_folds: int, seed: int) -> list[Split]:
        """Return splits that spread each label, and keep each unit whole."""
        return self.tags.folds(units, n_folds, seed)


def is_annotated(label: Any) -> bool:
    """Tell whether a clip's label is a list of events, and not the name of an example."""
    return not isinstance(label, str | Integral)


def events_of(label: Any, seconds: float = math.inf) -> list[Event]:
    """Return the events of a clip that lasts `seconds`. An example is one event throughout."""
    if not isinstance(label, str | Integral | list | tuple):
        raise DataError(f"{_HOW}, not {label!r:.40}")
    events: Any = label if is_annotated(label) else [Event(0.0, seconds, label)]
    for event in events:
        if not isinstance(event, Event):
            raise DataError(f"{_HOW}, not {event!r:.40}")
        are_times = isinstance(event.start, Real) and isinstance(event.end, Real)
        if not (are_times and 0 <= event.start <= event.end):
            raise DataError(f"{event}: start and end must be seconds from 0, in that order")
    return [event for event in events if str(event.label).lower() not in BACKGROUND]
