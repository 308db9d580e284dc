"""The outcome of an evaluation, and the figures that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.audio.reading import Clip, Excerpt, clip_name
from fastfeat.errors import AudioError
from fastfeat.model.corpus import Indices
from fastfeat.model.head import Head, Scores
from fastfeat.model.pipeline import Pipeline
from fastfeat.model.settings import storable

_Z = 1.96
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Fold:
    """The held-out clips of one fold, and what was fitted without them."""

    repeat: int
    number: int
    clips: list[Clip]
    labels: Indices
    probabilities: Scores
    pipeline: Pipeline
    head: Head

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.probabilities.argmax(axis=1) == self.labels))


@dataclass
class Evaluation:
    """Every held-out prediction."""

    protocol: str
    preset: str
    classes: NDArray[Any]
    folds: list[Fold]
    shared_encoder: bool
    skipped: list[AudioError]
    seconds: float
    left_out: int = 0  # clips that the model was trained on
    notes: list[str] = field(default_factory=list)

    @property
    def pipeline(self) -> Pipeline:
        """The last one fitted."""
        return self.folds[-1].pipeline

    @cached_property
    def labels(self) -> Indices:
        return np.concatenate([fold.labels for fold in self.folds])

    @cached_property
    def probabilities(self) -> Scores:
        return np.concatenate([fold.probabilities for fold in self.folds])

    @cached_property
    def confusion(self) -> Indices:
        """Counts with the true class in rows and the predicted one in columns."""
        counts = np.zeros((len(self.classes),) * 2, np.intp)
        np.add.at(counts, (self.labels, self.probabilities.argmax(axis=1)), 1)
        return counts

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def n_clips(self) -> int:
        return sum(len(fold.clips) for fold in self.folds if fold.repeat == 0)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval. Repeats score the same clips again, so they do not narrow it."""
        n, share = self.n_clips, self.accuracy
        centre = (n * share + _Z**2 / 2) / (n + _Z**2)
        half = _Z * np.sqrt(n * share * (1 - share) + _Z**2 / 4) / (n + _Z**2)
        return max(0.0, float(centre - half)), min(1.0, float(centre + half))

    @property
    def recall(self) -> dict[str, float]:
        """The share of each class's clips that were found, for the classes that have any."""
        rows = zip(self.classes, self.confusion.diagonal(), self.confusion.sum(axis=1), strict=True)
        return {str(name): float(found / total) for name, found, total in rows if total}

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean(list(self.recall.values())))

    @property
    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, over ten bins of confidence."""
        confidence = self.probabilities.max(axis=1)
        gaps = confidence - (self.probabilities.argmax(axis=1) == self.labels)
        bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
        return float(np.abs(np.bincount(bins, gaps)).sum() / len(gaps))

    def remarks(self) -> list[str]:
        """Return what a reader must know to judge the figures."""
        remarks = list(self.notes)
        if self.shared_encoder:
            remarks.append("The encoder was given, not fitted on each training side")
        if self.left_out:
            remarks.append(f"Left out {self.left_out} clips that the model was trained on")
        return remarks

    def predictions(self) -> list[dict[str, Any]]:
        """Return a record for each clip in each repeat."""
        names = self.classes.tolist()
        return [
            {
                **_whereabouts(clip),
                "repeat": fold.repeat,
                "fold": fold.number,
                "label": names[label],
                "prediction": names[row.argmax()],
                "probability": float(row.max()),
            }
            for fold in self.folds
            for clip, label, row in zip(fold.clips, fold.labels, fold.probabilities, strict=True)
        ]

    def to_json(self) -> dict[str, Any]:
        """Return the whole evaluation as JSON values."""
        return {
            "accuracy": self.accuracy,
            "interval": self.interval,
            "balanced_accuracy": self.balanced_accuracy,
            "calibration_error": self.calibration_error,
            "folds": [fold.accuracy for fold in self.folds],
            "labels": self.classes.tolist(),
            "recall": self.recall,
            "confusion": self.confusion.tolist(),
            "seconds": self.seconds,
            "protocol": self.protocol,
            "preset": self.preset,
            "shared_encoder": self.shared_encoder,
            "settings": storable(self.pipeline.settings),
            "left_out": self.left_out,
            "notes": self.remarks(),
            "skipped": [{"path": error.clip, "error": error.reason} for error in self.skipped],
            "clips": self.predictions(),
        }


def _whereabouts(clip: Clip) -> dict[str, Any]:
    if isinstance(clip, Excerpt):
        return {"path": clip_name(clip.path), "start": clip.start, "end": clip.end}
    return {"path": clip_name(clip)}
