"""Find the events in a recording, or in live audio. Both take the same steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from numpy.typing import ArrayLike

from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.live import LiveInput
from fastfeat.audio.recording import Recording
from fastfeat.data.events import Event
from fastfeat.errors import SettingError
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.scaling import Floats
from fastfeat.model.events.head import EventHead
from fastfeat.model.events.peaks import PeakFinder
from fastfeat.model.windows import Scanner, Windows


class _Finder:
    def __init__(self, windows: Windows, head: EventHead, min_probability: float | None) -> None:
        self.scanner, self._peaks = Scanner(windows), PeakFinder(len(head.classes))
        self._head, self._least = head, min_probability
        self._hop, self._rate = windows.hop, windows.encoder.band.rate

    def events(self, scores: Floats | None) -> list[Event]:
        """Return the events that these scores end. None ends the stream."""
        peaks = self._peaks.close() if scores is None else self._peaks.push(scores)
        end = self.scanner.n_samples / self._rate
        return self._head.events(peaks, self._hop / self._rate, end, self._least)


def find_events(
    windows: Windows, head: EventHead, min_probability: float | None, recording: Recording
) -> Iterator[list[Event]]:
    """Yield a recording's events a few at a time, as they end."""
    finder = _Finder(windows, head, min_probability)
    blocks = recording.blocks(windows.encoder.band.rate)
    for scores in finder.scanner.scan(blocks, recording.n_threads, head.scores):
        yield finder.events(scores)
    yield finder.events(None)
    recording.notes += windows.encoder.narrowness(recording)


class EventStream:
    """Finds events in live audio: the same as in a file of it, however it is cut into blocks.

    Times count from the first sample. An event is returned soon after it has ended.
    """

    def __init__(
        self, windows: Windows, head: EventHead, min_probability: float | None, rate: int
    ) -> None:
        self._input: LiveInput | None = LiveInput(rate, windows.encoder.band.rate)
        self._finder, self._head = _Finder(windows, head, min_probability), head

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
