"""The tasks that turn a recording into timed rows, a library's codes or a query."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio import salience
from fastfeat.audio.recording import Recording
from fastfeat.audio.segments import Segment
from fastfeat.errors import AudioError
from fastfeat.kernels.scaling import Floats
from fastfeat.model.encoder import Encoder
from fastfeat.model.projection import Projection
from fastfeat.parallel.runner import Cached, Runner

CODE_SCALE = 32_767  # a code is a unit vector times this, in 16 bits
QUERY_SEGMENTS = 8  # each costs a pass over the library
_BATCH_ROWS = 64

Codes = NDArray[np.int16]
Times = NDArray[np.float64]


@dataclass(frozen=True)
class TimedRows:
    """A clip's sounding segments: their starts and ends, (segments, 2), and a row for each."""

    times: Times
    rows: NDArray[Any]


@dataclass(frozen=True)
class Query:
    """The vectors of the segments that stand for a clip, their weights, and the clip's extent."""

    vectors: Floats
    weights: Floats
    n_segments: int
    longest_gap: float  # in seconds, of the silence that may lie within a match


@dataclass(frozen=True, eq=False)
class Embedder:
    """An encoder and the projection of its rows. Only vectors from one embedder are comparable."""

    encoder: Encoder
    projection: Projection

    def codes(self, rows: Floats) -> Codes:
        """Return the codes of rows of features."""
        return as_codes(self.projection(rows))

    def read(self, recordings: list[Recording], runner: Runner) -> Iterator[tuple[int, TimedRows]]:
        """Yield the number and the codes of each good recording."""
        task = partial(timed_rows, self.encoder, self.codes, None)
        return runner.each("Indexing", task, recordings, Cached(TimedRows, self._key))

    def queries(self, recordings: list[Recording], runner: Runner) -> Iterator[Query | AudioError]:
        """Yield each recording as a query, or its error."""
        cached = Cached(Query, lambda: [self._key(), self.encoder.typical_seconds, QUERY_SEGMENTS])
        return runner.attempt("Searching", self._query, recordings, cached)

    def _query(self, recording: Recording) -> Query:
        encoder, times = self.encoder, {}

        def segments() -> Iterator[Segment]:
            for segment in encoder.segments(recording.blocks(encoder.band.rate)):
                times[segment.start] = segment.end
                yield segment

        if not (chosen := salience.chosen(segments, QUERY_SEGMENTS)[0]):
            raise recording.silence_error()
        recording.notes += encoder.cautions(recording)
        picked, weights = zip(*chosen, strict=True)
        vectors = _reduced(encoder, self.projection, picked, recording.n_threads).rows
        starts, ends = np.array(list(times.items())).T
        gap = (starts[1:] - ends[:-1]).max(initial=0) + encoder.segment_seconds
        return Query(vectors, np.array(weights, np.float32), len(times), float(gap))

    def _key(self) -> list[Any]:
        return [self.encoder.key(), self.projection.to_state()]


def as_codes(vectors: Floats) -> Codes:
    """Return unit vectors as a library holds them."""
    return np.rint(CODE_SCALE * vectors).astype(np.int16)


def timed_rows(
    encoder: Encoder, reduce: Callable[[Floats], Any], limit: int | None, recording: Recording
) -> TimedRows:
    """Encode up to `limit` segments. Features are reduced as they come, so few are ever held."""
    segments = islice(encoder.segments(recording.blocks(encoder.band.rate)), limit)
    found = _reduced(encoder, reduce, segments, recording.n_threads)
    if not len(found.times):
        raise recording.silence_error()
    recording.notes += encoder.narrowness(recording)
    return found


def _reduced(
    encoder: Encoder, reduce: Callable[[Floats], Any], segments: Iterable[Segment], n_threads: int
) -> TimedRows:
    times, parts = [], []

    def rows() -> Iterator[Floats]:
        for segment, windows in encoder.rows(segments, n_threads):
            times.append((segment.start, segment.end))
            yield windows.mean(axis=0)

    remaining = rows()
    while batch := list(islice(remaining, _BATCH_ROWS)):
        parts.append(reduce(np.stack(batch)))
    return TimedRows(np.array(times), np.concatenate(parts or [[]]))
