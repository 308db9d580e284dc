"""The task "which one is it?": its targets, its link from scores to probabilities, its metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from fastfeat import checks
from fastfeat.data.dataset import Indices
from fastfeat.errors import DataError
from fastfeat.kernels.scaling import Floats
from fastfeat.model.examples import HeldOut
from fastfeat.model.scorers import Scorer, Scores, as_votes, scorer_from_state
from fastfeat.storage import State, checked_array

MAX_CLASSES = 5000
_Z = 1.96
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class ClassTargets:
    """The sorted classes, and each clip's index into them."""

    classes: NDArray[Any]
    codes: Indices

    @classmethod
    def of(cls, labels: Sequence[Any]) -> ClassTargets:
        """Check that there are two classes or more."""
        if not any(all(isinstance(x, kind) for x in labels) for kind in (str, Integral, np.bool_)):
            raise DataError("labels must be all strings or all integers, with none missing")
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            found = f"only the class {classes[0].item()!r}" if len(classes) else "no clips"
            raise DataError(f"the training set has {found}; at least two classes are needed")
        if len(classes) > MAX_CLASSES:
            raise DataError(f"there are {len(classes)} classes; the limit is {MAX_CLASSES}")
        return cls(classes, codes)

    def take(self, clips: Any) -> ClassTargets:
        """Return the targets of some clips, which must leave no class empty."""
        for empty in np.delete(self.classes, self.codes[clips]).tolist():
            raise DataError(f"the class {empty!r} has no usable clips; add some, or remove it")
        return ClassTargets(self.classes, self.codes[clips])

    def matrix(self, clips: Indices) -> Floats:
        """Return the scores to aim for: (clips, classes)."""
        return (self.codes[clips, None] == np.arange(len(self.classes))).astype(np.float32)

    def weights(self) -> NDArray[np.float64]:
        """Return a weight for each clip, 1 on average, that makes the classes count equally."""
        return len(self.codes) / (len(self.classes) * np.bincount(self.codes)[self.codes])

    def loss(self, held: Sequence[HeldOut]) -> float:
        """Return how badly the scores fit, once they are calibrated."""
        return self._calibrate(held)[2]

    def head(self, scorer: Scorer, vote: bool, held: Sequence[HeldOut], used: Indices) -> ClassHead:
        """Return the calibrated head of a scorer that was fitted on the clips `used`."""
        counts = np.bincount(self.take(used).codes).astype(np.int64)
        if not held:  # one clip a class: suppose that each is just right, which stays modest
            held = [HeldOut(clip, 1.0, self.matrix(np.array([clip]))[0]) for clip in used.tolist()]
        return ClassHead(self.classes, counts, scorer, vote, *self._calibrate(held)[:2])

    def _calibrate(self, held: Sequence[HeldOut]) -> tuple[float, Scores, float]:
        from scipy.optimize import minimize_scalar  # predicting need not load it

        clips, weights, scores = map(np.array, zip(*(vars(x).values() for x in held), strict=True))
        codes, n_classes = self.codes[clips], len(self.classes)
        weights /= np.bincount(codes, weights)[codes]
        weights /= weights.sum()
        # Laplace's rule: n right answers out of n justify (n + 1) / (n + 2), not certainty.
        doubt = 1 / (np.bincount(codes)[codes, None] + 2)
        targets = np.where(self.matrix(clips), 1 - doubt, doubt / (n_classes - 1))
        targets *= weights[:, None]
        scores /= (spread := max(float(scores.std(axis=1).mean()), 1e-9))

        def loss(exponent: float) -> float:
            return float(-(targets * log_softmax(np.exp(exponent) * scores, axis=1)).sum())

        best = minimize_scalar(loss, bounds=(-4, 4), method="bounded")
        return float(np.exp(best.x) / spread), np.zeros(n_classes), float(best.fun)


@dataclass(frozen=True)
class ClassHead:
    """A clip's score is the weighted mean of its rows' scores, or of their votes."""

    kind: ClassVar[str] = "AudioClassifier"

    classes: NDArray[Any]
    counts: NDArray[np.int64]  # of training clips
    scorer: Scorer
    vote: bool
    sharpness: float
    bias: Scores

    def row_scores(self, features: Floats) -> NDArray[Any]:
        """Return what each row adds to its clip's score: (rows, classes)."""
        return as_votes(self.scorer(features)) if self.vote else self.scorer(features)

    def probabilities(self, scores: Scores) -> Scores:
        """Return probabilities along the last axis."""
        return softmax(self.sharpness * scores + self.bias, axis=-1)

    def decide(self, probabilities: Scores) -> NDArray[Any]:
        """Return the likeliest label of each clip; None where its probabilities are NaN."""
        labels = self.classes[probabilities.argmax(axis=1)]
        is_skipped = np.isnan(probabilities[:, 0])
        return np.where(is_skipped, np.array(None), labels) if is_skipped.any() else labels

    def metrics(self, labels: Sequence[Any], probabilities: Scores, n_clips: int) -> ClassMetrics:
        """Score predictions, in which each of `n_clips` clips may stand several times."""
        codes, guesses = np.searchsorted(self.classes, labels), probabilities.argmax(axis=1)
        confusion = np.zeros((len(self.classes),) * 2, np.intp)
        np.add.at(confusion, (codes, guesses), 1)
        rows = zip(self.classes, confusion.diagonal(), confusion.sum(axis=1), strict=True)
        recall = {str(name): float(found / total) for name, found, total in rows if total}
        n, share = n_clips, float(np.mean(codes == guesses))
        centre = (n * share + _Z**2 / 2) / (n + _Z**2)
        half = _Z * (n * share * (1 - share) + _Z**2 / 4) ** 0.5 / (n + _Z**2)
        confidence = probabilities.max(axis=1)
        bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
        gaps = np.bincount(bins, confidence - (codes == guesses))
        return ClassMetrics(
            share,
            (max(0.0, centre - half), min(1.0, centre + half)),
            float(np.mean(list(recall.values()))),
            float(np.abs(gaps).sum() / len(codes)),
            recall,
            confusion.tolist(),
        )

    def to_state(self) -> State:
        return vars(self) | {"classes": self.classes.tolist(), "scorer": self.scorer.to_state()}

    @classmethod
    def from_state(cls, state: State, n_features: int) -> ClassHead:
        classes = ClassTargets.of(state["classes"]).classes
        if classes.tolist() != state["classes"]:
            raise ValueError("its classes are not a sorted list of distinct labels")
        return cls(
            classes,
            checked_array(state, "counts", classes.shape, np.int64),
            scorer_from_state(state["scorer"], n_features, len(classes)),
            bool(state["vote"]),
            checks.number("its sharpness", state["sharpness"], 1e-30),
            checked_array(state, "bias", classes.shape, np.float64),
        )


@dataclass(frozen=True)
class ClassMetrics:
    """The figures of an evaluation."""

    accuracy: float
    interval: tuple[float, float]  # Wilson's 95%
    balanced_accuracy: float
    calibration_error: float  # the mean gap between confidence and accuracy, over ten bins
    recall: dict[str, float]  # for the classes that have any clips
    confusion: list[list[int]]  # the true class in rows, the predicted one in columns
