"""Views whose spectrogram is read by a dictionary of patches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastfeat import checks
from fastfeat.audio.band import Band
from fastfeat.audio.front_end import FrontEnd, Spectrogram
from fastfeat.errors import DataError, SettingError
from fastfeat.kernels.encoding import FusedEncoder, Recipe
from fastfeat.kernels.scaling import Floats
from fastfeat.model.settings import Settings
from fastfeat.patches.plain import PlainEncoder
from fastfeat.patches.sampling import sample_patches

_MAX_PADDING = 8192  # rows or columns


@dataclass(frozen=True)
class PatchView:
    """Gives a row for each segment, or for each of its windows."""

    front_end: FrontEnd
    encoders: Sequence[PlainEncoder]  # just one

    def rows(
        self, spectrograms: Sequence[Spectrogram], settings: Settings, band: Band
    ) -> list[Floats]:
        """Return the rows of each segment."""
        recipe, window, hop = self.fused.recipe, None, 1
        if settings.window_seconds is not None:
            rate = self.front_end.frame_rate(band) / recipe.stride[1]
            window = max(recipe.grid[1], round(settings.window_seconds * rate))
            hop = max(1, round(window * (1 - settings.window_overlap)))
        each = (self.fused.encode_plain(padded(x, recipe), window, hop) for x in spectrograms)
        return [blended(rows, recipe, settings.cell_blend) for rows in each]

    @cached_property
    def fused(self) -> FusedEncoder:
        """The dictionary, packed for the kernel."""
        return self.encoders[0].fused()


def draw_share(
    encoder: PlainEncoder, spectrograms: Sequence[Spectrogram], n_clips: int, seed: int
) -> Floats:
    """Return one clip's share of the patches that a dictionary is learned from."""
    recipe = encoder.recipe()
    samples = [padded(spectrogram, recipe) for spectrogram in spectrograms]
    return sample_patches(samples, encoder.patch_shape, -(-encoder.n_patches // n_clips), seed)


def learn_atoms(encoder: PlainEncoder, patches: Floats, seed: int, n_threads: int) -> PlainEncoder:
    """Return a fitted copy of the encoder."""
    if len(patches) < encoder.n_atoms:
        raise DataError(
            f"the clips hold only {len(patches)} patches for {encoder.n_atoms} atoms; "
            "add audio, or lower n_atoms"
        )
    return replace(encoder, n_jobs=n_threads).learn(patches, checks.generator(seed))


def blended(rows: Floats, recipe: Recipe, share: float) -> Floats:
    """Move each cell towards the mean of all bands, in place.

    No information is lost, but a penalised classifier now prefers what an atom says in every band
    to what it says in one.
    """
    if share:
        cells = rows.reshape(len(rows) * len(recipe.pooling), recipe.grid[0], -1)
        common = cells.sum(axis=1, keepdims=True) * (share / recipe.grid[0])
        cells *= 1 - share
        cells += common
    return rows


def padded(spectrogram: Spectrogram, recipe: Recipe) -> Spectrogram:
    """Surround a spectrogram with silence until every pooling cell has a patch."""
    axes = zip(recipe.patch_shape, recipe.stride, recipe.grid, spectrogram.shape, strict=True)
    rows, columns = (max(0, patch + step * (cells - 1) - size) for patch, step, cells, size in axes)
    if not (rows or columns):
        return spectrogram
    if max(rows, columns) > _MAX_PADDING:
        raise SettingError("patch_shape, stride and grid reach far beyond the spectrogram")
    return np.pad(spectrogram, [(0, rows), (columns // 2, columns - columns // 2)])
