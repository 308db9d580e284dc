"""What a head learns from: the weighted rows of each training clip and of its copies."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio import salience
from fastfeat.audio.augmentation import Version
from fastfeat.audio.band import BASE_RATE
from fastfeat.audio.decoders.sources import Samples
from fastfeat.audio.recording import Recording
from fastfeat.data.dataset import Dataset, Indices
from fastfeat.kernels.scaling import Floats
from fastfeat.model.encoder import Encoder
from fastfeat.model.scorers import Scores, as_votes

CLIP_SECONDS = 30  # are trained on, unless the class has few clips
_CLASS_SECONDS, _CLASS_SEGMENTS = 1200, 1500  # what such a class may have, by both measures
_COPIES = 14_000  # in all, if that leaves one for each clip
_SEGMENTS_PER_COPY = 6
_VARIED_SEGMENTS = 1400


@dataclass
class TrainingRecording(Recording):
    """A recording, how many of its segments are trained on, and how many copies are made."""

    n_segments: int = 1
    n_copies: int = 0

    def content_key(self) -> str | None:
        key = super().content_key()
        return key and f"{key} {self.n_segments} {self.n_copies}"


@dataclass(frozen=True)
class Example:
    """A clip, or a stretch of one. The weights of a whole clip's own rows sum to 1."""

    features: Floats
    weights: NDArray[np.float64]
    origins: Indices  # for each row, the number of the segment that it is, or is a copy of
    kinds: Indices  # of copy; 0 is an original
    fingerprint: int
    steady_share: float = 0.0
    has_events: bool = False
    # The trainer adds where it stands in the training set:
    clip: int = -1
    unit: int = -1  # the examples of a unit are held out together
    fold: int = -1  # -1 is never held out

    def weighted(self, copy_weights: Sequence[float]) -> NDArray[np.float64]:
        """Return the rows' weights, with a factor on each kind of copy."""
        return np.take([1, *copy_weights], self.kinds) * self.weights

    def without_features(self) -> Example:
        """Return the rest, so that the features' memory can be freed."""
        return replace(self, features=np.empty((len(self.weights), 0), np.float32))

    def take(self, rows: Any) -> Example:
        """Return some of the rows."""
        columns = ("features", "weights", "origins", "kinds")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def stretches(self, count: int) -> list[Example]:
        """Cut it into at most `count` parts, each copy going with its original."""
        n_segments = self.origins.max() + 1
        parts = self.origins * min(count, n_segments) // n_segments
        return [self.take(parts == part) for part in range(parts.max() + 1)]


@dataclass(frozen=True)
class HeldOut:
    """The scores that a clip, or a stretch of one, got from a head that had not seen it."""

    clip: int
    weight: float  # its share of the clip
    scores: Scores
    copies: Iterable[Scores] = ()  # a row of scores for each of its copies

    @classmethod
    def of(cls, example: Example, row_scores: NDArray[Any], vote: bool) -> HeldOut:
        """Pool the scores of an example's rows as predicting does."""
        weights, scores = example.weighted([0, 0]), as_votes(row_scores) if vote else row_scores
        total = weights.sum()
        return cls(example.clip, total, weights @ scores / total, scores[example.kinds > 0])


def plan_recordings(encoder: Encoder, data: Dataset, labels: Indices) -> list[TrainingRecording]:
    """Share out the segments and the copies. Small classes and small sets get more of them."""
    settings = encoder.settings
    segment = encoder.segment_seconds * min(1, encoder.band.rate / BASE_RATE)
    of_class = min(_CLASS_SECONDS / segment, _CLASS_SEGMENTS) / np.bincount(labels)[labels]
    limits = np.maximum(CLIP_SECONDS / segment, of_class)
    if settings.max_training_seconds:
        limits[:] = settings.max_training_seconds / encoder.segment_seconds
    limits = limits.round().clip(1)
    expected = np.divide(data.seconds, encoder.segment_seconds).round().clip(1, limits)
    # No higher than a clip can use, so that its cache entry does not depend on its class.
    limits = np.minimum(limits, np.maximum(2 * expected, math.ceil(CLIP_SECONDS / segment)))
    shares = np.ceil(expected / _SEGMENTS_PER_COPY)
    copies = shares * min(settings.augmentation.copies, max(1, round(_COPIES / shares.sum())))
    # A long clip's own segments already vary, and the more of those there are, the more so.
    fewer = min(2 / 3, _VARIED_SEGMENTS / expected.sum())
    copies = np.where(expected > 2, np.minimum(copies, np.round(fewer * copies).clip(1)), copies)
    return [
        TrainingRecording(**vars(recording), n_segments=int(limit), n_copies=int(count))
        for recording, limit, count in zip(data.recordings(), limits, copies, strict=True)
    ]


def training_versions(
    encoder: Encoder, recording: TrainingRecording, site: Samples | None = None
) -> tuple[list[Version], bool]:
    """Return a clip's chosen segments and their copies, and whether it is one of short events."""
    segments, has_events = salience.chosen(
        lambda: encoder.segments(recording.blocks(encoder.band.rate, identify=True)),
        recording.n_segments,
    )
    if not segments:
        raise recording.silence_error()
    # Seeded by the audio, so that a clip has the same copies in any fold and on any worker.
    options = recording.n_copies, encoder.band, recording.fingerprint, site
    return list(encoder.settings.augmentation.versions(segments, *options)), has_events


def make_example(encoder: Encoder, site: Samples | None, recording: TrainingRecording) -> Example:
    """Encode a training clip. `site` is the user's own noise."""
    versions, has_events = training_versions(encoder, recording, site)
    recording.notes += encoder.narrowness(recording)
    segments, *columns = zip(*versions, strict=True)
    parts = [row.features for row in encoder.rows(segments, recording.n_threads)]
    counts = list(map(len, parts))
    weights, origins, kinds = (np.repeat(column, counts) for column in columns)
    steady = sum(x.weight for x in versions if not x.kind and x.segment.is_steady)
    facts = recording.fingerprint, float(steady), has_events
    weights /= np.repeat(counts, counts)
    return Example(np.concatenate(parts), weights, origins, kinds, *facts)
