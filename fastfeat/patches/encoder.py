"""The drop-in encoder: arrays in, pooled patch features out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from numbers import Integral
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from fastfeat.errors import SettingError
from fastfeat.kernels.dispatch import kernel_set
from fastfeat.kernels.encoding import FusedEncoder, Recipe
from fastfeat.kernels.scaling import Floats, finite_peak
from fastfeat.patches import settings
from fastfeat.patches.learners import LEARNERS, learn_dictionary
from fastfeat.patches.samples import Stack, as_stack, as_stacks, check_channels
from fastfeat.patches.sampling import draw_patches
from fastfeat.patches.whitening import fit_whitening, normalize
from fastfeat.storage import Saveable, State, checked_array

MAX_PATCH_SIZE = 2**12  # whitening takes time in its cube
_MAX_ENTRY = 1e9  # of a fitted array, so that squared distances fit in float32

# Kept outside the estimators, which then pickle, copy and compare as plain arrays.
_packed: WeakKeyDictionary[PatchEncoder, tuple[object, FusedEncoder]] = WeakKeyDictionary()


class PatchEncoder(Saveable, TransformerMixin, BaseEstimator):
    """Learn a dictionary of whitened patches, and pool its responses over a grid.

    A sample is (height, width) or (height, width, channels). X is a list of samples of any sizes
    or one stacked array; a 2-D X holds a sample in each row, of `image_shape` or of height 1.
    Features are ordered by pooling, row of the grid, column of the grid, atom.
    docs/encoder.md describes every setting.

    >>> images = np.random.default_rng(0).random((10, 12, 12))
    >>> PatchEncoder(20, (4, 4), grid=(2, 2)).fit_transform(images).shape
    (10, 80)
    """

    def __init__(
        self,
        n_atoms: int = 1600,
        patch_shape: tuple[int, int] = (16, 16),
        *,
        n_components: float | None = 100,
        learner: str = "bootstrap",
        activation: str = "triangle",
        threshold: float = 0.25,
        stride: int | tuple[int, int] = 1,
        grid: tuple[int, int] = (4, 1),
        pooling: str | tuple[str, ...] = "mean",
        precision: str = "float32",
        image_shape: tuple[int, ...] | None = None,
        n_patches: int = 100_000,
        max_iter: int = 10,
        bootstrap_components: int = 16,
        variance_floor: float = 0.01,
        whiten_epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.patch_shape = patch_shape
        self.n_components = n_components
        self.learner = learner
        self.activation = activation
        self.threshold = threshold
        self.stride = stride
        self.grid = grid
        self.pooling = pooling
        self.precision = precision
        self.image_shape = image_shape
        self.n_patches = n_patches
        self.max_iter = max_iter
        self.bootstrap_components = bootstrap_components
        self.variance_floor = variance_floor
        self.whiten_epsilon = whiten_epsilon
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise SettingError, a ValueError, for a setting that no data could make valid."""
        self._check_patch_size(1)
        for name in ("n_atoms", "n_patches", "max_iter", "bootstrap_components"):
            settings.whole(name, getattr(self, name))
        for name in ("variance_floor", "whiten_epsilon"):
            settings.number(name, getattr(self, name), most=1e6)
        settings.choice("learner", self.learner, LEARNERS)
        settings.threads(self.n_jobs)
        settings.seed(self.random_state)
        is_share = isinstance(self.n_components, float | np.floating) and 0 < self.n_components < 1
        if self.n_components is not None and not is_share:
            settings.whole("n_components, unless None or a share below 1,", self.n_components)
        if self.image_shape is not None:
            settings.lengths("image_shape", self.image_shape, (2, 3))
        if self.n_patches < self.n_atoms:
            raise SettingError(
                f"n_patches={self.n_patches} must be at least n_atoms={self.n_atoms}"
            )

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the whitening and the dictionary from `n_patches` patches of the samples."""
        self.check_settings()
        self._forget_columns()
        recipe, rng = self._recipe(), settings.generator(self.random_state)
        stacks = self._stacks(X, recipe.patch_shape, reset=True)
        for height, width in {stack.shape[1:3] for stack in stacks}:
            recipe.layout(height, width)
        self._check_patch_size(stacks[0].shape[3])
        patches = draw_patches(stacks, recipe.patch_shape, self.n_patches, rng)
        return self._learn(patches, rng)

    def fit_patches(self, patches: ArrayLike, n_channels: int = 1) -> Self:
        """Learn from all of these raw patches, (n, patch size), as `sample_patches` draws them."""
        self.check_settings()
        rows = check_array(patches, dtype=[np.float64, np.float32], ensure_all_finite=False)
        size = self._check_patch_size(settings.whole("n_channels", n_channels))
        if rows.shape[1] != size:
            raise ValueError(
                f"patches have {rows.shape[1]} values, but patch_shape={self.patch_shape} with "
                f"n_channels={n_channels} has {size}"
            )
        self._forget_columns()
        return self._learn(rows, settings.generator(self.random_state))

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
        fused = self._fused()
        return self._encode(fused, self._stacks(X, fused.recipe.patch_shape, reset=False))

    def transform_windows(self, sample: ArrayLike, window: int, hop: int) -> Floats:
        """Return (windows, features) for whole windows along the width of one sample.

        `window` and `hop` count patch positions. A shorter sample gives one window. Each position
        is encoded once, however the windows overlap.
        """
        fused = self._fused()
        stack = as_stack(np.asarray(sample)[None], fused.recipe.patch_shape)
        window, hop = settings.whole("window", window), settings.whole("hop", hop)
        return self._encode(fused, [stack], window, hop)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return names such as "mean_row0_column0_atom17"."""
        check_is_fitted(self, "dictionary_")
        if input_features is not None:
            given = np.asarray(input_features, object)
            if not np.array_equal(given, getattr(self, "feature_names_in_", given)):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != getattr(self, "n_features_in_", len(given)):
                raise ValueError("input_features should have length equal to n_features_in_")
        recipe = self._recipe()
        parts = product(recipe.pooling, *map(range, (*recipe.grid, len(self.dictionary_))))
        return np.array(["{}_row{}_column{}_atom{}".format(*part) for part in parts], object)

    def to_state(self) -> State:
        check_is_fitted(self, "dictionary_")
        options = {
            name: np.asarray(value).tolist() if isinstance(value, tuple | np.ndarray) else value
            for name, value in self.get_params().items()
            if name != "n_jobs"
        }
        if not isinstance(self.random_state, Integral):
            options["random_state"] = None
        return {
            "settings": options,
            "dictionary": self.dictionary_,
            "projection": self.projection_,
            "mean": self.mean_,
            "variance_floor": self.variance_floor_,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        saved = {name: state["settings"][name] for name in cls().get_params() if name != "n_jobs"}
        options: State = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.items()
        }
        return cls(**options)._adopt(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dictionary_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _recipe(self) -> Recipe:
        several = isinstance(self.pooling, tuple | list) and self.pooling
        names = several or [self.pooling]
        return Recipe(
            settings.pair("patch_shape", self.patch_shape),
            settings.steps(self.stride),
            settings.pair("grid", self.grid),
            tuple(settings.choice("pooling", name, ("mean", "max", "std")) for name in names),
            settings.choice("activation", self.activation, ("triangle", "hard", "threshold")),
            settings.number("threshold", self.threshold, least=-1e30),
            settings.choice("precision", self.precision, ("float32", "int8")),
        )

    def _check_patch_size(self, n_channels: int) -> int:
        size = math.prod(self._recipe().patch_shape) * n_channels
        if size > MAX_PATCH_SIZE:
            raise SettingError(
                f"patch_shape={self.patch_shape} with {n_channels} channel(s) has {size} values, "
                f"over the limit of {MAX_PATCH_SIZE}; use a smaller patch"
            )
        return size

    def _forget_columns(self) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)

    def _stacks(self, X: Any, patch_shape: tuple[int, int], reset: bool) -> list[Stack]:
        if isinstance(X, Iterator) or len(getattr(X, "shape", ())) == 1:
            X = list(X)
        if isinstance(X, list | tuple):
            if not X or np.ndim(X[0]) > 1:
                return as_stacks(X, patch_shape)
        elif len(getattr(X, "shape", ())) > 2:
            return as_stacks(np.asarray(X), patch_shape)
        rows = validate_data(self, X, reset=reset, ensure_all_finite=False)
        shape = tuple((1, rows.shape[1]) if self.image_shape is None else self.image_shape)
        if math.prod(shape) != rows.shape[1]:
            raise ValueError(f"rows of {rows.shape[1]} values do not fit image_shape={shape}")
        if self.image_shape is None and (patch_shape[0] > 1 or patch_shape[1] > shape[1]):
            raise ValueError(
                f"each row of a 2-D X is a sample of height 1 and n_features={shape[1]}, smaller "
                f"than patch_shape={patch_shape}; pass [X] for one sample, or set image_shape"
            )
        return as_stacks(rows.reshape(-1, *shape), patch_shape)

    def _learn(self, patches: NDArray[Any], rng: np.random.Generator) -> Self:
        if len(patches) < self.n_atoms:
            raise ValueError(
                f"{len(patches)} patches are too few for n_atoms={self.n_atoms}; "
                "give more samples or use fewer atoms"
            )
        n_threads = settings.threads(self.n_jobs)
        normalized, floor = normalize(patches, self.variance_floor, n_threads)
        whitening = fit_whitening(normalized, self.n_components, self.whiten_epsilon, n_threads)
        self.dictionary_, self.n_iter_ = learn_dictionary(
            self.learner,
            whitening.apply(normalized, n_threads),
            self.n_atoms,
            rng,
            max_iter=self.max_iter,
            bootstrap_components=self.bootstrap_components,
            n_threads=n_threads,
        )
        self.mean_, self.projection_ = whitening
        self.variance_floor_ = floor
        return self

    def _adopt(self, state: State) -> Self:
        self.check_settings()
        self.dictionary_ = checked_array(state, "dictionary", (None, None), np.float32)
        self.projection_ = checked_array(state, "projection", (None, None), np.float32)
        self.mean_ = checked_array(state, "mean", (None,), np.float32)
        self.variance_floor_ = settings.number("variance_floor", state["variance_floor"], 0, 1e300)
        self._check_arrays()
        return self

    def _check_arrays(self) -> None:
        arrays = self.dictionary_, self.projection_, self.mean_
        area, size = math.prod(self._recipe().patch_shape), len(self.mean_)
        shapes = ", ".join(str(array.shape) for array in arrays)
        if self.projection_.shape != (self.dictionary_.shape[1], size) or size % area:
            raise ValueError(
                f"dictionary, projection and mean have the shapes {shapes}, which do not fit each "
                f"other and patch_shape={self.patch_shape}"
            )
        if not all(array.size for array in arrays) or max(self.projection_.shape) > MAX_PATCH_SIZE:
            raise ValueError(f"arrays of shapes {shapes} are empty or over {MAX_PATCH_SIZE} wide")
        if max(finite_peak(array, "a fitted array") for array in arrays) > _MAX_ENTRY:
            raise ValueError(f"a fitted array has values over {_MAX_ENTRY:g}; rescale it")

    def _fused(self) -> FusedEncoder:
        """Return the packed encoder, made again whenever anything that it depends on changed."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        arrays = self.dictionary_, self.projection_, self.mean_
        options = repr([getattr(self, name) for name in Recipe._fields])
        key = kernel_set(), options, self.variance_floor_, [array.tobytes() for array in arrays]
        known = _packed.get(self)
        if known is None or known[0] != key:
            self._check_arrays()
            known = key, FusedEncoder(self._recipe(), *arrays, self.variance_floor_)
            _packed[self] = known
        return known[1]

    def _encode(
        self, fused: FusedEncoder, stacks: list[Stack], window: int | None = None, hop: int = 1
    ) -> Floats:
        check_channels(stacks, len(self.mean_) // math.prod(fused.recipe.patch_shape))
        return fused.encode(stacks, window, hop, settings.threads(self.n_jobs))
