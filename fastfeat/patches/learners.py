"""Ways to learn a dictionary from whitened patches."""

from __future__ import annotations

import numpy as np

from fastfeat.kernels.scaling import Floats
from fastfeat.patches.lloyd import Clustering, Lloyd

LEARNERS = ("bootstrap", "kmeans", "random", "spherical")


def learn_dictionary(
    learner: str,
    patches: Floats,
    n_atoms: int,
    rng: np.random.Generator,
    *,
    max_iter: int,
    bootstrap_components: int,
    n_threads: int,
) -> Clustering:
    """Return the atoms. The columns of `patches` are principal components, strongest first."""
    if learner == "random":
        return Clustering(patches[rng.choice(len(patches), n_atoms, replace=False)], 1)
    problem = Lloyd(patches, n_atoms, max_iter=max_iter, n_threads=n_threads)
    if learner == "bootstrap" and bootstrap_components < patches.shape[1]:
        leading = problem.bootstrap_start(rng, patches[:, :bootstrap_components])
        start = np.pad(leading, ((0, 0), (0, patches.shape[1] - bootstrap_components)))
    else:
        start = problem.random_start(rng)
    return problem.run(start, spherical=learner == "spherical")
