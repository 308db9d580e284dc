"""Find the events in a recording, or in live audio. Both take the same steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.live import LiveInput
from fastfeat.audio.recording import Recording
from fastfeat.data.dataset import Dataset
from fastfeat.data.events import Event
from fastfeat.errors import AudioError, SettingError
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.scaling import Doubles, Floats
from fastfeat.model.events.head import EventHead
from fastfeat.model.events.peaks import PeakFinder
from fastfeat.model.windows import Scanner, Windows
from fastfeat.parallel.runner import Cached, Runner

_TITLE = "Scanning"


class Detections(NamedTuple):
    """The events of a recording, in order of their starts, and its length."""

    events: list[Event]
    seconds: float


@dataclass(frozen=True)
class _Found:
    table: Doubles  # of start, end, the label's number and probability
    seconds: float


@dataclass(frozen=True)
class _Listener:
    """Hears of events as they are found. A copy in another process hears nothing."""

    hear: Callable[[str, list[Event]], None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Listener, ()


@dataclass(frozen=True)
class Detector:
    """A model's windows and head. `min_probability`, if it is given, replaces the thresholds."""

    windows: Windows
    head: EventHead
    min_probability: float | None

    def each(self, data: Dataset, runner: Runner) -> dict[int, Detections]:
        """Return what is found in each clip that can be read, by its row."""
        task = partial(self._find, _Listener())
        results = runner.each(_TITLE, task, data.recordings(), self._cached())
        return {row: Detections(sorted(self._events(x)), x.seconds) for row, x in results}

    def scan(
        self, data: Dataset, runner: Runner, so_far: Callable[[str, list[Event]], None]
    ) -> Iterator[list[Event] | AudioError]:
        """Yield each clip's events in order of their ends, or its error, as soon as it is done.

        While this process works on a clip, `so_far` is told its name and its events up to then.
        """
        task = partial(self._find, _Listener(so_far))
        results = runner.attempt(_TITLE, task, data.recordings(), self._cached())
        return (x if isinstance(x, AudioError) else self._events(x) for x in results)

    def _find(self, listener: _Listener, recording: Recording) -> _Found:
        finder, events = _Finder(self), list[Event]()
        blocks = recording.blocks(self.windows.encoder.band.rate)
        for scores in finder.scanner.scan(blocks, recording.n_threads, self.head.scores):
            events += (new := finder.events(scores))
            if new and listener.hear:
                listener.hear(recording.name, events)
        recording.notes += self.windows.encoder.narrowness(recording)
        numbers = {label: number for number, label in enumerate(self.head.classes.tolist())}
        events = events + finder.events(None)
        rows = [(x.start, x.end, numbers[x.label], x.probability) for x in events]
        return _Found(np.array(rows).reshape(-1, 4), recording.seconds)

    def _events(self, found: _Found) -> list[Event]:
        labels, rows = self.head.classes.tolist(), found.table.tolist()
        return [Event(start, end, labels[int(label)], share) for start, end, label, share in rows]

    def _cached(self) -> Cached[_Found]:
        encoder, head = self.windows.encoder, self.head
        return Cached(_Found, lambda: [encoder.key(), head.to_state(), self.min_probability])


class _Finder:
    """The state of one pass over some audio."""

    def __init__(self, detector: Detector) -> None:
        self.detector, self.scanner = detector, Scanner(detector.windows)
        self._peaks = PeakFinder(len(detector.head.classes))

    def events(self, scores: Floats | None) -> list[Event]:
        """Return the events that these scores end. None ends the stream."""
        peaks = self._peaks.close() if scores is None else self._peaks.push(scores)
        windows, head, least = vars(self.detector).values()
        rate = windows.encoder.band.rate
        return head.events(peaks, windows.hop / rate, self.scanner.n_samples / rate, least)


class EventStream:
    """Finds events in live audio: the same as in a file of it, however it is cut into blocks.

    Times count from the first sample. An event is returned soon after it has ended.
    """

    def __init__(self, detector: Detector, rate: int) -> None:
        self._input: LiveInput | None = LiveInput(rate, detector.windows.encoder.band.rate)
        self._finder, self._head = _Finder(detector), detector.head

    def push(self, samples: ArrayLike) -> list[Event]:
        """Take the next block, (frames,) or (frames, channels), and return any new events."""
        if self._input is None:
            raise SettingError("the stream is closed; start another")
        return self._events(self._input.push(samples))

    def close(self) -> list[Event]:
        """End the stream, and return the events that were still under way."""
        if self._input is None:
            return []
        rest, self._input = self._input.close(), None
        return self._events([*rest, None]) + self._finder.events(None)

    def _events(self, blocks: Iterable[Samples | None]) -> list[Event]:
        events = []
        for block in blocks:
            for rows in self._finder.scanner.push(block):
                with blas_threads(1):
                    events += self._finder.events(self._head.scores(rows))
        return events
