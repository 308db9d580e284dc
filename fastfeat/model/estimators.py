"""The scikit-learn shells over `Model`. Nothing else in the package imports them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from fastfeat import checks
from fastfeat.data.dataset import Dataset, as_clips
from fastfeat.data.events import Event
from fastfeat.data.folders import find_audio
from fastfeat.errors import AudioError, DataError, SettingError
from fastfeat.kernels.scaling import Floats
from fastfeat.model.classes import Answer
from fastfeat.model.events.detecting import EventStream
from fastfeat.model.events.metrics import EventMetrics, scan_labelled
from fastfeat.model.model import Model, Timeline
from fastfeat.model.scorers import Scores
from fastfeat.model.tags import TagHead
from fastfeat.model.training import Recipe, learn, train
from fastfeat.parallel.runner import Progress, Runner
from fastfeat.storage import Saveable, State, StrPath


class _AudioEstimator(Saveable, BaseEstimator):
    model_: Model

    def __init__(
        self,
        preset: str = "default",
        *,
        settings: Mapping[str, Any] | None = None,
        on_error: str = "raise",
        cache: StrPath | None = None,
        progress: Progress | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.preset = preset
        self.settings = settings
        self.on_error = on_error
        self.cache = cache
        self.progress = progress
        self.n_jobs = n_jobs
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """Set options. A name such as `settings__n_atoms` changes one setting."""
        own = {name: params.pop(name) for name in list(params) if name.startswith("settings__")}
        super().set_params(**params)
        if own:
            changes = {name.removeprefix("settings__"): value for name, value in own.items()}
            self.settings = {**(self.settings or {}), **changes}
        return self

    def to_state(self) -> State:
        return self._fitted().to_state()

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls._holding(Model.from_state(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags

    @classmethod
    def _holding(cls, model: Model, **options: Any) -> Self:
        estimator = cls(model.encoder.preset, settings=model.encoder.settings.to_json(), **options)
        estimator.model_ = model
        return estimator

    def _fit(self, job: Any, data: Dataset, encoder: Any = None, noise: Any = ()) -> Self:
        recipe = Recipe.of(self.preset, self.settings, encoder, self._seed(), noise, data.task)
        runner = self._runner()
        self.model_ = job(recipe, data, runner)
        self.skipped_ = list(runner.skipped.values())
        return self

    def _seed(self) -> int:
        state = checks.seed(self.random_state)
        seed = state if isinstance(state, Integral) else checks.generator(state).integers(2**31)
        return int(seed) % 2**31

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _runner(self) -> Runner:
        return Runner(self.n_jobs, self.on_error, self.cache, self.progress)


class AudioEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _AudioEstimator):
    """Learn patch dictionaries from clips, and give each clip one row of features.

    A clip is a path, an `Excerpt` or a `(samples, rate)` pair. `settings` overrides those of
    the preset. With `on_error="skip"`, a bad or silent clip is named in an `AudioWarning` and
    gets a row of NaN; otherwise it raises `AudioError`. `cache` is a folder for finished work,
    and `progress` is called with a stage's title, its steps done and their total.
    """

    def fit(self, X: Iterable[Any], y: object = None) -> Self:
        """Choose the band and the segment length, and learn the dictionaries. `y` is ignored."""
        return self._fit(learn, Dataset.of(X))

    def transform(self, X: Iterable[Any]) -> Floats:
        """Return (clips, features): the mean over each clip's sounding segments."""
        return self._fitted().embed(X, self._runner())

    def transform_windows(
        self, clip: Any, window: float = 1.0, hop: float = 0.5
    ) -> tuple[NDArray[np.float64], Floats]:
        """Return the times, (rows, 2), and features of a window every `hop` seconds of one clip.

        Each position is encoded once, however much the windows overlap.
        """
        runner = Runner(self.n_jobs, "raise", self.cache, self.progress)
        ((_, rows),) = self._fitted().embed_windows([clip], window, hop, runner)
        return rows.times, rows.features

    @property
    def _n_features_out(self) -> int:
        return self.model_.encoder.n_features


class _Supervised(_AudioEstimator):
    def __init__(
        self,
        preset: str = "default",
        *,
        settings: Mapping[str, Any] | None = None,
        encoder: AudioEncoder | None = None,
        noise: Any = None,
        on_error: str = "raise",
        cache: StrPath | None = None,
        progress: Progress | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(preset, settings=settings, on_error=on_error, cache=cache)
        self.progress, self.n_jobs, self.random_state = progress, n_jobs, random_state
        self.encoder, self.noise = encoder, noise

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_params(encoder=self.encoder)  # still fitted

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self._fitted().classes

    @property
    def encoder_(self) -> AudioEncoder:
        """The fitted features alone."""
        options = {x: getattr(self, x) for x in ("on_error", "cache", "progress", "n_jobs")}
        return AudioEncoder._holding(Model(self._fitted().encoder), **options)

    def _train(self, data: Dataset) -> Self:
        if self.encoder is not None and not hasattr(self.encoder, "model_"):
            raise SettingError("encoder must be a fitted AudioEncoder, as fastfeat.load returns")
        shared = self.encoder and self.encoder.model_.encoder
        return self._fit(
            train, data, shared, () if self.noise is None else _noise_clips(self.noise)
        )


class _Labeller(ClassifierMixin, _Supervised):
    def predict_proba(self, X: Iterable[Any]) -> Scores:
        """Return (clips, classes), in the order of `classes_`."""
        return self._fitted().predict_proba(X, self._runner())

    def predict(self, X: Iterable[Any]) -> NDArray[Any]:
        """Return each clip's likeliest label or, for tags, a row of 0 and 1."""
        return self._fitted().predict(X, self._runner())

    def predict_each(self, clips: Iterable[Any]) -> Iterator[Scores | AudioError]:
        """Yield each clip's probabilities, or its error, as soon as they are known."""
        answers = self._fitted().answers(clips, self._runner())
        return (x if isinstance(x, AudioError) else x.probabilities for x in answers)

    def timelines(
        self, clips: Iterable[Any], *, segment: float | None = None, hop: float | None = None
    ) -> Iterator[Timeline | AudioError]:
        """Yield a timeline, or the error, for each clip: see `Model.timelines`."""
        return self._fitted().timelines(clips, self._runner(), segment=segment, hop=hop)


class AudioClassifier(_Labeller):
    """Learn features and a classifier from labelled clips.

    The options are those of `AudioEncoder`. `encoder` is a fitted one, whose features and preset
    are then used as they are. `noise` is a file, a folder or a list of clips of the noise that the
    model will meet. With `on_error="skip"` a bad clip is left out of training, and is None in
    `predict` and NaN in `predict_proba`.
    """

    def fit(self, X: Iterable[Any], y: Iterable[Any], groups: Iterable[Any] | None = None) -> Self:
        """Train on clips and their labels. Clips of one group stay together when it calibrates."""
        return self._train(Dataset.of(X, y, groups))

    @property
    def min_familiarity_(self) -> float:
        """A clip below this is unfamiliar."""
        return self._fitted().min_familiarity

    def familiarity(self, X: Iterable[Any]) -> Scores:
        """Return how like the training audio each clip is, from 0 to 1."""
        return self._fitted().familiarity(X, self._runner())

    def score(self, X: Iterable[Any], y: Any, sample_weight: Any = None) -> float:
        """Return the share of clips that get their label. One that is skipped does not."""
        data = Dataset.of(X, y)
        is_right = self.predict(data.clips).astype(object) == np.array(data.labels, object)
        return float(np.average(is_right, weights=sample_weight))


class AudioTagger(_Labeller):
    """Learn which of several tags a clip has. The options are those of `AudioClassifier`.

    `y` has a list of tags for each clip, or is a matrix of 0 and 1 with a column for each tag.
    """

    def fit(self, X: Iterable[Any], y: Any, groups: Iterable[Any] | None = None) -> Self:
        """Train on clips and their tags."""
        labels, names = _as_tags(y, None)
        return self._train(replace(Dataset.of(X, labels, groups), task="tags", tags=names))

    @property
    def thresholds_(self) -> Scores:
        """The probability from which each tag is given."""
        return cast("TagHead", self._fitted().head).thresholds

    def score(self, X: Iterable[Any], y: Any) -> float:
        """Return the mean average precision over the tags that any of these clips has."""
        model, data = self._fitted(), Dataset.of(X, _as_tags(y, self.classes_.tolist())[0])
        answer = Answer(np.nan_to_num(self.predict_proba(data.clips)), None)
        return model.labeller.metrics([(model.head, data.labels, answer)], len(data)).score

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = None  # or `cv=5` would try to stratify the lists of tags
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags


class AudioDetector(_Supervised):
    """Learn to find sounds in long recordings and live audio. The options are `AudioClassifier`'s.

    `y` has for each clip a list of its `Event`s, and the rest of it is background. Or the clip is
    an example, and `y` has its label: "background" if it holds no event.
    """

    def fit(self, X: Iterable[Any], y: Iterable[Any], groups: Iterable[Any] | None = None) -> Self:
        """Train. `unannotated_` then lists the likely events that no annotation covers."""
        self._train(replace(Dataset.of(X, y, groups), task="events"))
        self.unannotated_ = self.model_.detector().head.unannotated
        return self

    @property
    def thresholds_(self) -> Scores:
        """The probability from which each label's events are given."""
        return self._fitted().detector().head.thresholds

    def detect(
        self, recordings: Iterable[Any], min_probability: float | None = None
    ) -> list[list[Event] | None]:
        """Return the events of each recording. `min_probability` replaces the thresholds."""
        return self._fitted().detect(recordings, self._runner(), min_probability=min_probability)

    def predict(self, X: Iterable[Any]) -> list[list[Event] | None]:
        """Return the events of each recording, as `detect` does."""
        return self.detect(X)

    def stream(self, rate: int, min_probability: float | None = None) -> EventStream:
        """Return a stream for live audio, whose `push(samples)` and `close()` give new events."""
        return self._fitted().stream(rate, min_probability)

    def score(self, X: Iterable[Any], y: Iterable[Any]) -> float:
        """Return the mean average precision over the labels that any of these clips has."""
        data = Dataset.of(X, y)
        return EventMetrics.of(scan_labelled(self._fitted().detector(), data, self._runner())).score


def _as_tags(y: Any, known: list[Any] | None) -> tuple[list[Any], list[Any]]:
    """Return each clip's tags and, if `y` is a matrix, the names of its columns."""
    names = list(getattr(y, "columns", ()))
    rows = y.toarray() if hasattr(y, "toarray") else np.asarray(y) if names else list(y)
    lengths = {len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in rows}
    if len(lengths) != 1 or 0 in lengths or not np.isin(np.array(rows, object), [0, 1]).all():
        return list(rows), []
    names = names or known or list(range(lengths.pop()))
    return [[name for name, cell in zip(names, row, strict=True) if cell] for row in rows], names


def _noise_clips(noise: Any) -> list[Any]:
    given = as_clips([noise] if isinstance(noise, str | os.PathLike) else noise)
    found = (find_audio(x) if isinstance(x, str | os.PathLike) else [x] for x in given)
    if not (clips := [clip for part in found for clip in part]):
        raise DataError("noise holds no audio files")
    return clips
