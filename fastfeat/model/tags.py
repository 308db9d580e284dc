"""The task "which of these are in it?": its targets, its link and thresholds, and its metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import scipy
from numpy.typing import NDArray

from fastfeat.data.dataset import Indices
from fastfeat.data.folds import Split, check_enough_groups, spread_folds
from fastfeat.errors import DataError
from fastfeat.kernels.scaling import Floats
from fastfeat.model.classes import MAX_CLASSES, Answer, checked_labels
from fastfeat.model.examples import HeldOut
from fastfeat.model.scorers import Linear, Scorer, Scores, expit
from fastfeat.model.sigmoids import PRIOR_CASES, choose_thresholds, fit_sigmoids
from fastfeat.storage import State, checked_array


@dataclass(frozen=True)
class TagTargets:
    """The sorted tags, and which of them each clip has."""

    classes: NDArray[Any]
    present: scipy.sparse.csr_array

    @classmethod
    def of(cls, labels: Sequence[Any], names: Sequence[Any] = ()) -> TagTargets:
        """Check a collection of tags for each clip. `names` adds tags that no clip has."""
        if not all(isinstance(x, list | tuple | set | frozenset | np.ndarray) for x in labels):
            raise DataError('each clip needs a list of tags, as in [["jazz", "live"], []]')
        lists = [list(dict.fromkeys(tags)) for tags in labels]
        flat = [tag for tags in lists for tag in tags]
        if not any(all(isinstance(x, kind) for x in flat) for kind in (str, Integral)):
            raise DataError("tags must be all strings or all integers")
        classes = np.unique([*flat, *names])
        if not 0 < len(classes) <= MAX_CLASSES:
            raise DataError(f"there are {len(classes)} tags; from 1 to {MAX_CLASSES} are needed")
        starts = np.cumsum([0, *map(len, lists)])
        cells = np.ones(len(flat), np.float32), np.searchsorted(classes, flat), starts
        return cls(classes, scipy.sparse.csr_array(cells, (len(lists), len(classes))))

    @property
    def codes(self) -> Indices:
        """Where training would balance the classes, all clips are of one."""
        return np.zeros(self.present.shape[0], np.intp)

    def take(self, clips: Any) -> TagTargets:
        """Return the targets of some clips."""
        if not len(clips):
            raise DataError("none of the clips can be used")
        return TagTargets(self.classes, self.present[np.asarray(clips)])

    def matrix(self, clips: Indices) -> Floats:
        """Return the scores to aim for: (clips, tags)."""
        return self.present[clips].toarray()

    def weights(self) -> NDArray[np.float64]:
        """Return a weight for each clip."""
        return np.ones(self.present.shape[0])

    def folds(self, units: Indices, n_folds: int, seed: int) -> list[Split]:
        """Return splits that spread each tag, and keep each unit whole."""
        check_enough_groups(units, n_folds)
        return spread_folds(self.present, units, n_folds, seed)

    def loss(self, held: Sequence[HeldOut]) -> float:
        """Return the squared error of the scores, in which rare tags count for more."""
        truth = self.matrix(np.array([one.clip for one in held]))
        errors = np.square(np.array([one.scores for one in held]) - truth).sum(axis=0)
        return float(errors @ (1 / (truth.sum(axis=0) + PRIOR_CASES)))

    def head(self, scorer: Scorer, held: Sequence[HeldOut], used: Indices, *_: object) -> TagHead:
        """Return the calibrated head of a scorer that was fitted on the clips `used`."""
        assert isinstance(scorer, Linear)
        truth = self.matrix(np.array([one.clip for one in held]) if held else used)
        scores = np.array([one.scores for one in held]) if held else truth.astype(np.float64)
        slopes, biases = fit_sigmoids(scores, truth)
        totals = truth.sum(axis=0)
        thresholds = choose_thresholds(expit(slopes * scores + biases), truth, totals, totals)
        counts = self.take(used).present.sum(axis=0).astype(np.int64)
        return TagHead(self.classes, counts, scorer, slopes, biases, thresholds)


@dataclass(frozen=True)
class TagHead:
    """Each tag has a sigmoid of its mean score, and a threshold on that."""

    task: ClassVar[str] = "tags"
    kind: ClassVar[str] = "AudioTagger"
    familiarity: ClassVar[None] = None

    classes: NDArray[Any]
    counts: NDArray[np.int64]  # of training clips
    scorer: Linear
    slopes: Scores
    biases: Scores
    thresholds: Scores

    @property
    def n_values(self) -> int:
        """The length of a row of `values`."""
        return len(self.classes)

    def values(self, features: Floats) -> NDArray[Any]:
        """Return what each row adds to its clip's mean."""
        return self.scorer(features)

    def answer(self, means: Scores) -> Answer:
        """Return probabilities along the last axis."""
        return Answer(expit(self.slopes * means + self.biases), None)

    def decide(self, probabilities: Scores) -> NDArray[Any]:
        """Return 1 for each tag that reaches its threshold, and 0 for the others."""
        return (probabilities >= self.thresholds).astype(np.int64)

    def guesses(self, probabilities: Scores) -> list[tuple[Any, float]]:
        """Return each clip's tags, and the probability of its likeliest one."""
        rows = zip(self.decide(probabilities) > 0, probabilities.max(axis=1).tolist(), strict=True)
        return [(tuple(self.classes[found].tolist()), most) for found, most in rows]

    @staticmethod
    def metrics(parts: Sequence[tuple[Any, Sequence[Any], Answer]], n_clips: int) -> TagMetrics:
        """Score the answers of some heads, each for clips with these tags."""
        from sklearn.metrics import average_precision_score, roc_auc_score  # slow to import

        known = [tag for head, *_ in parts for tag in head.classes.tolist()]
        targets = TagTargets.of([tags for _, labels, _ in parts for tags in labels], known)
        truth, names = targets.present.toarray() > 0, targets.classes
        # A tag that a head never met has no probability there.
        probabilities, found, start = np.zeros(truth.shape), np.zeros_like(truth), 0
        for head, labels, answer in parts:
            cells = slice(start, start + len(labels)), np.searchsorted(names, head.classes)
            probabilities[cells], start = answer.probabilities, start + len(labels)
            found[cells] = head.decide(answer.probabilities)
        right, given, real = (x.sum(axis=0).tolist() for x in (truth & found, found, truth))
        tags = {
            str(names[i]): TagFigures(
                float(average_precision_score(truth[:, i], probabilities[:, i])),
                right[i] / max(given[i], 1),
                right[i] / real[i],
                2 * right[i] / (given[i] + real[i]),
                round(real[i] * n_clips / len(truth)),
            )
            for i in np.flatnonzero(real)
        }
        is_mixed = 0 < truth.sum() < truth.size
        return TagMetrics(
            float(np.mean([tag.average_precision for tag in tags.values()] or 0)),
            float(roc_auc_score(truth.ravel(), probabilities.ravel())) if is_mixed else None,
            2 * sum(right) / max(sum(given) + sum(real), 1),
            tags,
        )

    def to_state(self) -> State:
        return vars(self) | {"classes": self.classes.tolist(), "scorer": self.scorer.to_state()}

    @classmethod
    def from_state(cls, state: State, n_features: int) -> TagHead:
        classes = checked_labels(state["classes"], 1)
        counts = checked_array(state, "counts", classes.shape, np.int64)
        names = ("slopes", "biases", "thresholds")
        link = (checked_array(state, name, classes.shape, np.float64) for name in names)
        return cls(
            classes, counts, Linear.from_state(state["scorer"], n_features, len(classes)), *link
        )


@dataclass(frozen=True)
class TagFigures:
    """How well one tag was found."""

    average_precision: float
    precision: float
    recall: float
    f1: float
    count: int


@dataclass(frozen=True)
class TagMetrics:
    """The figures of an evaluation."""

    mean_average_precision: float  # over the tags that any clip has
    auc: float | None  # of all tags pooled
    f1: float  # likewise
    tags: dict[str, TagFigures]

    @property
    def score(self) -> float:
        """The one figure to compare by."""
        return self.mean_average_precision
