"""A linear support vector machine for large dense matrices."""

from __future__ import annotations

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastfeat import checks
from fastfeat.parallel.threads import thread_count


@dataclass(eq=False, repr=False)
class LinearSVM(ClassifierMixin, BaseEstimator):
    """One-vs-rest linear SVM with the squared hinge loss: `LinearSVC`'s problem, in float32.

    Parameters
    ----------
    C : weight of the loss against the penalty |w|^2 / 2.
    class_weight : None, "balanced" or {label: factor}; multiplies C as in `LinearSVC`.
    tol : each class's objective ends within this share of its minimum.
    max_iter : most passes over the rows, or Newton steps.
    fit_intercept : add a constant feature of 1, whose weight is penalised like the others.
    random_state : seeds the order of the rows.
    n_jobs : threads, at most one a class. None uses the allowed cores. It changes no result.

    Attributes
    ----------
    coef_ : (n_classes, n_features), or (1, n_features) for two classes.
    intercept_ : (n_classes,), or (1,).
    classes_, n_features_in_, n_iter_ : as in `LinearSVC`.

    Examples
    --------
    >>> LinearSVM().fit([[0, 1], [1, 0]], ["up", "right"]).predict([[0, 3]]).tolist()
    ['up']
    """

    C: float = 1.0
    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None
    tol: float = 1e-3
    max_iter: int = 1000
    fit_intercept: bool = True
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    def check_settings(self) -> None:
        """Raise SettingError, a ValueError, if a setting is unusable. Needs no data."""
        checks.positive("C", self.C)
        checks.positive("tol", self.tol)
        checks.whole("max_iter", self.max_iter)
        checks.flag("fit_intercept", self.fit_intercept)
        checks.seed(self.random_state)
        thread_count(self.n_jobs)
        if isinstance(self.class_weight, dict):
            for factor in self.class_weight.values():
                checks.number("each factor of class_weight", factor)
        elif self.class_weight is not None:
            checks.choice("class_weight, unless None or a dict,", self.class_weight, ["balanced"])

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the rows of `X`, which is not copied if it is float32 and C-ordered."""
        from fastfeat.linear.svm_solvers import solve  # so that predicting needs no Numba

        self.check_settings()
        # The solver finds NaN in the row norms, which saves a pass over the matrix.
        rows, labels = validate_data(
            self, X, y, dtype=np.float32, order="C", ensure_all_finite=False
        )
        check_classification_targets(labels)
        row_weights = checks.weights(sample_weight, len(rows))
        classes, codes = np.unique(labels, return_inverse=True)
        if np.count_nonzero(np.bincount(codes, row_weights)) < 2:
            raise ValueError("y has only one class with a weight above zero; two are needed")

        weights, n_iter = solve(
            rows,
            self._signed_costs(classes, codes, row_weights),
            bias=float(self.fit_intercept),
            tol=float(self.tol),
            max_iter=int(self.max_iter),
            seed=int(checks.generator(self.random_state).integers(2**31)),
            n_threads=thread_count(self.n_jobs),
        )
        if n_iter.max() > self.max_iter:
            warnings.warn(
                f"LinearSVM did not converge in {self.max_iter} iterations; "
                "standardise the features, lower C or raise max_iter",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.classes_ = classes
        self.coef_, self.intercept_ = weights[:, :-1].copy(), weights[:, -1].copy()
        self.n_iter_ = int(min(n_iter.max(), self.max_iter))
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float32]:
        """Return scores of shape (n_rows, n_classes), or (n_rows,) for two classes."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float32, reset=False)
        scores = rows @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the label with the highest score for each row."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def _signed_costs(
        self, classes: NDArray[Any], codes: NDArray[np.intp], row_weights: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return each problem's C for each row, negated for the rows outside its class."""
        if self.class_weight == "balanced":
            totals = np.bincount(codes, row_weights)
            factors = totals.mean() / np.where(totals > 0, totals, np.inf)
        elif self.class_weight:
            factors = compute_class_weight(self.class_weight, classes=classes, y=classes)
        else:
            factors = np.ones(len(classes))
        if len(classes) == 2:
            signed = np.where(codes == 1, factors[1], -factors[0])[None]
        else:  # as in LIBLINEAR, "the rest" is not weighted
            signed = np.where(codes == np.arange(len(classes))[:, None], factors[:, None], -1.0)
        return self.C * row_weights * signed
