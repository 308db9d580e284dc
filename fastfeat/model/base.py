"""What the two audio estimators share."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastfeat.model.trained import TrainedEncoder
from fastfeat.parallel.runner import Progress, Runner
from fastfeat.storage import Saveable, State, StrPath


def as_seed(random_state: Any) -> int:
    """Return one integer from which all of a job's random choices follow."""
    if isinstance(random_state, Integral):
        return int(random_state) % 2**31
    return int(check_random_state(random_state).randint(2**31))


class AudioEstimator(Saveable, BaseEstimator):
    """An estimator whose samples are clips."""

    preset: str
    settings: Mapping[str, Any] | None
    on_error: str
    cache: StrPath | None
    progress: Progress | None
    n_jobs: int | None
    trained_: TrainedEncoder

    @classmethod
    def around(cls, trained: TrainedEncoder) -> Self:
        """Return the fitted estimator for the outcome of an earlier training."""
        estimator = cls().set_params(preset=trained.preset, settings=trained.pipeline.settings)
        estimator.trained_ = trained
        return estimator

    def runner(self) -> Runner:
        """Return a fresh runner with this estimator's cores, cache and error policy."""
        return Runner(self.n_jobs, self.on_error, self.cache, self.progress)

    def to_state(self) -> State:
        check_is_fitted(self)
        return self.trained_.to_state()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags
