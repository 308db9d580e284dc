"""Fitted classifiers, reduced to what predicting needs: a score for each row and class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfeat.errors import ModelFileError
from fastfeat.kernels.scaling import Floats
from fastfeat.storage import State, checked_array

Scores = NDArray[np.float64]
_LEAF = -1
_SCALE_FLOOR = 0.01  # of the mean variance, or an atom that hardly fires would be blown up
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Linear:
    """Scores are `rows @ coef + intercept`."""

    coef: Floats
    intercept: Floats

    def __call__(self, rows: Floats) -> Floats:
        return rows @ self.coef + self.intercept

    def to_state(self) -> State:
        return {"kind": "linear", **vars(self)}

    @classmethod
    def from_state(cls, state: State, n_features: int, n_scores: int) -> Linear:
        coef = checked_array(state, "coef", (n_features, n_scores), np.float32)
        return cls(coef, checked_array(state, "intercept", (n_scores,), np.float32))


@dataclass(frozen=True)
class Scaler:
    """Standardises features."""

    mean: Floats
    scale: Floats

    @classmethod
    def fit(cls, blocks: Sequence[Floats], weights: Sequence[NDArray[Any]]) -> Scaler:
        """Find the weighted mean and spread of blocks of rows, and standardise them in place."""
        total = sum(part.sum() for part in weights)
        pairs = [((w / total).astype(np.float32), x) for w, x in zip(weights, blocks, strict=True)]
        mean = np.sum([shares @ rows for shares, rows in pairs], axis=0)
        variance = np.zeros_like(mean)
        for shares, rows in pairs:
            rows -= mean
            variance += np.einsum("i,ij,ij->j", shares, rows, rows)
        scale = np.sqrt(variance + _SCALE_FLOOR * variance.mean() + np.float32(1e-12))
        for rows in blocks:
            rows /= scale
        return cls(mean, scale)

    def __call__(self, rows: Floats) -> Floats:
        centred = rows - self.mean
        return np.divide(centred, self.scale, out=centred)

    def linear(self, coef: NDArray[Any], intercept: NDArray[Any]) -> Linear:
        """Return the scorer of raw rows for coefficients of standardised ones."""
        on_raw_rows = (coef / self.scale[:, None]).astype(np.float32)
        offset = self.mean.astype(np.float64) @ on_raw_rows
        return Linear(on_raw_rows, (intercept - offset).astype(np.float32))


@dataclass(frozen=True)
class Tree:
    """A decision tree as arrays over its nodes. Scores are the class shares in a row's leaf."""

    children: NDArray[np.int64]  # (nodes, 2): at most the threshold, then above it
    feature: NDArray[np.int64]
    threshold: NDArray[np.float64]
    shares: Floats

    def __call__(self, rows: Floats) -> Floats:
        nodes = np.zeros(len(rows), np.int64)
        while (walking := np.flatnonzero(self.children[nodes, 0] != _LEAF)).size:
            at = nodes[walking]
            is_above = rows[walking, self.feature[at]] > self.threshold[at]
            nodes[walking] = self.children[at, is_above.astype(np.intp)]
        return self.shares[nodes]

    def to_state(self) -> State:
        return {"kind": "tree", **vars(self)}


@dataclass(frozen=True)
class Foreign:
    """Any other scikit-learn classifier. It predicts and pickles, but has no model file."""

    estimator: Any
    scaler: Scaler

    def __call__(self, rows: Floats) -> Floats:
        standard, estimator = self.scaler(rows), self.estimator
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(standard)
        if hasattr(estimator, "decision_function"):
            return one_column_per_class(estimator.decision_function(standard))
        return (estimator.predict(standard)[:, None] == estimator.classes_).astype(np.float32)

    def to_state(self) -> State:
        raise ModelFileError(
            f"a {type(self.estimator).__name__} has no array form, so this model cannot be saved; "
            "use a linear classifier or a decision tree, or pickle the model"
        )


Scorer = Linear | Tree | Foreign


def one_column_per_class(scores: NDArray[Any]) -> NDArray[Any]:
    """Undo scikit-learn's habit of giving two classes a single score."""
    columns = scores.reshape(len(scores), -1)
    return np.hstack([-columns, columns]) if columns.shape[1] == 1 else columns


def signed_roots(rows: Floats) -> Floats:
    """Return square roots, under which a few strong responses drown the weak ones less."""
    roots = np.abs(rows, dtype=np.float32)
    return np.copysign(np.sqrt(roots, out=roots), rows, out=roots)  # a network's may be negative


def softmax(logits: Scores) -> Scores:
    """Along the last axis. SciPy's would take longer to import than a clip takes to label."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def expit(logits: Scores) -> Scores:
    """Return the logistic function."""
    return 1 / (1 + np.exp(-np.clip(logits, -700, None)))


def as_votes(scores: NDArray[Any]) -> Scores:
    """Give each row one vote, for its best class."""
    votes = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
    return votes + _TIE_BREAK * softmax(scores.astype(np.float64))


def scorer_from_state(state: State, n_features: int, n_classes: int) -> Scorer:
    """Rebuild a scorer, with every shape and index checked."""
    if state["kind"] == "linear":
        return Linear.from_state(state, n_features, n_classes)
    children = checked_array(state, "children", (None, 2), np.int64)
    n_nodes = len(children)
    feature = checked_array(state, "feature", (n_nodes,), np.int64)
    inner = np.flatnonzero(children[:, 0] != _LEAF)
    # Children come after their parent, so every walk ends.
    points_onward = (children[inner] > inner[:, None]) & (children[inner] < n_nodes)
    reads_a_feature = (feature[inner] >= 0) & (feature[inner] < n_features)
    if not (n_nodes and points_onward.all() and reads_a_feature.all()):
        raise ValueError("its decision tree points outside itself")
    return Tree(
        children,
        feature,
        checked_array(state, "threshold", (n_nodes,), np.float64),
        checked_array(state, "shares", (n_nodes, n_classes), np.float32),
    )
