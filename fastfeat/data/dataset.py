"""The one table of clips, which is read from disk or given in Python, and trained or scored on."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.reading import Clip, Excerpt, clip_name
from fastfeat.audio.recording import Recording
from fastfeat.errors import DataError
from fastfeat.parallel.runner import Runner

Indices = NDArray[np.intp]

_COLUMNS = ("clips", "labels", "groups", "splits", "folds", "rows", "rates", "seconds")
_NO_CLIPS = "there are no clips to learn from; check the folder and the file pattern"


@dataclass(frozen=True)
class Dataset:
    """Clips, each with a label, a group (None: one of its own), a split and a fold ("": none)."""

    clips: list[Clip]
    labels: list[Any]
    groups: list[Hashable | None]
    splits: list[str]
    folds: list[str]
    task: str = "classes"
    notes: list[str] = field(default_factory=list)  # lines to show the user
    tags: list[Any] = field(default_factory=list)  # to keep even if no clip has them
    # Where each clip stood before `take`; and, once `opened`, the rate and length that it claims.
    rows: list[int] = field(default_factory=list, compare=False, repr=False)
    rates: list[int] = field(default_factory=list, repr=False)
    seconds: list[float] = field(default_factory=list, repr=False)

    @classmethod
    def of(
        cls,
        clips: Iterable[Any],
        labels: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
    ) -> Dataset:
        """Check columns that a Python caller gives. Without labels, the clips are one class."""
        listed = as_clips(clips)
        blank = [""] * len(listed)
        columns = {"labels": labels, "groups": groups}
        given = {name: blank if x is None else as_column(x) for name, x in columns.items()}
        for name, values in given.items():
            if len(values) != len(listed):
                raise DataError(f"there are {len(listed)} clips but {len(values)} {name}")
        known = [None if _is_missing(group) else group for group in given["groups"]]
        return cls(listed, given["labels"], known, blank, blank)

    @classmethod
    def joined(cls, parts: Sequence[Dataset]) -> Dataset:
        """Return the rows of several tables, for the task of the first."""
        names = ("clips", "labels", "groups", "splits", "folds", "notes", "tags")
        columns: Any = {name: [x for part in parts for x in getattr(part, name)] for name in names}
        return cls(task=parts[0].task, **columns)

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def split_names(self) -> list[str]:
        """The named splits, sorted."""
        return sorted(set(self.splits) - {""})

    def take(self, indices: Iterable[Any]) -> Dataset:
        """Return the rows with these indices."""
        rows = list(indices)
        whole = {name: getattr(self, name) for name in _COLUMNS}
        columns: Any = {name: [x[row] for row in rows] for name, x in whole.items() if x}
        return replace(self, **{"rows": rows, **columns})

    def find(self, part: Dataset) -> Indices:
        """Return the indices here of the rows of `part`, which was taken from this table."""
        places = {row: place for place, row in enumerate(self.rows or range(len(self)))}
        return np.array([places[row] for row in part.rows or range(len(part))], np.intp)

    def recordings(self) -> list[Recording]:
        """Return the clips, ready for a `Runner`. Samples in memory are named by their row."""
        return [
            Recording(f"clip {row}" if isinstance(clip, tuple) else clip_name(clip), clip=clip)
            for row, clip in zip(self.rows or range(len(self)), self.clips, strict=True)
        ]

    def opened(self, runner: Runner) -> Dataset:
        """Return the clips that open, with their rates and lengths."""
        if self.rates:
            return self
        headers = dict(runner.each("Checking files", Recording.header, self.recordings()))
        if not headers:
            raise DataError("none of the clips can be used" if self.clips else _NO_CLIPS)
        rates, seconds = map(list, zip(*headers.values(), strict=True))
        return replace(self.take(headers), rates=rates, seconds=seconds)

    def in_splits(self, names: Sequence[str]) -> Indices:
        """Return the indices of the clips of the named splits; "all" is every clip."""
        wanted = {name.strip().lower() for name in ([names] if isinstance(names, str) else names)}
        known = self.split_names
        unknown = sorted(wanted - {*known, "all"})
        if unknown or not wanted:
            problem = f"no split is called {unknown[0]!r}" if unknown else "no split is named"
            choices = f"choose from {', '.join(known)} or all"
            raise DataError(f"{problem}; {choices if known else 'the data has none, so use all'}")
        return np.flatnonzero(["all" in wanted or split in wanted for split in self.splits])

    def select(self, names: Sequence[str]) -> Dataset:
        """Return the clips of the named splits, in their order here."""
        return self.take(self.in_splits(names))


def as_column(values: Iterable[Any]) -> list[Any]:
    """Return a list, an array, a series or a table of one column as a list."""
    shape = getattr(values, "shape", ())
    return list(np.asarray(values)[:, 0] if shape[1:] == (1,) else values)


def as_clips(clips: Iterable[Any]) -> list[Clip]:
    """Return the clips as a list, and refuse a lone clip."""
    is_pair = isinstance(clips, tuple) and len(clips) == 2 and isinstance(clips[1], Real)
    if is_pair or isinstance(clips, str | bytes | os.PathLike | Excerpt):
        raise DataError("a list of clips is needed; put a single clip in a list")
    if len(getattr(clips, "columns", ())) > 1:
        raise DataError("the table has several columns; pass the one that holds the clips")
    listed = [tuple(clip) if isinstance(clip, list) else clip for clip in as_column(clips)]
    for index, clip in enumerate(listed):
        if not isinstance(clip, str | os.PathLike | Excerpt | tuple):
            raise DataError(
                f"clip {index} is a {type(clip).__name__}; a clip is a path or (samples, rate)"
            )
    return listed


def source_file(clip: Clip) -> str | None:
    """Return the file that a clip comes from."""
    if isinstance(clip, tuple):
        return None
    return os.path.realpath(clip.path if isinstance(clip, Excerpt) else clip)


def _is_missing(cell: Any) -> bool:
    try:
        return cell in (None, "") or bool(cell != cell)
    except TypeError:  # pandas' NA is neither equal nor unequal to anything
        return True
