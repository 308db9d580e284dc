"""The outcome of an evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from fastfeat.audio.reading import Clip, Excerpt, clip_name, part_of
from fastfeat.data.dataset import Dataset
from fastfeat.errors import AudioError
from fastfeat.model.classes import Answer
from fastfeat.model.events.metrics import TOLERANCE_SECONDS, EventMetrics, Scanned, matches
from fastfeat.model.model import Model
from fastfeat.model.tasks import Metrics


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
    """Held-out clips, the model that was fitted without them, and its answer for them."""

    model: Model
    held: Dataset
    answer: Answer
    degraded: dict[str, Answer]  # for the same clips under other conditions
    repeat: int = 0
    number: int = 0

    @cached_property
    def score(self) -> float:
        """The task's main figure: accuracy, or mean average precision."""
        return _metrics([self]).score

    def predictions(self) -> list[Prediction]:
        """Return one for each clip."""
        guesses = self.model.labeller.guesses(self.answer.probabilities)
        rows = zip(self.held.clips, self.held.labels, guesses, strict=True)
        return [Prediction(clip, self.repeat, self.number, own, *x) for clip, own, x in rows]


@dataclass(frozen=True)
class EventFold:
    """Held-out recordings, the detector that was fitted without them, and what it found."""

    model: Model
    held: Dataset
    scanned: list[Scanned]
    repeat: int = 0
    number: int = 0

    @cached_property
    def score(self) -> float:
        """The mean average precision."""
        return _metrics([self]).score

    def predictions(self) -> list[Prediction]:
        """Return each hit, false alarm (with no label) and miss (with no prediction)."""
        rows: list[Any] = []
        for one in self.scanned:
            pairs = list(matches(one.truth, one.given(), TOLERANCE_SECONDS))
            missed = set(one.truth).difference(target for _, target in pairs)
            rows += [(one.clip, x, true and x.label, x.label, x.probability) for x, true in pairs]
            rows += [(one.clip, x, x.label, None, 0.0) for x in sorted(missed)]
        return [
            Prediction(part_of(clip, event.start, event.end), self.repeat, self.number, *verdict)
            for clip, event, *verdict in rows
        ]


@dataclass(frozen=True)
class Evaluation:
    """Every held-out prediction, and what a reader must know to judge the figures."""

    protocol: str
    folds: Sequence[Fold | EventFold]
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
    def metrics(self) -> Metrics:
        return _metrics(self.folds)

    @cached_property
    def degraded(self) -> dict[str, float]:
        """The main figure under each condition, in the first repeat."""
        first = [fold for fold in self.folds if isinstance(fold, Fold) and fold.degraded]
        return {
            name: _metrics([replace(fold, answer=fold.degraded[name]) for fold in first]).score
            for name in (first[0].degraded if first else ())
        }

    def predictions(self) -> list[Prediction]:
        """Return one for each clip in each repeat."""
        return [prediction for fold in self.folds for prediction in fold.predictions()]

    def to_json(self) -> dict[str, Any]:
        """Return the whole evaluation as JSON values."""
        plain = ("seconds", "protocol", "shared_encoder", "left_out", "notes")
        figures = asdict(self.metrics)
        if isinstance(self.metrics, EventMetrics):  # "labels" is a list, as for the other tasks
            figures["events"] = figures.pop("labels")
        return {
            **figures,
            "folds": [fold.score for fold in self.folds],
            **{f"accuracy_in_{name}": score for name, score in self.degraded.items()},
            "task": self.model.task,
            "labels": self.model.classes.tolist(),
            **{name: getattr(self, name) for name in plain},
            "preset": self.model.encoder.preset,
            "settings": self.model.encoder.settings.to_json(),
            "skipped": [{"path": error.clip, "error": error.reason} for error in self.skipped],
            "clips": [prediction.to_json() for prediction in self.predictions()],
        }


def _metrics(folds: Sequence[Fold | EventFold]) -> Metrics:
    if scanned := [one for fold in folds if isinstance(fold, EventFold) for one in fold.scanned]:
        return EventMetrics.of(scanned)
    parts = [(x.model.labeller, x.held.labels, x.answer) for x in folds if isinstance(x, Fold)]
    n_clips = sum(len(fold.held) for fold in folds if fold.repeat == folds[0].repeat)
    return folds[0].model.labeller.metrics(parts, n_clips)
