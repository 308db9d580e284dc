"""The task "which one is it?": its targets, its link from scores to probabilities, its metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import scipy
from numpy.typing import NDArray

from fastfeat import checks
from fastfeat.data.dataset import Indices
from fastfeat.data.folds import Split, check_enough_groups, grouped_folds, groups_per_class
from fastfeat.errors import DataError
from fastfeat.kernels.scaling import Floats
from fastfeat.model.examples import Example, HeldOut
from fastfeat.model.familiarity import MIN_FAMILIARITY, Familiarity
from fastfeat.model.scorers import Scorer, Scores, as_votes, scorer_from_state, softmax
from fastfeat.model.settings import Settings
from fastfeat.storage import State, checked_array

MAX_CLASSES = 5000
_TRIALS_PER_CLIP = 0.5
_FLATTEST = 0.02  # enough to keep the order of the classes
_Z = 1.96
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Answer:
    """For one clip, or along the first axis for several. Not every model has a familiarity."""

    probabilities: Scores
    familiarity: Scores | None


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

    def folds(self, units: Indices, n_folds: int, seed: int) -> list[Split]:
        """Return stratified splits that keep each unit whole, if there are enough of them."""
        names = self.classes.tolist()
        sizes, spans = np.bincount(self.codes), groups_per_class(self.codes, units)
        if sizes.min() < n_folds:
            raise DataError(
                f"the class {names[sizes.argmin()]!r} has {sizes.min()} clips, fewer than the "
                f"{n_folds} folds; add clips, or use fewer folds"
            )
        check_enough_groups(units, n_folds)
        if spans.min() < 2:
            raise DataError(
                f"all clips of the class {names[spans.argmin()]!r} are of one group or file, so "
                "none can be held out; add another, or use --ignore-groups"
            )
        return grouped_folds(self.codes, units, n_folds, seed)

    def loss(self, held: Sequence[HeldOut]) -> float:
        """Return how badly the scores fit, once they are calibrated."""
        return self._calibrate(held)[2]

    def head(
        self,
        scorer: Scorer,
        held: Sequence[HeldOut],
        used: Indices,
        sample: Sequence[Example],
        settings: Settings,
    ) -> ClassHead:
        """Return the calibrated head of a scorer that was fitted on the clips `used`."""
        counts = np.bincount(self.take(used).codes).astype(np.int64)
        aims_at_one = settings.classifier == "ridge" and not settings.vote
        familiarity = Familiarity.fit(sample, held if aims_at_one else [])
        if not held:  # one clip a class: suppose that each is just right, which stays modest
            held = [HeldOut(clip, 1.0, self.matrix(np.array([clip]))[0]) for clip in used.tolist()]
        link = self._calibrate(held, is_small_sample=settings.has_networks)[:2]
        return ClassHead(self.classes, counts, scorer, settings.vote, *link, familiarity)

    def _calibrate(
        self, held: Sequence[HeldOut], is_small_sample: bool = False
    ) -> tuple[float, Scores, float]:
        """Return the sharpness and the biases that fit best, and their loss."""
        columns = ([x.clip for x in held], [x.weight for x in held], [x.scores for x in held])
        clips, weights, scores = map(np.array, columns)
        codes, n_classes = self.codes[clips], len(self.classes)
        weights /= np.bincount(codes, weights)[codes]
        weights /= weights.sum()
        # Laplace's rule: n right answers out of n justify (n + 1) / (n + 2), not certainty.
        # One answer says less than a whole trial, as the head was tuned on the same clips.
        doubt = 1 / (_TRIALS_PER_CLIP / (weights @ weights) + 2)
        if is_small_sample:  # the rule would swamp it, so add only what its mistakes do not show
            doubt = max(0, doubt - weights @ (scores.argmax(axis=1) != codes))
        targets = np.where(self.matrix(clips), 1 - doubt, doubt / (n_classes - 1))
        scores /= (spread := max(float(scores.std(axis=1).mean()), 1e-9))
        # A class with few clips scores lower on new ones, however much weight they were given.
        rarity = np.bincount(self.codes) ** -0.5
        rarity -= rarity.mean()

        def loss(factors: Scores) -> tuple[float, list[float]]:
            logs = scipy.special.log_softmax(factors[0] * scores + factors[1] * rarity, axis=1)
            errors = np.exp(logs) - targets
            gradient = [weights @ (errors * scores).sum(axis=1), weights @ errors @ rarity]
            return -weights @ (targets * logs).sum(axis=1), gradient

        best = scipy.optimize.minimize(loss, [1, 0], jac=True, bounds=[(0.02, 50), (0, 50)])
        return float(best.x[0] / spread), best.x[1] * rarity, float(best.fun)


@dataclass(frozen=True)
class ClassHead:
    """A clip's score is the weighted mean of its rows' scores, or of their votes."""

    task: ClassVar[str] = "classes"
    kind: ClassVar[str] = "AudioClassifier"

    classes: NDArray[Any]
    counts: NDArray[np.int64]  # of training clips
    scorer: Scorer
    vote: bool
    sharpness: float
    bias: Scores
    familiarity: Familiarity | None

    @property
    def n_values(self) -> int:
        """The length of a row of `values`."""
        return len(self.classes) + bool(self.familiarity)

    def values(self, features: Floats) -> NDArray[Any]:
        """Return what each row adds to its clip's mean: its scores, then perhaps its distance."""
        scores = as_votes(self.scorer(features)) if self.vote else self.scorer(features)
        if not self.familiarity:
            return scores
        return np.concatenate([scores, self.familiarity.distances(features)[:, None]], axis=1)

    def answer(self, means: Scores) -> Answer:
        """Return probabilities along the last axis. They flatten for an unfamiliar clip."""
        scores = means[..., : len(self.classes)]
        logits, familiarity = self.sharpness * scores + self.bias, None
        if self.familiarity:
            familiarity = self.familiarity(means[..., -1], scores)
            logits *= np.sqrt(familiarity / MIN_FAMILIARITY).clip(_FLATTEST, 1)[..., None]
        return Answer(softmax(logits), familiarity)

    def decide(self, probabilities: Scores) -> NDArray[Any]:
        """Return the likeliest label of each clip; None where its probabilities are NaN."""
        labels = self.classes[probabilities.argmax(axis=1)]
        is_skipped = np.isnan(probabilities[:, 0])
        return np.where(is_skipped, np.array(None), labels) if is_skipped.any() else labels

    def guesses(self, probabilities: Scores) -> list[tuple[Any, float]]:
        """Return each clip's label and its probability."""
        columns = self.decide(probabilities).tolist(), probabilities.max(axis=1).tolist()
        return list(zip(*columns, strict=True))

    def metrics(
        self, parts: Sequence[tuple[Any, Sequence[Any], Answer]], n_clips: int
    ) -> ClassMetrics:
        """Score the answers of heads like this one, in which `n_clips` clips may recur."""
        codes = np.searchsorted(self.classes, [x for _, labels, _ in parts for x in labels])
        probabilities = np.concatenate([answer.probabilities for *_, answer in parts])
        guesses, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        confusion = np.zeros((len(self.classes),) * 2, np.intp)
        np.add.at(confusion, (codes, guesses), 1)

        def right_share(totals: Indices) -> dict[str, float]:
            rows = zip(self.classes, confusion.diagonal(), totals, strict=True)
            return {str(name): float(right / total) for name, right, total in rows if total}

        n, share = n_clips, float(np.mean(codes == guesses))
        centre = (n * share + _Z**2 / 2) / (n + _Z**2)
        half = _Z * (n * share * (1 - share) + _Z**2 / 4) ** 0.5 / (n + _Z**2)
        bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
        gaps = np.bincount(bins, confidence - (codes == guesses))
        recall = right_share(confusion.sum(axis=1))
        known = [answer.familiarity for *_, answer in parts if answer.familiarity is not None]
        return ClassMetrics(
            accuracy=share,
            interval=(max(0.0, centre - half), min(1.0, centre + half)),
            balanced_accuracy=float(np.mean(list(recall.values()))),
            calibration_error=float(np.abs(gaps).sum() / len(codes)),
            refused=sum(int((part < MIN_FAMILIARITY).sum()) for part in known) / len(codes),
            recall=recall,
            precision=right_share(confusion.sum(axis=0)),
            confusion=confusion.tolist(),
        )

    def to_state(self) -> State:
        familiarity = self.familiarity and self.familiarity.to_state()
        parts = {"scorer": self.scorer.to_state(), "familiarity": familiarity}
        return {**vars(self), "classes": self.classes.tolist(), **parts}

    @classmethod
    def from_state(cls, state: State, n_features: int) -> ClassHead:
        classes, familiarity = checked_labels(state["classes"], 2), state["familiarity"]
        return cls(
            classes,
            checked_array(state, "counts", classes.shape, np.int64),
            scorer_from_state(state["scorer"], n_features, len(classes)),
            bool(state["vote"]),
            checks.number("its sharpness", state["sharpness"], 1e-30),
            checked_array(state, "bias", classes.shape, np.float64),
            None if familiarity is None else Familiarity.from_state(familiarity, n_features),
        )


@dataclass(frozen=True)
class ClassMetrics:
    """The figures of an evaluation, which scores each clip's likeliest class."""

    accuracy: float
    interval: tuple[float, float]  # Wilson's 95%
    balanced_accuracy: float
    calibration_error: float  # the mean gap between confidence and accuracy, over ten bins
    refused: float  # the share of clips that are unfamiliar
    recall: dict[str, float]  # for the classes that have any clips
    precision: dict[str, float]  # for those that were ever predicted
    confusion: list[list[int]]  # the true class in rows, the predicted one in columns

    @property
    def score(self) -> float:
        """The one figure to compare by."""
        return self.accuracy


def checked_labels(labels: Any, least: int) -> NDArray[Any]:
    """Return the labels of a model file as an array."""
    kinds = {type(label) for label in labels}
    if kinds not in ({str}, {int}, {bool}) or sorted(set(labels)) != labels or len(labels) < least:
        raise ValueError("its classes are not a sorted list of distinct labels")
    return np.array(labels)
