"""Features from one learned patch dictionary for each view."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fastfeat.audio.band import Band
from fastfeat.audio.front_end import Spectrogram, frame_rate
from fastfeat.audio.listener import Heard
from fastfeat.checks import generator, steps
from fastfeat.errors import DataError, SettingError
from fastfeat.model.scorers import Matrix
from fastfeat.model.settings import Settings, estimator_for
from fastfeat.parallel.runner import Runner
from fastfeat.patches.plain import PlainEncoder
from fastfeat.patches.sampling import sample_patches
from fastfeat.storage import State

_MAX_PADDING = 8192  # rows or columns


@dataclass(frozen=True)
class PatchFeatures:
    """A row for each segment, or for each of its windows."""

    encoders: list[PlainEncoder]
    settings: Settings
    band: Band

    def __post_init__(self) -> None:
        for encoder in self.encoders:
            encoder.n_jobs = 1  # the threads go to clips and segments

    @classmethod
    def fit(
        cls,
        clips: Iterable[Heard],
        n_clips: int,
        settings: Settings,
        band: Band,
        runner: Runner,
        seed: int,
    ) -> PatchFeatures:
        """Learn the dictionaries from an equal share of patches from each of `n_clips` clips."""
        rng = np.random.default_rng(seed)
        encoders = [
            estimator_for(settings, view, random_state=seed + index, n_jobs=runner.n_threads)
            for index, view in enumerate(settings["views"])
        ]
        samples: list[list[Matrix]] = [[] for _ in encoders]
        for heard in clips:
            for index, encoder in enumerate(encoders):
                parts = [_padded(segment[index], encoder) for segment in heard.spectrograms]
                share = -(-encoder.n_patches // n_clips)
                samples[index].append(sample_patches(parts, encoder.patch_shape, share, rng))
        if not samples[0]:
            raise DataError("none of the clips can be used")
        for done, encoder in enumerate(encoders):
            runner.progress("Learning atoms", done, len(encoders))
            patches = np.concatenate(samples.pop(0))
            if len(patches) < encoder.n_atoms:
                raise DataError(
                    f"the clips hold only {len(patches)} patches for {encoder.n_atoms} atoms; "
                    "add audio, or lower n_atoms"
                )
            encoder.learn(patches, generator(encoder.random_state))
        runner.progress("Learning atoms", len(encoders), len(encoders))
        return cls(encoders, settings, band)

    def rows(self, view: int, spectrograms: Sequence[Spectrogram]) -> list[Matrix]:
        """Return the rows of each segment in one view."""
        encoder = self.encoders[view]
        samples = [_padded(spectrogram, encoder) for spectrogram in spectrograms]
        if self.settings["window_seconds"] is None:
            return list(self._blended(encoder.transform(samples), encoder)[:, None])
        rate = frame_rate(self.settings["views"][view], self.band) / steps(encoder.stride)[1]
        window = max(encoder.grid[1], round(self.settings["window_seconds"] * rate))
        hop = max(1, round(window * (1 - self.settings["window_overlap"])))
        return [self._blended(encoder.transform_windows(x, window, hop), encoder) for x in samples]

    def _blended(self, rows: Matrix, encoder: PlainEncoder) -> Matrix:
        # No information is lost, but a penalised classifier now prefers what an atom says in
        # every band to what it says in one.
        if share := self.settings["cell_blend"]:
            cells = rows.reshape(-1, encoder.grid[0], encoder.grid[1] * len(encoder.dictionary_))
            common = cells.sum(axis=1, keepdims=True) * (share / encoder.grid[0])
            cells *= 1 - share
            cells += common
        return rows

    def parts(self) -> list[PlainEncoder]:
        """Return the fitted estimators within."""
        return self.encoders

    def to_state(self) -> State:
        return {"encoders": [encoder.to_state() for encoder in self.encoders]}

    @classmethod
    def from_state(cls, state: State, settings: Settings, band: Band) -> PatchFeatures:
        return cls(list(map(PlainEncoder.from_state, state["encoders"])), settings, band)


def _padded(spectrogram: Spectrogram, encoder: PlainEncoder) -> Spectrogram:
    """Surround a spectrogram with silence until every pooling cell has a patch."""
    axes = zip(
        encoder.patch_shape, steps(encoder.stride), encoder.grid, spectrogram.shape, strict=True
    )
    rows, columns = (max(0, patch + step * (cells - 1) - size) for patch, step, cells, size in axes)
    if not (rows or columns):
        return spectrogram
    if max(rows, columns) > _MAX_PADDING:
        raise SettingError("patch_shape, stride and grid reach far beyond the spectrogram")
    return np.pad(spectrogram, [(0, rows), (columns // 2, columns - columns // 2)])
