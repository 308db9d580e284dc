"""AudioEncoder: features for clips, learned without labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastfeat.errors import SettingError
from fastfeat.models.base import AudioEstimator, as_seed
from fastfeat.models.corpus import Corpus, as_clips
from fastfeat.models.pipeline import Pipeline
from fastfeat.models.runner import Progress
from fastfeat.models.settings import resolve
from fastfeat.models.survey import Survey
from fastfeat.models.training import fit_pipeline
from fastfeat.storage import State, StrPath


class AudioEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, AudioEstimator):
    """Learn patch dictionaries from clips, and give each clip one row of features.

    A clip is a path, an `Excerpt` or a `(samples, rate)` pair. `settings` overrides those of
    the preset. With `on_error="skip"`, a bad or silent clip is named in an `AudioWarning` and
    gets a row of NaN; otherwise it raises `AudioError`. `cache` is a folder for finished work,
    and `progress` is called with a stage's title, its steps done and their total.
    """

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

    @classmethod
    def around(cls, pipeline: Pipeline, preset: str) -> Self:
        """Return a fitted encoder for a pipeline."""
        encoder = cls(preset, settings=pipeline.settings)
        encoder.pipeline_ = pipeline
        return encoder

    def fit(self, clips: Iterable[Any], y: object = None) -> Self:
        """Choose the band and the segment length, and learn the dictionaries. `y` is ignored."""
        settings = resolve(self.preset, self.settings)
        if settings["features"] == "networks":
            raise SettingError(
                f"the preset {self.preset} learns its features from labels; train a classifier "
                "with it, and use that model to embed"
            )
        runner = self.runner()
        survey = Survey.of(Corpus.unlabelled(clips), runner)
        self.pipeline_, _ = fit_pipeline(survey, settings, runner, as_seed(self.random_state))
        self.skipped_ = list(runner.skipped.values())
        return self

    def transform(self, clips: Iterable[Any]) -> NDArray[np.float32]:
        """Return (n_clips, n_features): the mean over each clip's sounding segments."""
        check_is_fitted(self)
        listed = as_clips(clips)
        features = np.full((len(listed), self._n_features_out), np.nan, np.float32)
        task = partial(self.pipeline_.summarise, np.asarray)
        key = partial(self.pipeline_.key, "embed")
        for index, result in self.runner().each("Encoding", task, listed, key):
            features[index] = result["mean"]
        return features

    @property
    def _n_features_out(self) -> int:
        return self.pipeline_.n_features

    def to_state(self) -> State:
        check_is_fitted(self)
        return {"preset": self.preset, "pipeline": self.pipeline_.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls.around(Pipeline.from_state(state["pipeline"]), str(state["preset"]))
