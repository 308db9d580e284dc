"""The convolutional network as a scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastfeat import checks
from fastfeat.cnn.network import Array
from fastfeat.cnn.plain import OnEpoch, PlainNetwork
from fastfeat.storage import Saveable, State


class PatternCNN(PlainNetwork, Saveable, ClassifierMixin, TransformerMixin, BaseEstimator):
    """Convolutions along time and a full output layer, on samples of shape (bins, frames).

    The defaults are the paper's network, for 13 MFCCs. `X` is a list of samples of any lengths,
    or one stacked array; the rows of a 2-D array are samples of one bin.
    docs/learners.md describes every setting and attribute.

    >>> X = np.random.default_rng(0).normal(size=(6, 13, 190))
    >>> PatternCNN(max_epochs=2).fit(X, [0, 1, 2, 0, 1, 2]).transform(X).shape
    (6, 65)
    """

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        on_epoch: OnEpoch | None = None,
    ) -> Self:
        """Train from random weights, calling `on_epoch(epoch, loss, error)` after epoch 1, 2...

        A sample's crops share its weight, so a long sample counts no more than a short one.
        """
        samples, labels = self._samples(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(samples, labels)
        check_classification_targets(labels)
        return self.learn(samples, labels, checks.weights(sample_weight, len(labels)), on_epoch)

    def logits(self, X: Any) -> Array:
        """Return the output layer before the softmax: (n_samples, n_classes), even for two."""
        check_is_fitted(self)
        return super().logits(self._samples(X, reset=False))

    def decision_function(self, X: Any) -> Array:
        """Return the logits; for two classes, the second minus the first."""
        logits = self.logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> Array:
        """Return the softmax of the logits: (n_samples, n_classes)."""
        return softmax(self.logits(X).astype(float), axis=1)

    def predict(self, X: Any) -> Array:
        """Return the likeliest label of each sample."""
        best = self.logits(X).argmax(axis=1)
        return self.classes_[best]

    def transform(self, X: Any, layer: int | None = None) -> Array:
        """Return a hidden layer's activations (None: the `layer` setting), map after map."""
        check_is_fitted(self)
        return super().transform(self._samples(X, reset=False), layer)

    def to_state(self) -> State:
        check_is_fitted(self)
        return super().to_state()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kernels_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _samples(self, X: Any, reset: bool) -> Any:
        is_nested = isinstance(X, list | tuple) or getattr(X, "ndim", 2) > 2
        if is_nested and (not len(X) or np.ndim(X[0]) > 1):
            return X
        return validate_data(self, X, reset=reset)[:, None]
