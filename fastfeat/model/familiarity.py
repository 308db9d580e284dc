"""How like the training audio a clip is, from 0 to 1.

Two signs mark a strange sound. One of another kind lies far from every cluster of training rows
in their first principal components. An unseen class of the same kind lies among them, but its
scores are far from those of any one class. Each sign has a limit, set on held-out clips.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastfeat import checks
from fastfeat.audio.augmentation import Kind
from fastfeat.kernels.scaling import Floats
from fastfeat.linear.components import principal_components
from fastfeat.model.examples import Example, HeldOut
from fastfeat.model.scorers import Linear, Scaler, Scores, expit
from fastfeat.patches.learners import learn_dictionary
from fastfeat.storage import State, checked_array

MIN_FAMILIARITY = 0.5
SAMPLE_ROWS = 3000
_MOST_FEATURES = 3000  # of a longer row, every few are taken
_COMPONENTS, _CENTRES, _ROWS_EACH = 32, 32, 4
_KEPT_SHARE, _KEPT_COPIES = 0.98, 0.8  # of held-out clips, and of their degraded copies
_LEAST_MARGIN = 0.8  # above the median of the log distances
_LEAST_ODDNESS = 0.75


@dataclass(frozen=True)
class Familiarity:
    """Cluster centres in a few components. They hold no audio."""

    project: Linear
    centres: Floats
    far: float = 0.0  # the limit of a clip's mean log distance, plus its `_hint`
    odd: float | None = None  # the limit for its scores, if they aim at 0 and 1

    def distances(self, features: Floats) -> Floats:
        """Return the log of each row's squared distance to the nearest centre."""
        gaps = self.project(sampled(features))[:, None] - self.centres
        return np.log(np.einsum("ijk,ijk->ij", gaps, gaps).min(axis=1) + 1e-3)

    def __call__(self, distance: Scores, scores: Scores) -> Scores:
        """Return the familiarity of clips with these mean distances and scores."""
        if self.odd is None:
            return expit((self.far - distance) / 0.2)
        far_margin = self.far - distance - _hint(scores)
        margin = np.minimum(far_margin / 0.2, (self.odd - _oddness(scores)) / 0.4)
        # Within both limits, it grows with how clearly the scores point at one class.
        cosine = scores.max(axis=-1) / np.linalg.norm(scores, axis=-1).clip(1e-9)
        clarity = -1.5 * np.log(1 - 0.999 * cosine.clip(0.01))
        return expit(np.minimum(np.maximum(margin, 5 * margin), clarity))

    @classmethod
    def fit(cls, sample: Sequence[Example], held: Sequence[HeldOut]) -> Familiarity:
        """Learn from examples with `sampled` features, and from held-out scores, if any."""
        hints = {one.clip: float(_hint(one.scores)) for one in held}
        usual = np.median([*hints.values()] or 0)
        of_copies = np.median([_hint(row) for one in held for row in one.copies] or 0)
        clips: list[float] = []
        copies: list[float] = []
        for fold in {example.fold for example in sample} - {-1}:
            if kept := [example for example in sample if example.fold != fold]:
                others = cls._cluster(kept)
                for example in (example for example in sample if example.fold == fold):
                    distances = others.distances(example.features)
                    mean = np.average(distances, weights=example.weighted([0, 0]))
                    clips.append(float(mean + hints.get(example.clip, usual)))
                    copies += (distances[example.kinds > 0] + of_copies).tolist()
        far = 1e3  # with nothing to hold out, there is no telling
        if clips:
            limits = [np.quantile(clips, _KEPT_SHARE), np.median(clips) + _LEAST_MARGIN]
            far = max(*limits, np.quantile(copies or clips, _KEPT_COPIES)) + 6 / len(clips)
        oddness = [np.quantile([_oddness(one.scores) for one in held], 0.995)] if held else []
        odd = float(max([np.log(_LEAST_ODDNESS), *oddness])) if held else None
        return replace(cls._cluster(sample), far=float(far), odd=odd)

    @classmethod
    def _cluster(cls, examples: Sequence[Example]) -> Familiarity:
        # Not the noisy copies, or noise itself would be familiar.
        rows = np.concatenate([x.features[x.kinds != Kind.NOISY] for x in examples])
        scaler, rng = Scaler.fit([rows], [np.ones(len(rows))]), np.random.default_rng(0)
        most = max(1, len(rows) // _ROWS_EACH)
        axes, spreads = principal_components(rows, min(_COMPONENTS, most), _COMPONENTS + 8, rng)
        axes /= spreads + 1e-3
        options = {"max_iter": 10, "bootstrap_components": 0, "n_threads": 1}
        points = (rows @ axes).astype(np.float32)
        centres = learn_dictionary("kmeans", points, min(_CENTRES, most), rng, **options)[0]
        return cls(scaler.linear(axes, np.zeros(len(spreads))), centres.astype(np.float32))

    def to_state(self) -> State:
        return {**vars(self), "project": self.project.to_state()}

    @classmethod
    def from_state(cls, state: State, n_features: int) -> Familiarity:
        centres = checked_array(state, "centres", (None, None), np.float32)
        checks.whole("its number of centres", len(centres), 1, 1024)
        shape = sampled(np.empty((0, n_features), np.float32)).shape[1], centres.shape[1]
        odd = None if state["odd"] is None else checks.number("odd", state["odd"], -1e3, 1e3)
        far = checks.number("far", state["far"], -1e3, 1e3)
        return cls(Linear.from_state(state["project"], *shape), centres, far, odd)


def sampled(features: Floats) -> Floats:
    """Return as many features as distances need."""
    return features[:, :: -(-features.shape[1] // _MOST_FEATURES)]


def _oddness(scores: Scores) -> Scores:
    """Return the log of the squared distance to the scores that the best class aims at."""
    return np.log(np.square(scores).sum(axis=-1) - 2 * scores.max(axis=-1) + 1.001)


def _hint(scores: Scores) -> Scores:
    """Return what odd scores add to a distance. It settles the clips near the limit."""
    return 0.25 * np.maximum(_oddness(scores), -2.5)
