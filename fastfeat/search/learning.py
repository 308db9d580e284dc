"""Learn an embedder from a sample of the clips, at a cost that does not grow with their length.

A *piece* is a short clip, or an excerpt of a long one. The rows of short clips are kept, so that
they are encoded only once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from fastfeat.audio.reading import Clip, Excerpt, read_audio
from fastfeat.audio.recording import Recording
from fastfeat.audio.segments import equal_spans, find_sound
from fastfeat.data.dataset import Dataset
from fastfeat.errors import DataError
from fastfeat.kernels.blas import blas_threads
from fastfeat.model import training
from fastfeat.model.encoder import Encoder
from fastfeat.model.projection import N_COMPONENTS, SAMPLE_ROWS, Projection
from fastfeat.parallel.runner import Cached, Runner
from fastfeat.search.vectors import Embedder, TimedRows, timed_rows

_PIECE_SECONDS = 30
_SURVEYED = 300  # pieces, from which the encoder is learned
_LONG_SHARE, _LONG_ROWS = 0.1, 600  # of long clips, whose sampled segments are encoded twice


@dataclass(frozen=True)
class _Piece:
    clip: Clip
    rate: int
    seconds: float
    whole: int | None = None  # the number of the clip, if this is all of it


@dataclass(frozen=True)
class _SampleRows(TimedRows):
    is_final: bool  # nothing was left unread, and there is nothing to warn of


class _Scout(Runner):
    """A runner that passes over bad clips in silence, and leaves them for indexing to name."""

    def __init__(self, runner: Runner) -> None:
        vars(self).update(vars(runner), on_error="skip", skipped={})

    def warn(self, message: str, kind: str | None = None) -> None:
        if kind is None:  # it is not about one clip
            super().warn(message)


def learn_embedder(
    recipe: training.Recipe, data: Dataset, runner: Runner, n_components: int = N_COMPONENTS
) -> tuple[Embedder, dict[int, TimedRows]]:
    """Return the embedder, and by their numbers the codes of the clips that it has read whole."""
    scout = _Scout(runner)
    try:
        pieces = _sample(recipe, data, scout)
        sample, surveyed = _as_dataset(pieces), _as_dataset(pieces[:_SURVEYED])
        encoder = recipe.encoder or training.learn(recipe, surveyed, scout).encoder
        task, cached = partial(_sample_rows, encoder), Cached(_SampleRows, encoder.key)
        found = dict(scout.each("Encoding a sample", task, sample.recordings(), cached))
        if not found:
            raise DataError("none of the clips can be used")
    except DataError:
        list(runner.each("Checking files", _require_sound, data.recordings()[:SAMPLE_ROWS]))
        raise
    with blas_threads(1):  # so that the number of cores changes no bit
        rows = np.concatenate([own.rows for own in found.values()])
        embedder = Embedder(encoder, Projection.fit(rows, n_components))
        codes = np.split(embedder.codes(rows), np.cumsum([len(x.rows) for x in found.values()]))
    return embedder, {
        number: TimedRows(own.times, own_codes)
        for (index, own), own_codes in zip(found.items(), codes, strict=False)
        if (number := pieces[index].whole) is not None and own.is_final
    }


def recipe_of(encoder: Encoder, seed: int = 0) -> training.Recipe:
    """Return the recipe that uses an encoder as it is, even that of a network."""
    return training.Recipe(encoder.preset, encoder.settings, encoder, seed)


def _sample(recipe: training.Recipe, data: Dataset, scout: Runner) -> list[_Piece]:
    """Return pieces with sound in them. Every clip gives one before any gives a second."""
    rng, settings = np.random.default_rng(recipe.seed), recipe.settings
    opened = _opened(data.take(rng.permutation(len(data))[:SAMPLE_ROWS]), scout)
    seconds = np.array(opened.seconds)
    segment = recipe.encoder.segment_seconds if recipe.encoder else settings.segment_seconds
    segment = segment or min(float(np.median(seconds)), settings.max_segment_seconds)
    length = max(_PIECE_SECONDS, segment)
    wholes = map(_Piece, opened.clips, opened.rates, opened.seconds, data.find(opened).tolist())
    each = [[x] if x.seconds <= 2 * length else _excerpts(x, length, rng) for x in wholes]
    in_turn = filter(None, chain.from_iterable(zip_longest(*each)))

    def n_rows(piece: _Piece) -> int:
        return max(1, round(piece.seconds / segment))

    rows, is_long = np.maximum(1, np.round(seconds / segment)), seconds > 2 * length
    of_long = max(_LONG_ROWS, _LONG_SHARE * rows[is_long].sum())
    wanted, chosen = min(SAMPLE_ROWS, rows[~is_long].sum() + of_long), list[_Piece]()
    while True:  # until the silent excerpts have been made up for
        batch, missing = [], wanted - sum(map(n_rows, chosen))
        while missing > 0 and (piece := next(in_turn, None)):
            batch.append(piece)
            missing -= n_rows(piece)
        if not batch:
            break
        chosen += [piece for piece in batch if piece.whole is not None]
        if excerpts := [piece for piece in batch if piece.whole is None]:
            heard = scout.each("Sampling", _require_sound, _as_dataset(excerpts).recordings())
            chosen += [excerpts[index] for index, _ in heard]
    if not chosen:
        raise DataError("none of the clips can be used")
    return chosen


def _opened(data: Dataset, scout: Runner) -> Dataset:
    """Return the clips with rates and lengths. If the first few are short, guess the others'."""
    first = data.take(range(min(len(data), _SURVEYED)))
    headers = [found for _, found in scout.each("Sampling", Recording.header, first.recordings())]
    if len(headers) < _SURVEYED or max(seconds for _, seconds in headers) > 2 * _PIECE_SECONDS:
        return data.opened(scout)
    rates, seconds = np.resize(headers, (len(data), 2)).T
    return replace(data, rates=rates.astype(int).tolist(), seconds=seconds.tolist())


def _excerpts(whole: _Piece, length: float, rng: np.random.Generator) -> Iterator[_Piece]:
    """Cut a clip up, and yield the pieces in a random order."""
    clip, count = whole.clip, min(int(whole.seconds / length), 100_000)  # a header may lie
    source = read_audio(clip, None)[0] if isinstance(clip, tuple) else clip
    length = min(whole.seconds / count, 2 * length)
    for start in (length * rng.permutation(count)).tolist():
        part: Clip
        if isinstance(source, np.ndarray):
            first, stop = round(start * whole.rate), round((start + length) * whole.rate)
            part = source[first:stop], whole.rate
        else:
            file = source if isinstance(source, Excerpt) else Excerpt(source)
            start += file.start or 0
            part = replace(file, start=start, end=start + length)
        yield _Piece(part, whole.rate, length)


def _as_dataset(pieces: Sequence[_Piece]) -> Dataset:
    rates, seconds = [x.rate for x in pieces], [x.seconds for x in pieces]
    return replace(Dataset.of([x.clip for x in pieces]), rates=rates, seconds=seconds)


def _require_sound(recording: Recording) -> None:
    spans = equal_spans(recording.blocks(), 2**14)
    if not any(find_sound(span, recording.own_rate) for span in spans):
        raise recording.silence_error()


def _sample_rows(encoder: Encoder, recording: Recording) -> _SampleRows:
    limit = round(2 * _PIECE_SECONDS / encoder.segment_seconds) + 3  # more than a piece has
    found = timed_rows(encoder, np.asarray, limit, recording)
    is_final = len(found.times) < limit and not (recording.damage or recording.notes)
    return _SampleRows(found.times, found.rows, is_final)
