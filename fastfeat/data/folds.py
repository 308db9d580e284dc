"""Groups of related clips, and folds that keep each group on one side."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph

from fastfeat.data.dataset import Dataset, Indices, source_file


def linked_groups(*relations: Sequence[Hashable | None]) -> Indices:
    """Number the groups that arise when clips with an equal key, in any relation, are joined."""
    size, firsts = len(relations[0]), []
    for keys in relations:
        first: dict[Hashable, int] = {}
        firsts += [i if key is None else first.setdefault(key, i) for i, key in enumerate(keys)]
    links = np.ones(len(firsts)), (np.tile(np.arange(size), len(relations)), firsts)
    return csgraph.connected_components(coo_array(links, (size, size)))[1].astype(np.intp)


def members_of(groups: Indices) -> list[Indices]:
    """Return the indices of each group's members; none for -1 or an empty group."""
    parts = np.split(np.argsort(groups, kind="stable"), np.bincount(groups + 1).cumsum())
    return [members for members in parts[1:] if len(members)]


def groups_per_class(labels: Indices, groups: Indices) -> Indices:
    """Return how many groups hold clips of each class."""
    return np.bincount(np.unique(np.column_stack([labels, groups]), axis=0)[:, 0])


def balanced_order(labels: Indices, seed: int) -> Indices:
    """Return the indices in a random order in which the classes take turns."""
    rng, turns = np.random.default_rng(seed), np.empty(len(labels))
    for members in members_of(labels):
        turns[members] = rng.permutation(len(members)) + rng.random(len(members))
    return np.argsort(turns)


def tuning_units(data: Dataset, labels: Indices) -> Indices:
    """Number what training holds out together: groups; in a class of one, files; or else clips."""
    files = [source_file(clip) for clip in data.clips]
    units = linked_groups(data.groups, files)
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
