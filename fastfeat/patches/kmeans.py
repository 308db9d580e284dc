"""K-means with scikit-learn's interface."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from fastfeat import checks
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.distances import Labels, all_distances, find_nearest
from fastfeat.kernels.scaling import Doubles
from fastfeat.parallel.threads import thread_count
from fastfeat.patches.lloyd import Lloyd
from fastfeat.patches.seeding import plus_plus_start

_TYPES = [np.float64, np.float32]


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """K-means on dense data, with the settings and attributes of scikit-learn's.

    `init` is "k-means++", "random", an array of centres, a function `(X, n_clusters,
    random_state)`, or "bootstrap", which first clusters the leading `bootstrap_components`
    principal components. `verbose` prints a line for each start. `copy_x` and `algorithm` change
    nothing: X is never modified, and Elkan's algorithm finds the same clusters as Lloyd's.

    >>> KMeans(2, init=[[0], [9]]).fit([[0], [1], [8], [9]]).labels_.tolist()
    [0, 0, 1, 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bootstrap_components: int = 16,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bootstrap_components = bootstrap_components
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X, and keep the start that ends with the lowest inertia."""
        n_clusters, n_starts = checks.whole("n_clusters", self.n_clusters), self._n_starts()
        checks.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        data = validate_data(self, X, dtype=_TYPES, ensure_all_finite=False)
        if len(data) < n_clusters:
            raise ValueError(f"n_samples={len(data)} should be >= n_clusters={n_clusters}")
        weights = _weights(sample_weight, data)
        problem = Lloyd(
            data,
            n_clusters,
            max_iter=checks.whole("max_iter", self.max_iter),
            n_threads=thread_count(self.n_jobs),
            tol=checks.number("tol", self.tol),
            weights=weights,
        )
        rng = checks.generator(self.random_state)
        lowest = np.inf
        for start in range(n_starts):
            centers, n_iter = problem.run(self._start(problem, rng))
            # Label with the centres as they are stored, so that `predict` agrees.
            stored = centers.astype(data.dtype)
            labels, distances = problem.points.nearest(stored)
            inertia = _inertia(distances, weights)
            total = _inertia(distances, weights, problem.frame.gain)
            if self.verbose:
                print(f"Start {start + 1}: inertia {inertia:g} after {n_iter} iterations")
            if start == 0 or total < lowest:
                lowest = total
                self.cluster_centers_, self.labels_ = stored, labels
                self.inertia_, self.n_iter_ = inertia, n_iter
        self._n_features_out = n_clusters
        found = np.count_nonzero(np.bincount(self.labels_))
        if found < n_clusters:
            message = f"only {found} distinct clusters of n_clusters={n_clusters}; X has duplicates"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Labels:
        """Cluster the rows of X, and return their labels."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[Any]:
        """Cluster the rows of X, and return their distances to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> Labels:
        """Return the nearest centre of each row."""
        return self._nearest(X)[0]

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """Return the Euclidean distance from each row to each centre."""
        data = self._checked(X)
        return all_distances(data, self.cluster_centers_, thread_count(self.n_jobs), data.dtype)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return minus the weighted sum of squared distances to the nearest centres."""
        distances = self._nearest(X)[1]
        return -_inertia(distances, _weights(sample_weight, distances))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self, "cluster_centers_")
        return validate_data(self, X, dtype=_TYPES, ensure_all_finite=False, reset=False)

    def _nearest(self, X: ArrayLike) -> tuple[Labels, Doubles]:
        return find_nearest(self._checked(X), self.cluster_centers_, thread_count(self.n_jobs))

    def _n_starts(self) -> int:
        count = None if self.n_init == "auto" else checks.whole("n_init", self.n_init)
        if isinstance(self.init, str):
            checks.choice("init", self.init, ("k-means++", "random", "bootstrap"))
            return count or (10 if self.init == "random" else 1)
        return (count or 10) if callable(self.init) else 1

    def _start(self, problem: Lloyd, rng: np.random.Generator) -> NDArray[Any]:
        if isinstance(self.init, str):
            if self.init == "bootstrap":
                with blas_threads(1):
                    return self._bootstrap_start(problem, rng)
            return (
                problem.random_start(rng)
                if self.init == "random"
                else plus_plus_start(problem, rng)
            )
        given = self.init
        if callable(given):
            state = np.random.RandomState(rng.integers(2**31))
            given = given(problem.rows, problem.n_clusters, random_state=state)
        centers = check_array(given, dtype=_TYPES, input_name="init")
        expected = (problem.n_clusters, problem.rows.shape[1])
        if centers.shape != expected:
            raise ValueError(f"init has the shape {centers.shape}; it must be {expected}")
        return centers

    def _bootstrap_start(self, problem: Lloyd, rng: np.random.Generator) -> Doubles:
        count = checks.whole("bootstrap_components", self.bootstrap_components)
        some = problem.ordinary(16384)
        mean = some.mean(axis=0)
        some -= mean
        axes = np.linalg.eigh(some.T @ some)[1][:, -count:]
        projected = problem.frame.enter(problem.rows) @ axes.astype(np.float32)
        leading = problem.bootstrap_start(rng, projected)
        return problem.frame.leave((leading - mean @ axes) @ axes.T + mean)


def _inertia(distances: Doubles, weights: Doubles, gain: float = 1.0) -> float:
    with np.errstate(over="ignore"):
        scaled = distances * gain
    return float(np.einsum("i,i,i->", weights, scaled, scaled))


def _weights(sample_weight: ArrayLike | None, rows: NDArray[Any]) -> Doubles:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(len(rows), 1.0 if sample_weight is None else sample_weight)
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (len(rows),):
        raise ValueError(f"sample_weight has the shape {weights.shape}; it must be {(len(rows),)}")
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError("sample_weight must be finite, not negative, and hold a non-zero weight")
    return weights
