"""Ridge regression for several penalties at the price of one Gram matrix."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.linalg.blas import ssyrk

from fastfeat.errors import SettingError

Matrix = NDArray[np.float32]

_CHUNK = 1024  # terms of the Gram matrix's sum between chances to notice Ctrl-C


def ridge_path(
    features: Matrix, targets: Matrix, weights: NDArray[np.float64], penalties: Sequence[float]
) -> list[Matrix]:
    """Return (features, targets) coefficients for each penalty. `features` is overwritten.

    The features must have a weighted mean of zero. The Gram matrix is taken over the shorter
    side, so its size is bounded by the number of features however many rows there are.
    """
    roots = np.sqrt(weights).astype(np.float32)[:, None]
    features *= roots
    targets = targets * roots
    is_wide = features.shape[0] < features.shape[1]
    gram = _upper_gram(features, is_wide)
    right = targets if is_wide else features.T @ targets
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
    joined = np.hstack(solutions)
    return np.hsplit(features.T @ joined if is_wide else joined, len(penalties))


def _upper_gram(features: Matrix, is_wide: bool) -> Matrix:
    gram = np.zeros((min(features.shape),) * 2, np.float32, order="F")
    for start in range(0, max(features.shape), _CHUNK):
        part = features[:, start : start + _CHUNK] if is_wide else features[start : start + _CHUNK]
        gram = ssyrk(1, part.T, beta=1, c=gram, trans=is_wide, overwrite_c=True)
    return gram
