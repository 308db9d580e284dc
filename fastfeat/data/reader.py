"""Labelled clips, from a folder of class folders or from a manifest."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from collections.abc import Hashable
from functools import cache

from fastfeat.audio.reading import Excerpt
from fastfeat.data.dataset import Dataset
from fastfeat.data.folders import AUDIO_SUFFIXES, find_classes
from fastfeat.data.manifests import Row, read_manifest
from fastfeat.errors import DataError


def read_dataset(path: str | os.PathLike[str], depth: int = 1) -> Dataset:
    """Read a CSV manifest, or a folder whose subfolders, `depth` levels down, are the classes."""
    path = os.fspath(path)
    if depth < 1:
        raise DataError(f"the depth must be 1 or more, not {depth}")
    try:
        mode = os.stat(path).st_mode  # noqa: PTH116 (Path would turn "" into ".")
    except OSError as error:
        raise DataError(f"{path}: {str(error.strerror).lower()}") from error
    if stat.S_ISDIR(mode):
        files, labels, notes = find_classes(path, depth)
        rows = [Row(file, label) for file, label in zip(files, labels, strict=True)]
    elif stat.S_ISREG(mode) and not path.lower().endswith(AUDIO_SUFFIXES):
        rows, notes = read_manifest(path)
    else:
        raise DataError(f"{path}: not a data set; give a folder of class folders, or a CSV file")

    identify = cache(_identity)
    by_file = defaultdict(list)
    for row in rows:
        by_file[identify(row.path)].append(row)
    if all(isinstance(identity, str) for identity in by_file):
        notes.append(
            f"{path}: none of its files exists, such as {rows[0].path}; "
            "paths count from the manifest's folder"
        )
    repeated = [same for same in by_file.values() if len(same) > 1]
    group_of = _merged_groups(repeated)
    return Dataset(
        [row.path if not row.start and row.end is None else _excerpt(row) for row in rows],
        [row.label for row in rows],
        [group_of.get(_group_key(row), row.group) or None for row in rows],
        [row.split for row in rows],
        [""] * len(rows),
        notes=notes + _doubts(rows, repeated),
    )


def _excerpt(row: Row) -> Excerpt:
    return Excerpt(row.path, row.start, row.end)


def _identity(path: str) -> Hashable:
    """Return what all the names of one file share: a string only if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return os.path.normpath(path)
    return status.st_dev, status.st_ino or os.path.realpath(path)  # some mounts number no inodes


def _group_key(row: Row) -> tuple[bool, str]:
    """Return the row's group, or else its path, which sorts after every real group."""
    return not row.group, row.group or row.path


def _merged_groups(repeated: list[list[Row]]) -> dict[tuple[bool, str], str]:
    """Name one group for all that the rows of one file link together."""
    if not repeated:
        return {}
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and seldom needed

    groups = DisjointSet(_group_key(row) for rows in repeated for row in rows)
    for first, *others in repeated:
        for row in others:
            groups.merge(_group_key(first), _group_key(row))
    names = {}
    for keys in groups.subsets():
        names.update(dict.fromkeys(keys, min(keys)[1]))
    return names


def _doubts(rows: list[Row], repeated: list[list[Row]]) -> list[str]:
    """Return notes on what is allowed, but is more often a slip."""
    spellings = defaultdict(list)
    for label in sorted({row.label for row in rows}):
        spellings[" ".join(label.casefold().split())].append(repr(label))
    findings = {
        "labels that differ only in case or spacing, and are kept apart": [
            " and ".join(alike[:2]) for alike in spellings.values() if len(alike) > 1
        ],
        "files that are in several splits, which flatters the scores": [
            same[0].path for same in repeated if len({row.split for row in same} - {""}) > 1
        ],
        "files with the same audio listed more than once": [
            same[0].path
            for same in repeated
            if len({(row.start or 0, row.end) for row in same}) < len(same)
        ],
    }
    return [
        f"{what}: {len(cases):,} (such as {cases[0]})" for what, cases in findings.items() if cases
    ]
