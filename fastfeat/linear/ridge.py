"""Weighted ridge regression with an intercept, through a Gram matrix over rows or over features.

Both take centred features in blocks of rows, and can be solved for several penalties.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import ssyr
from scipy.linalg.lapack import spotrf, spotrs, strtri

from fastfeat.errors import SettingError
from fastfeat.kernels.pool import run_in_threads
from fastfeat.kernels.scaling import Floats

Weights = NDArray[np.float64]

_PANEL = 512  # columns of the lower triangle


class RowRidge:
    """For no more rows than features. It also predicts rows as if they had been left out.

    With K the Gram matrix over rows, let A = K + diag(penalty / weights) and u = inv(A) 1. The
    intercept is u'y / u'1, and the coefficients are X'a for a = B y, B = inv(A) - u u' / u'1.
    Without the rows I, they are predicted as y[I] - inv(B[I, I]) a[I], so one factorisation
    serves every choice of I.
    """

    def __init__(self, blocks: Sequence[Floats]) -> None:
        self._blocks = blocks
        edges = pairwise(accumulate(map(len, blocks), initial=0))
        self._places = [slice(*pair) for pair in edges]
        self._gram = np.zeros((self._places[-1].stop,) * 2, np.float32, order="F")
        for index, (block, rows) in enumerate(zip(blocks, self._places, strict=True)):
            for other, columns in zip(blocks[: index + 1], self._places, strict=False):
                # The intercept undoes any constant, and this one keeps its direction well posed.
                np.add(other @ block.T, 0.01 * block.shape[1], out=self._gram.T[columns, rows])

    def solve(
        self, targets: Floats, weights: Weights, penalty: float, groups: Iterable[NDArray[np.intp]]
    ) -> tuple[Floats, Floats, Floats]:
        """Fit as many of the first rows as there are targets.

        Return the duals, the intercepts, and what each group's rows score without that group.
        """
        size = len(targets)
        factor = _cholesky(self._gram[:size, :size].copy("F"), penalty / weights)
        solved = spotrs(factor, np.c_[targets, np.ones(size, np.float32)], lower=True)[0]
        shares = solved[:, -1:] / solved[:, -1].sum()
        intercept = shares[:, 0] @ targets
        duals = solved[:, :-1] - solved[:, -1:] * intercept
        inverse = strtri(factor, lower=True, overwrite_c=True)[0].T
        scores = np.full_like(targets, np.nan)
        for rows in groups:
            part = inverse[rows, rows.min() :]
            block = part @ part.T - solved[rows, -1:] * shares[rows].T
            scores[rows] = targets[rows] - np.linalg.solve(block, duals[rows])
        return duals, intercept, scores

    def coefficients(self, duals: Floats) -> Floats:
        """Return the coefficients, (features, targets), of a fit to all the rows."""
        parts = (x.T @ duals[rows] for x, rows in zip(self._blocks, self._places, strict=True))
        return np.sum(list(parts), axis=0)


class StreamingRidge:
    """For any number of rows. They are added to sums and forgotten, so memory does not grow."""

    def __init__(self, n_features: int, n_targets: int, n_threads: int) -> None:
        self._n_threads = n_threads
        self._gram = np.zeros((n_features, n_features), np.float32, order="F")
        self._sums = np.zeros((n_features + 1, n_targets + 1))  # [X 1]' W [Y 1]

    def add(self, features: Floats, targets: Floats, weights: Weights) -> None:
        """Add some rows."""
        roots = np.sqrt(weights, dtype=np.float32)[:, None]
        rows, targets = features * roots, np.hstack([targets * roots, roots])

        def add_panel(start: int) -> None:
            panel = slice(start, start + _PANEL)
            self._gram.T[panel, start:] += rows[:, panel].T @ rows[:, start:]

        # On our threads, since the tasks that make the rows hold BLAS to one of its own.
        run_in_threads(add_panel, range(0, len(self._gram), _PANEL), self._n_threads)
        self._sums += np.vstack([rows.T @ targets, roots.T @ targets])

    def solve(self, penalty: float) -> tuple[Floats, Floats]:
        """Return the coefficients, (features, targets), and intercepts for the rows so far."""
        features, targets, total = self._sums[:-1, -1], self._sums[-1, :-1], self._sums[-1, -1]
        centred = ssyr(-1 / total, features, lower=True, a=self._gram)  # a copy
        products = self._sums[:-1, :-1] - np.outer(features, targets / total)
        coef = spotrs(_cholesky(centred, penalty), products, lower=True)[0]
        return coef, (targets - features @ coef) / total


def _cholesky(gram: Floats, diagonal: float | Weights) -> Floats:
    gram[np.diag_indices(len(gram))] += diagonal
    factor, failure = spotrf(gram, lower=True, overwrite_a=True)
    if failure:
        raise SettingError("alpha is too small for these features; raise it")
    return factor
