"""Sets of clips that hold the same audio.

Comparing two waveforms is sure but slow, so only likely pairs are compared. A signature survives
any codec, and a clip's vector survives a deep cut, so each of them proposes some.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from fastfeat.audio.reading import Clip, Excerpt
from fastfeat.data.copies import likely_pairs
from fastfeat.data.dataset import Indices, source_file
from fastfeat.data.folds import members_of
from fastfeat.evaluation.checking.descriptions import Descriptions
from fastfeat.evaluation.checking.findings import Finding, label_sets, listed
from fastfeat.evaluation.relatives import Pair, copies_among
from fastfeat.kernels.blas import blas_threads
from fastfeat.model.examples import CLIP_SECONDS
from fastfeat.model.projection import N_COMPONENTS, unit
from fastfeat.parallel.runner import Runner

_CLOSE, _NEAR = 0.45, 0.2  # signatures: a close pair is always compared, a near one may be
_VECTOR_WEIGHT = 0.5  # beside the signature
# Seconds of audio to read again for the other pairs: these, and this share of what was heard.
_SPARE_SECONDS, _SPARE_SHARE = 1500, 0.6
_FARTHEST_SECONDS = 600  # that a comparison reads of one clip, roughly


@dataclass(frozen=True)
class Duplicates:
    """For each clip, a number that its copies share, and its best correlation with one of them."""

    sets: Indices
    correlations: list[float]

    @classmethod
    def of(cls, heard: Descriptions, runner: Runner) -> Duplicates:
        size, first = len(heard.data), dict[int, int]()
        pairs = ((first.setdefault(key, row), row) for row, key in enumerate(heard.fingerprints))
        links = {pair: 1.0 for pair in pairs if pair[0] != pair[1]}
        with blas_threads(runner.n_threads):
            candidates = list(_candidates(heard, np.array(list(first.values()))))
        links |= copies_among(heard.data, candidates, runner)
        ends, correlations = np.array(list(links), np.intp).reshape(-1, 2), np.zeros(size)
        np.maximum.at(correlations, ends.ravel(), np.repeat(list(links.values()), 2))
        graph = scipy.sparse.coo_array((np.ones(len(ends)), ends.T), (size, size))
        sets = scipy.sparse.csgraph.connected_components(graph)[1].astype(np.intp)
        return cls(sets, correlations.tolist())

    def findings(self, heard: Descriptions) -> list[Finding]:
        """Return one for each set, which lists its longest clip first."""
        labels, ranked = label_sets(heard.data), []
        for members in (own.tolist() for own in members_of(self.sets) if len(own) > 1):
            rows = sorted(members, key=lambda row: -round(heard.traits[row].seconds, 1))
            least = min(self.correlations[row] for row in rows)
            is_exact = len({heard.fingerprints[row] for row in rows}) == 1
            what = "identical audio" if is_exact else f"the same audio (correlation {least:.2f})"
            advice = "Keep the first and remove the rest, or give them one group"
            if len(own := {labels[row] for row in rows} - {()}) > 1:
                what += f" under the labels {listed(sorted(map(';'.join, own)))}"
                advice = "Keep one, with the right label, and remove the rest"
            message = f"These {len(rows):,} clips hold {what}. {advice}."
            ranked.append((least + is_exact, Finding("duplicate", rows, message)))
        return [finding for _, finding in sorted(ranked, key=lambda pair: -pair[0])]


def _candidates(heard: Descriptions, rows: Indices) -> Iterator[Pair]:
    """Yield pairs among `rows`, the likeliest first, for as long as they are worth their time."""
    signatures = heard.signatures[rows]
    vectors = math.sqrt(_VECTOR_WEIGHT) * unit(heard.vectors[rows, :N_COMPONENTS])
    both, last = np.hstack([signatures, vectors]), len(rows) - 1
    pairs = set(likely_pairs(signatures, _NEAR))
    close = {(i, j) for i, j in pairs if signatures[i] @ signatures[j] > _CLOSE}
    for points in (both, vectors):  # both ways, as a piece may not be what is nearest to its whole
        pairs.update(likely_pairs(points, _NEAR))
        pairs.update((last - j, last - i) for i, j in likely_pairs(points[::-1], _NEAR))
    seconds = [heard.traits[row].seconds for row in rows]
    spare = _SPARE_SECONDS + _SPARE_SHARE * np.minimum(seconds, CLIP_SECONDS).sum()

    def evidence(i: int, j: int) -> float:  # a change of speed leaves nothing of a signature
        return max(signatures[i] @ signatures[j], _NEAR) + vectors[i] @ vectors[j]

    for i, j in sorted(pairs, key=lambda pair: (-evidence(*pair), pair)):
        is_close = (i, j) in close
        if (is_close or spare > 0) and not _overlap(*(heard.data.clips[rows[x]] for x in (i, j))):
            shared, rest = min(seconds[i], seconds[j], CLIP_SECONDS), abs(seconds[i] - seconds[j])
            spare -= 0 if is_close else 2 * shared + min(rest, _FARTHEST_SECONDS)
            yield int(rows[i]), int(rows[j])


def _overlap(first: Clip, second: Clip) -> bool:
    """Tell whether these are windows on one stretch of a file, which is no accident."""
    if not (isinstance(first, Excerpt) and isinstance(second, Excerpt)):
        return False
    end = min(first.end or math.inf, second.end or math.inf)
    return max(first.start or 0, second.start or 0) < end and source_file(first) == source_file(
        second
    )
