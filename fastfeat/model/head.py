"""From rows of features to a clip's probabilities: scores, the vote and calibration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fastfeat.model.scorers import Foreign, Matrix, Scorer, scorer_from_state
from fastfeat.storage import State

Scores = NDArray[np.float64]
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Head:
    """A clip's score is the weighted mean of its rows' scores, or of their votes.

    Probabilities are a softmax of that score, so the likeliest class is always the winner.
    """

    scorer: Scorer
    vote: bool
    sharpness: float = 1.0

    def row_scores(self, rows: Matrix) -> Scores:
        """Return what each row adds to its clip's score: (rows, classes)."""
        scores = self.scorer(rows).astype(np.float64)
        if not self.vote:
            return scores
        votes = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        return votes + _TIE_BREAK * softmax(scores, axis=1)

    def clip_scores(self, described: Sequence[State]) -> Scores:
        """Return a score for each class of each clip that `Pipeline.describe` described."""
        scores = []
        for clip in described:
            own = slice(clip["n_original"])  # augmented copies have no say
            scores.append(np.average(self.row_scores(clip["rows"][own]), 0, clip["weights"][own]))
        return np.array(scores)

    def probabilities(self, clip_scores: Scores) -> Scores:
        """Return probabilities along the last axis."""
        return softmax(self.sharpness * clip_scores, axis=-1)

    def key(self, pipeline_key: Callable[..., str], *options: Any) -> Callable[[], str] | None:
        """Return the cache key of tasks that use this head; None if it has no state to hash."""
        if isinstance(self.scorer, Foreign):
            return None
        return lambda: pipeline_key(self.to_state(), options)

    def to_state(self) -> State:
        return {"scorer": self.scorer.to_state(), "vote": self.vote, "sharpness": self.sharpness}

    @classmethod
    def from_state(cls, state: State, n_features: int, n_classes: int) -> Head:
        if not 0 < state["sharpness"] < 1e30:
            raise ValueError("its sharpness is out of range")
        scorer = scorer_from_state(state["scorer"], n_features, n_classes)
        return cls(scorer, bool(state["vote"]), float(state["sharpness"]))
