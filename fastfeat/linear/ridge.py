"""Ridge regression for several penalties and subsets of rows, at the price of one Gram matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.linalg.blas import ssymv, ssyr, ssyr2, ssyrk

from fastfeat.errors import SettingError
from fastfeat.kernels.pool import run_in_threads
from fastfeat.model.scorers import Matrix

_CHUNK = 1024  # terms of the Gram matrix's sum between chances to notice Ctrl-C


class Ridge:
    """A weighted problem with an intercept. `features` is taken over, and overwritten.

    The Gram matrix is taken over the shorter side, so its size is bounded by the number of
    features however many rows there are.
    """

    def __init__(
        self, features: Matrix, targets: Matrix, weights: NDArray[np.float64], n_threads: int
    ) -> None:
        self._n_threads = n_threads
        self._roots = np.sqrt(weights).astype(np.float32)
        self._features = np.multiply(features, self._roots[:, None], out=features)
        self._targets = targets * self._roots[:, None]
        self._of_rows: Matrix | None = None
        if len(features) < features.shape[1]:
            parts = np.array_split(features, range(_CHUNK, features.shape[1], _CHUNK), axis=1)
            self._of_rows = _upper_gram((np.ascontiguousarray(x).T for x in parts), len(features))

    def solve(
        self, used: NDArray[np.bool_], penalties: Sequence[float]
    ) -> list[tuple[Matrix, Matrix]]:
        """Return (features, targets) coefficients and intercepts for each penalty, on some rows."""
        # Removing the weighted mean is projecting out `unit`, the direction of the intercept.
        length = np.linalg.norm(self._roots[used])
        unit, features = self._roots * used / length, self._features
        feature_sums, target_sums = unit @ features, unit @ self._targets
        targets = self._targets * used[:, None] - np.outer(unit, target_sums)
        rows = np.flatnonzero(used)
        if self._of_rows is None:
            parts = np.array_split(rows, range(_CHUNK, len(rows), _CHUNK))
            gram = _upper_gram((features[part] for part in parts), features.shape[1])
            gram = ssyr(-1, feature_sums, a=gram, overwrite_a=True)
            joined = _solutions(gram, features.T @ targets, penalties)
        else:
            gram, unit = _submatrix(self._of_rows, rows, self._n_threads), unit[rows]
            pull = ssymv(1, gram, unit)
            gram = ssyr2(-1, unit, pull - unit @ pull / 2 * unit, a=gram, overwrite_a=True)
            # The intercept's direction is left with the penalty alone, which rounding could undo.
            gram = ssyr(gram.diagonal().mean(), unit, a=gram, overwrite_a=True)
            duals = np.zeros((len(used), targets.shape[1] * len(penalties)), np.float32)
            duals[rows] = _solutions(gram, targets[rows], penalties)
            joined = features.T @ duals
        return [
            (coef, (target_sums - feature_sums @ coef) / length)
            for coef in np.hsplit(joined, len(penalties))
        ]


def _upper_gram(parts: Iterable[Matrix], size: int) -> Matrix:
    gram = np.zeros((size, size), np.float32, order="F")
    for part in parts:
        trans = part.flags.f_contiguous  # so that BLAS needs no transposed copy
        gram = ssyrk(1, part if trans else part.T, beta=1, c=gram, trans=trans, overwrite_c=True)
    return gram


def _submatrix(gram: Matrix, rows: NDArray[np.intp], n_threads: int) -> Matrix:
    part = np.zeros((len(rows), len(rows)), np.float32, order="F")

    def copy(start: int) -> None:
        stop = start + 64
        part.T[start:stop, :stop] = gram.T[rows[start:stop]].take(rows[:stop], axis=1)

    run_in_threads(copy, range(0, len(rows), 64), n_threads)
    return part


def _solutions(gram: Matrix, right: Matrix, penalties: Sequence[float]) -> Matrix:
    system = np.empty_like(gram) if len(penalties) > 1 else gram
    solutions = []
    for penalty in penalties:
        np.copyto(system, gram)
        system[np.diag_indices(len(system))] += penalty
        try:
            factor = cho_factor(system, overwrite_a=True, check_finite=False)
        except LinAlgError as error:
            raise SettingError("alpha is too small for these features; raise it") from error
        solutions.append(cho_solve(factor, right, check_finite=False))
    return np.hstack(solutions)
