"""Calibrate a score for each of many labels, and choose each label's threshold.

Arrays have a column for each label. Where labels have different numbers of cases, padding has a
weight of 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastfeat.model.scorers import Scores, expit

PRIOR_CASES = 10  # a label with fewer keeps close to the threshold that suits all labels


def fit_sigmoids(scores: Scores, truth: Any, weights: Any = 1) -> tuple[Scores, Scores]:
    """Return each label's slope and bias, drawn towards those that fit all labels together."""
    weights = np.broadcast_to(weights, scores.shape)
    pooled = scores.reshape(-1, 1), truth.reshape(-1, 1), weights.reshape(-1, 1)
    shared = _newton(*pooled, np.zeros((2, 1)), 0.01)
    slopes, biases = _newton(scores, truth, weights, shared, 1.0)
    return slopes.clip(0.1), biases


def choose_thresholds(probabilities: Scores, truth: Any, totals: Any, evidence: Any) -> Scores:
    """Return the thresholds that raise `right / (given + totals)`.

    With each label's number of true cases for `totals` that is F1, and fewer favour precision.
    `evidence` counts the cases that are independent of each other.
    """
    usual = _best_thresholds(probabilities.reshape(-1, 1), truth.reshape(-1, 1), totals.sum())
    trust = evidence / (evidence + PRIOR_CASES)
    return trust * _best_thresholds(probabilities, truth, totals) + (1 - trust) * usual


def _newton(scores: Any, truth: Any, weights: Any, prior: Scores, strength: float) -> Scores:
    """Return each column's slope and bias, drawn towards `prior`, by Newton's method."""
    positives, negatives = (weights * truth).sum(), (weights * (1 - truth)).sum()
    aims = np.where(truth, (positives + 1) / (positives + 2), 1 / (negatives + 2))  # as Platt's
    pull = strength * np.array([[0.1], [1.0]])  # slopes are larger, and vary more
    fitted = np.tile(prior, scores.shape[1])
    for _ in range(30):
        shares = expit(fitted[0] * scores + fitted[1])
        errors, curves = weights * (shares - aims), weights * shares * (1 - shares)
        up, across = np.array([(errors * scores).sum(0), errors.sum(0)]) + pull * (fitted - prior)
        aa, bb = np.array([(curves * scores**2).sum(0), curves.sum(0)]) + pull
        ab = (curves * scores).sum(axis=0)
        step = np.array([bb * up - ab * across, aa * across - ab * up]) / (aa * bb - ab**2)
        fitted -= step / np.maximum(1, np.abs(step).max(axis=0) / 2)  # so that it cannot overshoot
        if np.abs(step).max() < 1e-3:
            break
    return fitted


def _best_thresholds(probabilities: Scores, truth: Any, totals: Any) -> Scores:
    """Return for each column the threshold with the best F1, halfway between two clips."""
    order = np.argsort(-probabilities, axis=0)
    ranked = np.vstack([np.take_along_axis(probabilities, order, 0), np.zeros(truth.shape[1])])
    right = np.take_along_axis(truth, order, 0).cumsum(axis=0)
    best = (right / (np.arange(1, len(right) + 1)[:, None] + totals)).argmax(axis=0)
    columns = np.arange(truth.shape[1])
    return (ranked[best, columns] + ranked[best + 1, columns]) / 2
