"""Ridge regression for several penalties at the price of one Gram matrix."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from fastfeat.errors import SettingError

Matrix = NDArray[np.float32]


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
    gram = features @ features.T if is_wide else features.T @ features
    right = targets if is_wide else features.T @ targets
    path, system = [], np.empty_like(gram)
    for penalty in penalties:
        np.copyto(system, gram)
        system.flat[:: len(system) + 1] += penalty
        try:
            factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        except LinAlgError as error:
            raise SettingError("alpha is too small for these features; raise it") from error
        solution = cho_solve(factor, right, check_finite=False)
        path.append(features.T @ solution if is_wide else solution)
    return path
