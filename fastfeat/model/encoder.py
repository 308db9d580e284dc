"""AudioEncoder: features for clips, learned without labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastfeat.model.base import AudioEstimator, as_seed
from fastfeat.model.corpus import Corpus, as_clips
from fastfeat.model.jobs import learn_encoder
from fastfeat.model.trained import TrainedEncoder
from fastfeat.parallel.runner import Progress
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

    def fit(self, clips: Iterable[Any], y: object = None) -> Self:
        """Choose the band and the segment length, and learn the dictionaries. `y` is ignored."""
        corpus, runner, seed = Corpus.unlabelled(clips), self.runner(), as_seed(self.random_state)
        self.trained_ = learn_encoder(self.preset, self.settings, corpus, runner, seed)
        self.skipped_ = list(runner.skipped.values())
        return self

    def transform(self, clips: Iterable[Any]) -> NDArray[np.float32]:
        """Return (n_clips, n_features): the mean over each clip's sounding segments."""
        check_is_fitted(self)
        return self.trained_.embed(as_clips(clips), self.runner())

    @property
    def _n_features_out(self) -> int:
        return self.trained_.pipeline.n_features

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls.around(TrainedEncoder.from_state(state))
