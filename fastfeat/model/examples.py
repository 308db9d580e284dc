"""What a head learns from: the weighted rows of each training clip and of its copies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio import salience
from fastfeat.audio.recording import Recording
from fastfeat.audio.segments import Segment
from fastfeat.data.dataset import Indices
from fastfeat.kernels.scaling import Floats
from fastfeat.model.encoder import Encoder
from fastfeat.model.scorers import Scores, as_votes


@dataclass
class TrainingRecording(Recording):
    """A recording, and how many of its segments are trained on."""

    limit: int = 1

    def content_key(self) -> str | None:
        key = super().content_key()
        return key and f"{key} {self.limit}"


@dataclass(frozen=True)
class Example:
    """A clip, or a stretch of one. The weights of a whole clip's own rows sum to 1."""

    features: Floats
    weights: NDArray[np.float64]
    is_copy: NDArray[np.bool_]
    origins: Indices  # for each row, the number of the segment that it is, or is a copy of
    fingerprint: int
    # The trainer adds where it stands in the training set:
    clip: int = -1
    unit: int = -1  # the examples of a unit are held out together
    fold: int = -1  # -1 is never held out

    def weighted(self, copy_weight: float) -> NDArray[np.float64]:
        """Return the rows' weights, with that factor on those of the copies."""
        return np.where(self.is_copy, copy_weight, 1) * self.weights

    def without_features(self) -> Example:
        """Return the rest, so that the features' memory can be freed."""
        return replace(self, features=np.empty((len(self.weights), 0), np.float32))

    def take(self, rows: Any) -> Example:
        """Return some of the rows."""
        columns = ("features", "weights", "is_copy", "origins")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})


@dataclass(frozen=True)
class HeldOut:
    """The scores that a clip, or a stretch of one, got from a head that had not seen it."""

    clip: int
    weight: float  # its share of the clip
    scores: Scores

    @classmethod
    def of(cls, example: Example, row_scores: NDArray[Any], vote: bool) -> HeldOut:
        """Pool the scores of an example's rows as predicting does. Copies have no say."""
        weights = example.weighted(0)
        scores = weights @ (as_votes(row_scores) if vote else row_scores) / weights.sum()
        return cls(example.clip, weights.sum(), scores)


def training_segments(
    encoder: Encoder, recording: TrainingRecording
) -> tuple[list[Segment], NDArray[np.float64], Indices]:
    """Return the chosen segments and then their copies, with the weight and origin of each."""
    chosen = salience.chosen(
        lambda: encoder.segments(recording.blocks(encoder.band.rate, identify=True)),
        recording.limit,
    )
    if not chosen:
        raise recording.silence_error()
    segments, weights = zip(*chosen, strict=True)
    # Seeded by the audio, so that a clip has the same copies in any fold and on any worker.
    copies = encoder.settings.augmentation.copies(segments, recording.fingerprint)
    origins, every = zip(*enumerate(segments), *copies, strict=True)
    return list(every), np.take(weights, origins), np.array(origins)


def make_example(encoder: Encoder, recording: TrainingRecording) -> Example:
    """Encode a training clip."""
    segments, weights, origins = training_segments(encoder, recording)
    parts = [row.features for row in encoder.rows(segments, recording.n_threads)]
    counts = list(map(len, parts))
    columns = weights / counts, np.arange(len(parts)) > origins.max(), origins
    weights, is_copy, origins = (np.repeat(column, counts) for column in columns)
    return Example(np.concatenate(parts), weights, is_copy, origins, recording.fingerprint)
