"""K-means with scikit-learn's interface."""

from __future__ import annotations

import warnings
from itertools import islice
from typing import Any, ClassVar, Self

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
from fastfeat.patches.minibatch import Progress, RunningMeans, shuffled_batches
from fastfeat.patches.seeding import plus_plus_start

_TYPES = [np.float64, np.float32]


class _BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """The starts, and all that is done with fitted centres."""

    _RANDOM_STARTS: ClassVar[int]  # what n_init="auto" means for a start without skill

    def fit_predict(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Labels:
        """Cluster the rows of X, and return their labels."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if getattr(self, "compute_labels", True) else self.predict(X)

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
        return -_inertia(distances, checks.weights(sample_weight, len(distances)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _checked(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self, "cluster_centers_")
        return validate_data(self, X, dtype=_TYPES, ensure_all_finite=False, reset=False)

    def _nearest(self, X: ArrayLike) -> tuple[Labels, Doubles]:
        return find_nearest(self._checked(X), self.cluster_centers_, thread_count(self.n_jobs))

    def _problem(self, X: ArrayLike, sample_weight: ArrayLike | None, reset: bool = True) -> Lloyd:
        n_clusters = checks.whole("n_clusters", self.n_clusters)
        data = validate_data(self, X, dtype=_TYPES, ensure_all_finite=False, reset=reset)
        if reset and len(data) < n_clusters:
            raise ValueError(f"n_samples={len(data)} should be >= n_clusters={n_clusters}")
        return Lloyd(
            data,
            n_clusters,
            max_iter=checks.whole("max_iter", self.max_iter),
            n_threads=thread_count(self.n_jobs),
            tol=checks.number("tol", self.tol),
            weights=checks.weights(sample_weight, len(data)),
        )

    def _n_starts(self) -> int:
        count = None if self.n_init == "auto" else checks.whole("n_init", self.n_init)
        if isinstance(self.init, str):
            checks.choice("init", self.init, ("k-means++", "random", "bootstrap"))
            return count or (self._RANDOM_STARTS if self.init == "random" else 1)
        return (count or self._RANDOM_STARTS) if callable(self.init) else 1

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


class KMeans(_BaseKMeans):
    """K-means on dense data, with the settings and attributes of scikit-learn's.

    `init` is "k-means++", "random", an array of centres, a function `(X, n_clusters,
    random_state)`, or "bootstrap", which first clusters the leading `bootstrap_components`
    principal components. `verbose` prints a line for each start. `copy_x` and `algorithm` change
    nothing: X is never modified, and Elkan's algorithm finds the same clusters as Lloyd's.

    >>> KMeans(2, init=[[0], [9]]).fit([[0], [1], [8], [9]]).labels_.tolist()
    [0, 0, 1, 1]
    """

    _RANDOM_STARTS = 10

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
        n_starts = self._n_starts()
        checks.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        problem = self._problem(X, sample_weight)
        n_clusters, weights = problem.n_clusters, problem.weights
        rng = checks.generator(self.random_state)
        lowest = np.inf
        for start in range(n_starts):
            centers, n_iter = problem.run(self._start(problem, rng))
            # Label with the centres as they are stored, so that `predict` agrees.
            stored = centers.astype(problem.rows.dtype)
            labels, distances = problem.points.nearest(stored)
            inertia = _inertia(distances, weights)
            total = _inertia(distances, weights, problem.frame.gain)
            if self.verbose:
                print(f"Start {start + 1}: inertia {inertia:g} after {n_iter} iterations")
            if start == 0 or total < lowest:
                lowest = total
                self.cluster_centers_, self.labels_ = stored, labels
                self.inertia_, self.n_iter_ = inertia, n_iter
        found = np.count_nonzero(np.bincount(self.labels_))
        if found < n_clusters:
            message = f"only {found} distinct clusters of n_clusters={n_clusters}; X has duplicates"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self


class MiniBatchKMeans(_BaseKMeans):
    """K-means from random batches of rows, with the settings and attributes of scikit-learn's.

    `init` is as for `KMeans`, and sees `init_size` rows: by default three batches, and at least
    five rows for each cluster. `partial_fit` learns from data that comes in parts.

    >>> model = MiniBatchKMeans(2, init=[[0], [9]]).partial_fit([[0], [8]])
    >>> model.partial_fit([[1], [9]]).cluster_centers_.tolist()
    [[0.5], [8.5]]
    """

    _RANDOM_STARTS = 3

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        bootstrap_components: int = 16,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.bootstrap_components = bootstrap_components
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X until batches stop improving, or for `max_iter` passes."""
        self._check_settings()
        problem = self._problem(X, sample_weight)
        rows, gain = problem.rows, problem.frame.gain
        size, centers = min(self.batch_size, len(rows)), self._begin(problem)
        batches = shuffled_batches(problem.weights, size, self._means.rng)
        progress, ones = Progress(gain, size / len(rows)), np.ones(size)
        patience = np.inf if self.max_no_improvement is None else self.max_no_improvement
        for batch in islice(batches, problem.max_iter * len(rows) // size):
            previous = centers.copy() if problem.tol else None
            step = centers, rows.take(batch, axis=0), ones, problem, self.reassignment_ratio
            distances = self._means.step(*step)
            self._means.forget()
            # The first batch measures the start, which says little about the centres to come.
            progress.add(distances, afresh=self.n_steps_ <= 2)
            if self.verbose:
                print(f"Step {self.n_steps_}: mean square {progress.average / gain / gain:g}")
            if self.n_steps_ > 1 and progress.idle_steps >= patience:
                break
            if previous is not None and problem.has_settled(_shift(previous, centers, gain)):
                break
        self.n_iter_ = -(-self.n_steps_ * size // len(rows))
        self.inertia_ = progress.average * float(problem.weights.sum()) / gain / gain
        return self._finish(problem, centers.astype(rows.dtype))

    def partial_fit(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Move the centres by one batch. The first must have at least `n_clusters` rows."""
        self._check_settings()
        is_first = not hasattr(self, "cluster_centers_")
        problem = self._problem(X, sample_weight, reset=is_first)
        if is_first:
            centers, dtype = self._begin(problem), problem.rows.dtype
        else:
            centers, dtype = (
                np.array(self.cluster_centers_, float, order="C"),
                self.cluster_centers_.dtype,
            )
            if centers.shape != (expected := (len(self._means.masses), problem.rows.shape[1])):
                raise ValueError(f"cluster_centers_ must keep the shape {expected}; call fit")
        self._means.step(centers, problem.rows, problem.weights, problem, self.reassignment_ratio)
        return self._finish(problem, centers.astype(dtype))

    @property
    def n_steps_(self) -> int:
        """The number of batches so far."""
        return self._means.n_steps

    def _check_settings(self) -> None:
        checks.whole("batch_size", self.batch_size)
        checks.flag("compute_labels", self.compute_labels)
        checks.number("reassignment_ratio", self.reassignment_ratio)
        if self.max_no_improvement is not None:
            checks.whole("max_no_improvement", self.max_no_improvement, least=0)
        if self.init_size is not None:
            checks.whole("init_size", self.init_size)

    def _begin(self, problem: Lloyd) -> Doubles:
        """Forget all batches, and return the best of `n_init` starts on some of the rows."""
        rng, n_clusters = checks.generator(self.random_state), problem.n_clusters
        size = self.init_size or max(3 * self.batch_size, 5 * n_clusters)
        size = 3 * n_clusters if size < n_clusters else size
        if size < len(usable := np.flatnonzero(problem.weights)):
            some = rng.choice(usable, size, replace=False)
            problem = problem.on(problem.rows[some], problem.weights[some])

        def inertia(centers: NDArray[Any]) -> float:
            return _inertia(problem.points.nearest(centers)[1], problem.weights, problem.frame.gain)

        starts = [self._start(problem, rng) for _ in range(self._n_starts())]
        self._means = RunningMeans(np.zeros(n_clusters), rng)
        best = min(starts, key=inertia) if len(starts) > 1 else starts[0]
        return np.array(best, np.float64, order="C")

    def _finish(self, problem: Lloyd, centers: NDArray[Any]) -> Self:
        self.cluster_centers_ = centers
        if self.compute_labels:
            self.labels_, distances = find_nearest(problem.rows, centers, problem.n_threads)
            self.inertia_ = _inertia(distances, problem.weights)
        return self


def _inertia(distances: Doubles, weights: Doubles, gain: float = 1.0) -> float:
    with np.errstate(over="ignore"):
        scaled = distances * gain
    return float(np.einsum("i,i,i->", weights, scaled, scaled))


def _shift(previous: Doubles, centers: Doubles, gain: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.square((centers - previous) * gain).sum())
