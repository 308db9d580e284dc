"""AudioClassifier: from labelled clips to calibrated labels for new ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastfeat.audio.listener import MIN_SECONDS
from fastfeat.audio.reading import Clip
from fastfeat.errors import AudioError, SettingError
from fastfeat.models.base import AudioEstimator, as_seed
from fastfeat.models.calibration import fit_head
from fastfeat.models.corpus import Corpus, as_clips
from fastfeat.models.encoder import AudioEncoder
from fastfeat.models.head import Head, Scores
from fastfeat.models.pipeline import Pipeline
from fastfeat.models.runner import Progress, Runner, Task
from fastfeat.models.settings import MAX_SEGMENT_SECONDS, Settings, for_head, resolve
from fastfeat.models.survey import Survey
from fastfeat.models.training import describe, fit_pipeline
from fastfeat.storage import State, StrPath, checked_array

MIN_HOP_SECONDS = 0.01


@dataclass(frozen=True)
class Timeline:
    """Stretches of a recording in seconds, and their probabilities: NaN where it is silent."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    probabilities: Scores


class AudioClassifier(ClassifierMixin, AudioEstimator):
    """Learn features and a classifier from labelled clips.

    The options are those of `AudioEncoder`. `encoder` is a fitted one, whose features and preset
    are then used as they are. With `on_error="skip"` a bad clip is left out of training, and is
    None in `predict` and NaN in `predict_proba`.
    """

    def __init__(
        self,
        preset: str = "default",
        *,
        settings: Mapping[str, Any] | None = None,
        encoder: AudioEncoder | None = None,
        on_error: str = "raise",
        cache: StrPath | None = None,
        progress: Progress | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.preset = preset
        self.settings = settings
        self.encoder = encoder
        self.on_error = on_error
        self.cache = cache
        self.progress = progress
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_params(encoder=self.encoder)  # still fitted

    def plan(self) -> tuple[str, Settings, Pipeline | None]:
        """Return the preset and settings that `fit` will use, and the pipeline if it is given."""
        if self.encoder is None:
            return self.preset, resolve(self.preset, self.settings), None
        if not isinstance(self.encoder, AudioEncoder) or not hasattr(self.encoder, "pipeline_"):
            raise SettingError("encoder must be a fitted AudioEncoder, as fastfeat.load returns")
        pipeline = self.encoder.pipeline_
        if pipeline.settings["features"] == "networks":
            raise SettingError("a network's features have seen labels, so they cannot be shared")
        if self.preset not in ("default", self.encoder.preset):
            raise SettingError(
                f"the encoder was learned with the preset {self.encoder.preset}, not {self.preset}"
            )
        settings = for_head(pipeline.settings, self.settings or {})
        return self.encoder.preset, settings, pipeline.with_settings(settings)

    def fit(
        self, clips: Iterable[Any], labels: Iterable[Any], groups: Iterable[Any] | None = None
    ) -> Self:
        """Train. Clips of one group, such as an artist, stay together when it calibrates."""
        preset, settings, pipeline = self.plan()
        runner, seed = self.runner(), as_seed(self.random_state)
        survey = Survey.of(Corpus.labelled(clips, labels, groups), runner)
        withheld: list[str] = []
        if pipeline is None:
            pipeline, withheld = fit_pipeline(survey, settings, runner, seed)
        by_index = describe(pipeline, survey.corpus.clips, runner)
        runner.memory.clear()
        corpus, described = survey.corpus.take(list(by_index)), list(by_index.values())
        self.head_ = fit_head(corpus, described, settings, withheld, runner, seed)
        self.preset_, self.pipeline_, self.classes_ = preset, pipeline, corpus.classes
        self.class_counts_ = np.bincount(corpus.labels).astype(np.int64)
        self.fingerprints_ = np.unique([int(clip["fingerprint"], 16) for clip in described])
        self.skipped_ = list(runner.skipped.values())
        return self

    @property
    def encoder_(self) -> AudioEncoder:
        """The fitted features alone."""
        check_is_fitted(self)
        options = {
            name: getattr(self, name) for name in ("on_error", "cache", "progress", "n_jobs")
        }
        return AudioEncoder.around(self.pipeline_, self.preset_).set_params(**options)

    def predict_proba(self, clips: Iterable[Any]) -> Scores:
        """Return (n_clips, n_classes), in the order of `classes_`."""
        check_is_fitted(self)
        listed = as_clips(clips)
        probabilities = np.full((len(listed), len(self.classes_)), np.nan)
        for index, result in self.scores(listed, self.runner()):
            probabilities[index] = self.head_.probabilities(result["mean"])
        return probabilities

    def predict(self, clips: Iterable[Any]) -> NDArray[Any]:
        """Return the likeliest label of each clip."""
        probabilities = self.predict_proba(clips)
        labels = self.classes_[probabilities.argmax(axis=1)]
        is_skipped = np.isnan(probabilities[:, 0])
        return np.where(is_skipped, np.array(None), labels) if is_skipped.any() else labels

    def predict_each(self, clips: Iterable[Any]) -> Iterator[Scores | AudioError]:
        """Yield each clip's probabilities, or its error, as soon as they are known."""
        check_is_fitted(self)
        task = partial(self.pipeline_.summarise, self.head_.row_scores)
        for result in self._attempt(task, clips):
            is_error = isinstance(result, AudioError)
            yield result if is_error else self.head_.probabilities(result["mean"])

    def timelines(
        self, clips: Iterable[Any], *, segment: float | None = None, hop: float | None = None
    ) -> Iterator[Timeline | AudioError]:
        """Yield a timeline, or the error, for each clip.

        Stretches last about `segment` seconds, the model's own by default, and follow each other.
        With `hop` they last exactly that long and start every `hop` seconds.
        """
        check_is_fitted(self)
        seconds = self.pipeline_.listener.segment_seconds if segment is None else segment
        if not MIN_SECONDS <= seconds <= MAX_SEGMENT_SECONDS:
            raise SettingError(f"segment must be from {MIN_SECONDS} to {MAX_SEGMENT_SECONDS} s")
        if hop is not None and not MIN_HOP_SECONDS <= hop < 1e9:
            raise SettingError(f"hop must be at least {MIN_HOP_SECONDS} s")
        task = partial(self.pipeline_.timeline, self.head_.row_scores, seconds, hop)
        return (
            result if isinstance(result, AudioError) else self._timeline(result)
            for result in self._attempt(task, clips, seconds, hop)
        )

    def _timeline(self, result: State) -> Timeline:
        probabilities = np.full((len(result["times"]), len(self.classes_)), np.nan)
        probabilities[result["has_sound"]] = self.head_.probabilities(result["means"])
        return Timeline(result["times"][:, 0], result["times"][:, 1], probabilities)

    def scores(self, clips: list[Clip], runner: Runner) -> Iterator[tuple[int, State]]:
        """Yield `Pipeline.summarise` of each usable clip's class scores, with its index."""
        task = partial(self.pipeline_.summarise, self.head_.row_scores)
        return runner.each("Classifying", task, clips, self.head_.key(self.pipeline_.key))

    def _attempt(self, task: Task, clips: Iterable[Any], *options: Any) -> Iterator[Any]:
        key = self.head_.key(self.pipeline_.key, *options)
        return self.runner().attempt("Classifying", task, as_clips(clips), key)

    def to_state(self) -> State:
        check_is_fitted(self)
        return {
            "preset": self.preset_,
            "pipeline": self.pipeline_.to_state(),
            "head": self.head_.to_state(),
            "classes": self.classes_.tolist(),
            "class_counts": self.class_counts_,
            "fingerprints": self.fingerprints_,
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
        model = cls(str(state["preset"]), settings=pipeline.settings)
        model.preset_, model.pipeline_, model.classes_ = model.preset, pipeline, np.array(classes)
        model.head_ = Head.from_state(state["head"], pipeline.n_features, len(classes))
        model.class_counts_ = checked_array(state, "class_counts", (len(classes),), np.int64)
        model.fingerprints_ = checked_array(state, "fingerprints", (None,), np.int64)
        return model
