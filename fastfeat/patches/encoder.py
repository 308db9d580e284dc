"""The drop-in encoder: arrays in, pooled patch features out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from fastfeat import checks
from fastfeat.kernels.encoding import FusedEncoder
from fastfeat.kernels.scaling import Floats
from fastfeat.patches.plain import PlainEncoder
from fastfeat.patches.samples import Stack, as_stacks
from fastfeat.patches.sampling import draw_patches
from fastfeat.storage import Saveable, State, checked_array


class PatchEncoder(PlainEncoder, Saveable, TransformerMixin, BaseEstimator):
    """Learn a dictionary of whitened patches, and pool its responses over a grid.

    A sample is (height, width) or (height, width, channels); with `channel_axis=0`, it is
    (channels, height, width). X is a list of samples of any sizes or one stacked array; a 2-D X
    holds a sample in each row, of `image_shape` or of height 1.
    Features are ordered by pooling, row of the grid, column of the grid, atom.
    docs/encoder.md describes every setting.

    >>> images = np.random.default_rng(0).random((10, 12, 12))
    >>> PatchEncoder(20, (4, 4), grid=(2, 2)).fit_transform(images).shape
    (10, 80)
    """

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the whitening and the dictionary from `n_patches` patches of the samples."""
        self.check_settings()
        self._forget_columns()
        recipe, rng = self.recipe(), checks.generator(self.random_state)
        stacks = self._stacks(X, recipe.patch_shape, reset=True)
        for height, width in {stack.shape[1:3] for stack in stacks}:
            recipe.layout(height, width)
        self._check_patch_size(stacks[0].shape[3])
        patches = draw_patches(stacks, recipe.patch_shape, self.n_patches, rng)
        return self.learn(patches, rng)

    def fit_patches(self, patches: ArrayLike, n_channels: int = 1) -> Self:
        """Learn from all of these raw patches, (n, patch size), as `sample_patches` draws them."""
        self.check_settings()
        rows = check_array(patches, dtype=[np.float64, np.float32], ensure_all_finite=False)
        size = self._check_patch_size(checks.whole("n_channels", n_channels))
        if rows.shape[1] != size:
            raise ValueError(
                f"patches have {rows.shape[1]} values, but patch_shape={self.patch_shape} with "
                f"n_channels={n_channels} has {size}"
            )
        self._forget_columns()
        return self.learn(rows, checks.generator(self.random_state))

    @classmethod
    def from_arrays(
        cls,
        *,
        dictionary: ArrayLike,
        projection: ArrayLike,
        mean: ArrayLike,
        variance_floor: float,
        **options: Any,
    ) -> Self:
        """Wrap a dictionary learned elsewhere. `variance_floor` is absolute here.

        Shapes: dictionary (atoms, components), projection (components, patch size), mean
        (patch size,). `options` are the encoder's settings, such as `patch_shape`.
        """
        arrays = {"dictionary": dictionary, "projection": projection, "mean": mean}
        state: State = {name: np.array(array, np.float32) for name, array in arrays.items()}
        n_atoms, n_components = checked_array(state, "dictionary", (None, None), np.float32).shape
        sizes = {"n_atoms": n_atoms, "n_components": n_components}
        encoder = cls(**{"n_patches": max(n_atoms, cls().n_patches), **sizes, **options})
        return encoder._adopt({**state, "variance_floor": variance_floor})

    def transform(self, X: Any) -> Floats:
        """Return (samples, features) in float32."""
        fused = self.fused()
        return self._encode(fused, self._stacks(X, fused.recipe.patch_shape, reset=False))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return names such as "mean_row0_column0_atom17"."""
        check_is_fitted(self, "dictionary_")
        if input_features is not None:
            given = np.asarray(input_features, object)
            if not np.array_equal(given, getattr(self, "feature_names_in_", given)):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != getattr(self, "n_features_in_", len(given)):
                raise ValueError("input_features should have length equal to n_features_in_")
        recipe = self.recipe()
        parts = product(recipe.pooling, *map(range, (*recipe.grid, len(self.dictionary_))))
        return np.array(["{}_row{}_column{}_atom{}".format(*part) for part in parts], object)

    def to_state(self) -> State:
        check_is_fitted(self)
        return super().to_state()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dictionary_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fused(self) -> FusedEncoder:
        if not self.__sklearn_is_fitted__():  # quicker than the check that it guards
            check_is_fitted(self)
        return super().fused()

    def _forget_columns(self) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)

    def _stacks(self, X: Any, patch_shape: tuple[int, int], reset: bool) -> list[Stack]:
        axis = self.channel_axis if reset else self._fitted_axis()
        if isinstance(X, Iterator) or len(getattr(X, "shape", ())) == 1:
            X = list(X)
        if isinstance(X, list | tuple):
            if not X or np.ndim(X[0]) > 1:
                return as_stacks(X, patch_shape, axis)
        elif len(getattr(X, "shape", ())) > 2:
            return as_stacks(np.asarray(X), patch_shape, axis)
        rows = validate_data(self, X, reset=reset, ensure_all_finite=False)
        shape = tuple((1, rows.shape[1]) if self.image_shape is None else self.image_shape)
        if math.prod(shape) != rows.shape[1]:
            raise ValueError(f"rows of {rows.shape[1]} values do not fit image_shape={shape}")
        if self.image_shape is None and (patch_shape[0] > 1 or patch_shape[1] > shape[1]):
            raise ValueError(
                f"each row of a 2-D X is a sample of height 1 and n_features={shape[1]}, smaller "
                f"than patch_shape={patch_shape}; pass [X] for one sample, or set image_shape"
            )
        return as_stacks(rows.reshape(-1, *shape), patch_shape, axis)
