"""A trained model, and its answers for clips. Nothing here needs scikit-learn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat import checks
from fastfeat.audio.degrading import under
from fastfeat.audio.reading import MIN_SECONDS
from fastfeat.audio.recording import Recording
from fastfeat.audio.salience import FAINT_DB, weighted_mean
from fastfeat.audio.segments import Segment, equal_spans, sliding_spans
from fastfeat.data.dataset import Dataset
from fastfeat.data.events import Event
from fastfeat.errors import AudioError, ModelFileError
from fastfeat.kernels.scaling import Floats
from fastfeat.model.classes import Answer
from fastfeat.model.encoder import Encoder, Row
from fastfeat.model.events.detecting import Detector, EventStream
from fastfeat.model.events.head import EventHead, detector_windows
from fastfeat.model.familiarity import MIN_FAMILIARITY
from fastfeat.model.scorers import Foreign, Scores, signed_roots
from fastfeat.model.settings import SEGMENT_SECONDS
from fastfeat.model.tasks import HEADS, ClipHead, Head
from fastfeat.model.windows import WindowRows, Windows, window_rows
from fastfeat.parallel.runner import Cached, Runner
from fastfeat.storage import State, StrPath, blaming, checked_array, read_model, write_model

RowValues = Callable[[Floats], NDArray[Any]]

_TITLE = "Classifying"


@dataclass(frozen=True)
class Timeline:
    """Stretches of a recording in seconds, and their probabilities: NaN where it is silent."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    probabilities: Scores
    familiarity: Scores | None


