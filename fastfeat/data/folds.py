"""Groups of related clips, and folds that keep each group on one side."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import scipy

from fastfeat.audio.reading import Excerpt
from fastfeat.data.dataset import Dataset, Indices, source_file
from fastfeat.data.pieces import recordings_of
from fastfeat.errors import DataError

Split = tuple[Indices, ...]  # kept, held out


def linked_groups(*relations: Sequence[Hashable | None]) -> Indices:
    """Number the groups that arise when clips with an equal key, in any relation, are joined."""
    size, firsts = len(relations[0]), []
    for keys in relations:
        first: dict[Hashable, int] = {}
        firsts += [i if key is None else first.setdefault(key, i) for i, key in enumerate(keys)]
    links = np.ones(len(firsts)), (np.tile(np.arange(size), len(relations)), firsts)
    graph = scipy.sparse.coo_array(links, (size, size))
    return scipy.sparse.csgraph.connected_components(graph)[1].astype(np.intp)


def members_of(groups: Indices) -> list[Indices]:
    """Return the indices of each group's members; none for -1 or an empty group."""
    parts = np.split(np.argsort(groups, kind="stable"), np.bincount(groups + 1).cumsum())
    return [members for members in parts[1:] if len(members)]


def groups_per_class(labels: Indices, groups: Indices) -> Indices:
    """Return how many groups hold clips of each class."""
    return np.bincount(np.unique(np.column_stack([labels, groups]), axis=0)[:, 0])


def check_enough_groups(groups: Indices, n_folds: int) -> None:
    """Raise if some fold would be empty."""
    if groups.max() + 1 < n_folds:
        raise DataError(
            f"there are {groups.max() + 1} groups or distinct files, fewer than the {n_folds} "
            "folds; use fewer folds, or --ignore-groups"
        )


def grouped_folds(labels: Indices, groups: Indices, n_folds: int, seed: int) -> list[Split]:
    """Return stratified splits with each group in a single fold."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    # Renumbering is the shuffle: some scikit-learn releases lose the stratification in theirs.
    shuffled = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about rare classes
        return list(StratifiedGroupKFold(n_folds).split(labels, labels, shuffled))


def spread_folds(
    present: scipy.sparse.csr_array, groups: Indices, n_folds: int, seed: int
) -> list[Split]:
    """Return splits that spread each tag of (clips, tags), with each group in a single fold."""
    rng, members = np.random.default_rng(seed), members_of(groups)
    shares = 1 / present.sum(axis=0).clip(1)
    rows = np.split(present.indices, present.indptr[1:-1])
    tags = [np.concatenate([rows[clip] for clip in own]) for own in members]
    rarest = [shares[own].max(initial=0) for own in tags]
    filled, sizes = np.zeros((len(shares), n_folds)), np.zeros(n_folds)
    folds = np.empty(len(groups), np.intp)
    for group in np.lexsort([rng.random(len(members)), np.negative(rarest)]):
        # Rare tags go first and count most, and the sizes of the folds settle the rest.
        own = tags[group]
        crowding = shares[own] @ filled[own] / (shares[own].sum() or 1) + sizes / len(groups)
        fold = folds[members[group]] = crowding.argmin()
        np.add.at(filled[:, fold], own, shares[own])
        sizes[fold] += len(members[group])
    return given_folds(folds)


def given_folds(folds: Sequence[Any] | Indices) -> list[Split]:
    """Return a split for each distinct value."""
    codes = np.unique(folds, return_inverse=True)[1]
    return [(np.flatnonzero(codes != codes[held[0]]), held) for held in members_of(codes)]


def balanced_order(labels: Indices, seed: int) -> Indices:
    """Return the indices in a random order in which the classes take turns."""
    rng, turns = np.random.default_rng(seed), np.empty(len(labels))
    for members in members_of(labels):
        turns[members] = rng.permutation(len(members)) + rng.random(len(members))
    return np.argsort(turns)


def has_groups(data: Dataset) -> bool:
    """Tell whether there are groups, beyond those that the reader gives the rows of one file."""
    clips = zip(data.groups, _paths(data), strict=True)
    return any(group is not None and group != path for group, path in clips)


def guessed_recordings(data: Dataset) -> list[Hashable | None]:
    """Return a key that the numbered pieces of one recording share, going by the files' names."""
    return [*recordings_of(_paths(data), _rarest_labels(data))]


def tuning_units(data: Dataset, labels: Indices) -> Indices:
    """Number what training holds out together: groups; in a class of one, files; or else clips."""
    files = [source_file(clip) for clip in data.clips]
    if data.task == "tags":
        labels = np.unique(list(map(str, _rarest_labels(data))), return_inverse=True)[1]
    units = linked_groups(data.groups if has_groups(data) else guessed_recordings(data), files)
    for finer in (linked_groups(files), np.arange(len(data))):
        is_whole = groups_per_class(labels, units)[labels] == 1
        units = np.where(is_whole, units.max() + 1 + finer, units)
    return units


def tuning_folds(labels: Indices, units: Indices, n_folds: int, seed: int) -> Indices:
    """Deal whole units out to folds, each class from fold 0 on. A class in one fold gets -1."""
    folds, shares = np.empty_like(labels), 1 / np.bincount(labels)
    filled, members = np.zeros((len(shares), n_folds)), members_of(units)
    for unit in np.random.default_rng(seed).permutation(len(members)):
        own = labels[members[unit]]
        fold = folds[members[unit]] = filled[own].sum(axis=0).argmin()
        np.add.at(filled[:, fold], own, shares[own])
    return np.where(np.count_nonzero(filled, axis=1)[labels] > 1, folds, -1)


def _rarest_labels(data: Dataset) -> list[Any]:
    """Return each clip's class or, where it has several labels, the one that fewest clips have."""
    if data.task == "classes":
        return data.labels
    each = (x if isinstance(x, Collection) and not isinstance(x, str) else [x] for x in data.labels)
    names = [sorted({str(getattr(one, "label", one)) for one in own}) for own in each]
    counts = Counter(name for own in names for name in own)
    return [min(own, key=counts.__getitem__, default="") for own in names]


def _paths(data: Dataset) -> list[str | None]:
    names = (clip.path if isinstance(clip, Excerpt) else clip for clip in data.clips)
    return [None if isinstance(name, tuple) else os.fspath(name) for name in names]
