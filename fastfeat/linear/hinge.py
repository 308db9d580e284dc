"""Ridge regression towards aims from 0 to 1, in which going past 0 or past 1 is no error.

Plain ridge spends itself on holding the many negatives of a rare label at exactly 0. Here only the
rows that are hard count, as in an SVM, but an aim may also lie in between. It is solved by Adam on
random batches, so its time does not depend on the number of rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from fastfeat.kernels.scaling import Floats

_STEPS, _WARM_UP, _BATCH = 600, 20, 512
_RATE = 0.04
_INTERCEPT = 0.1  # the constant feature, about as large as the others


def fit_hinge(
    vectors: NDArray[Any],
    aims: scipy.sparse.csr_array,
    weights: NDArray[np.float64],
    kept: NDArray[np.bool_],
    penalty: float,
    seed: int,
) -> list[tuple[Floats, Floats]]:
    """Fit vectors of about length 1, once for each column of `kept`: the rows that take part.

    Return each fit's coefficients, (features, labels), and intercepts.
    """
    rng, n_features, shape = np.random.default_rng(seed), vectors.shape[1], (-1, aims.shape[1])
    batches = rng.choice(len(weights), (_STEPS, _BATCH), p=weights / weights.sum())
    coef, velocity = np.zeros((2, n_features + 1, kept.shape[1] * aims.shape[1]), np.float32)
    squares, decay = np.zeros_like(coef[0]), np.float32(_BATCH * penalty / weights.sum())
    rows = np.full((_BATCH, n_features + 1), _INTERCEPT, np.float32)
    for step, batch in enumerate(batches, 1):
        rows[:, :-1], wanted = vectors[batch], aims[batch].toarray()[:, None]
        errors = (rows @ coef).reshape(_BATCH, *shape) - wanted
        errors *= (((errors < 0) & (wanted > 0)) | ((errors > 0) & (wanted < 1))) & kept[
            batch, :, None
        ]
        gradient = rows.T @ errors.reshape(_BATCH, -1)
        gradient[:-1] += decay * coef[:-1]
        # One scale for each label, so that a rare one learns as fast as the others.
        squares += max(1 / step, 0.01) * (np.einsum("ij,ij->j", gradient, gradient) - squares)
        velocity += 0.1 * (gradient - velocity)
        rate = _RATE * min(step / _WARM_UP, 1 - step / _STEPS) * len(coef) ** 0.5
        coef -= velocity * (rate / (np.sqrt(squares) + 1e-9))
    return [(x[:-1].copy(), _INTERCEPT * x[-1]) for x in np.hsplit(coef, kept.shape[1])]