@dataclass(frozen=True)
class _Pooled:
    mean: Scores


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """An encoder and, unless it was learned without labels, a head.

    A clip is a path, an `Excerpt` or a `(samples, rate)` pair. Each method takes a `Runner`,
    which chooses the cores, the cache and what a bad clip does; by default it raises.
    """

    encoder: Encoder
    head: Head | None = None
    fingerprints: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def load(cls, path: StrPath) -> Model:
        """Open the file of an audio model. One that is not sound raises `ModelFileError`."""
        kind, state = read_model(path)
        if kind in ("PatchEncoder", "PatternCNN"):
            raise ModelFileError(f"{path}: holds a {kind}, which reads arrays, not audio")
        with blaming(path):
            return cls.from_state(state)

    def save(self, path: StrPath) -> None:
        """Write a model file. An existing file is replaced only by a complete new one."""
        write_model(path, self.kind, self.to_state())

    @property
    def kind(self) -> str:
        """The name of the estimator that `fastfeat.load` makes of this model's file."""
        return self.head.kind if self.head else "AudioEncoder"

    @property
    def task(self) -> str:
        """The question that it answers: "classes", "tags" or "events"."""
        return self._trained.task

    @property
    def min_familiarity(self) -> float:
        """A clip below this is unfamiliar."""
        return MIN_FAMILIARITY if getattr(self._trained, "familiarity", None) else 0.0

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self._trained.classes

    def embed(self, clips: Iterable[Any], runner: Runner | None = None) -> Floats:
        """Return (clips, features): each clip's mean row, or NaN if it is skipped."""
        recordings = Dataset.of(clips).recordings()
        features = np.full((len(recordings), self.encoder.n_features), np.nan, np.float32)
        task, cached = partial(self._pool, np.asarray, None), Cached(_Pooled, self._key)
        for index, pooled in (runner or Runner()).each("Encoding", task, recordings, cached):
            features[index] = pooled.mean
        return features

    def answer(
        self, data: Dataset, runner: Runner | None = None, condition: str | None = None
    ) -> Answer:
        """Return the answer for a table's clips, perhaps as heard in "noise" or in a "room"."""
        head, cached = self.labeller, self._cached(_Pooled, condition)
        means = np.full((len(data), head.n_values), np.nan)
        task = partial(self._pool, self._values, condition)
        for index, pooled in (runner or Runner()).each(_TITLE, task, data.recordings(), cached):
            means[index] = pooled.mean
        return head.answer(means)

    def predict_proba(self, clips: Iterable[Any], runner: Runner | None = None) -> Scores:
        """Return (clips, classes), in the order of `classes`; NaN for a clip that is skipped."""
        return self.answer(Dataset.of(clips), runner).probabilities

    def predict(self, clips: Iterable[Any], runner: Runner | None = None) -> Any:
        """Return each clip's likeliest label; for tags, a row of 0 and 1; or else its events."""
        if self.task == "events":
            return self.detect(clips, runner)
        return self.labeller.decide(self.predict_proba(clips, runner))

    def familiarity(self, clips: Iterable[Any], runner: Runner | None = None) -> Scores:
        """Return how like the training audio each clip is, from 0 to 1."""
        if not self.labeller.familiarity:
            raise ModelFileError("only classifiers trained since format 2 have a familiarity")
        return np.asarray(self.answer(Dataset.of(clips), runner).familiarity)

    def answers(
        self, clips: Iterable[Any], runner: Runner | None = None
    ) -> Iterator[Answer | AudioError]:
        """Yield each clip's answer, or its error, as soon as it is known."""
        recordings, head = Dataset.of(clips).recordings(), self.labeller
        task, cached = partial(self._pool, self._values, None), self._cached(_Pooled, None)
        results = (runner or Runner()).attempt(_TITLE, task, recordings, cached)
        return (x if isinstance(x, AudioError) else head.answer(x.mean) for x in results)

    def timelines(
        self,
        clips: Iterable[Any],
        runner: Runner | None = None,
        *,
        segment: float | None = None,
        hop: float | None = None,
    ) -> Iterator[Timeline | AudioError]:
        """Yield a timeline, or the error, for each clip.

        Stretches last about `segment` seconds, the model's own by default, and follow each other.
        With `hop` they last exactly that long and start every `hop` seconds.
        """
        seconds = self.encoder.segment_seconds if segment is None else segment
        seconds = checks.number("segment", seconds, *SEGMENT_SECONDS)
        hop = None if hop is None else checks.number("hop", hop, 0.01, 1e9)
        task, cached = partial(self._timeline, seconds, hop), self._cached(Timeline, seconds, hop)
        recordings = Dataset.of(clips).recordings()
        return (runner or Runner()).attempt(_TITLE, task, recordings, cached)

    def detect(
        self,
        clips: Iterable[Any],
        runner: Runner | None = None,
        *,
        min_probability: float | None = None,
    ) -> list[list[Event] | None]:
        """Return the events of each clip in order of their starts; None if it is skipped.

        `min_probability` replaces the labels' own thresholds. A lower one only adds events.
        """
        data = Dataset.of(clips)
        found = self.detector(min_probability).each(data, runner or Runner())
        return [found[index].events if index in found else None for index in range(len(data))]

    def stream(self, rate: int, min_probability: float | None = None) -> EventStream:
        """Return a stream that finds the events in live audio at this rate."""
        return EventStream(self.detector(min_probability), rate)

    def detector(self, min_probability: float | None = None) -> Detector:
        """Return the part of a model of events that scans audio."""
        if not isinstance(head := self._trained, EventHead):
            raise ModelFileError(
                f"this model gives {head.task}, not events; use predict, or train one with "
                "--task events"
            )
        if min_probability is not None:
            min_probability = checks.number("min_probability", min_probability, 0, 1)
        return Detector(detector_windows(self.encoder), head, min_probability)

    def embed_windows(
        self, clips: Iterable[Any], window: float, hop: float, runner: Runner | None = None
    ) -> Iterator[tuple[int, WindowRows]]:
        """Yield each good clip's index, and a row for each `window` seconds, every `hop`."""
        window = checks.number("window", window, 0.01, SEGMENT_SECONDS[1]) * self.encoder.band.rate
        hop = checks.number("hop", hop, 0.005, 1e6) * self.encoder.band.rate
        task = partial(window_rows, Windows(self.encoder, hop, ((0, window),)))
        cached = Cached(WindowRows, lambda: [self.encoder.key(), window, hop])
        return (runner or Runner()).each("Encoding", task, Dataset.of(clips).recordings(), cached)

    def _pool(self, values: RowValues, condition: str | None, recording: Recording) -> _Pooled:
        segments = self.encoder.segments(recording.blocks(self.encoder.band.rate))
        if condition:
            segments = (under(condition, segment, self.encoder.band) for segment in segments)
        mean = self._mean(values, self.encoder.rows(segments, recording.n_threads))
        if mean is None:
            raise recording.silence_error()
        recording.notes += self.encoder.cautions(recording)
        return _Pooled(mean)

    def _timeline(self, seconds: float, hop: float | None, recording: Recording) -> Timeline:
        rate, head = self.encoder.band.rate, self.labeller
        blocks, length = recording.blocks(rate), round(seconds * rate)
        spans = equal_spans(blocks, length) if hop is None else None
        ends: dict[float, float] = {}
        levels: dict[float, float] = {}  # over the whole stretch, gaps included
        instants = []

        def segments() -> Iterator[Segment]:
            for span in spans or sliding_spans(blocks, length, max(1, round((hop or 0) * rate))):
                recording.check()
                start = span.start / rate
                ends[start] = start + len(span.samples) / rate
                if own := list(self.encoder.segments([span.samples])):
                    sounding = sum(len(segment.samples) for segment in own)
                    loudest = max(segment.level for segment in own)
                    levels[start] = loudest + 10 * np.log10(sounding / len(span.samples))
                    instants.extend([start] if sounding < MIN_SECONDS * rate else [])
                yield from (replace(segment, start=start, end=ends[start]) for segment in own)

        rows = self.encoder.rows(segments(), recording.n_threads)
        stretches = groupby(rows, lambda row: row.segment.start)
        scores = {start: self._mean(self._values, own) for start, own in stretches}
        if not scores:
            raise recording.silence_error()
        # A quiet stretch may be the background, but a faint instant is only a codec's ringing.
        faint = max(levels.values()) - FAINT_DB
        for start in filter(lambda start: levels[start] < faint, instants):
            del scores[start]
        recording.notes += self.encoder.cautions(recording)
        silent = np.full(head.n_values, np.nan)
        answer = head.answer(np.array([scores.get(start, silent) for start in ends]))
        return Timeline(np.array(list(ends)), np.array(list(ends.values())), **vars(answer))

    def _values(self, features: Floats) -> NDArray[Any]:
        takes_roots = self.encoder.settings.square_roots
        return self.labeller.values(signed_roots(features) if takes_roots else features)

    def _mean(self, values: RowValues, rows: Iterable[Row]) -> Scores | None:
        means = ((row.segment, values(row.features).mean(0, np.float64)) for row in rows)
        return weighted_mean(means, self.encoder.event_share)

    @property
    def labeller(self) -> ClipHead:
        """The head of a model that answers for whole clips, or else an error."""
        if isinstance(head := self._trained, EventHead):
            raise ModelFileError("this model finds events in time, and labels no clip; use detect")
        return head

    @property
    def _trained(self) -> Head:
        if self.head is None:
            raise ModelFileError("this is an encoder, which has no labels; train a model with it")
        return self.head

    def _cached(self, kind: type[Any], *options: Any) -> Cached[Any] | None:
        if isinstance(self.labeller.scorer, Foreign):  # it has no state to hash
            return None
        head, takes_roots = self.labeller, self.encoder.settings.square_roots
        return Cached(kind, lambda: [self._key(), takes_roots, head.to_state(), options])

    def _key(self) -> list[Any]:
        return [self.encoder.key(), self.encoder.event_share, self.encoder.typical_seconds]

    def to_state(self) -> State:
        state: State = {"encoder": self.encoder.to_state()}
        if self.head:
            state |= {"task": self.task, "head": self.head.to_state()}
            state["fingerprints"] = self.fingerprints
        return state

    @classmethod
    def from_state(cls, state: State) -> Model:
        encoder = Encoder.from_state(state["encoder"])
        if "head" not in state:
            return cls(encoder)
        head = HEADS[state["task"]].from_state(state["head"], encoder.n_features)
        if isinstance(head, EventHead):
            detector_windows(encoder)  # or its settings give no windows
        return cls(encoder, head, checked_array(state, "fingerprints", (None,), np.int64))
