"""Features from convolutional networks, each trained to tell a subset of the classes apart."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.band import Band
from fastfeat.audio.front_end import Spectrogram
from fastfeat.audio.listener import Effort, Heard
from fastfeat.cnn.estimator import PatternCNN
from fastfeat.errors import SettingError
from fastfeat.kernels.blas import blas_threads
from fastfeat.model.corpus import Indices, balancing_weights
from fastfeat.model.scorers import Matrix
from fastfeat.model.settings import Settings, estimator_for
from fastfeat.parallel.runner import Runner
from fastfeat.parallel.threads import map_in_threads
from fastfeat.storage import State

_GTZAN = {
    "blues",
    "classical",
    "country",
    "disco",
    "hiphop",
    "jazz",
    "metal",
    "pop",
    "reggae",
    "rock",
}
_GTZAN_HARDEST = ("blues", "metal", "rock")


def class_subsets(classes: NDArray[Any], subsets: int | list[list[Any]] | None) -> list[list[int]]:
    """Return the class indices of each network. Together they cover every class."""
    names = [str(name) for name in classes]
    if isinstance(subsets, list):
        named = {str(name) for subset in subsets for name in subset}
        if named != set(names):
            odd = ", ".join(sorted(named ^ set(names)))
            raise SettingError(f"subsets must name every class and nothing else; see {odd}")
        return [sorted({names.index(str(name)) for name in subset}) for subset in subsets]
    size = min(subsets or len(names), len(names))
    genres = [name.lower().replace("-", "").replace(" ", "") for name in names]
    if size == 3 and sorted(genres) == sorted(_GTZAN):  # Li, Chan and Chun, section 4.2
        nine = [index for index, genre in enumerate(genres) if genre != "rock"]
        return [nine[:3], nine[3:6], nine[6:], sorted(map(genres.index, _GTZAN_HARDEST))]
    # The last subset wraps round to the first classes, so that all are of one size.
    starts = range(0, len(names), size)
    return [sorted((start + step) % len(names) for step in range(size)) for start in starts]


@dataclass(frozen=True)
class NetworkFeatures:
    """A row for each window of a segment, with all the networks' activations side by side."""

    networks: list[list[PatternCNN]]  # by view, then subset
    settings: Settings

    @classmethod
    def fit(
        cls,
        clips: Sequence[Heard],
        labels: Indices,
        subsets: list[list[int]],
        settings: Settings,
        runner: Runner,
        seed: int,
    ) -> NetworkFeatures:
        """Train the networks side by side."""
        views = settings["views"]
        jobs = [(view, subset) for view in range(len(views)) for subset in subsets]
        n_epochs = len(subsets) * sum(view["max_epochs"] for view in views)
        epochs = count(1)
        stop = threading.Event()
        effort = Effort(-(-runner.n_threads // len(jobs)), stop)

        def on_epoch(*_: object) -> None:
            effort.check()
            runner.progress("Training epochs", next(epochs), n_epochs)

        def train(job: int) -> PatternCNN:
            view, subset = jobs[job]
            network = estimator_for(
                settings, views[view], random_state=seed + job, n_jobs=effort.n_threads
            )
            arrays, targets, weights = _examples(clips, labels, view, subset)
            network.fit(arrays, targets, sample_weight=weights, on_epoch=on_epoch)
            return network.set_params(n_jobs=1)

        runner.progress("Training epochs", 0, n_epochs)
        # A thread for each network: three on two cores end sooner than two and then one.
        n_threads = 1 if runner.n_threads == 1 else min(len(jobs), 2 * runner.n_threads)
        try:
            with blas_threads(1):
                trained = iter(list(map_in_threads(train, range(len(jobs)), n_threads)))
        finally:
            stop.set()
        return cls([[next(trained) for _ in subsets] for _ in views], settings)

    def rows(self, view: int, spectrograms: Sequence[Spectrogram]) -> list[Matrix]:
        """Return the rows of each segment in one view."""
        networks, overlap = self.networks[view], self.settings["window_overlap"]
        windows = [_windows(one, networks[0].n_frames, overlap) for one in spectrograms]
        batch = np.concatenate(windows)
        joined = np.hstack([network.transform(batch) for network in networks])
        return np.split(joined, np.cumsum([len(part) for part in windows[:-1]], dtype=np.intp))

    def parts(self) -> list[PatternCNN]:
        """Return the fitted estimators within."""
        return [network for view in self.networks for network in view]

    def to_state(self) -> State:
        return {"networks": [[one.to_state() for one in view] for view in self.networks]}

    @classmethod
    def from_state(cls, state: State, settings: Settings, band: Band) -> NetworkFeatures:
        networks = [
            [PatternCNN.from_state(one).set_params(n_jobs=1) for one in view]
            for view in state["networks"]
        ]
        return cls(networks, settings)


def _examples(
    clips: Sequence[Heard], labels: Indices, view: int, subset: list[int]
) -> tuple[list[Spectrogram], Indices, NDArray[np.float64]]:
    members = np.flatnonzero(np.isin(labels, subset))
    own = [clips[index] for index in members.tolist()]
    arrays = [segment[view] for clip in own for segment in clip.spectrograms]
    shares = [np.divide(clip.lengths, sum(clip.lengths)) for clip in own]
    counts = list(map(len, shares))
    weights = np.concatenate(shares) * np.repeat(balancing_weights(labels[members]), counts)
    return arrays, np.repeat(labels[members], counts), weights / weights.mean()


def _windows(spectrogram: Spectrogram, length: int, overlap: float) -> Matrix:
    spare = spectrogram.shape[1] - length
    if spare < 0:
        return np.pad(spectrogram, [(0, 0), (0, -spare)], mode="wrap")[None]
    starts = np.linspace(0, spare, 1 + round(spare / (length * (1 - overlap)))).astype(np.intp)
    return np.stack([spectrogram[:, start : start + length] for start in starts])
