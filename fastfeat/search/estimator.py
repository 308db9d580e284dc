"""The scikit-learn shell over `Library`. Nothing else in the package imports it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from fastfeat.errors import AudioError, SettingError
from fastfeat.model.estimators import _AudioEstimator
from fastfeat.model.training import Recipe
from fastfeat.parallel.runner import Progress, Runner
from fastfeat.search import indexing
from fastfeat.search.learning import recipe_of
from fastfeat.search.library import Hit, Library
from fastfeat.storage import State, StrPath


class AudioIndex(_AudioEstimator):
    """Find the clips that sound most like a query, and where. It needs no labels.

    The options are those of `AudioEncoder`. `encoder` is a fitted encoder, classifier or tagger,
    whose features are then used as they are. With `on_error="skip"` a bad clip is left out, and
    a bad query has no hits.
    """

    library_: Library

    def __init__(
        self,
        preset: str = "default",
        *,
        settings: Mapping[str, Any] | None = None,
        encoder: Any = None,
        on_error: str = "raise",
        cache: StrPath | None = None,
        progress: Progress | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(preset, settings=settings, on_error=on_error, cache=cache)
        self.encoder, self.progress = encoder, progress
        self.n_jobs, self.random_state = n_jobs, random_state

    def fit(self, X: Iterable[Any], y: object = None) -> Self:
        """Make a new library of clips, and of the audio within folders. `y` is ignored."""
        runner = self._runner()
        return self._keep(indexing.build(self._recipe(), X, runner), runner)

    def update(self, X: Iterable[Any]) -> Self:
        """Add the clips that are new or changed, and forget files gone from the folders in `X`."""
        if not hasattr(self, "library_"):
            return self.fit(X)
        runner = self._runner()
        return self._keep(indexing.update(self.library_, X, runner, self._seed()), runner)

    def search(self, queries: Iterable[Any], top: int = 10) -> list[list[Hit]]:
        """Return for each query the best stretch of each of the `top` best clips, best first."""
        runner, found = self._runner(), list[list[Hit]]()
        for hits in self._library().search(queries, top, runner):
            if isinstance(hits, AudioError):
                if self.on_error != "skip":
                    raise hits
                runner.warn(f"skipped {hits}", hits.reason)
            found.append([] if isinstance(hits, AudioError) else hits)
        return found

    def save(self, path: StrPath) -> None:
        """Write the library. An existing file is replaced only by a complete new one."""
        self._library().save(path)

    def to_state(self) -> State:
        return self._library().to_state()

    @classmethod
    def from_state(cls, state: State, path: StrPath | None = None) -> Self:
        library = Library.from_state(state, path)
        encoder = library.embedder.encoder
        index = cls(encoder.preset, settings=(library.settings or encoder.settings).to_json())
        index.library_ = library
        return index

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_params(encoder=self.encoder)  # still fitted

    def _recipe(self) -> Recipe:
        if self.encoder is None:
            return Recipe.of(self.preset, self.settings, seed=self._seed())
        if not hasattr(self.encoder, "model_"):
            raise SettingError("encoder must be a fitted AudioEncoder, as fastfeat.load returns")
        if self.settings or self.preset not in ("default", self.encoder.model_.encoder.preset):
            raise SettingError("the encoder has its own preset and settings; leave these out")
        return recipe_of(self.encoder.model_.encoder, self._seed())

    def _keep(self, update: indexing.Update, runner: Runner) -> Self:
        self.library_, self.skipped_ = update.library, list(runner.skipped.values())
        return self

    def _library(self) -> Library:
        check_is_fitted(self)
        return self.library_
