"""AudioClassifier: from labelled clips to calibrated labels for new ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastfeat.errors import AudioError, SettingError
from fastfeat.model.base import AudioEstimator, as_seed
from fastfeat.model.corpus import Corpus, as_clips
from fastfeat.model.encoder import AudioEncoder
from fastfeat.model.head import Scores
from fastfeat.model.jobs import Plan, make_plan, train_model
from fastfeat.model.trained import Timeline, TrainedModel
from fastfeat.parallel.runner import Progress
from fastfeat.storage import State, StrPath


class AudioClassifier(ClassifierMixin, AudioEstimator):
    """Learn features and a classifier from labelled clips.

    The options are those of `AudioEncoder`. `encoder` is a fitted one, whose features and preset
    are then used as they are. With `on_error="skip"` a bad clip is left out of training, and is
    None in `predict` and NaN in `predict_proba`.
    """

    trained_: TrainedModel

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

    def plan(self) -> Plan:
        """Return the preset and settings that `fit` will use, and the pipeline if it is given."""
        if self.encoder is None:
            return make_plan(self.preset, self.settings, None)
        if not isinstance(self.encoder, AudioEncoder) or not hasattr(self.encoder, "trained_"):
            raise SettingError("encoder must be a fitted AudioEncoder, as fastfeat.load returns")
        return make_plan(self.preset, self.settings, self.encoder.trained_)

    def fit(
        self, clips: Iterable[Any], labels: Iterable[Any], groups: Iterable[Any] | None = None
    ) -> Self:
        """Train. Clips of one group, such as an artist, stay together when it calibrates."""
        plan, runner, seed = self.plan(), self.runner(), as_seed(self.random_state)
        self.trained_ = train_model(plan, Corpus.labelled(clips, labels, groups), runner, seed)
        self.skipped_ = list(runner.skipped.values())
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self.trained_.classes

    @property
    def encoder_(self) -> AudioEncoder:
        """The fitted features alone."""
        check_is_fitted(self)
        options = {
            name: getattr(self, name) for name in ("on_error", "cache", "progress", "n_jobs")
        }
        return AudioEncoder.around(self.trained_.features()).set_params(**options)

    def predict_proba(self, clips: Iterable[Any]) -> Scores:
        """Return (n_clips, n_classes), in the order of `classes_`."""
        check_is_fitted(self)
        listed = as_clips(clips)
        probabilities = np.full((len(listed), len(self.classes_)), np.nan)
        for index, result in self.trained_.scores(listed, self.runner()):
            probabilities[index] = self.trained_.head.probabilities(result["mean"])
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
        return self.trained_.predict_each(as_clips(clips), self.runner())

    def timelines(
        self, clips: Iterable[Any], *, segment: float | None = None, hop: float | None = None
    ) -> Iterator[Timeline | AudioError]:
        """Yield a timeline, or the error, for each clip.

        Stretches last about `segment` seconds, the model's own by default, and follow each other.
        With `hop` they last exactly that long and start every `hop` seconds.
        """
        check_is_fitted(self)
        return self.trained_.timelines(as_clips(clips), self.runner(), segment, hop)

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls.around(TrainedModel.from_state(state))
