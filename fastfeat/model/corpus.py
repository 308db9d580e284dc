"""A training set: clips with their labels and groups, checked."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfeat.audio.reading import Clip, Excerpt
from fastfeat.data.dataset import Dataset
from fastfeat.errors import DataError

Indices = NDArray[np.intp]

MAX_CLASSES = 5000


def as_clips(clips: Iterable[Any]) -> list[Clip]:
    """Return the clips as a list, and refuse a lone clip."""
    is_pair = isinstance(clips, tuple) and len(clips) == 2 and isinstance(clips[1], Real)
    if is_pair or isinstance(clips, str | bytes | os.PathLike | Excerpt):
        raise DataError("a list of clips is needed; put a single clip in a list")
    listed = [tuple(clip) if isinstance(clip, list) else clip for clip in clips]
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


@dataclass(frozen=True)
class Corpus:
    """Clips, each one's index into `classes`, and its group or None."""

    clips: list[Clip]
    labels: Indices
    groups: list[Hashable | None]
    classes: NDArray[Any]
    rows: Indices  # where each clip stood in the list that was given

    @classmethod
    def unlabelled(cls, clips: Iterable[Any]) -> Corpus:
        """Return the clips as a single class."""
        listed = as_clips(clips)
        if not listed:
            raise DataError("there are no clips to learn from")
        rows = np.arange(len(listed))
        return cls(listed, np.zeros_like(rows), [None] * len(listed), np.array([""]), rows)

    @classmethod
    def labelled(
        cls, clips: Iterable[Any], labels: Iterable[Any], groups: Iterable[Any] | None = None
    ) -> Corpus:
        """Check that there is a label for each clip, and two classes or more."""
        listed, given = as_clips(clips), list(labels)
        grouped = [None] * len(listed) if groups is None else list(groups)
        for name, values in (("labels", given), ("groups", grouped)):
            if len(values) != len(listed):
                raise DataError(f"there are {len(listed)} clips but {len(values)} {name}")
        if not any(all(isinstance(x, kind) for x in given) for kind in (str, Integral, np.bool_)):
            raise DataError("labels must be all strings or all integers, with none missing")
        classes, codes = np.unique(given, return_inverse=True)
        if not listed:
            raise DataError("the training set has no clips; check the folder and the file pattern")
        if len(classes) < 2:
            only = f"only the class {classes[0].item()!r}"
            raise DataError(f"the training set has {only}; at least two classes are needed")
        if len(classes) > MAX_CLASSES:
            raise DataError(f"there are {len(classes)} classes; the limit is {MAX_CLASSES}")
        # An empty cell, which pandas reads as NaN, is a group of its own.
        known = [None if group in (None, "") or group != group else group for group in grouped]
        return cls(listed, codes, known, classes, np.arange(len(listed)))

    @classmethod
    def of(cls, *parts: Dataset) -> Corpus:
        """Return the data sets, one after the other."""
        return cls.labelled(
            [clip for part in parts for clip in part.clips],
            [label for part in parts for label in part.labels],
            [group for part in parts for group in part.groups],
        )

    def __len__(self) -> int:
        return len(self.clips)

    def take(self, indices: ArrayLike) -> Corpus:
        """Return some of the clips, which must leave no class empty."""
        chosen = np.asarray(indices, np.intp)
        labels = self.labels[chosen]
        for empty in np.delete(self.classes, labels).tolist():
            if len(self.classes) == 1:
                raise DataError("none of the clips can be used")
            raise DataError(f"the class {empty!r} has no usable clips; add some, or remove it")
        clips, groups = ([values[i] for i in chosen] for values in (self.clips, self.groups))
        return Corpus(clips, labels, groups, self.classes, self.rows[chosen])

    def by_class(self) -> list[Indices]:
        """Return the indices of each class's clips."""
        ends = np.bincount(self.labels).cumsum()
        return np.split(np.argsort(self.labels, kind="stable"), ends[:-1])

    def balanced_order(self, rng: np.random.Generator) -> Indices:
        """Return the indices in a random order in which the classes take turns."""
        turns = np.empty(len(self))
        for members in self.by_class():
            turns[members] = rng.permutation(len(members)) + rng.random(len(members))
        return np.argsort(turns)


def balancing_weights(labels: Indices) -> NDArray[np.float64]:
    """Return a weight for each clip, 1 on average, that makes the classes count equally."""
    counts = np.bincount(labels)
    return len(labels) / (np.count_nonzero(counts) * counts[labels])
