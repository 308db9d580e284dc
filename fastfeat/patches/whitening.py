"""Contrast normalisation and PCA whitening of training patches."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.pool import run_in_threads
from fastfeat.kernels.scaling import Doubles, Floats, finite_peak, safe_gain, to_float32
from fastfeat.parallel.threads import map_in_threads

# Eigenvalues below this share of their mean are rounding noise.
_LEAST_EPSILON = 1e-6
# Patches taken at a time: they stay in cache, and float32 sums over them stay accurate.
_BLOCK = 2048


class Whitening(NamedTuple):
    mean: Floats
    projection: Floats  # (components, patch size), the strongest component first

    def apply(self, patches: Floats, n_threads: int) -> Floats:
        whitened = np.empty((len(patches), len(self.projection)), np.float32)

        def whiten(part: slice) -> None:
            np.matmul(patches[part] - self.mean, self.projection.T, out=whitened[part])

        with blas_threads(1):
            run_in_threads(whiten, _blocks(patches), n_threads)
        return whitened


def normalize(patches: NDArray[Any], relative_floor: float, n_threads: int) -> tuple[Floats, float]:
    """Give patches zero mean and about unit variance; return them and the variance floor."""
    peak, size = finite_peak(patches, "patches"), patches.shape[1]
    gains = np.ones(len(patches))
    if safe_gain(peak) != 1:  # each its own, so that a far value costs no other patch its digits
        gains[:] = [safe_gain(one) for one in np.abs(patches).max(axis=1).tolist()]
    out, spreads = np.empty(patches.shape, np.float32), np.empty(len(patches))

    def center(part: slice) -> None:
        block = to_float32(patches[part], patches[part, :1], gains[part, None])
        np.subtract(block, np.einsum("ij->i", block)[:, None] / np.float32(size), out=out[part])
        spreads[part] = np.sqrt(np.einsum("ij,ij->i", out[part], out[part]) / size, dtype=float)

    run_in_threads(center, _blocks(patches), n_threads)
    ordinary = _without_far_values(spreads / gains)
    if not 1e-140 < (ordinary.max() or 1) < 1e140:
        raise ValueError("the variance of the patches does not fit in a float; rescale the samples")
    floor = relative_floor * (float(np.square(ordinary).mean()) or 1.0)
    with np.errstate(over="ignore"):
        spreads = np.hypot(spreads, math.sqrt(floor) * gains)
    out *= (1 / np.maximum(spreads, 1e-18)).astype(np.float32)[:, None]
    return out, floor


def _without_far_values(spreads: Doubles) -> Doubles:
    """Leave out the highest spreads if a gap parts them from the rest.

    Loud and quiet data have everything in between, and far values do not. The more patches would
    go, the wider the gap must be: 5 times for a few, and 500 for half of those that vary.
    """
    ranked = np.sort(spreads[spreads > 0])
    shares = np.arange(len(ranked) - 1, 0, -1) / len(ranked)
    gaps = (ranked[1:] / np.maximum(5, 1000 * shares) > ranked[:-1]) & (shares <= 0.5)
    return spreads[spreads <= ranked[gaps.argmax()]] if gaps.any() else spreads


def fit_whitening(
    patches: Floats, n_components: float | None, epsilon: float, n_threads: int
) -> Whitening:
    """Keep at most `n_components`: a count, a share of the variance below 1, or None for all."""
    (count, size), blocks = patches.shape, _blocks(patches)
    mean = sum((np.einsum("ij->j", patches[part]) for part in blocks), np.zeros(size)) / count

    def scatter(part: slice) -> Floats:
        centered = patches[part] - mean.astype(np.float32)
        return centered.T @ centered

    with blas_threads(1):
        total = sum(map_in_threads(scatter, blocks, n_threads), np.zeros((size, size)))
        variances, directions = np.linalg.eigh(total / count)
    variances, directions = np.maximum(variances[::-1], 0), directions[:, ::-1]
    if n_components is not None and n_components < 1:
        n_components = int(np.searchsorted(variances.cumsum(), n_components * variances.sum())) + 1
    kept = slice(None if n_components is None else int(n_components))
    typical = variances.mean() if variances.mean() > 1e-12 else 1.0  # or all patches are equal
    spreads = np.sqrt(variances[kept] + max(epsilon, _LEAST_EPSILON) * typical)
    projection = np.ascontiguousarray((directions[:, kept] / spreads).T, np.float32)
    return Whitening(mean.astype(np.float32), projection)


def _blocks(patches: NDArray[Any]) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, len(patches), _BLOCK)]
