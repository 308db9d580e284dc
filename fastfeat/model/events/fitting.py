"""Fit a detector's head to the windows of its pieces, and calibrate it on held-out ones.

A window's row is reduced to a short vector of length 1. That keeps a loud or strange sound from
scoring high merely by being far from the rest, and is small enough to keep every window.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.decoders.sources import Samples
from fastfeat.data.events import Event
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.scaling import Doubles, Floats
from fastfeat.linear.ridge import StreamingRidge
from fastfeat.model.events.head import EventHead
from fastfeat.model.events.metrics import matches
from fastfeat.model.events.peaks import PeakFinder
from fastfeat.model.events.planning import N_FOLDS
from fastfeat.model.events.scenes import Piece, Scene, bed_of, scenes_of
from fastfeat.model.scorers import Linear, expit
from fastfeat.model.sigmoids import choose_thresholds, fit_sigmoids
from fastfeat.model.windows import Scanner, Windows
from fastfeat.parallel.runner import Cached, Runner
from fastfeat.search.projection import MAX_COMPONENTS, SAMPLE_ROWS, Projection

ALPHAS = (0.01, 0.04, 0.15, 0.5)  # times the rows' mean energy along a component
_COMPONENTS, _COMPONENTS_PER_LABEL = 352, 6
_BED_SAMPLES = 2**22  # in each fold
_SAMPLED_PIECES, _SAMPLED_SCENES = 300, 500
_BESIDE_EVENT = 0.3  # the weight of a copy's other windows, which are much the same in all
_TITLE = "Fitting the detector"

Beds = dict[int, Samples]


@dataclass(frozen=True)
class _Encoded:
    """The windows of a piece's scenes, end to end. The first scene is the piece as it is."""

    vectors: NDArray[np.float16]
    times: Doubles  # from where in the piece each is, in seconds
    sizes: NDArray[np.int64]
    marks: Doubles  # in hops from the start of the first scene


class _Case(NamedTuple):
    """A held-out peak, with its height for a probability, and whether it is a true event."""

    piece: int
    peak: Event
    is_hit: bool


