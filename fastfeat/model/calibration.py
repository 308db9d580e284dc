"""Fit a head, choosing its penalty and its sharpness on clips that it has not seen."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from fastfeat.data.folds import calibration_splits
from fastfeat.kernels.blas import blas_threads
from fastfeat.kernels.pool import run_in_threads
from fastfeat.model.corpus import Corpus, Indices, balancing_weights
from fastfeat.model.head import Head, Scores
from fastfeat.model.learners import Weights, alphas_to_try, fit_estimator, ridge_fitter
from fastfeat.model.scorers import Matrix
from fastfeat.model.settings import Settings
from fastfeat.parallel.runner import Runner
from fastfeat.storage import State

_FOLDS = 5
_ENOUGH_TO_TUNE = 250  # held-out clips
_ENOUGH_TO_CALIBRATE = 100


def fit_head(
    corpus: Corpus,
    described: Sequence[State],
    settings: Settings,
    withheld: Collection[str],
    runner: Runner,
    seed: int,
) -> Head:
    """Return the calibrated head for clips that `Pipeline.describe` described.

    `withheld` has the fingerprints of the clips that supervised features never saw. Only those
    can show how sure the head may be; if it is empty, any clip can.
    """
    fingerprints = [clip["fingerprint"] for clip in described]
    if withheld:
        unseen = np.isin(fingerprints, list(withheld))
        splits = [(np.flatnonzero(~unseen), np.flatnonzero(unseen))]
    else:
        splits = calibration_splits(
            corpus.labels, corpus.groups, corpus.clips, fingerprints, _FOLDS, seed
        )
    alphas = alphas_to_try(settings)
    enough = _ENOUGH_TO_TUNE if len(alphas) > 1 else _ENOUGH_TO_CALIBRATE
    splits = splits[: np.searchsorted(np.cumsum([len(held) for _, held in splits]), enough) + 1]
    everything = np.arange(len(corpus))
    if not splits:  # one clip a class: nothing to tune on, and the targets keep it modest
        splits, alphas = [(everything, everything)], alphas[-1:]

    runner.progress("Fitting the classifier", 0, len(splits) + 1)
    with blas_threads(runner.n_threads):
        fit = head_fitter(described, corpus.labels, settings, seed, runner.n_threads)
        scores = []
        for done, (kept, held) in enumerate(splits, 1):
            clips = [described[index] for index in held.tolist()]
            scores.append([head.clip_scores(clips) for head in fit(kept, alphas)])
            runner.progress("Fitting the classifier", done, len(splits) + 1)
        truth = corpus.labels[np.concatenate([held for _, held in splits])]
        fits = [fit_sharpness(candidate, truth) for candidate in np.concatenate(scores, axis=1)]
        best = int(np.argmin([loss for _, loss in fits]))
        (head,) = fit(everything, [alphas[best]])
    runner.progress("Fitting the classifier", len(splits) + 1, len(splits) + 1)
    return replace(head, sharpness=fits[best][0])


def head_fitter(
    described: Sequence[State], labels: Indices, settings: Settings, seed: int, n_threads: int
) -> Callable[[Indices, Sequence[float]], list[Head]]:
    """Return a function that fits some of the clips, and gives an uncalibrated head for each alpha.

    Classes have equal weight, and so have a class's clips.
    """

    def weighted(indices: Indices) -> tuple[Matrix, Indices, Weights]:
        clips = [described[index] for index in indices.tolist()]
        counts = [len(clip["weights"]) for clip in clips]
        shares = np.concatenate([clip["weights"] / clip["weights"].sum() for clip in clips])
        weights = shares * np.repeat(balancing_weights(labels[indices]), counts)
        rows = _stacked([clip["rows"] for clip in clips], n_threads)
        return rows, np.repeat(labels[indices], counts), weights

    vote, everything = settings["vote"], np.arange(len(labels))
    if settings["classifier"] != "ridge":
        return lambda indices, _: [
            Head(fit_estimator(*weighted(indices), settings, seed, n_threads), vote)
        ]
    fit = ridge_fitter(*weighted(everything), n_threads)
    owners = np.repeat(everything, [len(clip["weights"]) for clip in described])
    return lambda indices, alphas: [
        Head(one, vote) for one in fit(np.isin(owners, indices), alphas)
    ]


def _stacked(parts: list[Matrix], n_threads: int) -> Matrix:
    # On threads, because fresh memory is slow to touch.
    ends = np.cumsum(list(map(len, parts)))
    rows = np.empty((ends[-1], parts[0].shape[1]), np.float32)

    def copy(share: Indices) -> None:
        for index in share.tolist():
            rows[ends[index] - len(parts[index]) : ends[index]] = parts[index]

    run_in_threads(copy, np.array_split(np.arange(len(parts)), n_threads), n_threads)
    return rows


def fit_sharpness(scores: Scores, labels: Indices) -> tuple[float, float]:
    """Return the factor on the scores whose softmax fits the labels best, and its loss."""
    # Laplace's rule: n right answers out of n justify (n + 1) / (n + 2), not certainty.
    doubt = 1 / (np.bincount(labels)[labels, None] + 2)
    is_true = labels[:, None] == np.arange(scores.shape[1])
    targets = np.where(is_true, 1 - doubt, doubt / (scores.shape[1] - 1))
    targets *= balancing_weights(labels)[:, None] / len(labels)
    spread = max(float(scores.std(axis=1).mean()), 1e-9)

    def loss(exponent: float) -> float:
        return float(-(targets * log_softmax(np.exp(exponent) / spread * scores, axis=1)).sum())

    best = minimize_scalar(loss, bounds=(-4, 4), method="bounded")
    return float(np.exp(best.x) / spread), float(best.fun)
