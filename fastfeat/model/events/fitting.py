"""Fit a detector's head to the windows of its pieces, and calibrate it on held-out ones.

A window's row is reduced to its principal components, which are few enough to keep every window.
The head then needs only the strongest of them, and one mix of them all for each label.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from fastfeat.audio.decoders.sources import Samples
from fastfeat.data.events import Event
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.scaling import Doubles, Floats
from fastfeat.linear.hinge import fit_hinge
from fastfeat.model.events.head import STRONG_COMPONENTS, EventHead, relative
from fastfeat.model.events.metrics import matches
from fastfeat.model.events.peaks import PeakFinder
from fastfeat.model.events.planning import N_FOLDS
from fastfeat.model.events.scenes import Piece, Scene, bed_of, scenes_of
from fastfeat.model.projection import MAX_COMPONENTS, SAMPLE_ROWS, Projection
from fastfeat.model.scorers import Linear, expit
from fastfeat.model.sigmoids import choose_thresholds, fit_sigmoids
from fastfeat.model.windows import Scanner, Windows
from fastfeat.parallel.runner import Cached, Runner

ALPHAS = (80, 20, 5, 1.25)
_COMPONENTS = 512  # and two more for each event
_BED_SAMPLES = 2**22  # in each fold
_SAMPLED_PIECES, _SAMPLED_SCENES = 300, 500
_BESIDE_EVENT = 0.3  # the weight of a copy's other windows, which are much the same in all
_SYNTHETIC_SOUND = 0.4  # its weight; real background has more to teach
_EVENTS_PER_SOURCE = 10  # as far as calibration is concerned
_RECALL_WEIGHT = 0.35  # new recordings hold more to mistake, and fewer events, than the copies
_BATCH_ROWS = 384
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


class _Fit(NamedTuple):
    """A scorer, the peaks of those that each lacked a fold, and each label's held-out events."""

    alpha: float
    scorer: Linear
    cases: list[_Case]
    totals: Doubles

    def average_precision(self) -> float:
        hits = np.array([x.is_hit for x in sorted(self.cases, key=lambda x: -x.peak.probability)])
        return float(
            hits @ (hits.cumsum() / np.arange(1, len(hits) + 1)) / max(1, self.totals.sum())
        )


