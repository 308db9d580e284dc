"""Clips that lie far from the others of their class, or of an unlabelled set."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastfeat.data.dataset import Dataset, Indices
from fastfeat.data.folds import linked_groups, members_of
from fastfeat.evaluation.checking.findings import Finding
from fastfeat.kernels.scaling import Floats
from fastfeat.model.scorers import Scaler

_NEIGHBOUR = 5  # the distance is to this one, so that a few strays do not hide each other
_SMALLEST_CLASS, _FEW_CLIPS = 6, 15
_REFERENCES, _BLOCK = 2000, 1024
_SPREADS, _LEAST_RATIO = 4, 1.8  # an outlier is beyond both


def outliers(
    data: Dataset, features: Floats, copies: Indices, doubted: Sequence[Finding]
) -> list[Finding]:
    """Return the outliers. A doubted clip is judged in the class that it sounds like."""
    classes = [label if isinstance(label, str) else "" for label in data.labels]
    for finding in (x for x in doubted if isinstance(x.suggestion, str)):
        classes[finding.rows[0]] = finding.suggestion
    # One of each set of copies, which would otherwise be each other's neighbours.
    rows = np.sort(np.unique(copies, return_index=True)[1])
    if len(rows) < _SMALLEST_CLASS:
        return []
    points = np.sqrt(np.abs(features[rows]))
    Scaler.fit([points], [np.ones(len(points))])

    members = members_of(linked_groups([classes[row] for row in rows]))
    is_small = np.zeros(len(rows), bool)
    excess = np.zeros(len(rows))
    for own in members:
        is_small[own] = len(own) < _SMALLEST_CLASS
        excess[own] = 0 if is_small[own[0]] else _excess(points[own])
    if is_small.any():  # those are judged against the whole set
        excess[is_small] = _excess(points)[is_small]
    spread = 1.48 * np.median(np.abs(excess))  # a standard deviation that outliers do not inflate
    spread *= 1 + _FEW_CLIPS / len(rows)  # a few clips give only a rough idea of it
    limit = max(_SPREADS * spread, np.log(_LEAST_RATIO))

    findings = []
    for index in np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > limit)]:
        row = int(rows[index])
        is_own = classes[row] and classes[row] == data.labels[row] and not is_small[index]
        message = (
            f"It is unlike the other clips{f' of {classes[row]!r}' if is_own else ''}: "
            f"{np.exp(excess[index]):.1f} times as far from its neighbours as is usual. "
            "Listen, and remove it if it is broken or does not belong."
        )
        findings.append(Finding("outlier", [row], message))
    return findings


def _excess(points: Floats) -> Floats:
    """Return the log of each point's distance to its neighbours, less the median."""
    chosen = np.random.default_rng(0).permutation(len(points))[:_REFERENCES]
    references, is_chosen = points[chosen], np.isin(np.arange(len(points)), chosen)
    rank, norms = min(_NEIGHBOUR, len(points) // 3), np.vecdot(references, references)
    squares = np.empty(len(points), np.float32)
    for block in (slice(at, at + _BLOCK) for at in range(0, len(points), _BLOCK)):
        gaps = np.partition(norms - 2 * points[block] @ references.T, [rank - 1, rank], axis=1)
        # A reference is its own nearest neighbour.
        squares[block] = np.where(is_chosen[block], gaps[:, rank], gaps[:, rank - 1])
    logs = np.log((squares + np.vecdot(points, points)).clip(1e-3)) / 2
    return logs - np.median(logs)
