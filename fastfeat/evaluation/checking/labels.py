"""Labels that the rest of the data contradict.

Ridge regression scores each clip as if it and its copies had been left out. The scores become
probabilities on the assumption that a few labels are wrong, and Bayes' rule then gives the *doubt*
of each label: the probability that it is one of those. The fit is repeated with less weight on the
doubted clips, or two wrong labels would vouch for each other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import scipy
from numpy.typing import NDArray

from fastfeat.data.dataset import Dataset, Indices, source_file
from fastfeat.data.folds import guessed_recordings, has_groups, linked_groups, members_of
from fastfeat.evaluation.checking.findings import Finding, label_sets
from fastfeat.kernels.scaling import Floats
from fastfeat.model.scorers import Scores, expit, softmax
from fastfeat.model.tags import TagTargets

Truth = NDArray[np.bool_]  # (clips, labels)

_PENALTY, _ROUNDS = 0.5, 3
_WRONG_SHARE = 0.03
_FEWEST_UNITS = 4  # of a label that can be judged; and of pieces that are held out together
_LARGEST_UNIT = 256
_CALIBRATION_CELLS = 200_000
# A label above the first doubt is reported; so is one above the second while the mean stays high.
_LIKELY, _POSSIBLE, _MEAN_DOUBT = 0.5, 0.08, 0.75


def wrong_labels(data: Dataset, vectors: Floats, copies: Indices) -> list[Finding]:
    """Return the doubtful labels, each with a suggestion. `copies` numbers the sets of copies."""
    labels, is_tags = label_sets(data), data.task == "tags"
    is_timed = data.task == "events" and not isinstance(data.labels[0], str)
    if is_timed or len(set(labels) - (set() if is_tags else {()})) < 2:
        return []
    rows = np.flatnonzero([is_tags or bool(own) for own in labels])
    targets = TagTargets.of([labels[row] for row in rows])
    truth, names = targets.present.toarray() > 0, targets.classes.tolist()
    units = _units(data, labels, copies)[rows]
    kinds = set(zip(units.tolist(), (labels[row] for row in rows), strict=True))
    n_units = Counter(name for _, own in kinds for name in own)
    is_judged = np.array([n_units[name] >= _FEWEST_UNITS for name in names])
    weights = 1 / np.bincount(copies)[copies[rows]]
    if not is_tags:  # a small class counts for more, though not so much that its noise does
        weights *= np.sqrt(len(rows) / len(names) / truth.sum(axis=0))[truth.argmax(axis=1)]

    doubts = np.zeros(len(rows))
    for _ in range(_ROUNDS):
        scores = _held_out_scores(vectors[rows], truth, weights * (1 - doubts), units)
        cells = (_tag_doubts if is_tags else _class_doubts)(scores, truth) * is_judged
        doubts = cells.max(axis=1)

    findings = []
    for index in _reported(doubts):
        row, name = int(rows[index]), names[cells[index].argmax()]
        suggestion: str | tuple[str, ...]
        if not is_tags:
            suggestion = names[np.where(truth[index], -np.inf, scores[index]).argmax()]
            fault, advice = f"is labelled {name!r} but sounds like {suggestion!r}", "relabel it"
        elif name in labels[row]:
            suggestion = tuple(tag for tag in labels[row] if tag != name)
            fault, advice = f"is tagged {name!r} but does not sound like it", "remove the tag"
        else:
            suggestion = tuple(sorted([*labels[row], name]))
            fault, advice = f"sounds like {name!r} but lacks that tag", "add the tag"
        message = f"It {fault} (doubt {min(doubts[index], 0.99):.0%}). Listen, and if so, {advice}."
        findings.append(Finding("label", [row], message, suggestion))
    return findings


def _units(data: Dataset, labels: list[tuple[str, ...]], copies: Indices) -> Indices:
    """Number what is left out together: copies, and many pieces of a recording with one label."""
    guesses = [None] * len(data) if has_groups(data) else guessed_recordings(data)
    recordings = linked_groups(guesses, list(map(source_file, data.clips)))
    sizes = Counter(keys := list(zip(recordings.tolist(), labels, strict=True)))
    counts = Counter(own for _, own in sizes)
    pieces = [x if min(sizes[x], counts[x[1]]) >= _FEWEST_UNITS else None for x in keys]
    return linked_groups(copies.tolist(), pieces)


def _held_out_scores(vectors: Floats, truth: Truth, weights: Scores, units: Indices) -> Floats:
    """Return what each unit scores without it, in time that grows only with the rows.

    With X'WX + penalty = LL' and Q = X inv(L'), the residuals are R = Y - QQ'WY. Without the rows
    I, theirs become inv(1 - Q[I] Q[I]' W[I]) R[I]. Unlike `RowRidge`, this needs few features.
    """
    rows, shares = np.c_[vectors, np.ones(len(vectors), np.float32)], weights.astype(np.float32)
    gram = (rows.T * shares) @ rows + _PENALTY * np.eye(rows.shape[1])
    rows = rows @ np.linalg.inv(np.linalg.cholesky(gram)).T.astype(np.float32)
    residuals = truth - rows @ ((rows.T * shares) @ truth)
    for unit in members_of(units):
        for own in (unit[at : at + _LARGEST_UNIT] for at in range(0, len(unit), _LARGEST_UNIT)):
            influence = rows[own] @ rows[own].T * shares[own]
            residuals[own] = np.linalg.solve(np.eye(len(own)) - influence, residuals[own])
    return truth - residuals


def _class_doubts(scores: Floats, truth: Truth) -> Scores:
    """Return (clips, classes): each clip's doubt under its own class, and 0 under the others."""
    shares = truth.mean(axis=0)

    def agreement(factors: Scores, rows: slice) -> Scores:
        return softmax(factors[0] * scores[rows] + factors[1] * np.log(shares))[truth[rows]]

    return truth * _doubts(agreement, shares[truth.argmax(axis=1)], truth.size)[:, None]


def _tag_doubts(scores: Floats, truth: Truth) -> Scores:
    """Return (clips, tags): the doubt that each tag is rightly given, or rightly left off."""
    shares = (truth.sum(axis=0) + 1) / (len(truth) + 2)

    def agreement(factors: Scores, rows: slice) -> Scores:
        logits = factors[0] * (scores[rows] - 0.5) + factors[1] * scipy.special.logit(shares)
        return expit(np.where(truth[rows], 1, -1) * (logits + factors[2]))

    return _doubts(agreement, np.where(truth, shares, 1 - shares), truth.size)


def _doubts(agreement: Callable[[Scores, slice], Scores], shares: Scores, n_cells: int) -> Scores:
    """Fit the factors that turn scores into the probability of each given label, and doubt it.

    `shares` says how common each given label is: a slip seldom lands on a rare one.
    """
    slips = _WRONG_SHARE * np.minimum(1, shares / (1 - shares))

    def chances(factors: Scores, rows: slice) -> tuple[Scores, Scores]:
        agrees = agreement(factors, rows)
        return (1 - _WRONG_SHARE) * agrees, slips[rows] * (1 - agrees)

    some = slice(None, None, -(-n_cells // _CALIBRATION_CELLS))
    best = scipy.optimize.minimize(
        # The slight pull keeps a few clips that are easy to tell apart from making it certain.
        lambda x: 0.01 * x @ x - np.log(sum(chances(x, some))).sum(),
        [8.0, 0.0, 0.0],
        bounds=[(0, 50), (-2, 2), (-20, 20)],
    )
    right, wrong = chances(best.x, slice(None))
    return wrong / (right + wrong)


def _reported(doubts: Scores) -> Iterator[int]:
    """Yield the clips to report, the most doubted first. Many wrong labels hint at more."""
    total = 0.0
    for count, index in enumerate(np.argsort(-doubts, kind="stable").tolist(), 1):
        total += doubts[index]
        if doubts[index] < (_POSSIBLE if total >= _MEAN_DOUBT * count else _LIKELY):
            return
        yield index