class EventFit:
    """One fit. Each fold's copies lie over that fold's own background."""

    def __init__(
        self, windows: Windows, pieces: Sequence[Piece], classes: NDArray[Any], runner: Runner
    ) -> None:
        self.windows, self.pieces, self.classes, self.runner = windows, pieces, classes, runner
        self.settings, self.rate = windows.encoder.settings, windows.encoder.band.rate
        self.encoded: list[_Encoded] = []
        self.doubted: list[_Case] = []

    def run(self) -> EventHead:
        """Return the head."""
        beds, runner = self._beds(), self.runner
        projection = self._projection(beds)
        task = partial(_encode, self.windows, projection, beds)
        key = [self.windows.encoder.key(), projection.to_state(), list(beds.items())]
        found = dict(runner.each("Encoding", task, self.pieces, Cached(_Encoded, lambda: key)))
        self.pieces, self.encoded = [self.pieces[index] for index in found], list(found.values())
        runner.release()
        runner.progress(_TITLE, 0, 1)
        with blas_threads(runner.n_threads):
            scorer, cases, totals = self._fit()
            self.doubted = list(self._unannotated(cases))
            if self.doubted:
                scorer, cases, totals = self._fit()
        slopes, biases, thresholds = self._calibrate(cases, totals)
        runner.progress(_TITLE, 1, 1)
        labels = np.concatenate([piece.marks[:, 2] for piece in self.pieces]).astype(np.intp)
        counts = np.bincount(labels, minlength=len(self.classes)).astype(np.int64)
        head = EventHead(self.classes, counts, projection, scorer, slopes, biases, thresholds)
        hop = self.windows.hop / self.rate
        for index, peak, _ in sorted(self.doubted, key=lambda case: self.pieces[case.piece].source):
            piece, label = self.pieces[index], int(peak.label)
            times = (round(piece.offset + max(0, time) * hop, 3) for time in (peak.start, peak.end))
            probability = float(expit(slopes[label] * peak.probability + biases[label]))
            event = Event(next(times), next(times), self.classes[label].item(), probability)
            head.unannotated.append((piece.name, event))
        return head

    def _beds(self) -> Beds:
        """Return each fold's background. Synthetic noise fills in where there is little."""
        beds = {}
        for fold in range(N_FOLDS):
            own = [piece for piece in self.pieces if piece.fold == fold]
            real = [piece for piece in own if piece.kind in ("background", "annotated")][:100]
            noises = [piece for piece in own if piece.kind == "noise"]
            inputs = real + noises[: 1 if sum(piece.seconds for piece in real) > 30 else None]
            task = partial(bed_of, self.windows.encoder.band, _BED_SAMPLES // max(1, len(real)))
            parts = [part for _, part in self.runner.each("Reading the background", task, inputs)]
            beds[fold] = np.concatenate(parts)
        return beds

    def _projection(self, beds: Beds) -> Projection:
        """Learn it from a few windows of a few scenes, most of which hold an event."""
        marked = [piece for piece in self.pieces if len(piece.marks)][:_SAMPLED_PIECES]
        others = [piece for piece in self.pieces if not len(piece.marks)]
        others = others[: _SAMPLED_PIECES // 4] + others[_SAMPLED_PIECES // 4 :][-40:]
        inputs = []
        for pieces, share in (marked, 0.6), (others, 0.4):
            most = max(1, round(share * _SAMPLED_SCENES / len(pieces)))
            inputs += [replace(piece, n_copies=min(piece.n_copies, most)) for piece in pieces]
        each = -(-SAMPLE_ROWS // sum(piece.n_copies + 1 for piece in inputs))
        task = partial(_sample_rows, self.windows, beds, each)
        rows = np.concatenate([part for _, part in self.runner.each("Sampling", task, inputs)])
        count = min(_COMPONENTS + _COMPONENTS_PER_LABEL * len(self.classes), MAX_COMPONENTS)
        with blas_threads(self.runner.n_threads):
            return Projection.fit(rows, min(count, rows.shape[1]))

    def _fit(self) -> tuple[Linear, list[_Case], Doubles]:
        """Return the scorer, the held-out peaks, and the number of each label's held-out events."""
        shape = self.encoded[0].vectors.shape[1], len(self.classes), self.runner.n_threads
        parts, total = {fold: StreamingRidge(*shape) for fold in range(-1, N_FOLDS)}, 0.0
        with blas_threads(1):
            for fold, part in parts.items():
                for vectors, aims, weights in self._blocks(fold):
                    part.add(vectors, aims, weights)
                    total += weights.sum()

        def without(fold: int | None, alphas: Sequence[float]) -> list[Linear]:
            ridge = StreamingRidge(*shape)
            for other in sorted(parts.keys() - {fold}):
                ridge.merge(parts[other])
            solved = (ridge.solve(alpha * total / shape[0]) for alpha in alphas)
            return [Linear(*(array.astype(np.float32) for array in pair)) for pair in solved]

        alphas = [self.settings.alpha] if self.settings.alpha else ALPHAS
        scorers, errors = [without(fold, alphas) for fold in range(N_FOLDS)], np.zeros(len(alphas))
        for fold, own in enumerate(scorers):
            for vectors, aims, weights in self._blocks(fold):
                errors += [weights @ np.square(x(vectors).clip(0, 1) - aims).sum(1) for x in own]
        # The strongest penalty that does about as well: new sounds differ more than held-out ones.
        best = np.flatnonzero(errors <= 1.05 * errors.min())[-1]
        cases, totals = [], np.zeros(len(self.classes))
        for index, piece in enumerate(self.pieces):
            if piece.fold >= 0:
                cases += self._cases(index, scorers[piece.fold][best], totals)
        return without(None, [alphas[best]])[0], cases, totals

    def _blocks(self, fold: int) -> Iterator[tuple[Floats, Floats, Doubles]]:
        """Yield the vectors of a fold, the scores to aim for, and their weights."""
        waiting, count = [], 0
        indices = [index for index, piece in enumerate(self.pieces) if piece.fold == fold]
        for index in indices:
            waiting.append((self.encoded[index].vectors, *self._aims(index)))
            count += len(waiting[-1][0])
            if count > 2048 or index == indices[-1]:
                vectors, aims, weights = map(np.concatenate, zip(*waiting, strict=True))
                yield vectors.astype(np.float32), aims, weights
                waiting, count = [], 0

    def _aims(self, index: int) -> tuple[Floats, Doubles]:
        """Aim for the share of a window that an event fills, or of the event that it holds."""
        encoded, piece = self.encoded[index], self.pieces[index]
        aims = np.zeros((len(encoded.vectors), len(self.classes)), np.float32)
        half = (self.settings.window_seconds or 0) * self.rate / self.windows.hop / 2
        ends = encoded.sizes.cumsum()
        for start, end, label in encoded.marks:
            scene = ends.searchsorted(start, "right").clip(max=len(ends) - 1)
            first = max(ends[scene] - encoded.sizes[scene], int(start - half - 1))
            rows = np.arange(first, min(ends[scene], int(end + half + 1)))
            start, end = min(start, (start + end - half) / 2), max(end, (start + end + half) / 2)
            shared = np.minimum(rows + 0.5 + half, end) - np.maximum(rows + 0.5 - half, start)
            aims[rows, int(label)] += shared.clip(0) / min(2 * half, end - start)
        weights = np.where(aims.any(axis=1), 1, _BESIDE_EVENT if piece.kind == "example" else 1.0)
        hop = self.windows.hop / self.rate
        for peak in (case.peak for case in self.doubted if case.piece == index):
            is_near = (
                abs(encoded.times / hop - (peak.start + peak.end) / 2)
                <= (peak.end - peak.start) / 2 + half
            )
            weights[is_near] = 0
        return aims.clip(0, 1), weights

    def _cases(self, index: int, scorer: Linear, totals: Doubles) -> list[_Case]:
        """Return a piece's peaks, and add its events to `totals`. Annotations need no copies."""
        encoded = self.encoded[index]
        sizes = encoded.sizes[: 1 if self.pieces[index].kind == "annotated" else None]
        scores = scorer(encoded.vectors[: sizes.sum()].astype(np.float32))
        scores[sizes.cumsum()[:-1] - 1] = 0  # so that no peak joins two scenes
        finder = PeakFinder(len(self.classes))
        found = [Event(*peak) for peak in finder.push(scores) + finder.close()]
        marks = encoded.marks[encoded.marks[:, 0] < len(scores)]
        doubted = [case.peak for case in self.doubted if case.piece == index]
        found = [peak for peak in found if not any(_overlap(peak, other) for other in doubted)]
        if self.pieces[index].kind == "example":  # all the sounds of a copy are one event
            scenes = sizes.cumsum().searchsorted(marks[:, 0], "right")
            runs = np.split(marks, np.flatnonzero(np.diff(scenes)) + 1)
            marks = np.array([(run[0, 0], run[-1, 1], run[0, 2]) for run in runs])
        np.add.at(totals, marks[:, 2].astype(np.intp), 1)
        truth = [Event(start, end, int(label)) for start, end, label in marks.tolist()]
        return [_Case(index, peak, bool(hit)) for peak, hit in matches(truth, found, np.inf)]

    def _unannotated(self, cases: list[_Case]) -> Iterator[_Case]:
        """Yield the peaks, clear of every annotation, that are as high as most true ones."""
        heights: dict[Any, list[float]] = {}
        for case in cases:
            if case.is_hit:
                heights.setdefault(case.peak.label, []).append(case.peak.probability)
        sure = {label: max(0.5, np.quantile(own, 0.25)) for label, own in heights.items()}
        for case in cases:
            is_sure = case.peak.probability >= sure.get(case.peak.label, np.inf)
            if is_sure and not case.is_hit and self.pieces[case.piece].kind == "annotated":
                marks = self.encoded[case.piece].marks
                if not ((marks[:, 0] <= case.peak.end) & (marks[:, 1] >= case.peak.start)).any():
                    yield case

    def _calibrate(self, cases: list[_Case], totals: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """Return each label's slope, bias and threshold."""
        # Where little or nothing can be held out, a peak of half the aim is an even chance.
        columns = [[(0.2, 0), (0.4, 0), (0.6, 1), (0.8, 1)] for _ in self.classes]
        columns = [own if total < 3 else [] for own, total in zip(columns, totals, strict=True)]
        totals = totals + [len(own) / 2 for own in columns]
        for _, peak, is_hit in cases:
            columns[int(peak.label)].append((peak.probability, is_hit))
        table = np.zeros((3, max(1, *map(len, columns)), len(columns)))
        for label, own in enumerate(columns):
            table[:, : len(own), label] = np.array([(*case, 1) for case in own]).reshape(-1, 3).T
        heights, hits, counts = table
        slopes, biases = fit_sigmoids(heights, hits, counts)
        probabilities = counts * expit(slopes * heights + biases)
        return slopes, biases, choose_thresholds(probabilities, hits, totals)


def _overlap(one: Event, other: Event) -> bool:
    return one.start < other.end and other.start < one.end


def _scenes(windows: Windows, beds: Beds, piece: Piece) -> Iterator[Scene]:
    bed = beds[piece.fold % N_FOLDS]
    return scenes_of(piece, windows.encoder, bed if len(bed) else None)


def _sample_rows(windows: Windows, beds: Beds, count: int, piece: Piece) -> Floats:
    parts, rng = [], np.random.default_rng(piece.seed)
    longest = 4 * round(windows.encoder.segment_seconds * windows.encoder.band.rate)
    for scene in _scenes(windows, beds, piece):
        rows = np.concatenate(list(Scanner(windows).scan([scene.samples[:longest]])))
        parts.append(rows[rng.permutation(len(rows))[:count]])
    return np.concatenate(parts)


def _encode(windows: Windows, projection: Projection, beds: Beds, piece: Piece) -> _Encoded:
    vectors: list[Any] = []
    times, marks, sizes = [], [], [0]
    for scene in _scenes(windows, beds, piece):
        piece.check()
        own = list(Scanner(windows).scan([scene.samples], reduce=projection))
        size = sum(map(len, own))
        middles = scene.start + (np.arange(size) + 0.5) * windows.hop * scene.speed
        times.append(middles / windows.encoder.band.rate)
        marks.append(scene.marks / [windows.hop, windows.hop, 1] + [sum(sizes), sum(sizes), 0])
        vectors, sizes = vectors + own, [*sizes, size]
    joined = np.concatenate(vectors, dtype=np.float16)
    return _Encoded(joined, np.concatenate(times), np.array(sizes[1:]), np.concatenate(marks))
