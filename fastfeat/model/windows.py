"""Features for overlapping windows of a stream, with each position encoded once.

The starts and ends of all windows cut the stream into *spans*. Positions are summed into spans,
and a window is pooled from the spans that it covers. Times are in samples. Nothing depends on how
the stream is cut into blocks, and memory does not grow with its length.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.front_end import Spectrogram
from fastfeat.audio.recording import Recording
from fastfeat.audio.running_views import LEVEL_FRAMES, reach, view_columns
from fastfeat.audio.segments import Span
from fastfeat.errors import SettingError
from fastfeat.kernels.scaling import Doubles, Floats
from fastfeat.model.encoder import Encoder
from fastfeat.model.patch_views import PatchView, blended, padded
from fastfeat.parallel.threads import map_in_threads

Times = NDArray[np.int64]

_STRETCH_FRAMES = 1024
_STRETCH_WINDOWS = 128  # their spans and rows stay near the cache
_OFFSET_SAMPLES = 2048  # the first of a stream, whose mean is taken for its DC offset


@dataclass(frozen=True)
class WindowRows:
    """The start and end of each window in seconds, (windows, 2), and its features."""

    times: Doubles
    features: Floats


class _Stretch(NamedTuple):
    """The edges of some spans, the samples that they depend on, and the windows that they end."""

    edges: Times
    audio: Span
    n_windows: int  # from the start of the stream


class _Spans(NamedTuple):
    edges: Times
    totals: list[Doubles]  # of each view
    n_windows: int


@dataclass(frozen=True)
class Windows:
    """A row every `hop` samples. Each of its `parts` is pooled between two offsets from there."""

    encoder: Encoder
    hop: float
    parts: tuple[tuple[float, float], ...]
    level_frames: int = LEVEL_FRAMES

    def __post_init__(self) -> None:
        if self.encoder.settings.has_networks:
            raise SettingError("windows need a preset of patches; this model has a network")

    def encode(self, stretch: _Stretch) -> _Spans:
        """Sum a stretch's positions into its spans."""
        positions = [_first_positions(stretch.edges, step) for step in self.steps]
        wanted = []
        for view, own in zip(self.views, positions, strict=True):
            width, stride = view.fused.recipe.patch_shape[1], view.fused.recipe.stride[1]
            # At least one, so that a view too slow for this stretch needs no case of its own.
            first, last = min(own[0], own[-1] - 1) * stride, (own[-1] - 1) * stride
            wanted.append(range(first - (width - 1) // 2, last + width // 2 + 1))
        front_ends, band = [view.front_end for view in self.views], self.encoder.band
        columns = view_columns(stretch.audio, band, front_ends, wanted, self.level_frames)
        totals = list(map(_span_totals, self.views, columns, positions))
        return _Spans(stretch.edges, totals, stretch.n_windows)

    def edges(self, numbers: Times) -> list[Times]:
        """Return for each view where these windows' cells begin and end: (parts, edges, rows)."""
        return [np.floor(own[..., None] + numbers * self.hop).astype(np.int64) for own in self.grid]

    @cached_property
    def views(self) -> Sequence[PatchView]:
        return [view for view in self.encoder.views if isinstance(view, PatchView)]

    @cached_property
    def steps(self) -> list[int]:
        """The samples from one position of each view to the next."""
        return [
            view.front_end.hop_length * view.front_end.shrink[1] * view.fused.recipe.stride[1]
            for view in self.views
        ]

    @cached_property
    def grid(self) -> list[Doubles]:
        """For each view, the offsets of its cells: (parts, edges). None is too narrow for it."""
        starts, ends = np.array(self.parts, np.float64).T[..., None]
        grids = []
        for view, step in zip(self.views, self.steps, strict=True):
            count = view.fused.recipe.grid[1]
            lengths = np.maximum(ends - starts, count * step)
            grids.append((starts + ends) / 2 + lengths * np.linspace(-0.5, 0.5, count + 1))
        return grids

    @cached_property
    def offsets(self) -> Doubles:
        """All distinct offsets, sorted."""
        return np.unique(np.concatenate([own.ravel() for own in self.grid]))

    @cached_property
    def margins(self) -> tuple[int, int]:
        """The samples that a span depends on, before its start and after its end."""
        before = after = 0
        for view, step in zip(self.views, self.steps, strict=True):
            (behind, ahead), recipe = reach(view.front_end), view.fused.recipe
            half = recipe.patch_shape[1] // 2 * step // recipe.stride[1]
            before, after = max(before, behind + half + step), max(after, ahead + half)
        return before, after

    @cached_property
    def heights(self) -> list[int]:
        """The rows of each view's spectrogram."""
        trial = Span(0, np.zeros(1024, np.float32))
        front_ends, wanted = [x.front_end for x in self.views], [range(1)] * len(self.views)
        columns = view_columns(trial, self.encoder.band, front_ends, wanted)
        return [len(_tall_enough(*pair)) for pair in zip(self.views, columns, strict=True)]


class Scanner:
    """One stream's state: samples that are still needed, and spans that windows still cover."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        finest = min(view.front_end.hop_length for view in windows.views)
        self._longest = max(1, round(min(_STRETCH_FRAMES * finest, _STRETCH_WINDOWS * windows.hop)))
        self._blocks: list[Samples] = []
        self._offset: np.float32 | None = None
        self._held_from = self.n_samples = self._cut_to = self._n_cut = self._n_pooled = 0
        self._edges = np.zeros(1, np.int64)
        self._totals: list[Doubles] = []

    def scan(
        self,
        blocks: Iterable[Samples],
        n_threads: int = 1,
        reduce: Callable[[Floats], Floats] = np.asarray,
    ) -> Iterator[Floats]:
        """Yield a whole stream's rows in batches, one row for each hop that begins within it."""

        def stretches() -> Iterator[_Stretch]:
            for block in blocks:
                yield from self._cut(block, self._longest)
            yield from self._cut(None)

        encoded = map_in_threads(self._windows.encode, stretches(), n_threads)
        return map_in_threads(reduce, chain.from_iterable(map(self._pool, encoded)), n_threads)

    def push(self, block: Samples | None) -> Iterator[Floats]:
        """Yield the rows that a block completes. None ends the stream."""
        for stretch in self._cut(block):
            yield from self._pool(self._windows.encode(stretch))

    def _cut(self, block: Samples | None, least: int = 0) -> Iterator[_Stretch]:
        """Take in a block, or None at the end, and yield stretches of at least `least` samples."""
        windows, (before, after) = self._windows, self._windows.margins
        if block is None:
            limit, n_windows = self.n_samples, math.ceil(self.n_samples / windows.hop)
        else:
            self._blocks.append(block)
            self.n_samples += len(block)
            limit = self.n_samples - after
            is_idle = not least and self._ended_by(limit) == self._n_cut
            if is_idle or limit - self._cut_to < least or self.n_samples < _OFFSET_SAMPLES:
                return
        if not self.n_samples:
            return
        held = np.concatenate(self._blocks) if len(self._blocks) > 1 else self._blocks[0]
        if self._offset is None:
            head = held[:_OFFSET_SAMPLES]
            self._offset = np.float32(np.average(head, weights=np.hanning(len(head) + 2)[1:-1]))
        while limit - self._cut_to >= max(1, least):
            start, end = self._cut_to, min(limit, self._cut_to + self._longest)
            first = max(self._held_from, start - before)
            samples = held[first - self._held_from : end + after - self._held_from] - self._offset
            self._cut_to, self._n_cut = end, self._ended_by(end)
            yield _Stretch(self._edges_within(start, end), Span(first, samples), self._n_cut)
        while block is None and self._n_cut < n_windows:
            self._n_cut = min(n_windows, self._n_cut + _STRETCH_WINDOWS)
            yield _Stretch(np.array([limit]), Span(self._held_from, held), self._n_cut)
        kept_from = max(self._held_from, self._cut_to - before)
        self._blocks, self._held_from = [held[kept_from - self._held_from :]], kept_from

    def _pool(self, spans: _Spans) -> Iterator[Floats]:
        """Take in the next spans, and yield the rows that they complete."""
        windows = self._windows
        edges = self._edges = np.concatenate([self._edges, spans.edges[1:]])
        pairs = zip(self._totals, spans.totals, strict=False)
        self._totals = [np.concatenate(pair) for pair in pairs] or spans.totals
        if spans.n_windows == self._n_pooled:
            return
        cells = windows.edges(np.arange(self._n_pooled, spans.n_windows))
        features = []
        for index, view in enumerate(windows.views):
            positions = _first_positions(edges, windows.steps[index])
            for part in _covered(positions, edges.searchsorted(cells[index].clip(0, edges[-1]))):
                rows = view.fused.window_features(self._totals[index], windows.heights[index], part)
                blend = windows.encoder.settings.cell_blend
                features.append(blended(rows, view.fused.recipe, blend))
        self._n_pooled = spans.n_windows
        # A window at the very end may have to reach back for a position.
        needed = min(edges[-1], self._n_pooled * windows.hop + windows.offsets[0])
        first = max(0, int(edges.searchsorted(needed - max(windows.steps), "right")) - 1)
        self._edges, self._totals = edges[first:], [totals[first:] for totals in self._totals]
        yield np.concatenate(features, axis=1)

    def _ended_by(self, time: int) -> int:
        """Return the number of windows that end no later than `time`."""
        return max(0, math.floor((time - self._windows.offsets[-1]) / self._windows.hop) + 1)

    def _edges_within(self, start: int, end: int) -> Times:
        hop, offsets = self._windows.hop, self._windows.offsets[:, None]
        numbers = (np.floor((start - offsets) / hop) + np.arange((end - start) // hop + 3)).clip(0)
        edges = np.floor(offsets + numbers * hop).astype(np.int64)
        return np.unique(np.append(edges.clip(start, end), [start, end]))


def window_rows(windows: Windows, recording: Recording) -> WindowRows:
    """Return the windows that lie within a recording, or one for all of a shorter recording."""
    scanner, rate = Scanner(windows), windows.encoder.band.rate
    rows = np.concatenate(list(scanner.scan(recording.blocks(rate), recording.n_threads)))
    starts, length = np.arange(len(rows)) * windows.hop, windows.parts[0][1]
    count = max(1, np.count_nonzero(starts + length <= scanner.n_samples + 1))
    times = np.column_stack([starts, starts + length])[:count] / rate
    return WindowRows(times.clip(max=recording.seconds).round(9), rows[:count])


def _first_positions(times: Times, step: int) -> Times:
    return -(-times // step)


def _covered(positions: Times, bounds: Times) -> NDArray[np.int32]:
    """Return (parts, cells, rows, 3): each cell's first span, its stop, and its positions across.

    `bounds` are the cells' edges, as indices of the spans' edges, whose positions are given.
    """
    firsts, stops = bounds[:, :-1], bounds[:, 1:]
    # A cell that the stream's start or end leaves empty takes the nearest position.
    stops = np.maximum(stops, positions.searchsorted(positions[0], "right"))
    firsts = np.minimum(firsts, positions.searchsorted(positions[stops]) - 1)
    return np.stack([firsts, stops, positions[stops] - positions[firsts]], axis=-1, dtype=np.int32)


def _span_totals(view: PatchView, columns: Spectrogram, positions: Times) -> Doubles:
    sample, widths = _tall_enough(view, columns), np.diff(positions)
    if widths.any():
        return view.fused.span_totals(sample, widths)
    return view.fused.span_totals(sample, np.append(widths, 1))[:-1]


def _tall_enough(view: PatchView, columns: Spectrogram) -> Spectrogram:
    recipe = view.fused.recipe
    patch_shape, grid = (recipe.patch_shape[0], 1), (recipe.grid[0], 1)
    return padded(columns, recipe._replace(patch_shape=patch_shape, grid=grid))
