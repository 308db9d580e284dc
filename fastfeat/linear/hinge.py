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
    penalty: float,
    seed: int,
) -> tuple[Floats, Floats]:
    """Return the coefficients, (features, labels), and intercepts for vectors of length 1."""
    rng, n_features = np.random.default_rng(seed), vectors.shape[1]
    batches = rng.choice(len(weights), (_STEPS, _BATCH), p=weights / weights.sum())
    coef, velocity = np.zeros((2, n_features + 1, aims.shape[1]), np.float32)
    squares, decay = np.zeros(aims.shape[1], np.float32), np.float32(penalty / weights.sum())
    rows = np.full((_BATCH, n_features + 1), _INTERCEPT, np.float32)
    for step, batch in enumerate(batches, 1):
        rows[:, :-1], wanted = vectors[batch], aims[batch].toarray()
        errors = rows @ coef - wanted
        errors *= np.where(errors < 0, wanted > 0, wanted < 1)
        gradient = rows.T @ errors / _BATCH
        gradient[:-1] += decay * coef[:-1]
        velocity += 0.1 * (gradient - velocity)
        # One scale for each label, so that a rare one learns as fast as the others.
        squares += max(1 / step, 0.01) * (np.square(gradient).mean(axis=0) - squares)
        rate = _RATE * min(step / _WARM_UP, 1 - step / _STEPS)
        coef -= velocity * (rate / (np.sqrt(squares) + 1e-9))
    return coef[:-1], _INTERCEPT * coef[-1]
