"""The outcome of an evaluation."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastfeat.audio.reading import Clip, Excerpt, clip_name
from fastfeat.data.dataset import Dataset
from fastfeat.errors import AudioError
from fastfeat.model.classes import ClassMetrics
from fastfeat.model.model import Model
from fastfeat.model.scorers import Scores


@dataclass(frozen=True)
class Prediction:
    """What a held-out clip was taken for."""

    clip: Clip
    repeat: int
    fold: int
    label: Any
    prediction: Any
    probability: float

    def to_json(self) -> dict[str, Any]:
        """Return the fields, with the clip as its path and perhaps its start and end."""
        clip, *rest = vars(self).items()
        where = vars(clip[1]) if isinstance(clip[1], Excerpt) else {"path": clip[1]}
        return {**where, "path": clip_name(where["path"]), **dict(rest)}


@dataclass(frozen=True)
class Fold:
    """Held-out clips, the model that was fitted without them, and its probabilities for them."""

    model: Model
    held: Dataset
    probabilities: Scores
    repeat: int = 0
    number: int = 0

    @property
    def accuracy(self) -> float:
        return float(np.mean([one.label == one.prediction for one in self.predictions()]))

    def predictions(self) -> list[Prediction]:
        """Return one for each clip."""
        guesses = self.model.classes[self.probabilities.argmax(axis=1)].tolist()
        rows = zip(self.held.clips, self.held.labels, guesses, self.probabilities, strict=True)
        return [
            Prediction(clip, self.repeat, self.number, label, guess, float(row.max()))
            for clip, label, guess, row in rows
        ]


@dataclass(frozen=True)
class Evaluation:
    """Every held-out prediction, and what a reader must know to judge the figures."""

    protocol: str
    folds: list[Fold]
    shared_encoder: bool
    skipped: list[AudioError]
    seconds: float
    notes: list[str]
    left_out: int = 0  # clips that the model was trained on

    @property
    def model(self) -> Model:
        """The last one fitted."""
        return self.folds[-1].model

    @property
    def n_clips(self) -> int:
        """Repeats score the same clips again, so they do not add to this."""
        return sum(len(fold.held) for fold in self.folds if fold.repeat == 0)

    @cached_property
    def metrics(self) -> ClassMetrics:
        assert self.model.head
        labels = [label for fold in self.folds for label in fold.held.labels]
        probabilities = np.concatenate([fold.probabilities for fold in self.folds])
        return self.model.head.metrics(labels, probabilities, self.n_clips)

    def predictions(self) -> list[Prediction]:
        """Return one for each clip in each repeat."""
        return [prediction for fold in self.folds for prediction in fold.predictions()]

    def to_json(self) -> dict[str, Any]:
        """Return the whole evaluation as JSON values."""
        plain = ("seconds", "protocol", "shared_encoder", "left_out", "notes")
        return {
            **asdict(self.metrics),
            "folds": [fold.accuracy for fold in self.folds],
            "labels": self.model.classes.tolist(),
            **{name: getattr(self, name) for name in plain},
            "preset": self.model.encoder.preset,
            "settings": self.model.encoder.settings.to_json(),
            "skipped": [{"path": error.clip, "error": error.reason} for error in self.skipped],
            "clips": [prediction.to_json() for prediction in self.predictions()],
        }
