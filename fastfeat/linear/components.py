"""The first principal components of many long rows."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from fastfeat.kernels.scaling import Floats


def principal_components(
    rows: Floats, count: int, n_tried: int, rng: Generator
) -> tuple[Floats, Floats]:
    """Return the axes of centred rows, (features, count), and the spread along each.

    The search follows `n_tried` directions; the more beyond `count`, the truer the last axes.
    There are no more axes than rows or features.
    """
    basis = rng.standard_normal((rows.shape[1], n_tried), np.float32)
    for _ in range(3):  # subspace iteration
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    _, spreads, turn = np.linalg.svd(rows @ basis, full_matrices=False)
    return basis @ turn[:count].T, spreads[:count] / len(rows) ** 0.5
