"""Turn rows of features into short unit vectors, whose dot product says how alike they sound.

Raw rows share a large positive mean, so any two have a cosine near 1. Here their square roots are
standardised and reduced to their first principal components. Those are partly whitened, or the
few strongest, such as how bright a sound is, would decide every comparison.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastfeat import checks
from fastfeat.kernels.scaling import Floats
from fastfeat.linear.components import principal_components
from fastfeat.model.scorers import Scaler, signed_roots
from fastfeat.storage import State, checked_array

N_COMPONENTS, MAX_COMPONENTS = 128, 1024
SAMPLE_ROWS = 3000  # more would hardly move the components
_WHITENING = 0.7  # the power of its spread by which a component is divided
_FAINT = 0.03
_BLOCK_ROWS = 512


@dataclass(frozen=True, eq=False)
class Projection:
    """A vector is `(sqrt(row) - centre) @ axes`, scaled to length 1."""

    centre: Floats
    axes: Floats

    @classmethod
    def fit(cls, rows: Floats, n_components: int = N_COMPONENTS) -> Projection:
        """Learn from one or more rows; of very many, from evenly spaced ones."""
        count = checks.whole("n_components", n_components, 1, MAX_COMPONENTS)
        chosen = np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE_ROWS)).astype(np.intp)
        roots, rng = signed_roots(rows[chosen]), np.random.default_rng(0)
        scaler = Scaler.fit([roots], [np.ones(len(roots))])
        # A few rows span few directions. Faint random rows supply the rest, so that later
        # sounds that differ in other ways still get different vectors.
        faint = _FAINT * rng.standard_normal((count, roots.shape[1]), np.float32)
        axes, spreads = principal_components(np.vstack([roots, faint]), count, count + 32, rng)
        axes /= spreads**_WHITENING * scaler.scale[:, None]
        # Just off the mean, or a lone row would have no direction.
        return cls(0.999 * scaler.mean, axes / np.abs(axes).max())

    @property
    def n_components(self) -> int:
        """The length of a vector."""
        return self.axes.shape[1]

    def __call__(self, rows: Floats) -> Floats:
        """Return (rows, components)."""
        return unit(self.coordinates(rows))

    def coordinates(self, rows: Floats) -> Floats:
        """Return the vectors before they are scaled."""
        vectors = np.empty((len(rows), self.n_components), np.float32)
        for first in range(0, len(rows), _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            vectors[block] = (signed_roots(rows[block]) - self.centre) @ self.axes
        return vectors

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State, n_features: int, most: int = MAX_COMPONENTS) -> Projection:
        axes = checked_array(state, "axes", (n_features, None), np.float32)
        checks.whole("its number of components", axes.shape[1], 1, most)
        return cls(checked_array(state, "centre", (n_features,), np.float32), axes)


def unit(vectors: Floats) -> Floats:
    """Return vectors scaled to length 1. Zero stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
