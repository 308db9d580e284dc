"""The patch encoder without scikit-learn, whose import takes longer than labelling a clip."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfeat import checks
from fastfeat.errors import SettingError
from fastfeat.kernels.dispatch import kernel_set
from fastfeat.kernels.encoding import FusedEncoder, Recipe
from fastfeat.kernels.scaling import Floats, finite_peak
from fastfeat.parallel.threads import thread_count
from fastfeat.patches.learners import LEARNERS, learn_dictionary
from fastfeat.patches.samples import (
    ChannelAxis,
    Stack,
    as_stack,
    as_stacks,
    check_channel_axis,
    check_channels,
)
from fastfeat.patches.whitening import fit_whitening, normalize
from fastfeat.storage import State, checked_array, saved_settings, with_tuples

MAX_PATCH_SIZE = 2**12  # whitening takes time in its cube
MAX_FEATURES = 2**24  # 64 MB for each sample
_MAX_ENTRY = 1e9  # of a fitted array, so that squared distances fit in float32

# Kept outside the estimators, which then pickle, copy and compare as plain arrays.
_packed: WeakKeyDictionary[PlainEncoder, tuple[object, FusedEncoder]] = WeakKeyDictionary()


@dataclass(eq=False, repr=False)
class PlainEncoder:
    """The settings, the fitted arrays and the work of `PatchEncoder`."""

    n_atoms: int = 1600
    patch_shape: tuple[int, int] = (16, 16)
    _: KW_ONLY
    n_components: float | None = 100
    learner: str = "bootstrap"
    activation: str = "triangle"
    threshold: float = 0.25
    stride: int | tuple[int, int] = 1
    grid: tuple[int, int] = (4, 1)
    pooling: str | tuple[str, ...] = "mean"
    precision: str = "float32"
    image_shape: tuple[int, ...] | None = None
    channel_axis: ChannelAxis = "auto"
    n_patches: int = 100_000
    max_iter: int = 10
    bootstrap_components: int = 16
    variance_floor: float = 0.01
    whiten_epsilon: float = 0.1
    n_jobs: int | None = None
    random_state: Any = None

    def check_settings(self) -> None:
        """Raise SettingError, a ValueError, for a setting that no data could make valid."""
        self._check_patch_size(1)
        for name in ("n_atoms", "n_patches", "max_iter", "bootstrap_components"):
            checks.whole(name, getattr(self, name))
        for name in ("variance_floor", "whiten_epsilon"):
            checks.number(name, getattr(self, name), most=1e6)
        self._check_feature_count(self.n_atoms)
        check_channel_axis(self.channel_axis)
        checks.choice("learner", self.learner, LEARNERS)
        thread_count(self.n_jobs)
        checks.seed(self.random_state)
        is_share = isinstance(self.n_components, float | np.floating) and 0 < self.n_components < 1
        if self.n_components is not None and not is_share:
            checks.whole("n_components, unless None or a share below 1,", self.n_components)
        if self.image_shape is not None:
            checks.several("image_shape", self.image_shape, (2, 3), checks.whole)
        if self.n_patches < self.n_atoms:
            raise SettingError(
                f"n_patches={self.n_patches} must be at least n_atoms={self.n_atoms}"
            )

    def learn(self, patches: NDArray[Any], rng: np.random.Generator) -> Self:
        """Fit the whitening and the dictionary to raw patches, (n, patch size)."""
        if len(patches) < self.n_atoms:
            raise ValueError(
                f"{len(patches)} patches are too few for n_atoms={self.n_atoms}; "
                "give more samples or use fewer atoms"
            )
        n_threads = thread_count(self.n_jobs)
        normalized, floor = normalize(patches, self.variance_floor, n_threads)
        whitening = fit_whitening(normalized, self.n_components, self.whiten_epsilon, n_threads)
        dictionary, self.n_iter_ = learn_dictionary(
            self.learner,
            whitening.apply(normalized, n_threads),
            self.n_atoms,
            rng,
            max_iter=self.max_iter,
            bootstrap_components=self.bootstrap_components,
            n_threads=n_threads,
        )
        self.dictionary_ = dictionary.astype(np.float32)
        self.mean_, self.projection_ = whitening
        self.variance_floor_ = floor
        return self

    def transform(self, X: Iterable[ArrayLike]) -> Floats:
        """Return (samples, features) in float32."""
        fused = self.fused()
        return self._encode(fused, as_stacks(X, fused.recipe.patch_shape, self._fitted_axis()))

    def transform_windows(self, sample: ArrayLike, window: int, hop: int) -> Floats:
        """Return (windows, features) for whole windows along the width of one sample.

        `window` and `hop` count patch positions. A shorter sample gives one window. Each position
        is encoded once, however the windows overlap.
        """
        fused = self.fused()
        stack = as_stack(np.asarray(sample)[None], fused.recipe.patch_shape, self._fitted_axis())
        window, hop = checks.whole("window", window), checks.whole("hop", hop)
        return self._encode(fused, [stack], window, hop)

    def to_state(self) -> State:
        params = {field.name: getattr(self, field.name) for field in fields(PlainEncoder)}
        return {
            "settings": saved_settings(params),
            "dictionary": self.dictionary_,
            "projection": self.projection_,
            "mean": self.mean_,
            "variance_floor": self.variance_floor_,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        names = [field.name for field in fields(PlainEncoder) if field.name != "n_jobs"]
        return cls(**with_tuples({name: state["settings"][name] for name in names}))._adopt(state)

    def recipe(self) -> Recipe:
        several = isinstance(self.pooling, tuple | list) and self.pooling
        names = several or [self.pooling]
        return Recipe(
            checks.pair("patch_shape", self.patch_shape),
            checks.steps(self.stride),
            checks.pair("grid", self.grid),
            tuple(checks.choice("pooling", name, ("mean", "max", "std")) for name in names),
            checks.choice("activation", self.activation, ("triangle", "hard", "threshold")),
            checks.number("threshold", self.threshold, least=-1e30),
            checks.choice("precision", self.precision, ("float32", "int8")),
        )

    def _check_patch_size(self, n_channels: int) -> int:
        size = math.prod(self.recipe().patch_shape) * n_channels
        if size > MAX_PATCH_SIZE:
            raise SettingError(
                f"patch_shape={self.patch_shape} with {n_channels} channel(s) has {size} values, "
                f"over the limit of {MAX_PATCH_SIZE}; use a smaller patch"
            )
        return size

    def _check_feature_count(self, n_atoms: int) -> None:
        recipe = self.recipe()
        count = math.prod(recipe.grid) * int(n_atoms) * len(recipe.pooling)
        if count > MAX_FEATURES:
            raise SettingError(
                f"grid={recipe.grid} with n_atoms={n_atoms} and {len(recipe.pooling)} pooling(s) "
                f"gives {count:,} features, over the limit of {MAX_FEATURES:,}; "
                "use a coarser grid or fewer atoms"
            )

    def _fitted_axis(self) -> ChannelAxis:
        """Return the channel axis. Once fitted, the number of channels exposes a wrong one."""
        return -1 if self.channel_axis == "auto" else self.channel_axis

    def _adopt(self, state: State) -> Self:
        self.check_settings()
        self.dictionary_ = checked_array(state, "dictionary", (None, None), np.float32)
        self.projection_ = checked_array(state, "projection", (None, None), np.float32)
        self.mean_ = checked_array(state, "mean", (None,), np.float32)
        self.variance_floor_ = checks.number("variance_floor", state["variance_floor"], 0, 1e300)
        self._check_arrays()
        return self

    def _check_arrays(self) -> None:
        arrays = self.dictionary_, self.projection_, self.mean_
        area, size = math.prod(self.recipe().patch_shape), len(self.mean_)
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

    def fused(self) -> FusedEncoder:
        """Return the packed encoder, made again whenever anything that it depends on changed."""
        arrays = self.dictionary_, self.projection_, self.mean_
        options = repr([getattr(self, name) for name in Recipe._fields])
        key = kernel_set(), options, self.variance_floor_, [array.tobytes() for array in arrays]
        known = _packed.get(self)
        if known is None or known[0] != key:
            self._check_arrays()
            self._check_feature_count(len(self.dictionary_))
            known = key, FusedEncoder(self.recipe(), *arrays, self.variance_floor_)
            _packed[self] = known
        return known[1]

    def _encode(
        self, fused: FusedEncoder, stacks: list[Stack], window: int | None = None, hop: int = 1
    ) -> Floats:
        check_channels(stacks, len(self.mean_) // math.prod(fused.recipe.patch_shape))
        return fused.encode(stacks, window, hop, thread_count(self.n_jobs))
