"""The audio that a detector learns from: each piece as it is, and copies laid over background.

*Marks* say where the events are: a row of start, end and label number for each.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastfeat.audio.activity import heard_spans
from fastfeat.audio.augmentation import Kind, Version
from fastfeat.audio.band import Band
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.degrading import degraded
from fastfeat.audio.segments import Segment
from fastfeat.kernels.scaling import Doubles
from fastfeat.model.encoder import Encoder
from fastfeat.model.examples import TrainingRecording
from fastfeat.parallel.cache import digest

Marks = Doubles

_OCTAVES = 0.1  # the spread of a copy's shift
_OVER_BED_DB = -5, 18
_FAINT_DB = 15, 50  # how far synthetic noise is below a copy
_WITH_BED = 0.9


@dataclass(kw_only=True)
class Piece(TrainingRecording):
    """At most half a minute or so of a training clip. Its marks are in seconds.

    An example has one mark, for all of it; where its sound is heard is found when it is read.
    """

    marks: Marks = field(default_factory=lambda: np.empty((0, 3)))
    kind: str = "background"  # or "example", "annotated", or synthetic: "noise", "sound"
    source: int = -1  # the clip that it is from,
    offset: float = 0.0  # and where in it
    shares: Doubles = field(default_factory=lambda: np.ones(1))  # of copies: each mark, anywhere
    fold: int = -1
    seed: int = 0

    def content_key(self) -> str | None:
        key = super().content_key()
        return key and digest(key, self.marks, self.kind, self.shares, self.fold, self.seed)

    def read(self, band: Band) -> tuple[Samples, Marks]:
        """Return the samples, centred and at most 1, and the marks in samples."""
        samples = np.concatenate(list(self.blocks(band.rate, identify=True)))
        samples -= samples.mean()
        samples /= np.abs(samples).max() or 1
        if self.kind != "example":
            return samples, self.marks * [band.rate, band.rate, 1]
        spans = heard_spans(samples, band)
        return samples, np.column_stack([spans, np.full(len(spans), self.marks[0, 2])])


class Scene(NamedTuple):
    """Samples and their marks. Sample i comes from sample `start + i * speed` of the piece."""

    samples: Samples
    marks: Marks
    start: float = 0.0
    speed: float = 1.0


def scenes_of(piece: Piece, encoder: Encoder, bed: Samples | None) -> Iterator[Scene]:
    """Yield the piece itself, then its copies: a stretch each, altered and laid over the bed."""
    band, (samples, marks) = encoder.band, piece.read(encoder.band)
    yield Scene(samples, marks)
    rng = np.random.default_rng([piece.fingerprint, piece.seed])
    context = encoder.segment_seconds * band.rate
    turns = (np.arange(piece.n_copies) + rng.random()) / max(1, piece.n_copies)
    for anchor in piece.shares.cumsum().searchsorted(turns * piece.shares.sum()):
        if piece.kind == "example":
            anchor = rng.integers(len(marks))
        middle = rng.uniform(*(marks[anchor, :2] if anchor < len(marks) else (0, len(samples))))
        start = round(max(middle - context * rng.uniform(1, 1.5), -context * rng.uniform(0.3, 0.7)))
        stop = round(min(middle + context, len(samples) + 0.4 * context))
        stretch = np.pad(
            samples[max(0, start) : stop], (max(0, -start), max(0, stop - len(samples)))
        )
        octaves = rng.normal(0, _OCTAVES * (1 if len(marks) else 3))
        copy = degraded(Segment(0, 0, 0, stretch), band, rng, rng.uniform(*_FAINT_DB), octaves)
        speed = len(stretch) / len(copy.samples)
        own = marks[(marks[:, 1] >= start) & (marks[:, 0] < stop)]
        own[:, :2] = (own[:, :2].clip(start, stop) - start) / speed
        if bed is not None and rng.random() < _WITH_BED:
            under = bed.take(rng.integers(len(bed)) + np.arange(len(copy.samples)), mode="wrap")
            sound = [copy.samples[int(first) : int(last) + 256] for first, last, _ in own]
            level = np.concatenate([*sound, copy.samples[-1:]] if sound else [copy.samples]).std()
            gain = level / (under.std() or 1) * 10 ** (-rng.uniform(*_OVER_BED_DB) / 20)
            copy.samples[:] += np.float32(gain) * under
        yield Scene(copy.samples, own, start, speed)


def as_versions(encoder: Encoder, piece: Piece) -> list[Version]:
    """Return what the dictionaries learn from: the copies, which hold more of the events."""
    _, *copies = scenes_of(piece, encoder, None)
    return [Version(Segment(0, 0, 0, scene.samples), 1.0, 0, Kind.NOISY) for scene in copies]


def bed_of(band: Band, most: int, piece: Piece) -> Samples:
    """Return up to `most` samples of a piece that hold no event, at one level."""
    samples, marks = piece.read(band)
    is_free = np.ones(len(samples), bool)
    for start, end, _ in marks:
        is_free[max(0, int(start) - 1024) : int(end) + 2048] = False
    free = samples[is_free][:most]
    return free / free.std() if len(free) > 4096 and free.std() > 1e-9 else free[:0]


def heard_seconds(band: Band, piece: Piece) -> float:
    """Return the time from the first sound of an example to its last."""
    marks = piece.read(band)[1]
    return float(marks[-1, 1] - marks[0, 0]) / band.rate
