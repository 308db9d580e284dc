"""A detector's head: from the rows of windows to scores, and from peaks to events."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastfeat import checks
from fastfeat.audio.running_views import LEVEL_FRAMES
from fastfeat.data.events import Event
from fastfeat.kernels.scaling import Floats
from fastfeat.model.classes import checked_labels
from fastfeat.model.encoder import Encoder
from fastfeat.model.events.peaks import Peak
from fastfeat.model.projection import Projection
from fastfeat.model.scorers import Scores, expit
from fastfeat.model.windows import Windows
from fastfeat.storage import State, checked_array

CONTEXT = 4  # windows. More of it lies behind than ahead, since a stream must wait for that.
_PARTS = (-0.5, 0.5), (1.5 - CONTEXT, 1.5)
STRONG_COMPONENTS = 128


def relative(values: Floats, strong: Floats) -> Floats:
    """Divide by the length of each row's strongest components.

    That keeps a loud or strange sound from scoring high merely by being far from all the rest.
    """
    return values / np.linalg.norm(strong, axis=1, keepdims=True).clip(1e-30)


def detector_windows(encoder: Encoder) -> Windows:
    """Return the rows that a detector reads: a window about each hop's middle, and its context."""
    seconds = checks.positive("window_seconds", encoder.settings.window_seconds)
    window = seconds * encoder.band.rate
    hop = max(32, round(window * (1 - encoder.settings.window_overlap)))
    parts = tuple((hop / 2 + start * window, hop / 2 + end * window) for start, end in _PARTS)
    # The level forgets what lies before the context, such as the last word of a louder speaker.
    frames = round((CONTEXT - 1) * window / encoder.settings.views[0].front_end.hop_length)
    return Windows(encoder, hop, parts, min(max(16, frames), LEVEL_FRAMES))


@dataclass(frozen=True)
class EventHead:
    """Each label has a score in each window, a sigmoid of a peak's height, and a threshold."""

    task: ClassVar[str] = "events"
    kind: ClassVar[str] = "AudioDetector"

    classes: NDArray[Any]
    counts: NDArray[np.int64]  # of training events
    projection: Projection  # its first components, and then an axis for each label
    intercepts: Floats
    slopes: Scores
    biases: Scores
    thresholds: Scores
    # Likely events that nobody marked, with their recordings' names. They are not saved.
    unannotated: list[tuple[str, Event]] = field(default_factory=list)

    def scores(self, rows: Floats) -> Floats:
        """Return (windows, labels)."""
        strong, raw = np.hsplit(self.projection.coordinates(rows), [-len(self.classes)])
        return relative(raw, strong) + self.intercepts

    def events(
        self, peaks: Iterable[Peak], hop: float, end: float, min_probability: float | None
    ) -> list[Event]:
        """Return the peaks that are likely enough. `hop` and the audio's `end` are in seconds."""
        events = []
        for first, last, label, height in peaks:
            probability = round(float(expit(self.slopes[label] * height + self.biases[label])), 4)
            least = self.thresholds[label] if min_probability is None else min_probability
            start, stop = round(max(0, first * hop), 4), round(min(last * hop, end), 4)
            if probability >= least and start < stop:
                events.append(Event(start, stop, self.classes[label].item(), probability))
        return events

    def to_state(self) -> State:
        saved = {name: x for name, x in vars(self).items() if name != "unannotated"}
        return saved | {"classes": self.classes.tolist(), "projection": self.projection.to_state()}

    @classmethod
    def from_state(cls, state: State, n_features: int) -> EventHead:
        classes = checked_labels(state["classes"], 1)
        shape = len(_PARTS) * n_features, STRONG_COMPONENTS + len(classes)
        projection = Projection.from_state(state["projection"], *shape)
        checks.whole("its number of axes", projection.n_components, len(classes) + 1)
        names = ("slopes", "biases", "thresholds")
        slopes, biases, thresholds = (
            checked_array(state, name, classes.shape, np.float64) for name in names
        )
        counts = checked_array(state, "counts", classes.shape, np.int64)
        intercepts = checked_array(state, "intercepts", classes.shape, np.float32)
        return cls(classes, counts, projection, intercepts, slopes, biases, thresholds)
