"""A library of sounds: what it holds, its file, and searching it. It needs no scikit-learn."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastfeat import checks
from fastfeat.audio.reading import Excerpt
from fastfeat.data.dataset import Dataset
from fastfeat.errors import AudioError, ModelFileError
from fastfeat.kernels.blas import blas_threads
from fastfeat.model.encoder import Encoder
from fastfeat.model.projection import Projection
from fastfeat.model.settings import Settings
from fastfeat.parallel.runner import Runner
from fastfeat.search.catalog import Catalog, home_of
from fastfeat.search.ranking import Segments
from fastfeat.search.vectors import Embedder, Query
from fastfeat.storage import State, StrPath, blaming, checked_array, read_model, write_model

KIND = "AudioIndex"


class Hit(NamedTuple):
    """A stretch of a clip that sounds like a query, in seconds from the start of its file.

    A clip that was given as samples has no path; its number among the clips stands there.
    """

    query: str | int
    path: str | int
    start: float
    end: float
    similarity: float


@dataclass(frozen=True, eq=False, repr=False)
class Library:
    """A vector for each sounding segment of some clips, and the embedder that made them."""

    embedder: Embedder
    catalog: Catalog
    segments: Segments
    settings: Settings | None  # to learn the encoder again with; None if it was given
    learned_from: tuple[int, ...]  # the numbers of clips and of segments at that time
    n_given: int  # clips so far, bad ones too, so that later samples get later numbers

    def search(
        self, queries: Iterable[Any], top: int = 10, runner: Runner | None = None
    ) -> Iterator[list[Hit] | AudioError]:
        """Yield for each query its error, or the best stretch of each of the `top` best clips."""
        top, data = checks.whole("top", top), Dataset.of(queries)
        found = self.embedder.queries(data.recordings(), runner or Runner())
        names = (_name(clip, number) for number, clip in enumerate(data.clips))
        return (
            query if isinstance(query, AudioError) else self._hits(name, query, top)
            for query, name in zip(found, names, strict=True)
        )

    def _hits(self, name: str | int, query: Query, top: int) -> list[Hit]:
        hits = []
        with blas_threads(1):  # its products are too small to share
            for clip, start, end, similarity in self.segments.best(query, top):
                source = self.catalog[clip]
                figures = source.start + start, source.start + end, similarity
                hits.append(Hit(name, source.name, *(round(x, 6) for x in figures)))
        return hits

    @classmethod
    def load(cls, path: StrPath) -> Library:
        """Open a library. Any other file, or one that is not sound, raises `ModelFileError`."""
        kind, state = read_model(path)
        if kind != KIND:
            raise ModelFileError(f"{path}: holds a model, not a library from fastfeat index")
        with blaming(path):
            return cls.from_state(state, path)

    def save(self, path: StrPath) -> None:
        """Write the library. An existing file is replaced only by a complete new one."""
        write_model(path, KIND, {**self.to_state(), "home": home_of(path)})

    def to_state(self) -> State:
        return {
            "encoder": self.embedder.encoder.to_state(),
            "projection": self.embedder.projection.to_state(),
            "catalog": self.catalog.to_state(),
            **{name: getattr(self.segments, name) for name in ("counts", "times", "codes")},
            "settings": self.settings and self.settings.to_json(),
            "learned_from": list(self.learned_from),
            "n_given": self.n_given,
        }

    @classmethod
    def from_state(cls, state: State, path: StrPath | None = None) -> Library:
        """Check a state. With the `path` that it was read from, follow audio that has moved."""
        encoder = Encoder.from_state(state["encoder"])
        projection = Projection.from_state(state["projection"], encoder.n_features)
        catalog = Catalog.from_state(state["catalog"])
        if path is not None and state["home"] != home_of(path):
            catalog = catalog.moved(state["home"], home_of(path))
        codes = checked_array(state, "codes", (None, projection.n_components), np.int16)
        times = checked_array(state, "times", (len(codes), 2), np.float64)
        counts = checked_array(state, "counts", (len(catalog),), np.int64)
        if counts.min() < 1 or counts.max() > len(codes) or counts.sum() != len(codes):
            raise ValueError("its counts of segments do not add up")
        if not ((times[:, 0] >= 0) & (times[:, 0] < times[:, 1])).all():
            raise ValueError("its times are out of order")
        return cls(
            Embedder(encoder, projection),
            catalog,
            Segments(counts, times, codes),
            None if state["settings"] is None else Settings.from_json(state["settings"]),
            checks.several("learned_from", state["learned_from"], [2], checks.whole),
            checks.whole("n_given", state["n_given"], 0, 2**53),
        )


def _name(clip: Any, number: int) -> str | int:
    path = clip.path if isinstance(clip, Excerpt) else clip
    return number if isinstance(path, tuple) else os.fspath(path)
