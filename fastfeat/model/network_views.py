"""Views whose spectrogram is read by networks, each trained on a subset of the classes."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.band import Band
from fastfeat.audio.front_end import FrontEnd, Spectrogram
from fastfeat.cnn.plain import PlainNetwork
from fastfeat.errors import SettingError
from fastfeat.kernels.scaling import Floats
from fastfeat.model.settings import Settings
from fastfeat.parallel.runner import Runner
from fastfeat.parallel.threads import map_in_threads


@dataclass(frozen=True)
class NetworkView:
    """Gives a row for each window of a segment, with the networks' activations side by side."""

    front_end: FrontEnd
    encoders: Sequence[PlainNetwork]

    def rows(
        self, spectrograms: Sequence[Spectrogram], settings: Settings, band: Band
    ) -> list[Floats]:
        """Return the rows of each segment."""
        length, overlap = self.encoders[0].n_frames, settings.window_overlap
        windows = [_windows(spectrogram, length, overlap) for spectrogram in spectrograms]
        batch = np.concatenate(windows)
        joined = np.hstack([network.transform(batch) for network in self.encoders])
        return np.split(joined, np.cumsum([len(part) for part in windows[:-1]], dtype=np.intp))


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
    # The last subset wraps round to the first classes, so that all are of one size.
    starts = range(0, len(names), size)
    return [sorted((start + step) % len(names) for step in range(size)) for start in starts]


def train_networks(
    network: PlainNetwork,
    spectrograms: Sequence[Spectrogram],
    labels: NDArray[np.intp],
    weights: NDArray[np.float64],
    subsets: list[list[int]],
    runner: Runner,
    seed: int,
) -> list[PlainNetwork]:
    """Return a trained copy of the network for each subset of the labels."""
    n_epochs, epochs, stop = len(subsets) * network.max_epochs, count(1), threading.Event()

    def on_epoch(*_: object) -> None:
        if stop.is_set():
            raise CancelledError
        runner.progress("Training epochs", next(epochs), n_epochs)

    def train(index: int) -> PlainNetwork:
        members = np.flatnonzero(np.isin(labels, subsets[index]))
        own = replace(network, random_state=seed + index, n_jobs=n_jobs)
        samples, shares = [spectrograms[member] for member in members.tolist()], weights[members]
        return own.learn(samples, labels[members], shares / shares.mean(), on_epoch)

    runner.progress("Training epochs", 0, n_epochs)
    # A thread for each network: three on two cores end sooner than two and then one.
    n_jobs = -(-runner.n_threads // len(subsets))
    n_threads = 1 if runner.n_threads == 1 else min(len(subsets), 2 * runner.n_threads)
    try:
        return list(map_in_threads(train, range(len(subsets)), n_threads))
    finally:
        stop.set()


def _windows(spectrogram: Spectrogram, length: int, overlap: float) -> Floats:
    spare = spectrogram.shape[1] - length
    if spare < 0:
        return np.pad(spectrogram, [(0, 0), (0, -spare)], mode="wrap")[None]
    starts = np.linspace(0, spare, 1 + round(spare / (length * (1 - overlap)))).astype(np.intp)
    return np.stack([spectrogram[:, start : start + length] for start in starts])
