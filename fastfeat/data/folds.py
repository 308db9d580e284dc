"""Splits that keep related clips on one side."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from sklearn.model_selection import StratifiedGroupKFold

from fastfeat.audio.reading import Clip
from fastfeat.model.corpus import Indices, source_file

Split = tuple[Indices, Indices]


def linked_groups(*relations: Sequence[Hashable | None]) -> Indices:
    """Number the groups that arise when clips with an equal key, in any relation, are joined."""
    clips = DisjointSet(range(len(relations[0])))
    for keys in relations:
        first: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            if key is not None:
                clips.merge(index, first.setdefault(key, index))
    return np.unique([clips[index] for index in clips], return_inverse=True)[1]


def groups_per_class(labels: Indices, groups: Indices) -> Indices:
    """Return how many groups hold clips of each class."""
    return np.bincount(np.unique(np.column_stack([labels, groups]), axis=0)[:, 0])


def grouped_folds(labels: Indices, groups: Indices, n_folds: int, seed: int) -> list[Split]:
    """Return stratified (kept, held out) indices with each group in a single fold."""
    # Renumbering is the shuffle: some scikit-learn releases lose the stratification in theirs.
    shuffled = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about rare classes
        return list(StratifiedGroupKFold(n_folds).split(labels, labels, shuffled))


def calibration_splits(
    labels: Indices,
    groups: Sequence[Hashable | None],
    clips: Sequence[Clip],
    fingerprints: Sequence[str],
    n_folds: int,
    seed: int,
) -> list[Split]:
    """Return up to `n_folds` splits whose kept side has every class; none for too few clips.

    Whole groups are held out if each class spans several, else whole files, else single clips.
    """
    files = [source_file(clip) for clip in clips]
    distinct = linked_groups(fingerprints)
    divisible = groups_per_class(labels, distinct) > 1
    if not divisible.any():
        return []
    for relations in ([groups, files], [files], []):
        units = linked_groups(fingerprints, *relations)
        if (groups_per_class(labels, units)[divisible] > 1).all():
            break
    n_folds = min(n_folds, int(groups_per_class(labels, units).max()))
    splits = []
    for kept, held in grouped_folds(labels, units, n_folds, seed):
        held = held[np.isin(labels[held], labels[kept])]
        if len(held):
            splits.append((np.setdiff1d(np.arange(len(labels)), held), held))
    return splits