class EventFit:
    """One fit. Each fold's copies lie over that fold's own background."""

    def __init__(
        self, windows: Windows, pieces: Sequence[Piece], classes: NDArray[Any], runner: Runner
    ) -> None:
        self.windows, self.pieces, self.classes, self.runner = windows, pieces, classes, runner
        self.settings, self.rate = windows.encoder.settings, windows.encoder.band.rate
        self.encoded: Sequence[_Encoded] = []
        self.vectors = np.empty((0, 0), np.float16)  # of all pieces, end to end
        self.doubted: list[_Case] = []

    def run(self) -> EventHead:
        """Return the head."""
        beds, runner = self._beds(), self.runner
        projection = self._projection(beds)
        task = partial(_encode, self.windows, projection, beds)
        key = [self.windows.encoder.key(), projection.to_state(), list(beds.items())]
        found = runner.each("Encoding", task, self.pieces, Cached(_Encoded, lambda: key))
        used, self.encoded = zip(*found, strict=True)
        self.pieces = [self.pieces[index] for index in used]
        runner.release()
        runner.progress(_TITLE, 0, 1)
        self.vectors = np.concatenate([encoded.vectors for encoded in self.encoded])
        views = np.split(self.vectors, np.cumsum([len(x.vectors) for x in self.encoded])[:-1])
        self.encoded = [replace(x, vectors=own) for x, own in zip(self.encoded, views, strict=True)]
        with blas_threads(runner.n_threads):
            fit = self._fit([self.settings.alpha] if self.settings.alpha else ALPHAS)
            self.doubted = list(self._unannotated(fit.cases))
            _, scorer, cases, totals = self._fit([fit.alpha]) if self.doubted else fit
        slopes, biases, thresholds = self._calibrate(cases, totals)
        runner.progress(_TITLE, 1, 1)
        labels = np.concatenate([piece.marks[:, 2] for piece in self.pieces]).astype(np.intp)
        counts = np.bincount(labels, minlength=len(self.classes)).astype(np.int64)
        axes = np.hstack([projection.axes[:, :STRONG_COMPONENTS], projection.axes @ scorer.coef])
        parts = replace(projection, axes=axes), scorer.intercept, slopes, biases, thresholds
        head = EventHead(self.classes, counts, *parts)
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
        count = min(_COMPONENTS + 2 * sum(len(x.marks) for x in self.pieces), MAX_COMPONENTS)
        with blas_threads(self.runner.n_threads):
            return Projection.fit(rows, min(count, rows.shape[1]))

    def _fit(self, alphas: Sequence[float]) -> _Fit:
        """Weaken the penalty for as long as the held-out events are clearly better found."""
        aims, weights = zip(*map(self._aims, range(len(self.pieces))), strict=True)
        aim_matrix, row_weights = scipy.sparse.vstack(aims, "csr"), np.concatenate(weights)
        folds = np.repeat([piece.fold for piece in self.pieces], list(map(len, weights)))

        # New sounds differ more than a few held-out ones do, so a strong penalty is safer.
        clear_gain = 0.15 / len({x.source for x in self.pieces if len(x.marks)}) ** 0.5
        kept, best = folds[:, None] != np.arange(N_FOLDS + 1), None
        for alpha in alphas:
            fits = fit_hinge(
                self.vectors, aim_matrix, row_weights, kept, alpha, self.pieces[0].seed
            )
            *scorers, whole = starmap(Linear, fits)
            fit = _Fit(alpha, whole, [], np.zeros(len(self.classes)))
            for index, piece in enumerate(self.pieces):
                if piece.fold >= 0:
                    fit.cases.extend(self._cases(index, scorers[piece.fold], fit.totals))
            if best and fit.average_precision() <= (1 + clear_gain) * best.average_precision():
                break
            best = fit
        assert best
        return best

    def _aims(self, index: int) -> tuple[scipy.sparse.csr_array, Doubles]:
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
        weights *= _SYNTHETIC_SOUND if piece.kind == "sound" else 1
        hop = self.windows.hop / self.rate
        for peak in (case.peak for case in self.doubted if case.piece == index):
            is_near = (
                abs(encoded.times / hop - (peak.start + peak.end) / 2)
                <= (peak.end - peak.start) / 2 + half
            )
            weights[is_near] = 0
        return scipy.sparse.csr_array((1.001 * aims).clip(0, 1)), weights

    def _cases(self, index: int, scorer: Linear, totals: Doubles) -> list[_Case]:
        """Return a piece's peaks, and add its events to `totals`. Annotations need no copies."""
        encoded = self.encoded[index]
        sizes = encoded.sizes[: 1 if self.pieces[index].kind == "annotated" else None]
        scores = scorer(encoded.vectors[: sizes.sum()].astype(np.float32))
        scores[sizes.cumsum()[:-1, None] - [1, 2]] = 0  # so that no peak joins two scenes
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
        """Yield the peaks, clear of every annotation, that are about as high as a true one."""
        heights: dict[Any, list[float]] = {}
        for case in cases:
            if case.is_hit:
                heights.setdefault(case.peak.label, []).append(case.peak.probability)
        sure = {label: max(0.5, 0.8 * np.median(own)) for label, own in heights.items()}
        for case in cases:
            is_sure = case.peak.probability >= sure.get(case.peak.label, np.inf)
            if is_sure and not case.is_hit and self.pieces[case.piece].kind == "annotated":
                marks = self.encoded[case.piece].marks
                if not ((marks[:, 0] <= case.peak.end) & (marks[:, 1] >= case.peak.start)).any():
                    yield case

    def _calibrate(self, cases: list[_Case], totals: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """Return each label's slope, bias and threshold."""
        # Where little or nothing can be held out, a peak of 0.4 is an even chance.
        columns = [[(0.1, 0), (0.3, 0), (0.5, 1), (0.7, 1)] * 5 for _ in self.classes]
        columns = [own if total < 3 else [] for own, total in zip(columns, totals, strict=True)]
        totals = totals + [len(own) / 2 for own in columns]
        for _, peak, is_hit in cases:
            columns[int(peak.label)].append((peak.probability, is_hit))
        table = np.zeros((3, max(1, *map(len, columns)), len(columns)))
        for label, own in enumerate(columns):
            table[:, : len(own), label] = np.array([(*case, 1) for case in own]).reshape(-1, 3).T
        heights, hits, is_real = table
        # The events of one recording, or the copies of one example, are much alike.
        sources = {(piece.source, label) for piece in self.pieces for label in piece.marks[:, 2]}
        evidence = np.bincount([int(label) for _, label in sources], minlength=len(columns))
        weights = is_real * np.minimum(1, _EVENTS_PER_SOURCE * evidence / totals)
        slopes, biases = fit_sigmoids(heights, hits, weights)
        probabilities = is_real * expit(slopes * heights + biases)
        thresholds = choose_thresholds(probabilities, hits, _RECALL_WEIGHT * totals, evidence)
        return slopes, biases, thresholds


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


def _vectors(projection: Projection, rows: list[Floats]) -> NDArray[np.float16]:
    coordinates = projection.coordinates(np.concatenate(rows))
    return relative(coordinates, coordinates[:, :STRONG_COMPONENTS]).astype(np.float16)


def _encode(windows: Windows, projection: Projection, beds: Beds, piece: Piece) -> _Encoded:
    vectors, times, marks, sizes = [], [], [], [0]
    waiting: list[Floats] = []  # a product of only a few rows would be slow
    for scene in _scenes(windows, beds, piece):
        piece.check()
        for rows in Scanner(windows).scan([scene.samples]):
            if sum(map(len, waiting)) > _BATCH_ROWS:
                vectors.append(_vectors(projection, waiting))
                waiting = []
            waiting.append(rows)
        size = math.ceil(len(scene.samples) / windows.hop)
        middles = scene.start + (np.arange(size) + 0.5) * windows.hop * scene.speed
        times.append(middles / windows.encoder.band.rate)
        marks.append(scene.marks / [windows.hop, windows.hop, 1] + [sum(sizes), sum(sizes), 0])
        sizes.append(size)
    joined = np.concatenate([*vectors, _vectors(projection, waiting)])
    return _Encoded(joined, np.concatenate(times), np.array(sizes[1:]), np.concatenate(marks))
