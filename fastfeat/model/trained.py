"""What training leaves behind, and how it is used on clips. Nothing here needs scikit-learn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.listener import MIN_SECONDS
from fastfeat.audio.reading import Clip
from fastfeat.errors import AudioError, SettingError
from fastfeat.model.head import Head, Scores
from fastfeat.model.pipeline import Pipeline
from fastfeat.model.settings import MAX_SEGMENT_SECONDS
from fastfeat.parallel.runner import Runner, Task
from fastfeat.storage import State, checked_array

MIN_HOP_SECONDS = 0.01


@dataclass(frozen=True)
class Timeline:
    """Stretches of a recording in seconds, and their probabilities: NaN where it is silent."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    probabilities: Scores


@dataclass(frozen=True)
class TrainedEncoder:
    """A fitted pipeline, and the name of the preset that it came from."""

    preset: str
    pipeline: Pipeline

    def features(self) -> TrainedEncoder:
        """Return the encoder alone."""
        return TrainedEncoder(self.preset, self.pipeline)

    def embed(self, clips: Sequence[Clip], runner: Runner) -> NDArray[np.float32]:
        """Return a row of features for each clip; NaN for one that is skipped."""
        features = np.full((len(clips), self.pipeline.n_features), np.nan, np.float32)
        task = partial(self.pipeline.summarise, np.asarray)
        key = partial(self.pipeline.key, "embed")
        for index, result in runner.each("Encoding", task, clips, key):
            features[index] = result["mean"]
        return features

    def to_state(self) -> State:
        return {"preset": self.preset, "pipeline": self.pipeline.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(str(state["preset"]), Pipeline.from_state(state["pipeline"]))


@dataclass(frozen=True)
class TrainedModel(TrainedEncoder):
    """The same with a head, its classes, and what it was trained on."""

    head: Head
    classes: NDArray[Any]
    class_counts: NDArray[np.int64]
    fingerprints: NDArray[np.int64]

    def scores(self, clips: Sequence[Clip], runner: Runner) -> Iterator[tuple[int, State]]:
        """Yield `Pipeline.summarise` of each usable clip's class scores, with its index."""
        task = partial(self.pipeline.summarise, self.head.row_scores)
        return runner.each("Classifying", task, clips, self.head.key(self.pipeline.key))

    def predict_each(self, clips: Sequence[Clip], runner: Runner) -> Iterator[Scores | AudioError]:
        """Yield each clip's probabilities, or its error, as soon as they are known."""
        task = partial(self.pipeline.summarise, self.head.row_scores)
        for result in self._attempt(task, clips, runner):
            is_error = isinstance(result, AudioError)
            yield result if is_error else self.head.probabilities(result["mean"])

    def timelines(
        self, clips: Sequence[Clip], runner: Runner, segment: float | None, hop: float | None
    ) -> Iterator[Timeline | AudioError]:
        """Yield a timeline, or the error, for each clip."""
        seconds = self.pipeline.listener.segment_seconds if segment is None else segment
        if not MIN_SECONDS <= seconds <= MAX_SEGMENT_SECONDS:
            raise SettingError(f"segment must be from {MIN_SECONDS} to {MAX_SEGMENT_SECONDS} s")
        if hop is not None and not MIN_HOP_SECONDS <= hop < 1e9:
            raise SettingError(f"hop must be at least {MIN_HOP_SECONDS} s")
        task = partial(self.pipeline.timeline, self.head.row_scores, seconds, hop)
        return (
            result if isinstance(result, AudioError) else self._timeline(result)
            for result in self._attempt(task, clips, runner, seconds, hop)
        )

    def _timeline(self, result: State) -> Timeline:
        probabilities = np.full((len(result["times"]), len(self.classes)), np.nan)
        probabilities[result["has_sound"]] = self.head.probabilities(result["means"])
        return Timeline(result["times"][:, 0], result["times"][:, 1], probabilities)

    def _attempt(
        self, task: Task, clips: Sequence[Clip], runner: Runner, *options: Any
    ) -> Iterator[Any]:
        key = self.head.key(self.pipeline.key, *options)
        return runner.attempt("Classifying", task, clips, key)

    def to_state(self) -> State:
        return super().to_state() | {
            "head": self.head.to_state(),
            "classes": self.classes.tolist(),
            "class_counts": self.class_counts,
            "fingerprints": self.fingerprints,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        pipeline, classes = Pipeline.from_state(state["pipeline"]), state["classes"]
        kinds = {type(label) for label in classes}
        if (
            kinds not in ({str}, {int}, {bool})
            or sorted(set(classes)) != classes
            or not classes[1:]
        ):
            raise ValueError("its classes are not a sorted list of distinct labels")
        return cls(
            str(state["preset"]),
            pipeline,
            Head.from_state(state["head"], pipeline.n_features, len(classes)),
            np.array(classes),
            checked_array(state, "class_counts", (len(classes),), np.int64),
            checked_array(state, "fingerprints", (None,), np.int64),
        )
