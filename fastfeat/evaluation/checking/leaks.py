"""Related clips that the user's own splits or folds put on different sides."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, zip_longest

from fastfeat.data.dataset import Dataset, Indices, source_file
from fastfeat.data.folds import guessed_recordings, has_groups, linked_groups, members_of
from fastfeat.evaluation.checking.findings import Finding, listed


def leaks(data: Dataset, copies: Indices) -> list[Finding]:
    """Return what straddles the sides: copies, then files, groups and guessed recordings."""
    if len(data.split_names) < 2 and len(set(data.folds) - {""}) < 2:
        return []
    # A fold that stands in for a missing group may well hold several splits.
    groups = [None if x == fold else x for x, fold in zip(data.groups, data.folds, strict=True)]
    is_grouped = has_groups(data) and any(groups)
    relations: dict[str, Sequence[Hashable | None]] = {
        "Copies of one clip": copies.tolist(),
        "Excerpts of one file": list(map(source_file, data.clips)),
        "Clips of the group {}": groups,
        "Clips that are named like pieces of one recording": (
            [None] * len(data) if is_grouped else guessed_recordings(data)
        ),
    }
    findings, seen = [], set()
    for what, keys in relations.items():
        for side, names in (("split", data.splits), ("fold", data.folds)):
            for rows in _straddling(keys, names):
                if (key := frozenset(rows)) not in seen:
                    seen.add(key)
                    message = (
                        f"{what.format(listed([keys[rows[0]]]))} are in the {side}s "
                        f"{listed(sorted({names[row] for row in rows}))}, which flatters the "
                        f"scores. Move them all into one {side}."
                    )
                    findings.append(Finding("leak", rows, message))
    return findings


def _straddling(keys: Sequence[Hashable | None], sides: list[str]) -> Iterator[list[int]]:
    """Yield the rows of each key that has several sides, the largest first. Sides take turns."""
    for members in sorted(members_of(linked_groups(keys)), key=len, reverse=True):
        by_side: dict[str, list[int]] = {}
        for row in (row for row in members.tolist() if sides[row]):
            by_side.setdefault(sides[row], []).append(row)
        if len(by_side) > 1:
            yield [row for row in chain(*zip_longest(*by_side.values())) if row is not None]
